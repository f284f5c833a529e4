"""Single elements in Python: a length of four bytes, which counts the rest, then a tag, and then a body.

`_elements.pyx` reads them in bulk.
"""

import struct

from spill.errors import UsageError
from spill.records._elements import MAX_ELEMENT_SIZE

LENGTH_SIZE = 4
_TIMED_RECORD, _RECORD, _WATERMARK, _WATERMARK_STATUS = 0, 1, 2, 4
_ACTIVE, _IDLE = 0, -1
_HEAD = struct.Struct(">iB")
_TIMED_HEAD = struct.Struct(">iBq")
_STATUS = struct.Struct(">iBi")


def record(value: bytes, timestamp: int | None) -> bytes:
    head = _HEAD if timestamp is None else _TIMED_HEAD
    length = head.size - LENGTH_SIZE + len(value)
    if length > MAX_ELEMENT_SIZE:
        raise UsageError(f"the record has {length} bytes; the limit is {MAX_ELEMENT_SIZE}")
    if timestamp is None:
        return _HEAD.pack(length, _RECORD) + value
    return _timed_head(length, _TIMED_RECORD, timestamp) + value


def watermark(timestamp: int) -> bytes:
    return _timed_head(_TIMED_HEAD.size - LENGTH_SIZE, _WATERMARK, timestamp)


def watermark_status(*, idle: bool) -> bytes:
    return _STATUS.pack(_STATUS.size - LENGTH_SIZE, _WATERMARK_STATUS, _IDLE if idle else _ACTIVE)


def is_record(element: bytes) -> bool:
    return element[LENGTH_SIZE] in (_TIMED_RECORD, _RECORD)


def value_bytes(element: bytes) -> bytes:
    head = _TIMED_HEAD if element[LENGTH_SIZE] == _TIMED_RECORD else _HEAD
    return element[head.size :]


def _timed_head(length: int, tag: int, timestamp: int) -> bytes:
    try:
        return _TIMED_HEAD.pack(length, tag, timestamp)
    except struct.error:
        raise UsageError(f"a timestamp is a 64-bit count of milliseconds, not {timestamp!r:.80}") from None
