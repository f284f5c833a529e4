"""A condition on a gate whose type is known, and so can be checked before any record is read."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from spill.operations.conditions import order
from spill.operations.conditions.fields import Field, fields_named
from spill.operations.conditions.literals import Literal
from spill.operations.conditions.order import Order
from spill.operations.conditions.searches import Equality
from spill.operations.conditions.syntax import (
    ABSENT,
    ORDERINGS,
    Comparison,
    Test,
    parse_json,
    parse_row_kind,
    unquoted_text,
)
from spill.records._nodes import Measure
from spill.records.decoder import Record
from spill.records.spec import GateSpec
from spill.records.types.avro import AvroDecimal, AvroUnion
from spill.records.types.base import ConvertedType, LogicalType, expected_value, parsed
from spill.records.types.big_numbers import BigDecimal, BigInteger
from spill.records.types.collections import Collection
from spill.records.types.intervals import DayTimeInterval
from spill.records.types.java import Double, Float, Integer, Long, String, Text
from spill.records.types.structs import ObjectType, StructType

_ORDERS = {
    Integer: order.EXACT,
    BigInteger: order.EXACT,
    BigDecimal: order.EXACT,
    AvroDecimal: order.EXACT,
    Float: order.SINGLE,
    Double: order.DOUBLE,
    Text: order.TEXT,
    DayTimeInterval: order.INTERVAL,
}
_ORDERS_OF_QUANTITIES = {
    Measure.DIGITS: order.EXACT,
    Measure.DAYS: order.MOMENT,
    Measure.MOMENT: order.MOMENT,
    Measure.CLOCK: order.CLOCK,
    Measure.SPAN: order.SPAN,
}
# These take the record itself, and all other fields its value.
_TIMESTAMP = Field(Long(), attrgetter("timestamp"))
_ROW_KIND = Field(String(), attrgetter("row_kind"))

# Says whether a field's value is the one, or in the order, that is asked for.
_Check = Callable[[Any], bool]
# The same for a record, or None if that lacks the field.
_Verdict = Callable[[Record], bool | None]


def has_fields(gate: GateSpec | None, comparison: Comparison) -> bool:
    try:
        for name in comparison.names:
            _fields(gate, name)
    except ValueError:
        return False
    return True


def typed_test(gate: GateSpec | None, comparison: Comparison) -> Test:
    if gate and comparison.field.lower() == "timestamp" and _has_field(gate, "timestamp"):
        raise ValueError("the type has a field of that name: give its index, or @timestamp for the record's")
    named = [_fields(gate, name) for name in comparison.names]
    if comparison.sign in ORDERINGS:
        return _all_hold([_verdict(named[0], partial(_in_order, comparison))], wanted=True)
    readers: list[Callable[[Field], Any]]
    if len(named) > 1 and comparison.value.lstrip().startswith("["):
        readers = [partial(_value_for, given) for given in parse_json(comparison.value)]
    else:
        readers = [partial(_value_of_text, text) for text in comparison.value.split(",", len(named) - 1)]
    if len(readers) != len(named):
        raise ValueError(f"{len(named)} fields need {len(named)} values")
    pairs = list(zip(named, readers, strict=True))
    test = _all_hold([_verdict(fields, partial(_equal_to, read)) for fields, read in pairs], comparison.sign == "=")
    if comparison.sign != "=" or any(len(fields) > 1 for fields in named):
        return test
    getters, values = [_getter(field) for (field,) in named], [read(field) for (field,), read in pairs]
    return Equality(test, tuple(comparison.names), getters, values)


def _all_hold(verdicts: Sequence[_Verdict], wanted: bool) -> Test:
    if len(verdicts) == 1:
        (verdict,) = verdicts
        return lambda record: verdict(record) is wanted
    return lambda record: None not in (found := [each(record) for each in verdicts]) and all(found) is wanted


def _takes_record(field: Field) -> bool:
    return field is _TIMESTAMP or field is _ROW_KIND


def _getter(field: Field) -> Callable[[Record], Any]:
    get = field.get
    return get if _takes_record(field) else lambda record: get(record.value)


def _verdict(fields: Sequence[Field], check_for: Callable[[Field], _Check]) -> _Verdict:
    """Of a subclass's field, it is enough that one of its types suits the condition."""
    checks, refusals = [], []
    for field in fields:
        try:
            checks.append((field.get, check_for(field)))
        except ValueError as refusal:
            refusals.append(refusal)
    if not checks:
        raise refusals[0]
    takes_record = _takes_record(fields[0])

    def verdict(record: Record) -> bool | None:
        for get, check in checks:
            if (found := get(record if takes_record else record.value)) is not ABSENT:
                return check(found)
        return None

    return verdict


