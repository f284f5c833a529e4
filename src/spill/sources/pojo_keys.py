"""Proves, from where the records lie, how a POJO or a Java record is hashed as a key.

Each usual form is a sum of the fields' hashes with weights. So those hashes are taken once from a sample, and
thousands of candidates can be tried on them. Candidates that the sample cannot tell apart meet on the whole gate.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from operator import mul
from typing import NamedTuple

from spill.arguments import argument
from spill.errors import UsageError
from spill.records._plan import Plan
from spill.records.forms._objects import decode
from spill.records.keys import FieldPath, field_at, path_text, why_unhashable
from spill.records.layouts import HashRule
from spill.records.plan import KEY_FORMS, compile_plan
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.parser import parse_type
from spill.records.types.structs import StructType
from spill.scan.sampling import Sample, sample_records, thinned
from spill.scan.table import ChannelTable
from spill.sources.key_candidates import POJO_FORMS, Candidate, candidates
from spill.sources.layouts import is_convincing
from spill.sources.operators import Receiver
from spill.sources.picked_keys import KeyPicker, PickedKey
from spill.sources.whole_gate import every_value

_MOST_FIELDS = 32
_MOST_SAMPLED = 4000
_MOST_KEYS = 400
_MOST_FITTING = 1000
_MOST_RIVALS = 32
_PRIMITIVES = {"boolean", "byte", "short", "char", "int", "long", "float", "double"}
_INT_MASK = (1 << 32) - 1
# An int is its own hash code, so this gives the key group of any hash code.
_HASH_CODES = compile_plan(parse_type("int"), ((),))


class KeyProof(NamedTuple):
    """Either the spec with the key's fields and form, or one without a key and the reason."""

    spec: GateSpec
    why_unproved: str | None = None


class _UnprovedError(Exception):
    """The message is the cause."""


def prove_pojo_key(spec: GateSpec, pojo: FieldPath, gate: int, receiver: Receiver, channels: ChannelTable) -> KeyProof:
    """`pojo` is where the key lies in a record. A `key_as` of the spec is the only form that is tried."""
    fields = _hashable_fields(spec.value_type, pojo)
    try:
        if not fields:
            raise _UnprovedError("none of its fields has a hash that is known")
        if not receiver.max_parallelism or receiver.odds_against_owning() <= 1:
            raise _UnprovedError("the records lie as they would under any hash, as at parallelism 1")
        sample = thinned(sample_records(channels, gate), _MOST_SAMPLED)
        found = _Search(spec, fields, receiver, sample).contenders()
        rivals = [spec.with_key(each.fields, each.form) for each in found]
        return KeyProof(rivals[0] if len(rivals) == 1 else _winner(rivals, gate, receiver, channels))
    except _UnprovedError as cause:
        message = _explain(receiver.gate_title(gate), spec.value_type, pojo, fields, str(cause))
        return KeyProof(spec.with_key((), None), message)


def _hashable_fields(root: LogicalType, pojo: FieldPath) -> list[FieldPath]:
    """In the order in which they were stated."""
    parent = field_at(root, pojo)
    assert isinstance(parent, StructType)
    order = parent.written or range(len(parent.fields))
    return [(*pojo, index) for index in order if not why_unhashable(parent.fields[index])][:_MOST_FIELDS]


@cache
def _rule_of(form: str, count: int) -> HashRule:
    return KEY_FORMS[form](count)


class _Key(NamedTuple):
    """By form, what each field adds to the hash before it is weighted."""

    subtask: int
    terms: dict[str, dict[FieldPath, int]]


