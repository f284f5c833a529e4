"""SQL's binary rows, without their length: a header, 8 bytes a column, then the variable part. Little-endian."""

import struct
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from .times import EPOCH, timestamp_nanos, timestamp_value

FIXED = {
    "boolean": "<?",
    "tinyint": "<b",
    "smallint": "<h",
    "int": "<i",
    "bigint": "<q",
    "float": "<f",
    "double": "<d",
    "interval_months": "<i",
    "any": "8s",
}
TIMESTAMPS = ("timestamp", "timestamp_ltz")
MAPS = ("map", "multiset")
MILLISECOND = timedelta(milliseconds=1)


def header_size(columns):
    return (len(columns) + 71) // 64 * 8


def reserved_size(column):
    """Return the size of the item that a column takes even when it is null."""
    if column.name == "decimal" and column.numbers[0] > 18:
        return 16
    if column.name in TIMESTAMPS and column.numbers[0] > 3:
        return 8
    return 0


def encode_row(columns, values, row_kind=0):
    header = bytearray(header_size(columns))
    header[0] = row_kind
    slots = items = b""
    for index, (column, value) in enumerate(zip(columns, values, strict=True)):
        if value is None:
            header[1 + index // 8] |= 1 << index % 8
            slot, item = bytes(4), bytes(reserved_size(column)) or None
        else:
            slot, item = _encode_column(column, value)
        if item is not None:
            slot += struct.pack("<I", len(header) + 8 * len(columns) + len(items))
            items += item + bytes(-len(item) % 8)
        slots += slot.ljust(8, b"\0")
    return bytes(header) + slots + items


def _array_layout(item, count):
    """Return where its slots start, their width, and where they end with their padding."""
    width = struct.calcsize(FIXED[item.name]) if item.name in FIXED else 4 if item.name in ("date", "time") else 8
    start = 4 + (count + 31) // 32 * 4
    return start, width, (start + width * count + 7) // 8 * 8


def _encode_array(column, values):
    start, width, end = _array_layout(column, len(values))
    nulls = sum(1 << index for index, value in enumerate(values) if value is None)
    slots = items = b""
    for value in values:
        slot, item = (b"", None) if value is None else _encode_column(column, value)
        if item is not None:
            slot += struct.pack("<I", end + len(items))
            items += item + bytes(-len(item) % 8)
        slots += slot.ljust(width, b"\0")
    return (struct.pack("<i", len(values)) + nulls.to_bytes(start - 4, "little") + slots).ljust(end, b"\0") + items


def _decode_array(column, array):
    (count,) = struct.unpack_from("<I", array)
    start, width, end = _array_layout(column, count)
    nulls = int.from_bytes(_item(array, 0, end)[4:start], "little")
    slots = [array[start + width * index :][:width].ljust(8, b"\0") for index in range(count)]
    return [None if nulls >> index & 1 else _decode_column(column, slot, array) for index, slot in enumerate(slots)]


def _encode_column(column, value):
    """Return the start of the slot, and the item or None. The item's offset completes the slot."""
    name = column.name
    if name in FIXED:
        return struct.pack(FIXED[name], value), None
    if name == "date":
        return struct.pack("<i", (value - EPOCH.date()).days), None
    if name == "time":
        return struct.pack("<i", (datetime.combine(EPOCH, value) - EPOCH) // MILLISECOND), None
    if name in TIMESTAMPS:
        millis, nanos = divmod(timestamp_nanos(value), 10**6)
        if reserved_size(column):
            return struct.pack("<I", nanos), struct.pack("<q", millis)
        return struct.pack("<q", millis), None
    if name == "decimal":
        numerator, denominator = value.as_integer_ratio()
        unscaled = numerator * 10 ** column.numbers[1] // denominator
        if reserved_size(column):
            size = max(unscaled, ~unscaled).bit_length() // 8 + 1
            return struct.pack("<I", size), unscaled.to_bytes(size, "big", signed=True).ljust(16, b"\0")
        return struct.pack("<q", unscaled), None
    if name == "interval_millis":
        return struct.pack("<q", value // MILLISECOND), None
    if name == "row":
        value = encode_row(column.children, value)
    elif name == "array":
        value = _encode_array(column.children[0], value)
    elif name in MAPS:
        pairs = list(value.items() if isinstance(value, dict) else value)
        keys, values = (_encode_array(child, [pair[n] for pair in pairs]) for n, child in enumerate(column.children))
        value = struct.pack("<i", len(keys)) + keys + values
    data = value.encode() if name == "string" else value
    if len(data) <= 7 and name != "raw":
        return data.ljust(7, b"\0") + bytes([0x80 + len(data)]), None
    return struct.pack("<I", len(data)), data


def decode_row(columns, row):
    start = header_size(columns)
    if len(row) < start + 8 * len(columns):
        raise ValueError(f"{len(row)} bytes are too few for {len(columns)} columns")
    values = []
    for index, column in enumerate(columns):
        null = row[1 + index // 8] >> index % 8 & 1
        values.append(None if null else _decode_column(column, _item(row, start + 8 * index, 8), row))
    return tuple(values)


def _decode_column(column, slot, row):
    name = column.name
    if name in FIXED:
        return struct.unpack_from(FIXED[name], slot)[0]
    (int32,), (int64,) = struct.unpack_from("<i", slot), struct.unpack("<q", slot)
    size, offset = struct.unpack("<II", slot)
    if name == "date":
        return date(1970, 1, 1) + timedelta(days=int32)
    if name == "time":
        return time(int32 // 3_600_000, int32 // 60_000 % 60, int32 // 1000 % 60, int32 % 1000 * 1000)
    if name in TIMESTAMPS:
        if reserved_size(column):
            return timestamp_value(column, struct.unpack("<q", _item(row, offset, 8))[0] * 10**6 + int32)
        return timestamp_value(column, int64 * 10**6)
    if name == "decimal":
        unscaled = int.from_bytes(_item(row, offset, size), "big", signed=True) if reserved_size(column) else int64
        return Decimal(f"{unscaled}E-{column.numbers[1]}")  # from text, since arithmetic rounds to 28 digits
    if name == "row":
        return decode_row(column.children, _item(row, offset, size))
    if name == "interval_millis":
        return int64 * MILLISECOND
    if name == "array":
        return _decode_array(column.children[0], _item(row, offset, size))
    if name in MAPS:
        data = _item(row, offset, size)
        split = 4 + struct.unpack_from("<I", data)[0]
        pairs = list(zip(*map(_decode_array, column.children, (data[4:split], data[split:])), strict=True))
        return pairs if column.children[0].children or len(dict(pairs)) < len(pairs) else dict(pairs)
    data = _item(slot[:7], 0, slot[7] - 0x80) if slot[7] & 0x80 else _item(row, offset, size)
    return data.decode() if name == "string" else data


def _item(row, offset, size):
    if offset + size > len(row):
        raise ValueError(f"{size} bytes at {offset} lie outside {len(row)}")
    return row[offset : offset + size]
