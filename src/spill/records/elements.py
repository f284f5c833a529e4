"""Single elements in Python: a length of four bytes, which counts the rest, then a tag, and then a body.

`_elements.pyx` reads them in bulk, and `encoding` writes the records.
"""

import struct

from spill.errors import UsageError

LENGTH_SIZE = 4
_TIMED_RECORD, _RECORD, _WATERMARK, _WATERMARK_STATUS, _INTERNAL_WATERMARK = 0, 1, 2, 4, 6
_ACTIVE, _IDLE = 0, -1
_HEAD = struct.Struct(">iB")
_TIMED_HEAD = struct.Struct(">iBq")
_STATUS = struct.Struct(">iBi")


def watermark(timestamp: int) -> bytes:
    try:
        return _TIMED_HEAD.pack(_TIMED_HEAD.size - LENGTH_SIZE, _WATERMARK, timestamp)
    except struct.error:
        raise UsageError(f"a timestamp is a 64-bit count of milliseconds, not {timestamp!r:.80}") from None


def watermark_status(*, idle: bool) -> bytes:
    return _STATUS.pack(_STATUS.size - LENGTH_SIZE, _WATERMARK_STATUS, _IDLE if idle else _ACTIVE)


def is_record(element: bytes) -> bool:
    return element[LENGTH_SIZE] in (_TIMED_RECORD, _RECORD)


def value_bytes(element: bytes) -> bytes:
    head = _TIMED_HEAD if element[LENGTH_SIZE] == _TIMED_RECORD else _HEAD
    return element[head.size :]


def record_of(value: bytes, like: bytes | None = None) -> bytes:
    """A record of these bytes, with the timestamp of the record `like`, if that has one."""
    head = like[LENGTH_SIZE : len(like) - len(value_bytes(like))] if like else bytes([_RECORD])
    return (len(head) + len(value)).to_bytes(LENGTH_SIZE) + head + value


def watermark_time(element: bytes) -> int | None:
    """None for an element that is no watermark."""
    if element[LENGTH_SIZE] not in (_WATERMARK, _INTERNAL_WATERMARK):
        return None
    return int.from_bytes(element[-8:], signed=True)
