"""`FIELD=VALUE`, as a repair takes it to choose records."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.records.decoder import Record
from spill.records.forms._objects import ROW_KINDS
from spill.records.keys import FieldPath, field_at, parse_field
from spill.records.names import split_outside_quotes
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType, expected_value
from spill.records.types.java import Long, String, Text
from spill.records.types.structs import StructType

Test = Callable[[Record], bool]

# A number stays text until its field says what it is, so that a decimal is not rounded to a double.
_parse_json = partial(json.loads, parse_float=str)


class _Field(NamedTuple):
    """A field of the value, or a fact of the record itself."""

    type: LogicalType
    get: Callable[[Record], Any]


_TIMESTAMP = _Field(Long(), lambda record: record.timestamp)
_ROW_KIND = _Field(String(), lambda record: record.row_kind)
# As Flink prints them.
_SHORT_KINDS = dict(zip(("+i", "-u", "+u", "-d"), ROW_KINDS, strict=True))


class Condition:
    """A value is written as `spill cat` prints it, and text may go without its quotes."""

    def __init__(self, text: str) -> None:
        field = split_outside_quotes(text, "=")[0]
        equals, self._value = text[len(field) :], text[len(field) + 1 :]
        self.text, self._field = text, field.strip()
        if not (equals and self._field):
            raise UsageError(f"`drop=` takes FIELD=VALUE, not {text!r:.80}")

    def test_for(self, gate: GateSpec | None) -> Test:
        """Raises `UsageError` if the gate's type has no such field, or the field no such value."""
        try:
            return self._test_for(gate)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise UsageError(f"`drop=` {self.text!r:.200}: {error}") from None

    def _test_for(self, gate: GateSpec | None) -> Test:
        names = split_outside_quotes(re.sub(r"^[\[(](.*)[\])]$", r"\1", self._field), ",")
        if gate and self._field.lower() == "timestamp" and _has_field(gate, "timestamp"):
            raise ValueError("the type has a field of that name: give its index, or @timestamp for the record's")
        fields = [_field(gate, name.strip()) for name in names]
        if len(fields) > 1 and self._value.lstrip().startswith("["):
            given = _parse_json(self._value)
        else:
            texts = self._value.split(",", len(fields) - 1)
            given = [_typed_in(field.type, text) for field, text in zip(fields, texts, strict=False)]
        if len(given) != len(fields):
            raise ValueError(f"{len(fields)} fields need {len(fields)} values")
        wanted = [
            (field.get, _row_kind(value) if field is _ROW_KIND else expected_value(field.type, value))
            for field, value in zip(fields, given, strict=True)
        ]
        return lambda record: all(_same(get(record), value) for get, value in wanted)


def _has_field(gate: GateSpec, word: str) -> bool:
    return isinstance(gate.value_type, StructType) and word in map(str.lower, gate.value_type.names)


def _field(gate: GateSpec | None, name: str) -> _Field:
    word = name.lower()
    is_own = gate is not None and _has_field(gate, word)
    if word in ("timestamp", "@timestamp") and not is_own:
        return _TIMESTAMP
    if gate is None:
        raise ValueError("a field needs a type: give `gates=` or `job=`")
    root = gate.value_type
    if word in ("row_kind", "@row_kind") and not is_own:
        if not gate.has_row_kind:
            raise ValueError("only a row or an SQL row has a kind")
        return _ROW_KIND
    path = parse_field(root, name)
    return _Field(field_at(root, path), lambda record: _get(root, record.value, path))


def _row_kind(value: object) -> str:
    word = str(value).strip().lower()
    if (kind := _SHORT_KINDS.get(word, word)) not in ROW_KINDS:
        raise ValueError(f"a row's kind is one of {', '.join(ROW_KINDS)}")
    return kind


def _typed_in(field: LogicalType, text: str) -> Any:
    """The JSON value that the user means."""
    if field.fields or text.strip() == "null":
        return _parse_json(text)
    if text.startswith('"') and text.endswith('"') and len(text) > 1:
        try:
            return json.loads(text)
        except ValueError:
            return text
    return text if isinstance(field, Text) else text.strip()


def _get(field: LogicalType, value: Any, path: FieldPath) -> Any:
    for index in path:
        if value is None:
            break
        assert isinstance(field, StructType)
        value, field = field.field_of(value, index), field.fields[index]
    return value


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_same(found[name], item) for name, item in wanted.items())
    if isinstance(wanted, list):
        items = list(found.items()) if isinstance(found, dict) else found
        return items is not None and len(items) == len(wanted) and all(map(_same, items, wanted))
    if isinstance(wanted, float):  # as printed: NaN equals itself, and the two zeros differ
        return repr(found) == repr(wanted)
    return bool(found == wanted)
