"""Upload state as Flink's legacy file system writes it, and the file sinks' state around it."""

import struct
from itertools import accumulate

from spill.flink import UploadState
from support import handles
from support.checkpoints import Operator, write_checkpoint
from support.handles import counted, i32, i64, longs, utf
from support.twin.values import blob

EXAMPLES = {
    "empty": UploadState("a", "b", (), 0),
    "parts": UploadState("out/part-0", "2~id", ((1, "e1"), (2, '"e2"'), (10_000, "e3")), 3 << 32),
    "tail": UploadState("out/part-0", "2~id", (), 0, "out/_part-0_tmp_1", 1),
    "both": UploadState("out/part-0", "2~id", ((1, "e1"),), 5 << 20, "out/_part-0_tmp_1", 77),
    "scripts": UploadState("zoë/日本/😀\0", "ид", ((1, "é"),), 9, "😀", 2),
}


def legacy(state):
    def text(value):
        return struct.pack("<i", len(value.encode())) + value.encode()

    head = struct.pack("<I", 0x98761432) + text(state.key) + text(state.upload_id) + struct.pack("<i", len(state.parts))
    parts = b"".join(struct.pack("<i", number) + text(etag) for number, etag in state.parts)
    tail = text(state.tail_name or "") + struct.pack("<q", state.tail_length or -1)
    return head + parts + struct.pack("<q", state.size) + tail


def versioned(version, data):
    return i32(version) + blob(data)


def in_progress(data, path="s3://lake/out/part-0"):
    return versioned(2, bytes.fromhex("b3a4073d") + (b"\1" + utf(path) if path else b"\0") + versioned(1, data))


def bucket(file, *, version=3, folder="s3://lake/out", rest=b""):
    """An item of a writer's state."""
    head = bytes.fromhex("1e764b79") + versioned(1, bytes(4)) + utf(folder) + i64(0)
    return versioned(version, head + b"\1" + file + rest)


def committer(data):
    """An item of a committer's state in its first version, whose pending file has no path."""
    committable = (
        bytes.fromhex("1e765c80") + b"\1" + versioned(1, bytes.fromhex("2c853c89") + versioned(1, data)) + b"\0"
    )
    return versioned(1, bytes.fromhex("b91f252c") + i32(1) + counted([blob(committable)]))


def sink_checkpoint(folder, *items, name="writer_raw_states", header=b"\0\0\0\6\0", **options):
    """A checkpoint of the one operator "sink", with these items in its state."""
    stored = [blob(item) for item in items]
    offsets = list(accumulate(map(len, stored), initial=len(header)))[:-1]
    stream = handles.inline("state", header + b"".join(stored))
    handle = b"\4" + counted([utf(name) + b"\0" + longs(offsets)]) + stream
    return write_checkpoint(folder, [Operator("sink", managed_operator=handle, **options)])
