"""What the values of `JobCode.objects` are, since no type comes with them."""

import re
from datetime import date, datetime, time, timedelta
from typing import Any

# A key of the outermost dict that is no field. It is there if the value is a row, and is not an insert.
ROW_KIND_KEY = "@row_kind"

_NANOSECONDS = r"\.[0-9]{6}(?!000)[0-9]{3}"
_DAY, _CLOCK = r"-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}:[0-9]{2}"
_FAR_YEAR = r"(?:[+-][0-9]{4,10}|0000)"
_TIME_TEXT = re.compile(
    rf"(?P<moment>[0-9]{{4}}{_DAY}T{_CLOCK}{_NANOSECONDS}Z?|{_FAR_YEAR}{_DAY}T{_CLOCK}(?:\.[0-9]{{1,9}})?Z?)"
    rf"|(?P<day>{_FAR_YEAR}{_DAY})"
    rf"|(?P<clock>{_CLOCK}{_NANOSECONDS})"
    rf"|(?P<span>-?PT(?:[0-9HM-]{{1,40}}{_NANOSECONDS}|[0-9]{{14,20}}(?:\.[0-9]{{1,9}})?)S)"
)
_CLASSES: dict[str | None, type] = {"moment": datetime, "day": date, "clock": time, "span": timedelta}


def time_class_of(text: str) -> type | None:
    """The class that the value would have had, if this is the text of a time that Python's class cannot hold."""
    found = _TIME_TEXT.fullmatch(text)
    return _CLASSES[found.lastgroup] if found else None


def without_row_kind(value: Any) -> tuple[Any, str]:
    if not (isinstance(value, dict) and ROW_KIND_KEY in value):
        return value, "insert"
    return {name: each for name, each in value.items() if name != ROW_KIND_KEY}, value[ROW_KIND_KEY]
