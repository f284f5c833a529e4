"""Values as `spill cat` prints them, for a column that has no better type than text."""

import base64
import json
import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from spill.operations.conditions.order import CLOCK, MOMENT, SPAN
from spill.records.types import iso8601
from spill.records.types.big_numbers import BigDecimal
from spill.records.types.counts import Duration64

_DECIMAL = BigDecimal()
_NANOSECONDS = Duration64(parameters=(9,))


def json_text(value: object) -> str:
    """Half a surrogate pair is escaped, since UTF-8 has no bytes for it."""
    return json.dumps(_as_json(value), ensure_ascii=False).encode(errors="backslashreplace").decode()


def plain_text(value: object) -> str:
    """For a value that is printed as a string or a number."""
    return str(_as_json(value))


def _as_json(value: Any) -> object:
    match value:
        case dict():
            return {name: _as_json(each) for name, each in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return _DECIMAL.printed(_DECIMAL.stored(value))
        case datetime():
            return iso8601.moment_text(MOMENT.of_value(value), utc=value.tzinfo is not None)
        case date():
            return value.isoformat()
        case time():
            return iso8601.short_clock_text(CLOCK.of_value(value))
        case timedelta():
            return _NANOSECONDS.text(SPAN.of_value(value))
    return value
