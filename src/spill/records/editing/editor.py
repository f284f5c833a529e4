"""Writes the value that takes another's place, for a type of ours."""

from typing import Any

from spill.errors import UsageError
from spill.records.editing.fields import Old, stored_value
from spill.records.editing.given import parse_json
from spill.records.editing.row_heads import RowHeads
from spill.records.editing.stored import cause_in, plan_of, stored_layout
from spill.records.elements import record_of, value_bytes
from spill.records.encoding._encoder import encode_record
from spill.records.forms._lines import LineStream
from spill.records.forms._objects import decode
from spill.records.forms._text import Text
from spill.records.spec import GateSpec
from spill.records.types.sql import AnyColumn
from spill.records.types.structs import Row

_UNREAD_COLUMNS = "the old record's columns that are not read would be lost: state the type of each column"


class Editor:
    def __init__(self, spec: GateSpec) -> None:
        self._spec = spec
        self._layout = spec.value_type.layout()
        stored = stored_layout(self._layout)
        self._plan = plan_of(stored)
        self._heads = RowHeads(stored)
        parts = [part for each in spec.value_type.parts for part in each.walk()]
        self._has_unread_columns = any(isinstance(part, AnyColumn) for part in parts)
        self._has_inner_rows = any(isinstance(part, Row) for part in parts)

    def edited(self, old_value: bytes, given: Any) -> bytes:
        """`given` is from `parse_json`, and `old_value` need not fit the type. Raises `ValueError`."""
        old = self._read(old_value)
        if old is None and self._has_unread_columns:
            raise ValueError(_UNREAD_COLUMNS)
        try:
            stored = stored_value(self._layout, given, None if old is None or old.stored is None else old)
        except ArithmeticError as error:
            raise ValueError(str(error)) from None
        value = self._write(stored, old_value)
        if old:
            return self._with_all_carried(old_value, old, value)
        if not self._read(value):
            raise ValueError("the old record's row kind is damaged too: drop it with `drop_at=`")
        return value

    def _read(self, value: bytes) -> Old | None:
        try:
            stored = decode(self._plan, value)
        except ValueError:
            return None
        line = Text()
        LineStream(line, self._spec.keyless_plan, b'{"": 0', None, False, False, ()).feed(record_of(value))
        return Old(parse_json(line.take().decode())["value"], stored)

    def _write(self, stored: Any, old_value: bytes) -> bytes:
        try:
            element = encode_record(self._plan, stored, None, "insert")
        except UsageError as refusal:
            raise ValueError(cause_in(refusal)) from None
        return self._heads.carried_over(old_value, value_bytes(element))

    def _with_all_carried(self, old_value: bytes, old: Old, value: bytes) -> bytes:
        """Where writing the old value anew gives other bytes, those may have said more than the value does."""
        if not (self._has_unread_columns or self._has_inner_rows):
            return value
        rewritten = self._write(old.stored, old_value)
        if rewritten == old_value or (len(rewritten) != len(old_value) and not self._has_unread_columns):
            return value
        if value == rewritten:
            return old_value
        if not self._has_unread_columns:
            raise ValueError(
                "a row in a collection, a union or a subclass of the old record has a kind that JSON cannot say, and "
                "that would be lost: drop the record with `drop_at=`"
            )
        # Such a column may point to bytes of its own, which stay valid only if nothing moves.
        patched = _patched(old_value, rewritten, value)
        if patched and (read := self._read(patched)) and self._write(read.stored, old_value) == value:
            return patched
        raise ValueError(_UNREAD_COLUMNS)


def _patched(original: bytes, before: bytes, after: bytes) -> bytes | None:
    """`original` with each byte changed in which the others differ, if it has that byte as `before` does."""
    if not len(before) == len(after) <= len(original):
        return None
    result = bytearray(original)
    for at, (old, new) in enumerate(zip(before, after, strict=True)):
        if old != new:
            if result[at] != old:
                return None
            result[at] = new
    return bytes(result)
