"""SQL's binary row, and the columns that only it has. Those of dates and times are in `time`."""

import decimal
from abc import abstractmethod
from fractions import Fraction
from typing import Any, Self

from spill.records._nodes import Measure
from spill.records.arrow_types import ArrowType
from spill.records.layouts import (
    BinaryArray,
    BinaryMap,
    BinaryRow,
    Bounds,
    Counted,
    Fixed,
    Layout,
    Null,
    Quantity,
    ReservedBytes,
)
from spill.records.types.base import ConvertedType, LogicalType, java_type, parsed, sql_column
from spill.records.types.collections import Collection, MapType
from spill.records.types.java import Binary, Int, Integer, Opaque, Text
from spill.records.types.structs import StructType

MOST_DIGITS = 38
_MOST_DIGITS_IN_A_LONG = 18
_BITS_CONVERTED_AT_ONCE = 4096
_EXACT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


@java_type
class SqlRow(StructType):
    name = "sql"
    has_row_kind = True

    @classmethod
    def of(cls, fields: tuple[LogicalType, ...], names: tuple[str, ...], ending: Opaque | None) -> Self:
        row = super().of(fields, names, ending)
        if any(isinstance(column, Opaque) and column.count > 1 for column in fields[:-1]):
            raise ValueError("only the last 'any' of a row can stand for several columns: write one for each")
        return row

    def layout(self) -> Layout:
        return BinaryRow(self.field_layouts(), self.names, self.arity)


@sql_column
class NestedRow(SqlRow):
    name = "row"
    aliases = ("sql",)


@sql_column
class AnyColumn(Opaque):
    name = "any"
    why_unhashable = "its type is not known"


@sql_column
class TinyInt(Integer):
    name = "tinyint"
    aliases = ("byte",)
    width = 1


@sql_column
class SmallInt(Integer):
    name = "smallint"
    aliases = ("short",)
    width = 2


@sql_column
class BigInt(Integer):
    name = "bigint"
    aliases = ("long",)
    width = 8


class _Sized(LogicalType):
    """It may be written with a length, which changes nothing in its bytes."""

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        return super().with_parameters(numbers[1:])


@sql_column
class VarChar(_Sized, Text):
    name = "string"
    aliases = ("varchar", "char")

    def layout(self) -> Layout:
        return Counted(is_text=True)


@sql_column
class VarBinary(_Sized, Binary):
    name = "bytes"
    aliases = ("varbinary", "binary")
    why_unhashable = None

    def layout(self) -> Layout:
        return Counted()


@sql_column
class Raw(Binary):
    """Bytes that only a serializer of the job can read. A VARIANT and a BITMAP are stored in the same way."""

    name = "raw"
    aliases = ("variant", "bitmap")
    why_unhashable = None

    def layout(self) -> Layout:
        return Counted(may_be_inline=False)


@sql_column
class NullType(LogicalType):
    """Avro has it too."""

    name = "null"
    why_unhashable = "it is always null"

    def layout(self) -> Layout:
        return Null()

    def arrow_type(self) -> ArrowType:
        return ArrowType("n")

    def from_json(self, given: Any) -> None:
        raise ValueError("the field is always null")


class _BinaryCollection(Collection):
    why_unhashable = None

    @classmethod
    def of(cls, fields: tuple[LogicalType, ...]) -> Self:
        if any(isinstance(field, Opaque) for field in fields):
            raise ValueError(f"an item's width depends on its type: write 'any' for the whole {cls.name}")
        return cls(fields)


@sql_column
class SqlArray(_BinaryCollection):
    name = "array"

    def layout(self) -> Layout:
        return BinaryArray(self.item.layout())


@sql_column
class SqlMap(_BinaryCollection, MapType):
    name = "map"

    def layout(self) -> Layout:
        key, value = self.fields
        return BinaryMap(key.layout(), value.layout(), self.as_dict)


@sql_column
class Multiset(SqlMap):
    """A map from each item to how often it is there."""

    name = "multiset"
    field_count = 1

    @classmethod
    def of(cls, fields: tuple[LogicalType, ...]) -> Self:
        return super().of((*fields, Int()))


class ScaledDecimal(ConvertedType):
    """A decimal of a fixed scale. Its digits are stored as one integer, which is a long if it `is_compact`."""

    why_unhashable = None

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        precision = numbers[0] if numbers else 10
        scale = numbers[1] if len(numbers) > 1 else 0
        if len(numbers) > 2 or not 1 <= precision <= MOST_DIGITS or scale > precision:
            raise ValueError(f"a decimal has a precision from 1 to {MOST_DIGITS}, and a scale of at most that")
        return cls(parameters=(precision, scale))

    @property
    def is_compact(self) -> bool:
        return self.parameters[0] <= _MOST_DIGITS_IN_A_LONG

    @abstractmethod
    def digits_of(self, stored: Any) -> int: ...

    @abstractmethod
    def wide_stored(self, digits: int) -> object:
        """What is stored for them unless the decimal is compact."""

    def quantity(self) -> Quantity:
        return Quantity(Measure.DIGITS, scale=self.parameters[1], precision=self.parameters[0])

    def arrow_type(self) -> ArrowType:
        return ArrowType(f"d:{self.parameters[0]},{self.parameters[1]}")

    def value(self, stored: Any) -> decimal.Decimal:
        return decimal.Decimal(f"{self.digits_of(stored)}e-{self.parameters[1]}")

    def text(self, stored: Any) -> str:
        return f"{self.value(stored):f}"

    def stored(self, value: Any) -> object:
        digits = digits_at(value, *self.parameters)
        return digits if self.is_compact else self.wide_stored(digits)


@sql_column
class Decimal(ScaledDecimal):
    """Digits that may not fit the slot are stored as Java's `BigInteger` has them."""

    name = "decimal"
    aliases = ("dec", "numeric")

    def stored_layout(self) -> Layout:
        return Fixed(8) if self.is_compact else ReservedBytes(Bounds(1, 16, "holds no pointer to a decimal"))

    def digits_of(self, stored: int | bytes) -> int:
        return stored if isinstance(stored, int) else int.from_bytes(stored, signed=True)

    def wide_stored(self, digits: int) -> bytes:
        return big_integer_bytes(digits)


def digits_at(value: object, precision: int, scale: int) -> int:
    """The digits that a decimal of that precision and scale stores for a number or its text."""
    exact = parsed(decimal.Decimal, str(value), "decimal")
    if not exact:
        return 0
    if not (exact.is_finite() and -scale <= exact.adjusted() < precision - scale):
        raise ValueError("it is out of range")
    return without_fraction(Fraction(exact) * 10**scale)


def exact_decimal(digits: int, scale: int) -> decimal.Decimal:
    return _as_decimal(digits).scaleb(-scale, _EXACT)


def _as_decimal(number: int) -> decimal.Decimal:
    """By halves, since Python's own conversion takes time by the square of the length."""
    half = number.bit_length() // 2
    if half < _BITS_CONVERTED_AT_ONCE:
        return decimal.Decimal(number)
    return _EXACT.fma(_as_decimal(number >> half), _EXACT.power(2, half), _as_decimal(number & (1 << half) - 1))


def big_integer_bytes(number: int) -> bytes:
    """The fewest bytes that hold the number with its sign."""
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)


def without_fraction(number: Fraction) -> int:
    if number.denominator != 1:
        raise ValueError("it has more digits than the column holds")
    return number.numerator
