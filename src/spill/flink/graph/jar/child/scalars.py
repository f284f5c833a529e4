"""Java's single values as what `cat` prints, and as what a condition or a column gets."""

import base64
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spill.flink.graph.jar.child.reflection import Java, text_of
from spill.flink.graph.jar.messages import MARK
from spill.quoting import is_showable
from spill.records.types.iso8601 import DAY, MILLISECOND, SECOND, clock_text, date_text, moment_text

_LONGEST_PLAIN_SCALE = 1000


class Marked:
    """What JSON has no form for. `shown` is printed, and `content` makes a Python value of its `kind`."""

    __slots__ = ("content", "kind", "shown")

    def __init__(self, kind: str, shown: object, content: object = None) -> None:
        self.kind, self.shown, self.content = kind, shown, shown if content is None else content


_AS_TEXT = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=lambda marked: marked.shown)
_AS_OBJECT = json.JSONEncoder(check_circular=False, default=lambda marked: {MARK: [marked.kind, marked.content]})


def as_text(value: object) -> bytes:
    text = _AS_TEXT.encode(value)
    if not text.isprintable():
        text = "".join(
            char if is_showable(char) else json.dumps(char)[1:-1].replace("\x7f", r"\u007f") for char in text
        )
    return text.encode()


def as_object(value: object) -> bytes:
    return _AS_OBJECT.encode(value).encode()


def real(value: float) -> object:
    return value if math.isfinite(value) else Marked("real", json.dumps(value))


def binary(data: bytes) -> Marked:
    return Marked("bytes", base64.b64encode(data).decode())


def moment(nanoseconds: int, *, utc: bool = True) -> Marked:
    return Marked("instant" if utc else "moment", moment_text(nanoseconds, utc=utc), nanoseconds)


def day(days: int) -> Marked:
    return Marked("date", date_text(days))


def clock(nanoseconds: int) -> Marked:
    return Marked("time", clock_text(nanoseconds).removesuffix(":00"))


def buffer_bytes(buffer: Java) -> bytes:
    view = buffer.duplicate()
    return bytes(view.get() & 0xFF for _ in range(view.remaining())) if not view.hasArray() else _array_part(view)


def _array_part(buffer: Java) -> bytes:
    start = buffer.arrayOffset()
    return bytes(buffer.array())[start + buffer.position() : start + buffer.limit()]


def _instant(value: Java) -> Marked:
    return moment(int(value.getEpochSecond()) * SECOND + int(value.getNano()))


def _local_moment(value: Java) -> Marked:
    return moment(int(value.toLocalDate().toEpochDay()) * DAY + int(value.toLocalTime().toNanoOfDay()), utc=False)


def _duration(value: Java) -> object:
    nanoseconds = int(value.getSeconds()) * SECOND + int(value.getNano())
    is_beyond_python = nanoseconds % 1000 or abs(nanoseconds) >= SECOND << 43
    return _own_text(value) if is_beyond_python else Marked("span", _own_text(value), nanoseconds // 1000)


def _decimal(value: Java) -> Marked:
    is_short = abs(value.scale()) <= _LONGEST_PLAIN_SCALE
    return Marked("decimal", str(value.toPlainString() if is_short else value.toString()))


def _millis(value: Java) -> Marked:
    return moment(int(value.getTime()) * MILLISECOND)


def _own_text(value: Java) -> str:
    return text_of(value.toString())


# By a class or an interface. The first that a value has decides.
SCALARS: dict[str, Callable[[Any], object]] = {
    "java.lang.String": text_of,
    **dict.fromkeys((f"java.lang.{name}" for name in ("Byte", "Short", "Integer", "Long")), int),
    "java.lang.Boolean": bool,
    "java.lang.Double": lambda value: real(float(value)),
    "java.lang.Float": lambda value: real(float(str(np.float32(value)))),
    "java.lang.Character": lambda value: chr(value.hashCode()),
    "java.lang.Enum": lambda value: text_of(value.name()),
    "java.math.BigDecimal": _decimal,
    "java.math.BigInteger": lambda value: Marked("decimal", _own_text(value)),
    "java.util.concurrent.atomic.AtomicInteger": lambda value: int(value.get()),
    "java.util.concurrent.atomic.AtomicLong": lambda value: int(value.get()),
    "java.util.concurrent.atomic.AtomicBoolean": lambda value: bool(value.get()),
    "[B": lambda value: binary(bytes(value)),
    "java.nio.ByteBuffer": lambda value: binary(buffer_bytes(value)),
    "java.time.Instant": _instant,
    "java.time.LocalDate": lambda value: day(int(value.toEpochDay())),
    "java.time.LocalTime": lambda value: clock(int(value.toNanoOfDay())),
    "java.time.LocalDateTime": _local_moment,
    "java.time.Duration": _duration,
    "java.sql.Timestamp": lambda value: _instant(value.toInstant()),
    "java.util.Date": _millis,
    "java.util.Calendar": lambda value: _instant(value.toInstant()),
    "java.lang.CharSequence": _own_text,
    "java.nio.file.Path": _own_text,
    "org.joda.time.ReadableInstant": lambda value: moment(int(value.getMillis()) * MILLISECOND),
    "org.joda.time.ReadablePartial": _own_text,
    "org.apache.avro.generic.GenericEnumSymbol": _own_text,
    "org.apache.avro.generic.GenericFixed": lambda value: binary(bytes(value.bytes())),
    "org.apache.flink.table.data.StringData": _own_text,
    "scala.math.BigDecimal": lambda value: _decimal(value.bigDecimal()),
    "scala.math.BigInt": lambda value: Marked("decimal", _own_text(value)),
    "scala.Enumeration$Value": _own_text,
}
