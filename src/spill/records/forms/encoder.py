"""Python values as Flink serialises them. It follows the physical layouts, so it needs nothing for a new type."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, assert_never

from spill.records import layouts
from spill.records._nodes import Format
from spill.records.layouts import Layout

Encoder = Callable[[Any], bytes]

# What a value that does not fit its type can raise here.
MISFITS = (struct.error, TypeError, ValueError, ArithmeticError)

_COUNT = struct.Struct(">i")
_POINTER = struct.Struct("<II")
_NUMBER_CODES = {Format.INTEGER: {1: "b", 2: "h", 4: "i", 8: "q"}, Format.REAL: {4: "f", 8: "d"}}
_NULL_POJO, _DECLARED_CLASS = b"\1", b"\2"
_ROW_KIND_BITS = 2
_SLOT = 8
_INLINE = 0x80


def encoder_for(layout: Layout, row_kind: int = 0) -> Encoder:
    """`row_kind` is that of the outermost row. Nested ones are inserts."""
    match layout:
        case layouts.Fixed():
            return _fixed(layout, ">")
        case layouts.JavaString():
            return _java_string
        case layouts.Counted():
            return _counted(_utf8 if layout.is_text else _raw)
        case layouts.Unread():
            return _raw
        case layouts.Flagged():
            return _marked(bytes([layout.null]), bytes([1 - layout.null]), encoder_for(layout.inner))
        case layouts.ClassTagged():
            return _marked(_NULL_POJO, _DECLARED_CLASS, encoder_for(layout.inner))
        case layouts.Sentinel():
            return partial(_with_sentinel, layout.null, encoder_for(layout.inner))
        case layouts.Struct(as_dict=True):
            return partial(_dict, dict(zip(layout.labels, map(encoder_for, layout.fields), strict=True)))
        case layouts.Struct():
            return partial(_tuple, list(map(encoder_for, layout.fields)))
        case layouts.MaskedStruct():
            return partial(_masked, list(map(encoder_for, layout.fields)), layout.arity, row_kind)
        case layouts.Repeated():
            return partial(_list, encoder_for(layout.item))
        case layouts.Pairs():
            return partial(_pairs, encoder_for(layout.key), encoder_for(layout.value))
        case layouts.BinaryRow():
            return _counted(_binary_row(layout, row_kind))
        case layouts.Converted():
            return _converted(layout.converter, encoder_for(layout.inner))
        case layouts.ReservedBytes() | layouts.ReservedLong():
            raise NotImplementedError(f"{layout} lies only in a binary row")
        case _:
            assert_never(layout)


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


def _fixed(layout: layouts.Fixed, order: str) -> Encoder:
    if layout.format == Format.BOOLEAN:
        return _boolean
    if layout.format == Format.CHAR:
        return lambda value: struct.pack(f"{order}H", ord(value))
    if layout.format == Format.BYTES:
        return partial(_exactly, layout.width)
    pack = struct.Struct(order + _NUMBER_CODES[layout.format][layout.width]).pack
    return pack if layout.bounds is None else partial(_bounded, layout.bounds, pack)


def _bounded(bounds: layouts.Bounds, encode: Encoder, number: int) -> bytes:
    if not bounds.low <= number <= bounds.high:
        raise ValueError("it is out of range")
    return encode(number)


def _boolean(value: object) -> bytes:
    if value not in (True, False):
        raise TypeError(f"{value!r:.40} is no boolean")
    return b"\1" if value else b"\0"


def _raw(value: Any) -> bytes:
    return bytes(memoryview(value))


def _exactly(width: int, value: object) -> bytes:
    data = _raw(value)
    if len(data) != width:
        raise ValueError(f"it takes {width} bytes, not {len(data)}")
    return data


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is no string")
    return value


def _utf8(value: object) -> bytes:
    return _text(value).encode()


def _java_string(value: object) -> bytes:
    if value is None:
        return b"\0"
    text = _text(value)
    if text.isascii():
        return varint(len(text) + 1) + text.encode()
    units = string_units(text)
    return varint(len(units) + 1) + b"".join(units)


def _counted(encode: Encoder) -> Encoder:
    def counted(value: object) -> bytes:
        data = encode(value)
        return _COUNT.pack(len(data)) + data

    return counted


def _marked(null: bytes, present: bytes, encode: Encoder) -> Encoder:
    return lambda value: null if value is None else present + encode(value)


def _converted(converter: layouts.Converter, encode: Encoder) -> Encoder:
    return lambda value: encode(None if value is None else converter.stored(value))


def _with_sentinel(null: bytes, encode: Encoder, value: object) -> bytes:
    if value is None:
        return null
    data = encode(value)
    if data.startswith(null):
        raise ValueError("its bytes are those of a null")
    return data


def _fields(value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, tuple | list) or len(value) != count:
        raise TypeError(f"{value!r:.40} is no tuple of {count} fields")
    return value


def _tuple(encoders: list[Encoder], value: object) -> bytes:
    return b"".join([encode(item) for encode, item in zip(encoders, _fields(value, len(encoders)), strict=True)])


def _dict(encoders: dict[str, Encoder], value: object) -> bytes:
    if not isinstance(value, Mapping) or value.keys() != encoders.keys():
        raise TypeError(f"{value!r:.40} is no dict of exactly {', '.join(encoders)}")
    return b"".join([encode(value[name]) for name, encode in encoders.items()])


def _masked(encoders: list[Encoder], arity: int, row_kind: int, value: object) -> bytes:
    mask = bytearray((_ROW_KIND_BITS + arity + 7) // 8)
    mask[0] = (row_kind & 1) << 7 | (row_kind & 2) << 5
    encoded = []
    for index, item in enumerate(_fields(value, len(encoders))):
        if item is None:
            byte, bit = divmod(_ROW_KIND_BITS + index, 8)
            mask[byte] |= 0x80 >> bit
        else:
            encoded.append(encoders[index](item))
    return b"".join([mask, *encoded])


def _list(encode: Encoder, value: Any) -> bytes:
    if isinstance(value, str | bytes | Mapping):
        raise TypeError(f"{value!r:.40} is no list")
    return b"".join([_COUNT.pack(len(value)), *map(encode, value)])


def _pairs(encode_key: Encoder, encode_value: Encoder, value: Any) -> bytes:
    pairs = value.items() if isinstance(value, Mapping) else value
    return b"".join([_COUNT.pack(len(pairs)), *(encode_key(key) + encode_value(item) for key, item in pairs)])


class _Column(NamedTuple):
    """`encode` gives the slot, or the low half of a pointer, and then the item that it points to, if any.

    A null also points to `reserved` bytes, if the column has such.
    """

    encode: Callable[[Any], tuple[bytes | int, bytes]]
    reserved: int = 0


def _column(layout: Layout) -> _Column:
    match layout:
        case layouts.Fixed():
            encode = _fixed(layout, "<")
            return _Column(lambda value: (encode(value).ljust(_SLOT, b"\0"), b""))
        case layouts.Unread():
            return _Column(lambda value: (_exactly(_SLOT, value), b""))
        case layouts.Counted():
            return _Column(partial(_item, _utf8 if layout.is_text else _raw))
        case layouts.BinaryRow():
            return _Column(partial(_item, _binary_row(layout, 0)))
        case layouts.ReservedBytes(lengths):
            return _Column(lambda data: (len(data), data.ljust(lengths.high, b"\0")), lengths.high)
        case layouts.ReservedLong():
            return _Column(lambda pair: (pair[1], struct.pack("<q", pair[0])), 8)
        case layouts.Converted(inner, converter):
            stored = _column(inner)
            return _Column(lambda value: stored.encode(converter.stored(value)), stored.reserved)
        case _:
            raise NotImplementedError(f"{layout} cannot lie in a binary row")


def _item(encode: Encoder, value: object) -> tuple[bytes | int, bytes]:
    data = encode(value)
    if len(data) >= _SLOT:
        return len(data), data
    return data.ljust(_SLOT - 1, b"\0") + bytes([_INLINE + len(data)]), b""


def _binary_row(layout: layouts.BinaryRow, row_kind: int) -> Encoder:
    columns = list(map(_column, layout.fields))
    header = (8 + layout.arity + 63) // 64 * 8  # a byte for the kind and a bit for each column, in whole words

    def encode(value: object) -> bytes:
        row = bytearray(header + _SLOT * layout.arity)
        row[0] = row_kind
        for index, field in enumerate(_fields(value, len(columns))):
            column = columns[index]
            if field is None:
                row[1 + index // 8] |= 1 << index % 8
                slot, item = (0, bytes(column.reserved)) if column.reserved else (bytes(_SLOT), b"")
            else:
                slot, item = column.encode(field)
            at = header + _SLOT * index
            row[at : at + _SLOT] = _POINTER.pack(slot, len(row)) if isinstance(slot, int) else slot
            row += item + bytes(-len(item) % 8)
        return bytes(row)

    return encode
