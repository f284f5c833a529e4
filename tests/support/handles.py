"""The state handles of Flink's `_metadata`, as bytes: a builder for each tag. Numbers are big-endian.

Fields that no reader of channel state looks at get fixed values.
"""

import struct

from support.twin.values import blob, utf16_units

NONE = b"\0"
EMPTY_SEGMENT = b"\x10"
RANGE = struct.pack(">ii", 0, 2)


def i32(number):
    return struct.pack(">i", number)


def i64(number):
    return struct.pack(">q", number)


def utf(text):
    """Java's modified UTF-8: surrogates are encoded one by one, and NUL takes two bytes."""
    units = text if text.isascii() else "".join(map(chr, utf16_units(text)))
    data = units.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")
    return struct.pack(">H", len(data)) + data


def counted(items):
    return i32(len(items)) + b"".join(items)


def longs(numbers):
    return struct.pack(f">i{len(numbers)}q", len(numbers), *numbers)


# Stream handles


def inline(name, data):
    return b"\1" + utf(name) + blob(data)


def absolute_file(uri, size):
    return b"\2" + i64(size) + utf(uri)


def key_groups_stream(stream):
    return key_groups(stream, tag=3)


def relative_file(path, size):
    return b"\6" + utf(path) + i64(size)


def file_segment(uri, start, size, scope=0):
    return b"\x0f" + i64(start) + i64(size) + i32(scope) + utf(uri) + utf("segment-id")


# Operator handles


def _states():
    return counted([utf("offsets") + b"\0" + longs([0, 8]), utf("union") + b"\1" + longs([])])


def operator_state(stream):
    return b"\4" + _states() + stream


def merged_operator_state(stream, empty=False):
    folders = utf("file:/checkpoints/job/taskowned/merged") + utf("file:/checkpoints/job/shared/merged")
    return b"\x11" + _states() + folders + bytes([empty]) + stream


# Keyed handles


def key_groups(stream, tag=12):
    """Tag 3, 7 or 12."""
    return bytes([tag]) + i32(0) + longs([0, 8]) + stream + (utf("handle-id") if tag == 12 else b"")


def incremental(meta, shared=(), private=(), tag=11):
    """Tag 5 or 11. `meta` is a stream handle; `shared` and `private` are lists of them."""
    files = b"".join(
        counted([utf(f"{number:06}.sst") + stream for number, stream in enumerate(streams)])
        for streams in (shared, private)
    )
    head = bytes([tag]) + i64(1) + utf("00000000-0000-0000-0000-000000000001") + RANGE
    return head + (i64(100) + meta + files + utf("handle-id") if tag == 11 else meta + files)


def changelog(materialized=(), changes=(), tag=14):
    """Tag 8 or 14, around two lists of keyed handles."""
    head = bytes([tag]) + RANGE + i64(100) + counted(materialized) + counted(changes) + i64(3)
    return head + (i64(1) if tag == 14 else b"") + utf("handle-id")


def inline_changes(changes=(b"change",)):
    entries = [i32(group) + blob(change) for group, change in enumerate(changes)]
    return b"\x09" + RANGE + i64(0) + i64(len(changes)) + counted(entries) + utf("handle-id")


def file_changes(streams, tag=13):
    """Tag 10 or 13."""
    head = bytes([tag]) + RANGE + counted([i64(0) + stream for stream in streams]) + i64(100) + i64(100)
    return head + utf("handle-id") + (utf("filesystem") if tag == 13 else b"")


def every_stream():
    """Return a stream handle of each tag. The files that they name do not exist."""
    return [
        NONE,
        inline("file:/checkpoints/job/chk-1/inline", b"state"),
        absolute_file("file:/checkpoints/job/shared/absolute", 5),
        key_groups_stream(inline("key-groups", b"state")),
        relative_file("relative", 5),
        file_segment("file:/checkpoints/job/taskowned/merged/segment", 7, 5),
        EMPTY_SEGMENT,
    ]


def every_operator_handle(stream):
    return [NONE, operator_state(stream), merged_operator_state(stream)]


def every_keyed_handle(stream):
    return [
        NONE,
        *(key_groups(stream, tag) for tag in (3, 7, 12)),
        *(incremental(stream, [stream, stream], [stream], tag) for tag in (5, 11)),
        *(changelog([key_groups(stream)], [inline_changes(), file_changes([stream])], tag) for tag in (8, 14)),
        inline_changes(),
        *(file_changes([stream, stream], tag) for tag in (10, 13)),
    ]
