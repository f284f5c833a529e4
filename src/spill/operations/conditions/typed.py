"""A condition on a gate whose type is known, and so can be checked before any record is read."""

from collections.abc import Callable
from typing import Any, NamedTuple

from spill.operations.conditions import order
from spill.operations.conditions.order import Order
from spill.operations.conditions.syntax import (
    ORDERINGS,
    Comparison,
    Test,
    parse_json,
    parse_row_kind,
    unquoted_text,
)
from spill.records._nodes import Measure
from spill.records.decoder import Record
from spill.records.keys import FieldPath, field_at, parse_field
from spill.records.spec import GateSpec
from spill.records.types.base import ConvertedType, LogicalType, expected_value
from spill.records.types.java import Double, Float, Integer, Long, String, Text
from spill.records.types.structs import StructType

_ORDERS = {Integer: order.EXACT, Float: order.SINGLE, Double: order.DOUBLE, Text: order.TEXT}
_ORDERS_OF_QUANTITIES = {
    Measure.DIGITS: order.EXACT,
    Measure.DAYS: order.MOMENT,
    Measure.MOMENT: order.MOMENT,
    Measure.CLOCK: order.CLOCK,
    Measure.SPAN: order.SPAN,
}


class _Field(NamedTuple):
    """A field of the value, or a fact of the record itself."""

    type: LogicalType
    get: Callable[[Record], Any]


_TIMESTAMP = _Field(Long(), lambda record: record.timestamp)
_ROW_KIND = _Field(String(), lambda record: record.row_kind)


def has_fields(gate: GateSpec | None, comparison: Comparison) -> bool:
    try:
        for name in comparison.names:
            _field(gate, name)
    except ValueError:
        return False
    return True


def typed_test(gate: GateSpec | None, comparison: Comparison) -> Test:
    if gate and comparison.field.lower() == "timestamp" and _has_field(gate, "timestamp"):
        raise ValueError("the type has a field of that name: give its index, or @timestamp for the record's")
    fields = [_field(gate, name) for name in comparison.names]
    if comparison.sign in ORDERINGS:
        return _order_test(fields[0], comparison)
    if len(fields) > 1 and comparison.value.lstrip().startswith("["):
        given = parse_json(comparison.value)
    else:
        texts = comparison.value.split(",", len(fields) - 1)
        given = [_typed_in(field.type, text) for field, text in zip(fields, texts, strict=False)]
    if len(given) != len(fields):
        raise ValueError(f"{len(fields)} fields need {len(fields)} values")
    wanted = [
        (field.get, parse_row_kind(value) if field is _ROW_KIND else expected_value(field.type, value))
        for field, value in zip(fields, given, strict=True)
    ]
    wants_same = comparison.sign == "="
    return lambda record: all(_same(get(record), value) for get, value in wanted) == wants_same


def _order_test(field: _Field, comparison: Comparison) -> Test:
    if field is _ROW_KIND:
        raise ValueError("a row's kind has no order: compare it with = or !=")
    scale = order.MILLISECONDS if field is _TIMESTAMP else _order_of(field.type)
    bound = scale.of_text(_typed_in(field.type, comparison.value))
    holds, get, of_value = ORDERINGS[comparison.sign], field.get, scale.of_value
    return lambda record: (found := get(record)) is not None and holds(of_value(found), bound)


def _order_of(field: LogicalType) -> Order:
    if isinstance(field, ConvertedType) and (quantity := field.quantity()):
        return _ORDERS_OF_QUANTITIES[quantity.measure]
    for kind, scale in _ORDERS.items():
        if isinstance(field, kind):
            return scale
    raise ValueError(f"{field!s:.200} has no order: compare it with = or !=")


def _has_field(gate: GateSpec, word: str) -> bool:
    return isinstance(gate.value_type, StructType) and word in map(str.lower, gate.value_type.names)


def _field(gate: GateSpec | None, name: str) -> _Field:
    word = name.lower()
    is_own = gate is not None and _has_field(gate, word)
    if word in ("timestamp", "@timestamp") and not is_own:
        return _TIMESTAMP
    if gate is None:
        raise ValueError("a field needs a type: give `gates=` or `job=`, or the job's `jar=` or `plan=`")
    root = gate.value_type
    if word in ("row_kind", "@row_kind") and not is_own:
        if not gate.has_row_kind:
            raise ValueError("only a row or an SQL row has a kind")
        return _ROW_KIND
    path = parse_field(root, name)
    return _Field(field_at(root, path), lambda record: _get(root, record.value, path))


def _typed_in(field: LogicalType, text: str) -> Any:
    """The JSON value that the user means."""
    if field.fields or text.strip() == "null":
        return parse_json(text)
    if (inner := unquoted_text(text)) is not None:
        return inner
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
