"""The kinds of value that have an order. Each puts a decoded value, or a condition's text, on one exact scale.

A bound need not be a value of the field's type: it may have more digits, or lie beyond the type's range.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from spill.records.types import iso8601
from spill.records.types.base import parsed
from spill.records.types.iso8601 import DAY, EPOCH, MILLISECOND, SECOND

_MICROSECOND = timedelta(microseconds=1)
_COUNT = r"([+-]?[0-9]{1,20})"
_SPAN = re.compile(
    rf"(-?)P(?=.)(?:{_COUNT}D)?(?:T(?=.)(?:{_COUNT}H)?(?:{_COUNT}M)?(?:{_COUNT}(?:\.([0-9]{{1,9}}))?S)?)?"
)


class Order(NamedTuple):
    """`of_value` takes a decoded value, which for a time may be its text. `of_text` raises `ValueError`."""

    of_value: Callable[[Any], Any]
    of_text: Callable[[str], Any]


def _itself(value: Any) -> Any:
    return value


def _exact(text: str) -> Decimal:
    number = parsed(Decimal, text, "number")
    if number.is_nan():
        raise ValueError("NaN has no order")
    return number


def _double(text: str) -> float:
    return float(_exact(text))


def _single(text: str) -> float:
    """Rounded as the field is, so that a value is equal to what is printed for it."""
    number = _double(text)
    with suppress(OverflowError):
        number = struct.unpack(">f", struct.pack(">f", number))[0]
    return number


def _span(value: timedelta | str) -> int:
    if isinstance(value, timedelta):
        return value // _MICROSECOND * 1000
    if not (found := _SPAN.fullmatch(value)):
        raise ValueError(f"{value!r:.40} is no duration such as PT1.5S")
    sign, days, hours, minutes, seconds, digits = found.groups("")
    fraction = int(digits.ljust(9, "0")) * (-1 if seconds.startswith("-") else 1)
    whole = (int(hours or 0) * 60 + int(minutes or 0)) * 60 + int(seconds or 0)
    total = int(days or 0) * DAY + whole * SECOND + fraction
    return -total if sign else total


def _interval(value: timedelta | str) -> int:
    """SQL's interval is printed as its milliseconds."""
    is_count = isinstance(value, str) and re.fullmatch(_COUNT, value)
    return int(str(value)) * MILLISECOND if is_count else _span(value)


def _clock(value: time | str) -> int:
    return iso8601.parse_clock(str(value))


def _clock_bound(text: str) -> int:
    return parsed(_clock, text, "time of day such as 09:30:00")


def _moment(value: date | str) -> int:
    """A date is its midnight."""
    if isinstance(value, datetime):  # one with a zone is in UTC
        return (value.replace(tzinfo=None) - EPOCH) // _MICROSECOND * 1000
    text = str(value)
    return iso8601.parse_moment(text) if ":" in text else iso8601.parse_date(text) * DAY


def _moment_bound(text: str) -> int:
    try:
        return _moment(text)
    except ValueError:
        raise ValueError(f"{text!r:.40} is no date, nor a time in UTC such as 2024-05-01T09:30:00") from None


def _milliseconds_bound(text: str) -> Decimal:
    if not re.match(r"[+-]?[0-9]+-", text):
        return _exact(text)
    return Decimal(f"{_moment_bound(text)}e-6")


EXACT = Order(_itself, _exact)
DOUBLE = Order(_itself, _double)
SINGLE = Order(_itself, _single)
TEXT = Order(_itself, _itself)
MOMENT = Order(_moment, _moment_bound)
CLOCK = Order(_clock, _clock_bound)
SPAN = Order(_span, _span)
INTERVAL = Order(_interval, _interval)
# A record's own timestamp, whose bound may also be written as a time.
MILLISECONDS = Order(_itself, _milliseconds_bound)
