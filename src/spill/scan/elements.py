"""The head of an element: a length of four bytes, a tag, and for one tag a timestamp of eight."""

LENGTH_SIZE = 4
_HEAD_SIZE = LENGTH_SIZE + 1
_TIMESTAMP_SIZE = 8
_TIMED_RECORD, _UNTIMED_RECORD = 0, 1


def is_record(element: bytes) -> bool:
    return element[LENGTH_SIZE] in (_TIMED_RECORD, _UNTIMED_RECORD)


def value_bytes(record: bytes) -> bytes:
    if record[LENGTH_SIZE] == _TIMED_RECORD:
        return record[_HEAD_SIZE + _TIMESTAMP_SIZE :]
    return record[_HEAD_SIZE:]