class _Search:
    """Tries candidates on the different keys of a sample."""

    def __init__(self, spec: GateSpec, fields: list[FieldPath], receiver: Receiver, sample: Sample) -> None:
        self._root = spec.value_type
        self._plan = spec.keyless_plan
        self._picker = KeyPicker(self._root)
        self._fields = fields
        self._forms = (spec.key_as,) if spec.key_as else POJO_FORMS
        self._receiver = receiver
        self._keys = list(islice(self._different_keys(sample), _MOST_KEYS))

    def _different_keys(self, sample: Sample) -> Iterator[_Key]:
        try:
            picks = [[self._picked(field, form) for field in self._fields] for form in self._forms]
        except UsageError as error:
            raise _UnprovedError(str(error)) from None
        seen = set()
        for record in _subtasks_in_turn(sample):
            subtask, value = record.subtask, record.value()
            with suppress(ValueError):  # a record that does not fit the type is for the real pass to report
                decoded = decode(self._plan, value)
                fields = [each.bytes_in(value, decoded) for each in picks[0]]  # the forms differ only in their plans
                codes = tuple(tuple(map(Plan.hash_code, (each.plan for each in row), fields)) for row in picks)
                if (subtask, codes) not in seen:
                    seen.add((subtask, codes))
                    yield _Key(subtask, dict(zip(self._forms, map(self._terms, self._forms, codes), strict=True)))

    def _picked(self, field: FieldPath, form: str) -> PickedKey:
        """A proof must be exact, so a field that holds a row, which has a kind, is hashed where it is stored."""
        has_row = any(isinstance(each, StructType) and each.has_row_kind for each in field_at(self._root, field).walk())
        picked = None if has_row else self._picker.pick((field,), form)
        return picked or PickedKey(compile_plan(self._root, (field,), form))

    def _terms(self, form: str, codes: Sequence[int]) -> dict[FieldPath, int]:
        start = KEY_FORMS[form](1).start
        return {field: code - start for field, code in zip(self._fields, codes, strict=True)}

    def _hash_codes(self, candidate: Candidate) -> list[int] | None:
        """None unless each key lies with its owner."""
        rule = _rule_of(candidate.form, len(candidate.fields))
        groups, codes = self._receiver.max_parallelism or 1, []
        for subtask, terms in self._keys:
            own = map(terms[candidate.form].__getitem__, candidate.fields)
            code = (rule.start + sum(map(mul, rule.weights, own))) & _INT_MASK
            if _HASH_CODES.key_group(code.to_bytes(4), groups) not in self._receiver.groups_of(subtask):
                return None
            codes.append(code)
        return codes

    def contenders(self) -> list[Candidate]:
        """The candidate that the sample bears out best, and then those that it does not rule out."""
        if not self._keys:
            raise _UnprovedError("no record in flight can be read by this type")
        if not is_convincing(len(self._keys), self._receiver):
            raise _UnprovedError(f"too few different keys are in flight, only {len(self._keys)}")
        primitives = {field for field in self._fields if field_at(self._root, field).name in _PRIMITIVES}
        fitting: dict[Candidate, list[int]] = {}
        convincing = []
        for tried, candidate in enumerate(candidates(self._fields, primitives, self._forms), 1):
            if (codes := self._hash_codes(candidate)) is None:
                continue
            if len(fitting) == _MOST_FITTING:
                raise _UnprovedError("too many hashes fit the records")
            fitting[candidate] = codes
            if is_convincing(len(set(codes)), self._receiver, tried):
                convincing.append(candidate)
        if not fitting:
            raise _UnprovedError("no usual hash of its fields puts the records with their owners")
        if not convincing:
            raise _UnprovedError("the hashes that fit have too few different values in flight to rule out chance")
        best = max(convincing, key=lambda candidate: len(set(fitting[candidate])))
        best_codes = fitting.pop(best)
        return [best, *(rival for rival, codes in fitting.items() if not self._rules_out(best_codes, codes))]

    def _rules_out(self, best: list[int], rival: list[int]) -> bool:
        """If the rival were right, the best could fit only by chance wherever the two differ."""
        differing = {ours for ours, theirs in zip(best, rival, strict=True) if ours != theirs}
        return is_convincing(len(differing), self._receiver)


def _subtasks_in_turn(sample: Sample) -> Sample:
    """So that the first keys are not all of one subtask, and a wrong candidate fails early."""
    counts: dict[int, int] = {}
    turns = []
    for record in sample:
        counts[record.subtask] = counts.get(record.subtask, 0) + 1
        turns.append(counts[record.subtask])
    return [sample[index] for index in sorted(range(len(sample)), key=turns.__getitem__)]


def _winner(rivals: list[GateSpec], gate: int, receiver: Receiver, channels: ChannelTable) -> GateSpec:
    """The first of those that fit every record, provided that they all give each record the same key group."""
    if len(rivals) > _MOST_RIVALS:
        raise _UnprovedError(f"the records fit {_key_text(rivals[0])} as well as {_key_text(rivals[1])}")
    # Rivals stay in one party for as long as they agree.
    parties, max_parallelism = [rivals], receiver.max_parallelism or 1
    for subtask, value in every_value(channels, gate):
        owned = receiver.groups_of(subtask)
        split: dict[tuple[int, int], list[GateSpec]] = {}
        with suppress(ValueError):
            for number, party in enumerate(parties):
                for rival in party:
                    if (group := rival.plan.key_group(value, max_parallelism)) in owned:
                        split.setdefault((number, group), []).append(rival)
            parties = list(split.values()) or parties  # a record that fits none is for the real pass to report
    if len(parties) > 1:
        first, second = (_key_text(party[0]) for party in parties[:2])
        raise _UnprovedError(f"the records fit {first} as well as {second}, which would route them differently")
    return parties[0][0]


def _key_text(spec: GateSpec) -> str:
    return f"{spec.key} as {spec.key_as}"


def _explain(title: str, root: LogicalType, pojo: FieldPath, fields: list[FieldPath], cause: str) -> str:
    example = ",".join(path_text(root, field) for field in fields[:2]) or "FIELD,FIELD"
    return (
        f"{title}: the hash of the key {path_text(root, pojo)} is not proved: {cause}. Name the fields that its "
        f"hashCode takes, in their order, as in {argument('key', example)}, and set `key_as=` to record, objects or "
        "lombok. For any other hashCode, give `jar=`"
    )
