"""Flink's serializers. Numbers are big-endian. Only the outermost row has a kind; nested ones are inserts."""

import io
import struct

from . import counts, java, sql
from .times import instant_value, timestamp_nanos
from .types import parse

FIXED = {
    "long": ">q",
    "int": ">i",
    "short": ">h",
    "byte": ">b",
    "boolean": ">?",
    "float": ">f",
    "double": ">d",
    "enum": ">i",
}
NULL_INSTANT = (-(2**63), -(2**31))


def utf16_units(text):
    data = text.encode("utf-16-be", "surrogatepass")
    return struct.unpack(f">{len(data) // 2}H", data)


def utf16_text(units):
    return struct.pack(f">{len(units)}H", *units).decode("utf-16-be", "surrogatepass")


def blob(data):
    return struct.pack(">i", len(data)) + data


def encode(type_, value, row_kind=0):
    type_ = parse(type_)
    name, children = type_.name, type_.children
    if name == "enum" and type_.names:
        return struct.pack(">i", type_.names.index(value))
    if name in java.NULLS:
        return java.encode(name, value)
    if name in FIXED:
        return struct.pack(FIXED[name], value)
    if name in counts.NAMES:
        return counts.count_of(type_, value).to_bytes(counts.size_of(type_), signed=True)
    match name:
        case "char":
            return struct.pack(">H", ord(value))
        case "string" if value is None:
            return b"\0"
        case "string":
            units = utf16_units(value)
            return b"".join(map(varint, (len(units) + 1, *units)))
        case "instant":
            return struct.pack(">qi", *(NULL_INSTANT if value is None else divmod(timestamp_nanos(value), 10**9)))
        case "bytes":
            return blob(value)
        case "rest":
            return value
        case "tuple":
            return b"".join(encode(child, field) for child, field in zip(children, value, strict=True))
        case "row":
            mask = bytearray((len(children) + 9) // 8)
            for bit, is_set in enumerate([row_kind & 1, row_kind & 2, *(field is None for field in value)]):
                if is_set:
                    mask[bit // 8] |= 0x80 >> bit % 8
            fields = zip(children, value, strict=True)
            return bytes(mask) + b"".join(encode(child, field) for child, field in fields if field is not None)
        case "pojo" if value is None:
            return b"\1"
        case "pojo" if "@class" in value:
            (subclass,) = (each for each in type_.subclasses if each.name == value["@class"])
            fields = {field: each for field, each in value.items() if field != "@class"}
            written = subclass.name.encode()
            tag = bytes([8, *subclass.numbers]) if subclass.numbers else b"\4" + len(written).to_bytes(2) + written
            return tag + encode(type_.of_class(subclass.name), fields)
        case "either":
            ((side, inner),) = value.items()
            return bytes([side == "left"]) + encode(children[side == "right"], inner)
        case "java_set":
            return _counted([_flagged(children[0], item) for item in value])
        case "pojo":
            fields = zip(children, (value[field] for field in type_.names), strict=True)
            return b"\2" + b"".join(
                field if child.name == "rest" else _flagged(child, field) for child, field in fields
            )
        case "sql":
            return blob(sql.encode_row(children, value, row_kind))
        case "nullable_list" | "nullable_set" | "nullable_map" if value is None:
            return b"\1"
        case "list":
            return _counted([encode(children[0], item) for item in value])
        case "nullable_list" | "nullable_set":
            return b"\0" + _counted([_flagged(children[0], item) for item in value])
        case "array":
            return _counted([b"\0" if item is None else b"\1" + encode(children[0], item) for item in value])
        case "map":
            return _counted([encode(children[0], key) + _flagged(children[1], item) for key, item in pairs(value)])
        case "nullable_map":
            entries = [_flagged(children[0], key) + _flagged(children[1], item) for key, item in pairs(value)]
            return b"\0" + _counted(entries)
    raise ValueError(f"unknown type {name!r}")


def pairs(mapping):
    return mapping.items() if isinstance(mapping, dict) else mapping


def _flagged(type_, value):
    return b"\1" if value is None else b"\0" + encode(type_, value)


def _counted(items):
    return struct.pack(">i", len(items)) + b"".join(items)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def decode(type_, data):
    """Return the value that fills `data` exactly, or raise ValueError."""
    stream = io.BytesIO(data)
    value = _read(parse(type_), stream)
    if stream.tell() != len(data):
        raise ValueError(f"{len(data) - stream.tell()} bytes are left after the value")
    return value


def row_kind_of(type_, data):
    match parse(type_).name:
        case "row":
            return (data[0] >> 7) + 2 * (data[0] >> 6 & 1)
        case "sql":
            return data[4]
    return 0


def _read(type_, stream):
    name, children = type_.name, type_.children
    if name == "enum" and type_.names:
        return type_.names[_unpack(">I", stream)]
    if name in java.NULLS:
        return java.read(name, lambda size: _take(size, stream))
    if name in FIXED:
        return _unpack(FIXED[name], stream)
    if name in counts.NAMES:
        return counts.value_of(type_, int.from_bytes(_take(counts.size_of(type_), stream), signed=True))
    match name:
        case "char":
            return chr(_unpack(">H", stream))
        case "string":
            size = _read_varint(stream)
            return utf16_text([_read_varint(stream) for _ in range(size - 1)]) if size else None
        case "instant":
            stored = _unpack(">q", stream), _unpack(">i", stream)
            return None if stored == NULL_INSTANT else instant_value(*stored)
        case "bytes":
            return _take(_count(stream), stream)
        case "rest":
            return stream.read()
        case "tuple":
            return tuple(_read(child, stream) for child in children)
        case "row":
            mask = _take((len(children) + 9) // 8, stream)
            return tuple(
                None if mask[bit // 8] & 0x80 >> bit % 8 and child.name != "rest" else _read(child, stream)
                for bit, child in enumerate(children, 2)
            )
        case "pojo":
            return _read_pojo(type_, stream)
        case "sql":
            return sql.decode_row(children, _take(_count(stream), stream))
        case "either":
            side = _unpack("B", stream)
            return {("right", "left")[side]: _read(children[1 - side], stream)}
        case "list" | "nullable_list" | "java_set" | "nullable_set" | "map" | "nullable_map":
            return _read_collection(type_, stream)
        case "array":
            return [_read(children[0], stream) if _unpack("?", stream) else None for _ in range(_count(stream))]
    raise ValueError(f"unknown type {name!r}")


def _read_pojo(type_, stream):
    flag = _unpack("B", stream)
    if flag == 1:
        return None
    if flag in (4, 8):
        tag = (_unpack("B", stream),) if flag == 8 else _take(_unpack(">H", stream), stream).decode()
        (name,) = (each.name for each in type_.subclasses if tag == (each.numbers or each.name))
        return {"@class": name, **_read_pojo(type_.of_class(name), stream)}
    if flag != 2:
        raise ValueError(f"POJO flag {flag} is neither null nor the declared class")
    return {
        name: stream.read() if child.name == "rest" else _read_flagged(child, stream)
        for name, child in zip(type_.names, type_.children, strict=True)
    }


def _read_collection(type_, stream):
    nullable = type_.name.startswith("nullable_")
    if nullable and _unpack("?", stream):
        return None
    read = _read_flagged if nullable or type_.name == "java_set" else _read
    first = type_.children[0]
    if not type_.name.endswith("map"):
        return [read(first, stream) for _ in range(_count(stream))]
    entries = [(read(first, stream), _read_flagged(type_.children[1], stream)) for _ in range(_count(stream))]
    return entries if first.children or len(dict(entries)) < len(entries) else dict(entries)


def _read_flagged(type_, stream):
    return None if _unpack("?", stream) else _read(type_, stream)


def _read_varint(stream):
    byte = _unpack("B", stream)
    return byte if byte < 0x80 else byte & 0x7F | _read_varint(stream) << 7


def _count(stream):
    count = _unpack(">i", stream)
    if count < 0:
        raise ValueError(f"negative count {count}")
    return count


def _unpack(layout, stream):
    return struct.unpack(layout, _take(struct.calcsize(layout), stream))[0]


def _take(size, stream):
    data = stream.read(size)
    if len(data) != size:
        raise ValueError(f"needed {size} bytes, found {len(data)}")
    return data
