"""`FIELD=VALUE`, as `--drop` takes it."""

import base64
import json
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.records.decoder import Record
from spill.records.forms._objects import ROW_KINDS
from spill.records.keys import FieldPath, field_at, parse_field
from spill.records.meanings import meaning_of
from spill.records.spec import GateSpec
from spill.records.types import RECORDS, Type

Test = Callable[[Record], bool]

_INTEGERS = frozenset({"byte", "short", "int", "long", "enum", "tinyint", "smallint", "bigint"})
# A number stays text until its field says what it is, so that a decimal is not rounded to a double.
_parse_json = partial(json.loads, parse_float=str)


class _Field(NamedTuple):
    """A field of the value, or a fact of the record itself."""

    type: Type
    get: Callable[[Record], Any]


_TIMESTAMP = _Field(Type("long"), lambda record: record.timestamp)
_ROW_KIND = _Field(Type("string"), lambda record: record.row_kind)
# As Flink prints them.
_SHORT_KINDS = dict(zip(("+i", "-u", "+u", "-d"), ROW_KINDS, strict=True))


class Condition:
    """A value is written as `spill cat` prints it, and text may go without its quotes."""

    def __init__(self, text: str) -> None:
        field, equals, self._value = text.partition("=")
        self.text, self._field = text, field.strip()
        if not (equals and self._field):
            raise UsageError(f"--drop takes FIELD=VALUE, not {text!r:.80}")

    def test_for(self, gate: GateSpec | None) -> Test:
        """Raises `UsageError` if the gate's type has no such field, or the field no such value."""
        try:
            return self._test_for(gate)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise UsageError(f"--drop {self.text!r:.200}: {error}") from None

    def _test_for(self, gate: GateSpec | None) -> Test:
        names = re.sub(r"^[\[(](.*)[\])]$", r"\1", self._field).split(",")
        if gate and self._field.lower() == "timestamp" and "timestamp" in map(str.lower, gate.value_type.names):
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
            (field.get, _row_kind(value) if field is _ROW_KIND else _expected(field.type, value))
            for field, value in zip(fields, given, strict=True)
        ]
        return lambda record: all(_same(get(record), value) for get, value in wanted)


def _field(gate: GateSpec | None, name: str) -> _Field:
    word = name.lower()
    is_own = gate is not None and word in map(str.lower, gate.value_type.names)
    if word in ("timestamp", "@timestamp") and not is_own:
        return _TIMESTAMP
    if gate is None:
        raise ValueError("a field needs a type: give --type or --job")
    root = gate.value_type
    if word in ("row_kind", "@row_kind") and not is_own:
        if root.kind not in ("row", "sql"):
            raise ValueError("only a row or an SQL row has a kind")
        return _ROW_KIND
    path = parse_field(root, name)
    return _Field(field_at(root, path), lambda record: _get(root, record.value, path))


def _row_kind(value: object) -> str:
    word = str(value).strip().lower()
    if (kind := _SHORT_KINDS.get(word, word)) not in ROW_KINDS:
        raise ValueError(f"a row's kind is one of {', '.join(ROW_KINDS)}")
    return kind


def _typed_in(field: Type, text: str) -> Any:
    """The JSON value that the user means."""
    if field.fields or text.strip() == "null":
        return _parse_json(text)
    if text.startswith('"') and text.endswith('"') and len(text) > 1:
        try:
            return json.loads(text)
        except ValueError:
            return text
    return text if field.kind in ("string", "char") else text.strip()


def _expected(field: Type, value: Any) -> Any:
    """The JSON value as decoding would give it."""
    if value is None:
        return None
    if field.fields:
        return _expected_composite(field, value)
    if isinstance(value, list | dict):
        raise ValueError(f"{value!r:.40} is no {field}")
    if meaning := meaning_of(field):
        return meaning.value(meaning.number(value))
    if field.kind in _INTEGERS:
        return int(str(value))
    if field.kind in ("float", "double"):
        return struct.unpack("f", struct.pack("f", float(value)))[0] if field.kind == "float" else float(value)
    if field.kind == "boolean":
        if str(value).lower() not in ("true", "false"):
            raise ValueError(f"{value!r:.40} is neither true nor false")
        return str(value).lower() == "true"
    return str(value) if field.kind in ("string", "char") else base64.b64decode(value, validate=True)


def _expected_composite(field: Type, value: Any) -> Any:
    if field.kind == "pojo":
        if not isinstance(value, dict) or value.keys() != set(field.names):
            raise ValueError(f"a {field} is an object with each of its fields")
        return {name: _expected(item, value[name]) for name, item in zip(field.names, field.fields, strict=True)}
    if not isinstance(value, list) or (field.kind in RECORDS and len(value) != len(field.fields)):
        raise ValueError(f"{value!r:.40} is no {field}")
    if field.kind in RECORDS:
        return [_expected(*pair) for pair in zip(field.fields, value, strict=True)]
    item = Type("tuple", field.fields) if field.kind.endswith("map") else field.fields[0]
    return [_expected(item, each) for each in value]


def _get(field: Type, value: Any, path: FieldPath) -> Any:
    for index in path:
        if value is None:
            break
        value, field = value[field.names[index] if field.kind == "pojo" else index], field.fields[index]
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
