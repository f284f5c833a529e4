"""The classes of `java.time`, `java.util` and `java.sql` for which Flink has a serializer. `Instant` is in `time`."""

import struct
from datetime import datetime, time
from fractions import Fraction
from typing import Any

from spill.records._nodes import Measure
from spill.records.arrow_types import ArrowType, timestamp_type
from spill.records.layouts import Fixed, JavaTime, Layout, Quantity
from spill.records.types import iso8601
from spill.records.types.base import ConvertedType, java_type
from spill.records.types.iso8601 import DAY, MILLISECOND
from spill.records.types.sql import without_fraction
from spill.records.types.time import Instant, SqlDate

_NULL_MILLISECONDS = struct.pack(">q", -(2**63))
_NULL_DATE = struct.pack(">ih", -(2**31), -(2**15))
_NULL_TIME = struct.pack(">bhi", -(2**7), -(2**15), -(2**31))


@java_type
class JavaDate(ConvertedType):
    """Milliseconds since 1970."""

    name = "date"
    why_unhashable = None
    null = _NULL_MILLISECONDS

    def stored_layout(self) -> Layout:
        return Fixed(8)

    def quantity(self) -> Quantity:
        return Quantity(Measure.MOMENT, 3)

    def arrow_type(self) -> ArrowType:
        return timestamp_type(3, utc=True)

    def value(self, stored: int) -> datetime | str:
        return iso8601.moment_value(stored * MILLISECOND, utc=True)

    def text(self, stored: int) -> str:
        return iso8601.moment_text(stored * MILLISECOND, utc=True)

    def stored(self, value: Any) -> int:
        return without_fraction(Fraction(iso8601.parse_moment(value), MILLISECOND))


@java_type
class JavaSqlDate(JavaDate):
    """It stays a moment: which day that is depends on the zone of the job's JVM, which is not stored."""

    name = "sql_date"
    aliases = ("java.sql.date",)


@java_type
class JavaSqlTime(JavaDate):
    name = "sql_time"
    aliases = ("java.sql.time",)


@java_type
class JavaSqlTimestamp(Instant):
    name = "sql_timestamp"
    aliases = ("java.sql.timestamp",)
    null = _NULL_MILLISECONDS + bytes(4)

    def stored_layout(self) -> Layout:
        return JavaTime("Timestamp")


@java_type
class LocalDate(SqlDate):
    name = "local_date"
    aliases = ("localdate",)
    null = _NULL_DATE

    def stored_layout(self) -> Layout:
        return JavaTime("LocalDate")


@java_type
class LocalTime(ConvertedType):
    name = "local_time"
    aliases = ("localtime",)
    why_unhashable = None
    null = _NULL_TIME

    def stored_layout(self) -> Layout:
        return JavaTime("LocalTime")

    def quantity(self) -> Quantity:
        return Quantity(Measure.CLOCK, 9)

    def arrow_type(self) -> ArrowType:
        return ArrowType("ttn")

    def value(self, stored: int) -> time | str:
        return iso8601.clock_value(stored) or self.text(stored)

    def text(self, stored: int) -> str:
        return iso8601.short_clock_text(stored)

    def stored(self, value: Any) -> int:
        nanoseconds = iso8601.parse_clock(str(value))
        if not 0 <= nanoseconds < DAY:
            raise ValueError("it is no time of day")
        return nanoseconds


@java_type
class LocalDateTime(ConvertedType):
    name = "local_datetime"
    aliases = ("localdatetime", "local_date_time")
    why_unhashable = None
    null = _NULL_DATE + _NULL_TIME

    def stored_layout(self) -> Layout:
        return JavaTime("LocalDateTime")

    def quantity(self) -> Quantity:
        return Quantity(Measure.MOMENT, 9, radix=DAY)

    def arrow_type(self) -> ArrowType:
        return timestamp_type(9, utc=False)

    def value(self, stored: tuple[int, int]) -> datetime | str:
        return iso8601.moment_value(stored[0] * DAY + stored[1], utc=False)

    def text(self, stored: tuple[int, int]) -> str:
        return iso8601.moment_text(stored[0] * DAY + stored[1], utc=False)

    def stored(self, value: Any) -> tuple[int, int]:
        return divmod(iso8601.parse_moment(value), DAY)
