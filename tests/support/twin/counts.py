"""Arrow's times and decimals, which are stored as one whole number each: that count, its value, and its text."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

from .times import EPOCH, timestamp_nanos, timestamp_text
from .types import Type

NAMES = ("date32", "time64", "timestamp64", "timestamp64_ltz", "duration64", "decimal128")


def size_of(type_):
    if type_.name == "date32":
        return 4
    return 16 if type_.name == "decimal128" and type_.numbers[0] > 18 else 8


def _nanos(type_, count):
    return count * 10 ** (9 - type_.numbers[0])


def _fraction(nanos):
    return re.sub(r"\.?(000)*$", "", f".{nanos % 10**9:09}")


def text_of(type_, count):
    match type_.name:
        case "date32":
            return timestamp_text(Type("timestamp"), count * 86_400 * 10**9).removesuffix("T00:00:00")
        case "decimal128":
            return f"{value_of(type_, count):f}"
        case "time64":
            nanos = _nanos(type_, count)
            return (EPOCH + timedelta(seconds=nanos // 10**9)).time().isoformat() + _fraction(nanos)
        case "duration64":
            nanos = abs(_nanos(type_, count))
            return f"{'-' * (count < 0)}PT{nanos // 10**9}{_fraction(nanos)}S"
    return timestamp_text(Type(type_.name.replace("64", "")), _nanos(type_, count))


def value_of(type_, count):
    """Python's own class where that can hold it, and otherwise the text."""
    if type_.name == "decimal128":
        return Decimal(f"{count}E-{type_.numbers[1]}")
    try:
        if type_.name == "date32":
            return EPOCH.date() + timedelta(count)
        if type_.name == "time64" and not 0 <= _nanos(type_, count) < 86_400 * 10**9:
            raise ValueError(f"{count} is no time of day")
        if _nanos(type_, count) % 1000:
            return text_of(type_, count)
        span = timedelta(microseconds=_nanos(type_, count) // 1000)
        if type_.name == "duration64":
            return span
        moment = (EPOCH + span).replace(tzinfo=UTC if type_.name == "timestamp64_ltz" else None)
    except OverflowError:
        return text_of(type_, count)
    return moment.time() if type_.name == "time64" else moment


def count_of(type_, value):
    match type_.name, value:
        case "decimal128", _:
            return int(f"{value:.{type_.numbers[1]}f}".replace(".", ""))
        case "date32", date():
            return (value - EPOCH.date()).days
        case "date32", _:
            return timestamp_nanos(f"{value}T00:00:00") // (86_400 * 10**9)
        case "time64", time():
            nanos = timestamp_nanos(datetime.combine(EPOCH, value))
        case "time64", _:
            nanos = timestamp_nanos(f"1970-01-01T{value}")
        case "duration64", timedelta():
            nanos = value // timedelta(microseconds=1) * 1000
        case "duration64", _:
            seconds, _, digits = value.replace("PT", "").removesuffix("S").partition(".")
            nanos = int(seconds + digits.ljust(9, "0"))
        case _:
            nanos = timestamp_nanos(value)
    return nanos // 10 ** (9 - type_.numbers[0])
