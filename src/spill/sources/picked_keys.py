"""Hashes many different keys of one type, without compiling the whole type for each of them.

A key's fields are picked from a decoded value, and hashed as a row that has only those. Keys whose fields have the
same types share that row's plan.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from spill.errors import UnsupportedError
from spill.records._plan import Plan
from spill.records.keys import FieldPath, field_at, is_sql_column, open_key_in, parse_key, value_at
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.sql import SqlRow
from spill.records.types.structs import Row, StructType

# The fields of a key, in the order in which they are hashed.
Key = tuple[FieldPath, ...]


class PickedKey(NamedTuple):
    """Its `plan` hashes what `bytes_in` gives. Without a `row`, that is the plan and the value of the whole type."""

    plan: Plan
    root: LogicalType | None = None
    key: Key = ()
    row: GateSpec | None = None

    def bytes_in(self, value: bytes, decoded: Any) -> bytes:
        """Takes one value, both as it is stored and decoded."""
        if self.root is None or self.row is None:
            return value
        return self.row.encode_value([value_at(self.root, path, decoded) for path in self.key])


class KeyPicker:
    """A decoded row has lost its kind, so one that is a key's field is hashed as if it were an insert."""

    def __init__(self, root: LogicalType) -> None:
        self._root = root
        self._type_numbers: dict[LogicalType, int] = {}
        self._numbers_by_path: dict[FieldPath, int] = {}
        self._rows: dict[tuple[object, ...], GateSpec | None] = {}

    def pick(self, key: Key, form: str | None, hash: str = "flink") -> PickedKey | None:
        """None if the fields can be no such key. Forms that hash alike get the same plan."""
        is_sql = is_sql_column(self._root, key[0])
        if hash == "flink" and not is_sql and form is None:
            form = "row" if len(key) > 1 and isinstance(self._root, Row) else "tuple"
        if hash == "flink" and form == "field" and len(key) == 1:
            form = "tuple"
        shape = (is_sql, form, hash, *map(self._type_number, key))
        if shape not in self._rows:
            fields = tuple(field_at(self._root, path) for path in key)
            self._rows[shape] = _keyed_by_all(SqlRow(fields) if is_sql else Row(fields), form, hash)
        row = self._rows[shape]
        return PickedKey(row.plan, self._root, key, row) if row else None

    def _type_number(self, path: FieldPath) -> int:
        """Hashing a type goes through all of its fields, so that is done once for each."""
        if path not in self._numbers_by_path:
            numbers = self._type_numbers
            self._numbers_by_path[path] = numbers.setdefault(field_at(self._root, path), len(numbers))
        return self._numbers_by_path[path]


def _keyed_by_all(row: StructType, form: str | None, hash: str) -> GateSpec | None:
    with suppress(ValueError, UnsupportedError):
        paths = parse_key(row, list(range(len(row.fields))), form)
        if open_key_in(row, paths, form) is None:
            spec = GateSpec(row, paths, form, hash=hash)
            spec.plan  # noqa: B018 (compiling refuses a key that cannot be hashed)
            return spec
    return None
