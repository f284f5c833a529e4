"""Looks for the keys by which a sample of the records lies, to warn of a doubtful key and to explain a wrong one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, permutations

from spill.arguments import argument
from spill.errors import MismatchError
from spill.records.forms._objects import decode
from spill.records.keys import HASHES, FieldPath, field_at, hashable_fields, value_at
from spill.records.owners import Ownership
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.structs import ObjectType, StructType
from spill.rescale.key_trials import Fit, KeyTrials
from spill.scan.bundles import WrongKeyError
from spill.scan.sampling import sample_records, thinned
from spill.sources.inputs import AnyInput
from spill.sources.layouts import is_convincing
from spill.sources.picked_keys import Key
from spill.sources.pojo_keys import prove_pojo_key
from spill.sources.resolved import ResolvedGate

_MOST_COMBINATIONS = 2000
_MOST_RIVALS = 100
_MOST_POJOS = 8
_MOST_SAMPLED = 4000
_MOST_SUGGESTIONS = 8
_LONGEST_PART = 4096
# So many records do not all lie with their key's owner by chance.
_CONVINCING_RECORDS = 30
# On an SQL row, "field" and "tuple" differ from no form at all: they hash the columns as Java's objects.
_FORMS = (None, "row", "field", "tuple")
_CLASS_FORMS = ("objects", "lombok")


class _KeySearch:
    """Chooses the keys to try on the sample of one gate."""

    def __init__(self, operator_input: AnyInput, gate: int, spec: GateSpec) -> None:
        self.sample = thinned(sample_records(operator_input.channels, gate), _MOST_SAMPLED)
        self._spec = spec
        self._gate = gate
        self._receiver = operator_input.receiver
        self._channels = operator_input.channels
        self.trials = KeyTrials(spec, self._receiver, self.sample)
        self._fields: list[Key] = [(path,) for path in islice(hashable_fields(spec.value_type), _MOST_COMBINATIONS)]

    def is_convincing(self, fit: Fit) -> bool:
        """Whether the key has too many different values to fit by chance."""
        return is_convincing(fit.different_keys, self._receiver)

    def rivals(self) -> list[Fit]:
        """The other keys of one field that fit."""
        stated = self._spec.key_paths if self._spec.key_as is None else None
        return self._fitting([key for key in self._fields[:_MOST_RIVALS] if key != stated], self._spec.hash)

    def under_other_hashes(self) -> list[Fit]:
        """The keys of one field that fit under another hash, and not by chance."""
        fields = self._fields[:_MOST_RIVALS]
        found = [fit for hash in HASHES if hash != self._spec.hash for fit in self._fitting(fields, hash)]
        return list(filter(self.is_convincing, found))

    def simplest_keys(self) -> list[Fit]:
        """A wider search than is needed would also turn up combinations that fit by chance."""
        hash = self._spec.hash
        single = self._fitting(self._fields, hash)
        if any(map(self.is_convincing, single)):
            return single
        columns = self._short_columns()
        return (
            self._pojo_keys()
            or single
            or self.under_other_hashes()
            or self._fitting(permutations(columns, 2), hash)
            or self._fitting(permutations(columns, 3), hash)
            or self._in_a_class(chain(self._fields, permutations(columns, 2)))
        )

    def _short_columns(self) -> list[FieldPath]:
        """A long text is no likely part of a key, and would be hashed for each combination that has it."""
        columns: list[FieldPath] = [path for (path,) in self._fields if len(path) == 1]
        with suppress(ValueError, IndexError):
            first = decode(self._spec.keyless_plan, self.sample[0].value())
            return [path for path in columns if len(str(value_at(self._spec.value_type, path, first))) <= _LONGEST_PART]
        return columns

    def _pojo_keys(self) -> list[Fit]:
        """The nested POJOs whose hash the records prove."""
        if self._spec.hash != "flink":
            return []
        keyless = self._spec.with_key((), None)
        pojos = islice(filter(None, _pojos_in(keyless.value_type)), _MOST_POJOS)
        proofs = (prove_pojo_key(keyless, pojo, self._gate, self._receiver, self._channels) for pojo in pojos)
        return [fit for proof in proofs if not proof.why_unproved and (fit := self.trials.fit_of(proof.spec))]

    def _in_a_class(self, keys: Iterable[Key]) -> list[Fit]:
        """As where `keyBy` puts some fields into an object of its own."""
        return list(filter(self.is_convincing, self._fitting(keys, self._spec.hash, _CLASS_FORMS)))

    def _fitting(self, keys: Iterable[Key], hash: str, forms: Sequence[str | None] = _FORMS) -> list[Fit]:
        return self.trials.fitting(islice(keys, _MOST_COMBINATIONS), hash, forms)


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
    if not search.sample:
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
    if not (rivals := search.rivals()) or not (stated := search.trials.fit_of(spec)):
        return None
    owners = list(map(new.owner_of, stated.groups))
    return next((rival.spec for rival in rivals if list(map(new.owner_of, rival.groups)) != owners), None)


def _unstated_key(search: _KeySearch, spec: GateSpec) -> GateSpec | None:
    if len({record.subtask for record in search.sample}) == 1 or len(search.sample) < _CONVINCING_RECORDS:
        return None
    return next((fit.spec for fit in search.rivals() or search.under_other_hashes()), None)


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
    fitting = [fit for fit in search.simplest_keys() if _key_text(fit.spec) != stated]
    if convincing := list(filter(search.is_convincing, fitting)):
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


def _any_of(fits: list[Fit], stated: GateSpec) -> str:
    texts = list(dict.fromkeys(_key_text(fit.spec, names_hash=fit.spec.hash != stated.hash) for fit in fits))
    return " or ".join(texts[:_MOST_SUGGESTIONS])


def _key_text(spec: GateSpec, *, names_hash: bool = False) -> str:
    form = f" with key_as {spec.key_as}" if spec.key_as else ""
    hash = f" under the hash {spec.hash}" if names_hash or spec.hash != "flink" else ""
    return f"key {spec.key or 'function'}{form}{hash}"
