"""Stream elements: `[int32 length][uint8 tag][body]`, big-endian. Here an element always includes its length."""

import struct

from .values import blob, decode, encode, row_kind_of

NO_TIMESTAMP = -(2**63)


def record(type_, value, timestamp=None, row_kind=0):
    head = b"\1" if timestamp is None else struct.pack(">Bq", 0, timestamp)
    return blob(head + encode(type_, value, row_kind))


def watermark(timestamp):
    return blob(struct.pack(">Bq", 2, timestamp))


def latency_marker(timestamp, operator_id=bytes(16), subtask=0):
    return blob(struct.pack(">Bq16si", 3, timestamp, operator_id, subtask))


def watermark_status(idle):
    return blob(struct.pack(">Bi", 4, -1 if idle else 0))


def record_attributes(backlog):
    return blob(struct.pack(">B?", 5, backlog))


def internal_watermark(timestamp, subpartition=0):
    return blob(struct.pack(">Biq", 6, subpartition, timestamp))


def split_whole(data):
    """Return the whole elements at the start of `data`, and the bytes after them."""
    elements, start = [], 0
    while len(data) - start >= 4:
        (length,) = struct.unpack_from(">i", data, start)
        if length < 1:
            raise ValueError(f"element at byte {start} has length {length}")
        if start + 4 + length > len(data):
            break
        elements.append(bytes(data[start : start + 4 + length]))
        start += 4 + length
    return elements, bytes(data[start:])


def split(data):
    """Return the elements that fill `data` exactly, or raise ValueError."""
    elements, remainder = split_whole(data)
    if remainder:
        raise ValueError(f"{len(remainder)} bytes are left after the last whole element")
    return elements


def decode_element(type_, element):
    """Return a dict with the element's "kind" and fields. Without a type, a record's value stays bytes."""
    tag, body = element[4], element[5:]
    match tag:
        case 0 | 1:
            timestamp, data = (struct.unpack_from(">q", body)[0], body[8:]) if tag == 0 else (NO_TIMESTAMP, body)
            type_ = type_ or "rest"
            return {
                "kind": "record",
                "timestamp": None if timestamp == NO_TIMESTAMP else timestamp,
                "value": decode(type_, data),
                "row_kind": row_kind_of(type_, data),
            }
        case 2:
            return {"kind": "watermark", "timestamp": struct.unpack(">q", body)[0]}
        case 3:
            return {"kind": "latency_marker", "timestamp": struct.unpack(">q16si", body)[0]}
        case 4:
            return {"kind": "watermark_status", "idle": struct.unpack(">i", body)[0] == -1}
        case 5:
            return {"kind": "record_attributes", "backlog": struct.unpack("?", body)[0]}
        case 6:
            subpartition, timestamp = struct.unpack(">iq", body)
            return {"kind": "internal_watermark", "timestamp": timestamp, "subpartition": subpartition}
    raise ValueError(f"unknown element tag {tag}")
