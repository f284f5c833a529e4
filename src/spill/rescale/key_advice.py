"""Looks for the keys by which a sample of the records lies, to warn of a doubtful key and to explain a wrong one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, permutations

from spill.arguments import argument
from spill.errors import MismatchError
from spill.records.elements import value_bytes
from spill.records.forms._objects import decode
from spill.records.gate import Gate, spec_of
from spill.records.keys import HASHES, WHOLE_VALUE, FieldPath, KeyFields, field_at, hashable_fields, path_text
from spill.records.owners import Ownership
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.structs import ObjectType, StructType
from spill.scan.bundles import WrongKeyError
from spill.scan.sampling import sample_records, thinned
from spill.sources.inputs import AnyInput
from spill.sources.layouts import is_convincing
from spill.sources.pojo_keys import prove_pojo_key
from spill.sources.resolved import ResolvedGate

_MOST_COMBINATIONS = 2000
_MOST_RIVALS = 100
_MOST_POJOS = 8
_MOST_SAMPLED = 4000
_MOST_SUGGESTIONS = 8
# So many records do not all lie with their key's owner by chance.
_CONVINCING_RECORDS = 30
# On an SQL row, "field" and "tuple" differ from no form at all: they hash the columns as Java's objects.
_FORMS = (None, "row", "field", "tuple")
_CLASS_FORMS = ("objects", "lombok")


class _KeySearch:
    """Tries keys on the sampled values of one gate."""

    def __init__(self, operator_input: AnyInput, gate: int, spec: GateSpec) -> None:
        sample = thinned(sample_records(operator_input.channels, gate), _MOST_SAMPLED)
        self.subtasks = [subtask for subtask, _ in sample]
        self.values = [value_bytes(record) for _, record in sample]
        self._spec = spec
        self._gate = gate
        self._receiver = operator_input.receiver
        self._channels = operator_input.channels

    def _key_groups(self, spec: GateSpec) -> Iterator[int]:
        """Raises `ValueError` at a value that does not fit the type, or whose key has no group."""
        return (spec.plan.key_group(value, self._receiver.max_parallelism or 1) for value in self.values)

    def owners(self, spec: GateSpec, ownership: Ownership) -> list[int]:
        return list(map(ownership.owner_of, self._key_groups(spec)))

    def fits(self, spec: GateSpec) -> bool:
        """Whether each record lies with the owner of this key."""
        places = zip(self._key_groups(spec), self.subtasks, strict=True)
        return all(group in self._receiver.groups_of(subtask) for group, subtask in places)

    def is_convincing(self, spec: GateSpec) -> bool:
        """Whether the key has too many different values to fit by chance."""
        return is_convincing(len({spec.plan.hash_code(value) for value in self.values}), self._receiver)

    def rivals(self) -> list[GateSpec]:
        """The keys of one field that fit."""
        return self._fitting(self._fields()[:_MOST_RIVALS], self._spec.hash)

    def under_other_hashes(self) -> list[GateSpec]:
        """The keys of one field that fit under another hash, and not by chance."""
        fields = self._fields()[:_MOST_RIVALS]
        found = [spec for hash in HASHES if hash != self._spec.hash for spec in self._fitting(fields, hash)]
        return list(filter(self.is_convincing, found))

    def simplest_keys(self) -> list[GateSpec]:
        """A wider search than is needed would also turn up combinations that fit by chance."""
        fields = self._fields()
        columns = [name for name in fields if name != WHOLE_VALUE and "." not in name]
        hash = self._spec.hash
        single = self._fitting(fields, hash)
        if any(map(self.is_convincing, single)):
            return single
        return (
            self._pojo_keys()
            or single
            or self.under_other_hashes()
            or self._fitting(permutations(columns, 2), hash)
            or self._fitting(permutations(columns, 3), hash)
            or self._in_a_class(chain(fields, permutations(columns, 2)))
        )

    def _pojo_keys(self) -> list[GateSpec]:
        """The nested POJOs whose hash the records prove."""
        if self._spec.hash != "flink":
            return []
        keyless = self._spec.with_key((), None)
        pojos = islice(filter(None, _pojos_in(keyless.value_type)), _MOST_POJOS)
        proofs = (prove_pojo_key(keyless, pojo, self._gate, self._receiver, self._channels) for pojo in pojos)
        return [proof.spec for proof in proofs if not proof.why_unproved]

    def _in_a_class(self, keys: Iterable[KeyFields]) -> list[GateSpec]:
        """As where `keyBy` puts some fields into an object of its own."""
        return list(filter(self.is_convincing, self._fitting(keys, self._spec.hash, _CLASS_FORMS)))

    def _fields(self) -> list[str]:
        root = self._spec.value_type
        return [path_text(root, path) for path in hashable_fields(root)]

    def _fitting(self, keys: Iterable[KeyFields], hash: str, forms: Sequence[str | None] = _FORMS) -> list[GateSpec]:
        """Each of the keys that fits, in the first form in which it does."""
        found = []
        for key in islice(keys, _MOST_COMBINATIONS):
            for key_as in forms:
                with suppress(ValueError):
                    candidate = spec_of(Gate(self._spec.type, key, key_as=key_as, hash=hash))
                    if self.fits(candidate):
                        found.append(candidate)
                        break
        return found


def _pojos_in(root: LogicalType, path: FieldPath = ()) -> Iterator[FieldPath]:
    field = field_at(root, path)
    if isinstance(field, ObjectType):
        yield path
    if isinstance(field, StructType):
        for index in range(len(field.fields)):
            yield from _pojos_in(root, (*path, index))


def rival_key_warning(operator_input: AnyInput, gate: ResolvedGate, new: Ownership) -> str | None:
    """Two mistakes pass the check of each record: a key that fits by chance, and a hash edge said to be none."""
    spec = gate.typed_spec
    if spec is None or (spec.is_keyed and not spec.key) or spec.partitioner == "broadcast":
        return None
    search = _KeySearch(operator_input, gate.number, spec)
    if not search.values:
        return None
    with suppress(ValueError):  # a type that does not fit is for the real pass to report
        if spec.key:
            if rival := _rival_with_other_owners(search, spec, new):
                return (
                    f"gate {gate.number}: the records fit {_key_text(rival)} as well as {_key_text(spec)}, "
                    "and would go elsewhere: check the key yourself"
                )
        elif rival := _unstated_key(search, spec):
            return (
                f"gate {gate.number} is said to be a {spec.partitioner} edge, "
                f"but its records lie as if hashed by {_key_text(rival)}"
            )
    return None


def _rival_with_other_owners(search: _KeySearch, spec: GateSpec, new: Ownership) -> GateSpec | None:
    if not search.fits(spec):
        return None
    owners = search.owners(spec, new)
    return next((rival for rival in search.rivals() if search.owners(rival, new) != owners), None)


def _unstated_key(search: _KeySearch, spec: GateSpec) -> GateSpec | None:
    if len(set(search.subtasks)) == 1 or len(search.values) < _CONVINCING_RECORDS:
        return None
    decode(spec.plan, search.values[0])  # rather than find the same misfit under every key
    return next(iter(search.rivals() or search.under_other_hashes()), None)


@contextmanager
def advice_on_wrong_key(operator_input: AnyInput) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise with_key_advice(operator_input, error) from None


def with_key_advice(operator_input: AnyInput, error: MismatchError) -> MismatchError:
    """Adds, to an error about a wrong key, the keys that would fit. Any other comes back as it is."""
    if not isinstance(error, WrongKeyError):
        return error
    gate, receiver = operator_input.gates[error.gate], operator_input.receiver
    assert gate.spec  # or no key would have been checked
    if not receiver.parallelism or receiver.ownerless:  # the key has no group, and nothing shows which would fit
        return MismatchError(str(error))
    stated = _key_text(gate.spec)
    if gate.doubt:
        return MismatchError(f"{error}. So {stated} is wrong, or is misread: {gate.doubt.text}")

    search = _KeySearch(operator_input, gate.number, gate.spec)
    fitting = [spec for spec in search.simplest_keys() if _key_text(spec) != stated]
    if convincing := [spec for spec in fitting if search.is_convincing(spec)]:
        advice = f"The records would fit {_any_of(convincing, gate.spec)}."
    elif fitting:
        advice = (
            f"The records would fit {_any_of(fitting, gate.spec)}, "
            "but so few different keys may fit by chance: check it in the job."
        )
    else:
        advice = (
            "No other field fits either: the key may be computed, or the edge may have a custom partitioner."
            + keyless_hint(gate)
        )
    if gate.spec.hash != "flink" and receiver.key_groups is None and not convincing:
        advice += (
            " If a table gave the key groups out, the key is right, and the spills' writer was not given the table."
        )
    return MismatchError(f"{error}. So {stated} is not what this edge was partitioned by. {advice}")


def keyless_hint(gate: ResolvedGate) -> str:
    """A sentence to append, unless the gate is known to have a key."""
    if gate.why_keyed:
        return ""
    rebalance = argument("partitioner", "rebalance")
    return f" Only if the job sends these records with no key and no partitioner of its own: {rebalance}."


def _any_of(specs: list[GateSpec], stated: GateSpec) -> str:
    texts = list(dict.fromkeys(_key_text(spec, names_hash=spec.hash != stated.hash) for spec in specs))
    return " or ".join(texts[:_MOST_SUGGESTIONS])


def _key_text(spec: GateSpec, *, names_hash: bool = False) -> str:
    form = f" with key_as {spec.key_as}" if spec.key_as else ""
    hash = f" under the hash {spec.hash}" if names_hash or spec.hash != "flink" else ""
    return f"key {spec.key or 'function'}{form}{hash}"
