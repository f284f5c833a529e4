"""Java's single values from the JSON that `cat` prints for them. Each raises `ValueError` rather than round."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from jpype import JArray, JByte, JChar, JClass, JDouble, JFloat, JInt, JLong, JShort

from spill.flink.graph.jar.child.reflection import Java, supertype_names, text_of
from spill.records.choices import index_by_name
from spill.records.editing.given import Number, boolean_in, bytes_in, char_in, real_number, signed_number, text_in
from spill.records.types.base import parsed
from spill.records.types.iso8601 import MILLISECOND, SECOND, parse_moment
from spill.records.types.sql import without_fraction

Maker = Callable[[Any], Java]

_BOXES = {"boolean": "Boolean", "char": "Character", "int": "Integer"}
# Their text is all that they hold. No other class is made from a text, since its constructor might do anything.
_FROM_TEXT = {
    **dict.fromkeys(
        (
            f"java.time.{name}"
            for name in (
                *("Duration", "Instant", "LocalDate", "LocalDateTime", "LocalTime", "MonthDay", "OffsetDateTime"),
                *("OffsetTime", "Period", "Year", "YearMonth", "ZonedDateTime"),
            )
        ),
        "parse",
    ),
    "java.time.ZoneOffset": "of",
    "java.time.ZoneId": "of",
    "java.util.UUID": "fromString",
    "java.util.Currency": "getInstance",
    "java.net.URI": "create",
}


def java_string(text: str) -> Java:
    """JPype's own conversion refuses half a surrogate pair."""
    units = memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H")
    return JClass("java.lang.String")(JArray(JChar)(list(units)))


def java_bytes(given: Any) -> Java:
    return JByte[:](bytes_in(given))


def _box(name: str, value: Java) -> Java:
    return JClass(f"java.lang.{name}")(value)


def _digits(given: Any) -> str:
    text = given.text if isinstance(given, Number) else text_in(given)
    parsed(Decimal, text, "number")
    return text


def _milliseconds(given: Any) -> Java:
    return JLong(without_fraction(Fraction(parse_moment(text_in(given)), MILLISECOND)))


def _timestamp(given: Any) -> Java:
    instant = JClass("java.time.Instant").ofEpochSecond(*map(JLong, divmod(parse_moment(text_in(given)), SECOND)))
    return JClass("java.sql.Timestamp").from_(instant)


_MAKERS: dict[str, Maker] = {
    **dict.fromkeys(("java.lang.String", "java.lang.CharSequence"), lambda given: java_string(text_in(given))),
    "java.lang.Boolean": lambda given: _box("Boolean", boolean_in(given)),
    "java.lang.Byte": lambda given: _box("Byte", JByte(signed_number(given, 1))),
    "java.lang.Short": lambda given: _box("Short", JShort(signed_number(given, 2))),
    "java.lang.Integer": lambda given: _box("Integer", JInt(signed_number(given, 4))),
    "java.lang.Long": lambda given: _box("Long", JLong(signed_number(given, 8))),
    "java.lang.Float": lambda given: _box("Float", JFloat(real_number(given, 4))),
    "java.lang.Double": lambda given: _box("Double", JDouble(real_number(given, 8))),
    "java.lang.Character": lambda given: _box("Character", JChar(ord(char_in(given)))),
    "java.math.BigDecimal": lambda given: JClass("java.math.BigDecimal")(_digits(given)),
    "java.math.BigInteger": lambda given: JClass("java.math.BigInteger")(_digits(given)),
    "[B": java_bytes,
    "java.nio.ByteBuffer": lambda given: JClass("java.nio.ByteBuffer").wrap(java_bytes(given)),
    "java.sql.Timestamp": _timestamp,
    "java.sql.Date": lambda given: JClass("java.sql.Date")(_milliseconds(given)),
    "java.sql.Time": lambda given: JClass("java.sql.Time")(_milliseconds(given)),
    "java.util.Date": lambda given: JClass("java.util.Date")(_milliseconds(given)),
}


def maker_of(kind: Java) -> Maker | None:
    """None for a class that is no such value, or that cannot be made here."""
    name = str(kind.getName())
    if kind.isPrimitive():
        name = f"java.lang.{_BOXES.get(name, name.capitalize())}"
    if name in _MAKERS:
        return _MAKERS[name]
    names = supertype_names(kind)
    if "java.lang.Enum" in names:
        constants = (kind if kind.isEnum() else kind.getSuperclass()).getEnumConstants()
        index_of = index_by_name([text_of(each.name()) for each in constants], "constants")
        return lambda given: constants[index_of(text_in(given))]
    if "java.nio.ByteBuffer" in names:
        return _MAKERS["java.nio.ByteBuffer"]
    if name == "org.apache.avro.util.Utf8":
        return lambda given: JClass(kind)(java_string(text_in(given)))
    if known := next((each for each in _FROM_TEXT if each in names), None):
        return lambda given: getattr(JClass(known), _FROM_TEXT[known])(java_string(text_in(given)))
    return None
