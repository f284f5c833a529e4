"""Python values as Flink serialises them."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from spill.records._plan import Kind
from spill.records.meanings import meaning_of
from spill.records.plan import column_kind, flags_of
from spill.records.types import Type

Encoder = Callable[[Any], bytes]

_INT = struct.Struct(">i")
_FORMATS = {"byte": ">b", "short": ">h", "int": ">i", "enum": ">i", "long": ">q", "float": ">f", "double": ">d"}
_SLOT_FORMATS = {
    Kind.SQL_TINYINT: "<b7x", Kind.SQL_SMALLINT: "<h6x", Kind.SQL_INT: "<i4x", Kind.SQL_BIGINT: "<q",
    Kind.SQL_FLOAT: "<f4x", Kind.SQL_DOUBLE: "<d",
}  # fmt: skip
_RESERVED = {Kind.SQL_WIDE_DECIMAL: 16, Kind.SQL_FINE_TIMESTAMP: 8}
_POINTER = struct.Struct("<II")

# What a value that does not fit its type can raise here.
MISFITS = (struct.error, TypeError, ValueError, ArithmeticError)


def encoder_for(field: Type, row_kind: int = 0) -> Encoder:
    if field.kind in _FORMATS:
        return struct.Struct(_FORMATS[field.kind]).pack
    if field.kind == "sql":
        binary_row = _binary_row(field, row_kind)
        return lambda value: _blob(binary_row(value))
    if not field.fields:
        return _SCALARS[field.kind]
    parts = [_flagged(flag, encoder_for(item)) for item, flag in zip(field.fields, flags_of(field), strict=True)]
    if field.kind == "tuple":
        return lambda value: b"".join([part(item) for part, item in zip(parts, _fields(value, parts), strict=True)])
    if field.kind == "row":
        return partial(_row, parts, field.arity, row_kind)
    if field.kind == "pojo":
        return partial(_pojo, dict(zip(field.names, parts, strict=True)))
    collection = partial(_map if field.kind.endswith("map") else _list, *parts)
    return _flagged(Kind.NULLABLE if field.kind.startswith("nullable_") else None, collection)


def _flagged(flag: Kind | None, encode: Encoder) -> Encoder:
    if flag is None:
        return encode
    null, present = (b"\1", b"\0") if flag == Kind.NULLABLE else (b"\0", b"\1")
    return lambda value: null if value is None else present + encode(value)


def _boolean(value: object) -> bytes:
    if value not in (True, False):
        raise TypeError(f"{value!r:.40} is no boolean")
    return b"\1" if value else b"\0"


def _char(value: str) -> bytes:
    return struct.pack(">H", ord(value))


def varint(number: int) -> bytes:
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def string_units(text: str) -> list[bytes]:
    """A string's UTF-16 units as Flink writes them."""
    return [varint(unit) for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be", "surrogatepass"))]


def _string(value: object) -> bytes:
    if value is None:
        return b"\0"
    text = _text(value)
    if text.isascii():
        return varint(len(text) + 1) + text.encode()
    units = string_units(text)
    return varint(len(units) + 1) + b"".join(units)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is no string")
    return value


def _raw(value: Any) -> bytes:
    return bytes(memoryview(value))


def _blob(value: object) -> bytes:
    data = _raw(value)
    return _INT.pack(len(data)) + data


_SCALARS: dict[str, Encoder] = {"boolean": _boolean, "char": _char, "string": _string, "bytes": _blob, "rest": _raw}


def _fields(value: Any, parts: Sequence[object]) -> Sequence[Any]:
    if not isinstance(value, tuple | list) or len(value) != len(parts):
        raise TypeError(f"{value!r:.40} is no tuple of {len(parts)} fields")
    return value


def _row(parts: list[Encoder], arity: int, kind: int, value: object) -> bytes:
    mask = bytearray((arity + 9) // 8)
    mask[0] = (kind & 1) << 7 | (kind & 2) << 5
    encoded = []
    for bit, (part, item) in enumerate(zip(parts, _fields(value, parts), strict=True), start=2):
        if item is None:
            mask[bit // 8] |= 0x80 >> bit % 8
        else:
            encoded.append(part(item))
    return b"".join([mask, *encoded])


def _pojo(parts: dict[str, Encoder], value: object) -> bytes:
    if value is None:
        return b"\1"
    if not isinstance(value, Mapping) or value.keys() != parts.keys():
        raise TypeError(f"{value!r:.40} is no dict of exactly {', '.join(parts)}")
    return b"".join([b"\2", *(part(value[name]) for name, part in parts.items())])


def _list(item: Encoder, value: Any) -> bytes:
    if isinstance(value, str | bytes | Mapping):
        raise TypeError(f"{value!r:.40} is no list")
    return b"".join([_INT.pack(len(value)), *map(item, value)])


def _map(key: Encoder, item: Encoder, value: Any) -> bytes:
    pairs = value.items() if isinstance(value, Mapping) else value
    return b"".join([_INT.pack(len(pairs)), *(key(first) + item(second) for first, second in pairs)])


def _binary_row(row: Type, row_kind: int) -> Encoder:
    columns = [_column(column) for column in row.fields]
    reserved = [_RESERVED.get(column_kind(column), 0) for column in row.fields]
    header = (row.arity + 71) // 64 * 8

    def encode(value: object) -> bytes:
        out = bytearray(header + 8 * row.arity)
        out[0] = row_kind
        for index, item in enumerate(_fields(value, columns)):
            if item is None:
                out[1 + index // 8] |= 1 << index % 8
                slot, tail = 0 if reserved[index] else bytes(8), bytes(reserved[index])
            else:
                slot, tail = columns[index](item)
            at = header + 8 * index
            out[at : at + 8] = _POINTER.pack(slot, len(out)) if isinstance(slot, int) else slot
            out += tail + bytes(-len(tail) % 8)
        return bytes(out)

    return encode


def _column(column: Type) -> Callable[[Any], tuple[bytes | int, bytes]]:
    """Gives the slot, or the low half of a pointer and the item that it points to."""
    kind, meaning = column_kind(column), meaning_of(column)
    nested = _binary_row(column, 0) if kind == Kind.SQL_ROW else _raw

    def encode(value: Any) -> tuple[bytes | int, bytes]:
        if meaning:
            value = meaning.number(value)
        if kind in _SLOT_FORMATS:
            return struct.pack(_SLOT_FORMATS[kind], value), b""
        if kind == Kind.SQL_BOOLEAN:
            return _boolean(value) + bytes(7), b""
        if kind == Kind.SQL_WIDE_DECIMAL:
            size = (value if value >= 0 else ~value).bit_length() // 8 + 1
            return size, value.to_bytes(size, signed=True).ljust(16, b"\0")
        if kind == Kind.SQL_FINE_TIMESTAMP:
            return value % 10**6, struct.pack("<q", value // 10**6)
        data = _text(value).encode() if kind == Kind.SQL_STRING else nested(value)
        if kind == Kind.SQL_ANY:
            if len(data) != 8:
                raise ValueError("an `any` column takes the 8 bytes of its slot")
            return data, b""
        return (data.ljust(7, b"\0") + bytes([0x80 + len(data)]), b"") if len(data) <= 7 else (len(data), data)

    return encode