def _value_of_text(text: str, field: Field) -> Any:
    return _value_for(_typed_in(field.type, text), field)


def _value_for(given: Any, field: Field) -> Any:
    return parse_row_kind(given) if field is _ROW_KIND else expected_value(field.type, _unnamed(field.type, given))


def _equal_to(read: Callable[[Field], Any], field: Field) -> _Check:
    wanted = read(field)
    return lambda found: _same(found, wanted)


def _in_order(comparison: Comparison, field: Field) -> _Check:
    holds = ORDERINGS[comparison.sign]
    if field is _ROW_KIND:
        raise ValueError("a row's kind has no order: compare it with = or !=")
    if isinstance(field.type, AvroUnion):
        # This raises unless the bound suits one of the branches.
        _verdict([field._replace(type=branch) for branch in field.type.fields], partial(_in_order, comparison))
        return partial(_is_branch_in_order, holds, Literal.typed_in(comparison.value))
    scale = order.MILLISECONDS if field is _TIMESTAMP else _order_of(field.type)
    bound = scale.of_text(_typed_in(field.type, comparison.value))
    return lambda found: found is not None and holds(scale.of_value(found), bound)


def _is_branch_in_order(holds: Callable[[Any, Any], bool], bound: Literal, found: Any) -> bool:
    with suppress(ValueError):
        return holds(*bound.beside(found))
    return False


def _order_of(field: LogicalType) -> Order:
    for kind, scale in _ORDERS.items():
        if isinstance(field, kind):
            return scale
    if isinstance(field, ConvertedType) and (quantity := field.quantity()):
        return _ORDERS_OF_QUANTITIES[quantity.measure]
    raise ValueError(f"{field!s:.200} has no order: compare it with = or !=")


def _has_field(gate: GateSpec, word: str) -> bool:
    return isinstance(gate.value_type, StructType) and word in map(str.lower, gate.value_type.names)


def _fields(gate: GateSpec | None, name: str) -> list[Field]:
    word = name.lower()
    is_own = gate is not None and _has_field(gate, word)
    if word in ("timestamp", "@timestamp") and not is_own:
        return [_TIMESTAMP]
    if gate is None or (gate.is_untyped and name not in ("*", "0")):
        raise ValueError("a field needs a type: give `gates=` or `job=`, or the job's `jar=` or `plan=`")
    if word in ("row_kind", "@row_kind") and not is_own:
        if not gate.has_row_kind:
            raise ValueError("only a row or an SQL row has a kind")
        return [_ROW_KIND]
    return fields_named(gate.value_type, name)


def _typed_in(field: LogicalType, text: str) -> Any:
    """The JSON value that the user means."""
    if isinstance(field, AvroUnion):
        is_json = text.lstrip().startswith(("[", "{")) and any(branch.fields for branch in field.fields)
    else:
        is_json = bool(field.fields) or isinstance(field, StructType)
    if is_json or text.strip() == "null":
        return parsed(parse_json, text, f"{field.name} in JSON, as `spill cat` prints it")
    if (inner := unquoted_text(text)) is not None:
        return inner
    return text if isinstance(field, Text) else text.strip()


def _unnamed(field: LogicalType, given: Any) -> Any:
    """From what `cat` prints with `named=True` to what it prints without."""
    if isinstance(field, Collection) and isinstance(given, list):
        return [_unnamed(field.item, each) for each in given]
    if not isinstance(field, StructType):
        return given
    if isinstance(given, dict) and field.names:
        types = dict(zip(field.names, field.fields, strict=True))
        given = {name: _unnamed(types[name], each) if name in types else each for name, each in given.items()}
        is_row = given.keys() == types.keys() and not isinstance(field, ObjectType)
        return [given[name] for name in field.names] if is_row else given
    if isinstance(given, list) and len(given) == len(field.fields):
        return list(map(_unnamed, field.fields, given))
    return given


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        is_alike = isinstance(found, dict) and found.keys() == wanted.keys()
        return is_alike and all(_same(found[name], item) for name, item in wanted.items())
    if isinstance(wanted, list):
        items = list(found.items()) if isinstance(found, dict) else found
        return isinstance(items, list | tuple) and len(items) == len(wanted) and all(map(_same, items, wanted))
    if isinstance(wanted, float):  # as printed: NaN equals itself, and the two zeros differ
        return repr(found) == repr(wanted)
    return bool(found == wanted)
