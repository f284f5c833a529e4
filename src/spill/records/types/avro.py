"""Avro's types, as Flink's `AvroSerializer` writes them. `avro_schemas` makes them from a schema.

That is not Avro's binary encoding: numbers, lengths and indexes have a fixed width, and only the count of a block of
items is a varint. Avro's numbers, bytes, dates and timestamps are the types of other families.
"""

import decimal
from contextlib import suppress
from dataclasses import dataclass
from datetime import time
from fractions import Fraction
from typing import Any, Literal

from spill.records._nodes import Format, Measure
from spill.records.arrow_types import STRUCT, ArrowType
from spill.records.layouts import Counted, Fixed, Flagged, Layout, Pairs, Quantity, Repeated, Struct, Union
from spill.records.types import iso8601
from spill.records.types.base import ConvertedType, LogicalType, expected_value, java_type
from spill.records.types.collections import Collection, MapType
from spill.records.types.enums import NamedEnum
from spill.records.types.java import Binary, Text
from spill.records.types.sql import MOST_DIGITS, NullType, big_integer_bytes, digits_at, exact_decimal, without_fraction
from spill.records.types.structs import ObjectType

# For a union of null and one other type, the place of null in it. Such a field counts as one of that other type,
# so that a key or a condition can reach into it, and its owner holds this.
NullPlace = Literal[0, 1] | None
_INDEX_WIDTH: Literal[4] = 4


def _layout_of(field: LogicalType, null: NullPlace) -> Layout:
    return field.layout() if null is None else Flagged(field.layout(), null, _INDEX_WIDTH)


@java_type
@dataclass(frozen=True)
class AvroRecord(ObjectType):
    """Only the outermost record has its `schema`, which is in the standard spelling."""

    name = "avro"
    why_unhashable = "a record hashes by its class's hashCode: name the fields that it hashes, or use a key function"

    full_name: str = ""
    nulls: tuple[NullPlace, ...] = ()
    schema: str = ""

    def layout(self) -> Layout:
        return Struct(tuple(map(_layout_of, self.fields, self.nulls)), self.names, as_dict=True)

    def __str__(self) -> str:
        return f"avro<{self.schema}>" if self.schema else f"record {self.full_name}"


class AvroString(Text):
    name = "string"

    def layout(self) -> Layout:
        return Counted(is_text=True)


class AvroBytes(Binary):
    """With a parameter, it is a `fixed` of that size."""

    name = "bytes"
    why_unhashable = "Avro's bytes have no hash rule here: use a key function"

    def layout(self) -> Layout:
        return Fixed(self.parameters[0], Format.BYTES) if self.parameters else Counted()


class AvroEnum(NamedEnum):
    """A generic record's symbol hashes as its name does, and so does the `toString` of a generated class's."""

    why_unhashable = None


class AvroDecimal(ConvertedType):
    """Its parameters are the precision and the scale, and then the size if it is a `fixed`."""

    name = "decimal"
    why_unhashable = "its hash depends on whether the record is generic: use a key function"

    def stored_layout(self) -> Layout:
        return AvroBytes(parameters=self.parameters[2:]).layout()

    def quantity(self) -> Quantity | None:
        precision, scale = self.parameters[:2]
        return Quantity(Measure.DIGITS, scale=scale, precision=precision) if precision <= MOST_DIGITS else None

    def arrow_type(self) -> ArrowType:
        return ArrowType(f"d:{self.parameters[0]},{self.parameters[1]}" if self.quantity() else "u")

    def value(self, stored: bytes) -> decimal.Decimal:
        return exact_decimal(int.from_bytes(stored, signed=True), self.parameters[1])

    def text(self, stored: bytes) -> str:
        return f"{self.value(stored):f}"

    def stored(self, value: Any) -> bytes:
        precision, scale, *size = self.parameters
        digits = digits_at(value, precision, scale)
        return digits.to_bytes(size[0], signed=True) if size else big_integer_bytes(digits)


class AvroTime(ConvertedType):
    """Milliseconds since midnight as an int, or with the parameter 6 microseconds as a long."""

    name = "time"
    why_unhashable = None

    @property
    def _tick(self) -> int:
        return iso8601.MILLISECOND if self.parameters == (3,) else 1000

    def stored_layout(self) -> Layout:
        return Fixed(4 if self.parameters == (3,) else 8)

    def quantity(self) -> Quantity:
        return Quantity(Measure.CLOCK, self.parameters[0])

    def arrow_type(self) -> ArrowType:
        return ArrowType("ttm" if self.parameters == (3,) else "ttu")

    def value(self, stored: int) -> time | str:
        return iso8601.clock_value(stored * self._tick) or self.text(stored)

    def text(self, stored: int) -> str:
        return iso8601.short_clock_text(stored * self._tick)

    def stored(self, value: Any) -> int:
        return without_fraction(Fraction(iso8601.parse_clock(str(value)), self._tick))


@dataclass(frozen=True)
class AvroArray(Collection):
    name = "array"

    null: NullPlace = None

    def layout(self) -> Layout:
        return Repeated(_layout_of(self.item, self.null), in_blocks=True)


@dataclass(frozen=True)
class AvroMap(MapType):
    name = "map"

    null: NullPlace = None

    def layout(self) -> Layout:
        key, value = self.fields
        return Pairs(key.layout(), _layout_of(value, self.null), as_dict=True, in_blocks=True)


class _AnyOf(tuple[Any, ...]):
    """What a condition's text means in each branch that takes it. It equals each of those."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return any(type(each) is type(other) and each == other for each in self)

    def __ne__(self, other: object) -> bool:
        return not self == other


@dataclass(frozen=True)
class AvroUnion(LogicalType):
    """Its value is that of its branch, as in Java. `labels` name the branches in its Arrow struct."""

    name = "union"
    why_unhashable = "a union of several types has no hash rule here: use a key function"

    labels: tuple[str, ...] = ()

    def label(self, index: int) -> str:
        return self.labels[index]

    def layout(self) -> Layout:
        branches = tuple(branch.layout() for branch in self.fields)
        return Union(branches, self.labels, tuple(range(len(branches))), _INDEX_WIDTH, is_bare=True)

    def arrow_type(self) -> ArrowType:
        pairs = zip(self.labels, self.fields, strict=True)
        members = (branch.arrow_type().named(label) for label, branch in pairs if not isinstance(branch, NullType))
        return ArrowType(STRUCT, children=tuple(members))

    def from_json(self, given: Any) -> Any:
        readings = []
        for branch in self.fields:
            with suppress(ValueError, ArithmeticError):
                readings.append(expected_value(branch, given))
        if not readings:
            raise ValueError(f"{given!r:.40} is no {self}")
        return readings[0] if len(readings) == 1 or isinstance(given, list | dict) else _AnyOf(readings)

    def __str__(self) -> str:
        return f"union of {', '.join(self.labels)}"
