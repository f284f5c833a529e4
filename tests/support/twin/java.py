"""Java's large numbers and its classes of time, other than `Instant`: their bytes, values, texts and hash codes."""

import struct
from datetime import date
from decimal import Decimal

from . import counts
from .murmur import int32
from .times import instant_value, timestamp_nanos, timestamp_text
from .types import JAVA_DATE, Type

DAY = 86_400 * 10**9
NULL_DATE, NULL_TIME = struct.pack(">ih", -(2**31), -(2**15)), struct.pack(">bhi", -128, -(2**15), -(2**31))
MILLISECONDS = (JAVA_DATE, "sql_date", "sql_time")
NULLS = {
    **dict.fromkeys(MILLISECONDS, struct.pack(">q", -(2**63))),
    "sql_timestamp": struct.pack(">qi", -(2**63), 0),
    "local_date": NULL_DATE,
    "local_time": NULL_TIME,
    "local_datetime": NULL_DATE + NULL_TIME,
    "biginteger": bytes(4),
    "bigdecimal": bytes(4),
}
# A time has the values of this type.
COUNTED_AS = {
    **dict.fromkeys(MILLISECONDS, Type("timestamp64_ltz", numbers=(3,))),
    "sql_timestamp": Type("timestamp64_ltz", numbers=(9,)),
    "local_date": Type("date32"),
    "local_time": Type("time64", numbers=(9,)),
    "local_datetime": Type("timestamp64", numbers=(9,)),
}
CONSTANTS = (0, 1, 10)


def signed_bytes(number):
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)


def digits_and_scale(value):
    sign, digits, exponent = value.as_tuple()
    return int(Decimal((sign, digits, 0))), -exponent


def date_parts(days):
    year, month, day = timestamp_text(Type("timestamp"), days * DAY)[:-9].rsplit("-", 2)
    return int(year), int(month), int(day)


def _clock_parts(nanos):
    seconds = nanos // 10**9
    return seconds // 3600, seconds // 60 % 60, seconds % 60, nanos % 10**9


def encode(name, value):
    if value is None:
        return NULLS[name]
    if name == "biginteger":
        if value in CONSTANTS:
            return struct.pack(">i", 1 + CONSTANTS.index(value))
        return struct.pack(">i", len(signed_bytes(value)) + 4) + signed_bytes(value)
    if name == "bigdecimal":
        digits, scale = digits_and_scale(value)
        return encode("biginteger", digits) + struct.pack(">i", scale)
    count = counts.count_of(COUNTED_AS[name], value)
    match name:
        case "sql_timestamp":
            return struct.pack(">qi", count // 10**6, count % 10**9)
        case "local_date":
            return struct.pack(">ibb", *date_parts(count))
        case "local_time":
            return struct.pack(">bbbi", *_clock_parts(count))
        case "local_datetime":
            return struct.pack(">ibbbbbi", *date_parts(count // DAY), *_clock_parts(count % DAY))
    return struct.pack(">q", count)


def read(name, take):
    """`take` gives so many bytes."""
    data = take(len(NULLS[name]))
    if data == NULLS[name]:
        return None
    if name in ("biginteger", "bigdecimal"):
        (head,) = struct.unpack(">I", data)
        if head == 4:
            raise ValueError("a number has no bytes")
        digits = CONSTANTS[head - 1] if head < 4 else int.from_bytes(take(head - 4), signed=True)
        return digits if name == "biginteger" else Decimal(f"{digits}E{-struct.unpack('>i', take(4))[0]}")
    if name == "sql_timestamp":
        millis, nanos = struct.unpack(">qi", data)
        if millis % 1000 != nanos // 10**6:
            raise ValueError("its two numbers disagree")
        return instant_value(millis // 1000, nanos)
    if name in MILLISECONDS:
        count = int.from_bytes(data, signed=True)
    elif name == "local_datetime":
        count = _days(data[:6]) * DAY + _nanos(data[6:])
    else:
        count = _days(data) if name == "local_date" else _nanos(data)
    return counts.value_of(COUNTED_AS[name], count)


def _days(data):
    year, month, day = struct.unpack(">ibb", data)
    if abs(year) >= 10**9:
        raise ValueError(f"there is no year {year}")
    return (date(2000 + year % 400, month, day) - date(1970, 1, 1)).days + (year // 400 - 5) * 146_097


def _nanos(data):
    hour, minute, second, nanos = struct.unpack(">BBBI", data)
    if hour > 23 or max(minute, second) > 59 or nanos >= 10**9:
        raise ValueError("there is no such time of day")
    return (3600 * hour + 60 * minute + second) * 10**9 + nanos


def text_of(name, value):
    if name not in COUNTED_AS:
        return f"{Decimal(value):f}"
    text = counts.text_of(COUNTED_AS[name], counts.count_of(COUNTED_AS[name], value))
    return text.removesuffix(":00") if name == "local_time" else text


def long_hash(number):
    return int32(number ^ number >> 32)


def hash_code(name, value):
    if name == "biginteger":
        code = 0
        for shift in range(abs(value).bit_length() // 32 * 32, -1, -32):
            code = 31 * code + (abs(value) >> shift) % 2**32
        return int32(-code if value < 0 else code)
    if name == "bigdecimal":
        digits, scale = digits_and_scale(value)
        return int32(31 * hash_code("biginteger", digits) + scale)
    if name == "local_datetime":
        days, nanos = divmod(timestamp_nanos(value), DAY)
        return _date_hash(days) ^ long_hash(nanos)
    count = counts.count_of(COUNTED_AS[name], value)
    if name == "local_date":
        return _date_hash(count)
    return long_hash(count // 10**6 if name == "sql_timestamp" else count)


def _date_hash(days):
    year, month, day = date_parts(days)
    return int32(year & 0xFFFFF800 ^ (year << 11) + (month << 6) + day)
