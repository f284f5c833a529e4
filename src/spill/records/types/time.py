"""Dates, times and timestamps."""

import struct
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from typing import Any, ClassVar, Self

from spill.records._nodes import Measure
from spill.records.arrow_types import ArrowType, timestamp_type
from spill.records.layouts import Bounds, Fixed, HashRule, Layout, Quantity, ReservedLong, Struct
from spill.records.types import iso8601
from spill.records.types.base import ConvertedType, java_type, sql_column
from spill.records.types.iso8601 import EPOCH, MILLISECOND, SECOND
from spill.records.types.sql import without_fraction


@java_type
class Instant(ConvertedType):
    """Seconds since 1970, and the nanoseconds of that second."""

    name = "instant"
    why_unhashable = None
    null = struct.pack(">qi", -(2**63), -(2**31))

    def stored_layout(self) -> Layout:
        seconds = Fixed(8, bounds=Bounds(-31557014167219200, 31556889864403199, "is past the years of an Instant"))
        nanoseconds = Fixed(4, bounds=Bounds(0, SECOND - 1, "is not from 0 to 999999999"))
        return Struct((seconds, nanoseconds), ("seconds", "nanoseconds"), HashRule(weights=(1, 51)))

    def quantity(self) -> Quantity:
        return Quantity(Measure.MOMENT, 9, radix=SECOND)

    def arrow_type(self) -> ArrowType:
        return timestamp_type(9, utc=True)

    def value(self, stored: tuple[int, int]) -> datetime | str:
        seconds, nanoseconds = stored
        return iso8601.moment_value(seconds * SECOND + nanoseconds, utc=True)

    def text(self, stored: tuple[int, int]) -> str:
        seconds, nanoseconds = stored
        return iso8601.moment_text(seconds * SECOND + nanoseconds, utc=True)

    def stored(self, value: Any) -> tuple[int, int]:
        return divmod(iso8601.parse_moment(value), SECOND)


@sql_column
class SqlDate(ConvertedType):
    """Days since 1970."""

    name = "date"
    why_unhashable = None

    def stored_layout(self) -> Layout:
        return Fixed(4)

    def quantity(self) -> Quantity:
        return Quantity(Measure.DAYS)

    def arrow_type(self) -> ArrowType:
        return ArrowType("tdD")

    def value(self, stored: int) -> date | str:
        try:
            return EPOCH.date() + timedelta(stored)
        except OverflowError:
            return self.text(stored)

    def text(self, stored: int) -> str:
        return iso8601.date_text(stored)

    def stored(self, value: Any) -> int:
        return iso8601.parse_date(str(value))


@sql_column
class SqlTime(ConvertedType):
    """Milliseconds since midnight, whatever its precision."""

    name = "time"
    why_unhashable = None

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        _check_precision(cls.name, numbers)
        return cls()

    def stored_layout(self) -> Layout:
        return Fixed(4)

    def quantity(self) -> Quantity:
        return Quantity(Measure.CLOCK, 3)

    def arrow_type(self) -> ArrowType:
        return ArrowType("ttm")

    def value(self, stored: int) -> time | str:
        return iso8601.clock_value(stored * MILLISECOND) or self.text(stored)

    def text(self, stored: int) -> str:
        return iso8601.clock_text(stored * MILLISECOND)

    def stored(self, value: Any) -> int:
        return without_fraction(Fraction(iso8601.parse_clock(str(value)), MILLISECOND))


@sql_column
class SqlTimestamp(ConvertedType):
    """Milliseconds since 1970. Above a precision of 3, the nanoseconds of that millisecond come with them."""

    name = "timestamp"
    why_unhashable = None
    utc: ClassVar[bool] = False

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        _check_precision(cls.name, numbers)
        return cls(parameters=numbers or (6,))

    @property
    def _is_compact(self) -> bool:
        return self.parameters[0] <= 3

    def stored_layout(self) -> Layout:
        if self._is_compact:
            return Fixed(8)
        return ReservedLong(Bounds(0, MILLISECOND - 1, "holds no nanoseconds of a millisecond"))

    def quantity(self) -> Quantity:
        if self._is_compact:
            return Quantity(Measure.MOMENT, 3, is_instant=self.utc)
        return Quantity(Measure.MOMENT, 9, radix=MILLISECOND, is_instant=self.utc)

    def arrow_type(self) -> ArrowType:
        return timestamp_type(3 if self._is_compact else 6 if self.parameters[0] <= 6 else 9, utc=self.utc)

    def value(self, stored: int | tuple[int, int]) -> datetime | str:
        if self.parameters[0] > 6:  # so that a column's values are all of one class
            return self.text(stored)
        return iso8601.moment_value(self._nanoseconds(stored), utc=self.utc)

    def text(self, stored: int | tuple[int, int]) -> str:
        return iso8601.moment_text(self._nanoseconds(stored), utc=self.utc)

    def stored(self, value: Any) -> int | tuple[int, int]:
        nanoseconds = iso8601.parse_moment(value)
        if self._is_compact:
            return without_fraction(Fraction(nanoseconds, MILLISECOND))
        return divmod(nanoseconds, MILLISECOND)

    @staticmethod
    def _nanoseconds(stored: int | tuple[int, int]) -> int:
        return stored * MILLISECOND if isinstance(stored, int) else stored[0] * MILLISECOND + stored[1]


@sql_column
class SqlTimestampLtz(SqlTimestamp):
    name = "timestamp_ltz"
    utc = True


def _check_precision(name: str, numbers: tuple[int, ...]) -> None:
    if len(numbers) > 1:
        raise ValueError(f"{name} does not take those parameters")
    if numbers and numbers[0] > 9:
        raise ValueError(f"{name} has a precision from 0 to 9")
