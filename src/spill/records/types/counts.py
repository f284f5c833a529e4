"""Arrow's times and decimals, stored as the counts that Arrow has. To Flink they are plain numbers."""

import re
from datetime import datetime, time, timedelta
from fractions import Fraction
from typing import Any, ClassVar, Self

from spill.records._nodes import Measure
from spill.records.arrow_types import UNITS, ArrowType, timestamp_type
from spill.records.layouts import Bounds, Fixed, Layout, Quantity, Struct, tuple_hash
from spill.records.types import iso8601
from spill.records.types.base import ConvertedType, java_type
from spill.records.types.iso8601 import DAY, SECOND
from spill.records.types.sql import ScaledDecimal, without_fraction
from spill.records.types.time import SqlDate

_WORD = 2**64


@java_type
class Date32(SqlDate):
    name = "date32"


class _Ticks(ConvertedType):
    """A long that counts seconds, or their thousandths, millionths or billionths."""

    why_unhashable = None
    measure: ClassVar[Measure]

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        if len(numbers) > 1 or (numbers and numbers[0] not in UNITS):
            raise ValueError(f"{cls.name} has a precision of 0, 3, 6 or 9")
        return cls(parameters=numbers or (6,))

    @property
    def _tick(self) -> int:
        """In nanoseconds."""
        return SECOND // int(10 ** self.parameters[0])

    def _ticks(self, nanoseconds: int) -> int:
        return without_fraction(Fraction(nanoseconds, self._tick))

    def stored_layout(self) -> Layout:
        return Fixed(8)

    def quantity(self) -> Quantity:
        return Quantity(self.measure, self.parameters[0])


@java_type
class Timestamp64(_Ticks):
    name = "timestamp64"
    measure = Measure.MOMENT
    utc: ClassVar[bool] = False

    def arrow_type(self) -> ArrowType:
        return timestamp_type(self.parameters[0], utc=self.utc)

    def value(self, stored: int) -> datetime | str:
        return iso8601.moment_value(stored * self._tick, utc=self.utc)

    def text(self, stored: int) -> str:
        return iso8601.moment_text(stored * self._tick, utc=self.utc)

    def stored(self, value: Any) -> int:
        return self._ticks(iso8601.parse_moment(value))


@java_type
class Timestamp64Ltz(Timestamp64):
    name = "timestamp64_ltz"
    utc = True


@java_type
class Time64(_Ticks):
    name = "time64"
    measure = Measure.CLOCK

    def stored_layout(self) -> Layout:
        return Fixed(8, bounds=Bounds(0, DAY // self._tick - 1, "is no time of day"))

    def arrow_type(self) -> ArrowType:
        return ArrowType(f"tt{UNITS[self.parameters[0]]}")

    def value(self, stored: int) -> time | str:
        return iso8601.clock_value(stored * self._tick) or self.text(stored)

    def text(self, stored: int) -> str:
        return iso8601.clock_text(stored * self._tick)

    def stored(self, value: Any) -> int:
        return self._ticks(iso8601.parse_clock(str(value)))


@java_type
class Duration64(_Ticks):
    name = "duration64"
    measure = Measure.SPAN

    def arrow_type(self) -> ArrowType:
        return ArrowType(f"tD{UNITS[self.parameters[0]]}")

    def value(self, stored: int) -> timedelta | str:
        microseconds, finer = divmod(stored * self._tick, 1000)
        if finer or not timedelta.min.days <= stored * self._tick // DAY <= timedelta.max.days:
            return self.text(stored)
        return timedelta(microseconds=microseconds)

    def text(self, stored: int) -> str:
        seconds, fraction = divmod(abs(stored) * self._tick, SECOND)
        return f"{'-' if stored < 0 else ''}PT{seconds}{iso8601.fraction_text(fraction)}S"

    def stored(self, value: Any) -> int:
        if isinstance(value, timedelta):  # that of pandas has nanoseconds too
            return self._ticks(value // timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0))
        found = re.fullmatch(r"(-?)PT([0-9]{1,20}(?:\.[0-9]{1,9})?)S", str(value))
        if not found:
            raise ValueError("it is no timedelta, nor text such as PT1.5S")
        return self._ticks(int(Fraction(found[1] + found[2]) * SECOND))


@java_type
class Decimal128(ScaledDecimal):
    """Its digits are one long, or where they may not fit, the high and the low half of 128 bits."""

    name = "decimal128"

    def stored_layout(self) -> Layout:
        return Fixed(8) if self.is_compact else Struct((Fixed(8), Fixed(8)), hash=tuple_hash(2))

    def digits_of(self, stored: Any) -> int:
        return int(stored if self.is_compact else stored[0] * _WORD + stored[1] % _WORD)

    def wide_stored(self, digits: int) -> tuple[int, int]:
        high, low = divmod(digits, _WORD)
        return high, low - _WORD if low >= _WORD // 2 else low
