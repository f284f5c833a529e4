"""Keys as Java's `toString` spells them: `7`, `1.0E10`, `(ann,null)` for a tuple, `+I[ann, [1, -2]]` for a row.

Java's releases differ in the digits that they give a double, but each spelling reads back as the same number. So
Java's text is parsed, and keys are compared in a standard text: Java's, with Python's digits.
"""

import math
import re
import struct
from contextlib import suppress
from fractions import Fraction
from typing import Any

from spill.records.encoding._encoder import MISFITS
from spill.records.types.base import ConvertedType, LogicalType
from spill.records.types.java import (
    Boolean,
    Bytes,
    Char,
    Double,
    Float,
    Integer,
    String,
    Text,
)
from spill.records.types.structs import Row, Tuple

# What opens a record, stands between its fields, and closes it.
_PUNCTUATION = {"tuple": ("(", ",", ")"), "row": ("+I[", ", ", "]")}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_REAL = re.compile(r"NaN|-?Infinity|-?[0-9]{1,7}\.[0-9]{1,25}(?:E-?[0-9]{1,3})?")
_BYTES = re.compile(r"\[(?:-?[0-9]{1,3}(?:, -?[0-9]{1,3})*)?\]")
_BOOLEAN = re.compile("true|false")
_END_OF_FIELD = re.compile(r"[,)\]]|\Z")
_FLOAT, _FLOAT_BITS = struct.Struct(">f"), struct.Struct(">I")


def parse_java_key(key_type: LogicalType, text: str) -> Any:
    """A key that Java spells so, or None. Java spells a bare `byte[]` and an SQL row by address or hash."""
    if isinstance(key_type, String):
        return text
    return None if isinstance(key_type, Bytes) else _values_by_end(key_type, text, 0).get(len(text))


def standard_text(field: LogicalType, value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(field, Tuple | Row):
        opening, between, closing = _PUNCTUATION[field.name]
        return opening + between.join(map(standard_text, field.fields, value)) + closing
    if isinstance(field, Text):
        # Java's UTF-8 has a question mark for half a surrogate pair.
        units: bytes = value.encode("utf-16-be", "surrogatepass")
        return units.decode("utf-16-be", "surrogatepass").encode(errors="replace").decode()
    if isinstance(field, Bytes):
        return str(memoryview(bytes(value)).cast("b").tolist())
    if isinstance(field, Boolean):
        return "true" if value else "false"
    if isinstance(field, Float | Double):
        return repr(_as_float(value) if isinstance(field, Float) else float(value))
    if isinstance(field, ConvertedType):
        return field.text(field.stored(value))
    return str(int(value) if isinstance(field, Integer) else value)


def _values_by_end(field: LogicalType, text: str, start: int) -> dict[int, Any]:
    """A value of `field` for each place at which one that begins at `start` may end."""
    if isinstance(field, Tuple | Row):
        return _records_by_end(field, text, start)
    if isinstance(field, String):
        return {end.start(): text[start : end.start()] for end in _END_OF_FIELD.finditer(text, start)}
    if isinstance(field, ConvertedType):
        end = next(_END_OF_FIELD.finditer(text, start)).start()
        with suppress(*MISFITS):
            return {end: field.from_json(text[start:end])}
    if isinstance(field, Char):
        return {start + 1: text[start]} if start < len(text) else {}
    if isinstance(field, Boolean) and (found := _BOOLEAN.match(text, start)):
        return {found.end(): found[0] == "true"}
    if isinstance(field, Integer) and (found := _WHOLE.match(text, start)):
        return {found.end(): int(found[0])}
    if isinstance(field, Float | Double) and (found := _REAL.match(text, start)):
        return {found.end(): _nearest_float(found[0]) if isinstance(field, Float) else float(found[0])}
    if isinstance(field, Bytes) and (found := _BYTES.match(text, start)):
        return {found.end(): bytes(int(number[0]) % 256 for number in _WHOLE.finditer(found[0]))}
    return {}


def _records_by_end(record: LogicalType, text: str, start: int) -> dict[int, Any]:
    opening, between, closing = _PUNCTUATION[record.name]
    begun: dict[int, tuple[Any, ...]] = {start: ()}
    for index, field in enumerate(record.fields):
        lead, longer = between if index else opening, {}
        for place, values in begun.items():
            if text.startswith(lead, place):
                at = place + len(lead)
                found = _values_by_end(field, text, at) | ({at + 4: None} if text.startswith("null", at) else {})
                longer.update({end: (*values, value) for end, value in found.items()})
        begun = longer
    return {place + len(closing): values for place, values in begun.items() if text.startswith(closing, place)}


def _as_float(number: float) -> float:
    try:
        return float(_FLOAT.unpack(_FLOAT.pack(number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def _nearest_float(digits: str) -> float:
    """By way of a double the digits are rounded twice, which takes 7.038531E-26 to its neighbour."""
    rough = _as_float(float(digits))
    if not rough or not math.isfinite(rough):
        return rough
    (bits,) = _FLOAT_BITS.unpack(_FLOAT.pack(rough))
    near: list[float] = [_FLOAT.unpack(_FLOAT_BITS.pack(bits + step))[0] for step in (0, -1, 1)]
    return min(filter(math.isfinite, near), key=lambda number: abs(Fraction(number) - Fraction(digits)))
