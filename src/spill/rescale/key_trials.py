"""Tries many keys on a sample, without compiling the whole type for each of them.

Each record is decoded once. A key's fields are then picked from it, and hashed as a row that has only those. Keys
whose fields have the same types share that row's plan.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spill.errors import UnsupportedError
from spill.records._plan import Plan
from spill.records.forms._objects import decode
from spill.records.gate import Gate, spec_of
from spill.records.keys import WHOLE_VALUE, FieldPath, field_at, is_sql_column, open_key_in, parse_key, value_at
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.sql import SqlRow
from spill.records.types.structs import Row, StructType
from spill.scan.sampling import Sample
from spill.sources.operators import Receiver

# The fields of a key, in the order in which they are hashed.
Key = tuple[FieldPath, ...]


class Fit(NamedTuple):
    """A key with whose owner each sampled record lies. `groups` has the key group of each."""

    spec: GateSpec
    groups: list[int]
    different_keys: int


@dataclass(slots=True)
class _Trial:
    """`key_bytes` takes a record's value as bytes and as an object, and gives what `plan` hashes."""

    key: Key
    spec: GateSpec
    plan: Plan
    key_bytes: Callable[[bytes, Any], bytes]
    groups: list[int] = field(default_factory=list)
    codes: set[int] = field(default_factory=set)


class KeyTrials:
    def __init__(self, spec: GateSpec, receiver: Receiver, sample: Sample) -> None:
        self._spec = spec
        self._root = spec.value_type
        self._receiver = receiver
        self._sample = sample
        self._type_numbers: dict[LogicalType, int] = {}
        self._numbers_by_path: dict[FieldPath, int] = {}
        self._rows: dict[tuple[object, ...], GateSpec | None] = {}

    def fitting(self, keys: Iterable[Key], hash: str, forms: Sequence[str | None]) -> list[Fit]:
        """Each of the keys that fits, in the first form in which it does."""
        first_forms: dict[Key, _Trial] = {}
        for trial in self._survivors([trial for key in keys for trial in self._trials_of(key, hash, forms)]):
            first_forms.setdefault(trial.key, trial)
        return [Fit(trial.spec, trial.groups, len(trial.codes)) for trial in first_forms.values()]

    def fit_of(self, spec: GateSpec) -> Fit | None:
        trial = _Trial(spec.key_paths, spec, spec.plan, _whole_value)
        fits = all(self._passes(trial, record.subtask, record.value(), None) for record in self._sample)
        return Fit(spec, trial.groups, len(trial.codes)) if fits else None

    def _survivors(self, trials: list[_Trial]) -> list[_Trial]:
        for record in self._sample:
            if not trials:
                break
            value = record.value()
            try:
                decoded = decode(self._spec.keyless_plan, value)
            except ValueError:
                return []
            trials = [trial for trial in trials if self._passes(trial, record.subtask, value, decoded)]
        return trials

    def _passes(self, trial: _Trial, subtask: int, value: bytes, decoded: Any) -> bool:
        try:
            key = trial.key_bytes(value, decoded)
            trial.groups.append(trial.plan.key_group(key, self._receiver.max_parallelism or 1))
        except ValueError:  # the value does not fit the type, or its key has no group
            return False
        trial.codes.add(trial.plan.hash_code(key))
        return trial.groups[-1] in self._receiver.groups_of(subtask)

    def _trials_of(self, key: Key, hash: str, forms: Sequence[str | None]) -> list[_Trial]:
        """Of forms that hash alike, only the first."""
        trials: dict[Plan, _Trial] = {}
        for form in forms:
            if key == ((),):  # its object would lack the row kind
                with suppress(ValueError, UnsupportedError):
                    spec = spec_of(Gate(self._spec.type, WHOLE_VALUE, key_as=form, hash=hash))
                    trials[spec.plan] = _Trial(key, spec, spec.plan, _whole_value)
            elif (row := self._row_of(key, form, hash)) and row.plan not in trials:
                spec = GateSpec(self._root, key, form, hash=hash)
                trials[row.plan] = _Trial(key, spec, row.plan, self._picker(key, row))
        return list(trials.values())

    def _picker(self, key: Key, row: GateSpec) -> Callable[[bytes, Any], bytes]:
        return lambda _, decoded: row.encode_value([value_at(self._root, path, decoded) for path in key])

    def _row_of(self, key: Key, form: str | None, hash: str) -> GateSpec | None:
        """A row of just the key's fields, which hashes as the key does. None if they can be no such key."""
        is_sql = is_sql_column(self._root, key[0])
        if hash == "flink" and not is_sql and form is None:
            form = "row" if len(key) > 1 and isinstance(self._root, Row) else "tuple"
        if hash == "flink" and form == "field" and len(key) == 1:
            form = "tuple"
        shape = (is_sql, form, hash, *map(self._type_number, key))
        if shape not in self._rows:
            fields = tuple(field_at(self._root, path) for path in key)
            self._rows[shape] = _keyed_by_all(SqlRow(fields) if is_sql else Row(fields), form, hash)
        return self._rows[shape]

    def _type_number(self, path: FieldPath) -> int:
        """Hashing a type goes through all of its fields, so that is done once for each."""
        if path not in self._numbers_by_path:
            numbers = self._type_numbers
            self._numbers_by_path[path] = numbers.setdefault(field_at(self._root, path), len(numbers))
        return self._numbers_by_path[path]


def _whole_value(value: bytes, _: Any) -> bytes:
    return value


def _keyed_by_all(row: StructType, form: str | None, hash: str) -> GateSpec | None:
    with suppress(ValueError, UnsupportedError):
        paths = parse_key(row, list(range(len(row.fields))), form)
        if open_key_in(row, paths, form) is None:
            spec = GateSpec(row, paths, form, hash=hash)
            spec.plan  # noqa: B018 (compiling refuses a key that cannot be hashed)
            return spec
    return None
