"""A writer of synthetic Flink checkpoints, metadata versions 3 to 6. `handles` builds the other state's handles."""

import struct
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

from support import handles
from support.handles import counted, i32, i64, longs, utf
from support.twin import murmur128
from support.twin.values import blob

MAGIC = bytes.fromhex("4960672d")
MASTER_MAGIC = bytes.fromhex("c96b1696")
PROPERTIES = bytes.fromhex("aced000570")  # a Java-serialised null
STREAM_HEADER = bytes(4)
STATE_FILE = "channel-state"
FOREIGN_STATE = b"\xff" * 37  # surrounds a file-merging segment
INPUT, OUTPUT = 0, 1


@dataclass
class Operator:
    """`input` and `output` map (subtask, index, peer) to bytes, or to an iterable of chunks that is read once."""

    uid: str
    parallelism: int = 1
    max_parallelism: int = 128
    input: dict = field(default_factory=dict)
    output: dict = field(default_factory=dict)
    name: str = ""
    id: bytes | None = None  # by default, the hash of the uid
    finished: bool = False
    finished_subtasks: tuple = ()
    absent_subtasks: tuple = ()  # these get no entry at all
    coordinator: bytes = handles.NONE
    # Every running subtask gets the same four handles.
    managed_operator: bytes | None = None
    raw_operator: bytes | None = None
    managed_keyed: bytes = handles.NONE
    raw_keyed: bytes = handles.NONE


def operator_id(uid):
    return murmur128(uid.encode())


def write_checkpoint(
    job,
    operators,
    *,
    version=6,
    checkpoint_id=1,
    chunk_size=32 * 1024,
    interleave=False,
    storage="relative",
    merged=None,
    master=(),
    origin="file:/checkpoints/job",
):
    """Write a checkpoint into the job folder `job`, and return its `chk-N` directory.

    `storage` is "relative", "absolute" or "segment", with one file for all channels, "by_subtask", with a relative
    file for each subtask, or "inline", with one stream of one chunk for each channel.
    Absolute URIs start with `origin`, as in a checkpoint that was copied from there.
    `interleave` makes all channels take turns, chunk by chunk. Handles are `merged` by default where the version
    allows it. `master` is a list of master states, as bytes.
    """
    merged = version >= 6 if merged is None else merged
    if merged and version < 6:
        raise ValueError("merged handles need version 6")
    directory = Path(job, f"chk-{checkpoint_id}")
    directory.mkdir(parents=True)
    channels = (
        ((number, side, subtask), index, peer, data)
        for number, operator in enumerate(operators)
        for side, by_channel in ((INPUT, operator.input), (OUTPUT, operator.output))
        for (subtask, index, peer), data in by_channel.items()
    )
    if storage == "inline":
        streams = _store_inline(channels, chunk_size)
    elif storage == "by_subtask":
        streams = _store_by_subtask(channels, chunk_size, interleave, directory)
    else:
        streams = _store_in_file(channels, chunk_size, interleave, directory, storage, origin)
    lists = {place: _handle_list(*place[1:], stored, version, merged) for place, stored in streams.items()}
    entries = [_operator(number, operator, lists, version) for number, operator in enumerate(operators)]
    if lists:
        raise ValueError(f"data for an (operator, side, subtask) that is not running: {list(lists)}")
    head = MAGIC + i32(version) + i64(checkpoint_id) + counted([MASTER_MAGIC + blob(state) for state in master])
    (directory / "_metadata").write_bytes(head + counted(entries) + (PROPERTIES if version >= 4 else b""))
    return directory


# All ways of storing return, by (operator, side, subtask), a list of (stream handle, rows).
# A row is (index, peer, size, offsets), and a channel without data has none.


def _store_inline(channels, chunk_size):
    streams = defaultdict(list)
    for number, (place, index, peer, data) in enumerate(channels):
        if payload := b"".join(_chunks(data, chunk_size)):
            stream = STREAM_HEADER + blob(payload)
            streams[place].append((handles.inline(f"inline-{number}", stream), [(index, peer, len(stream), [4])]))
    return streams


def _store_by_subtask(channels, chunk_size, interleave, directory):
    by_subtask, streams = defaultdict(list), {}
    for channel in channels:
        operator, _, subtask = channel[0]
        by_subtask[f"{STATE_FILE}-{operator}-{subtask}"].append(channel)
    for name, own in by_subtask.items():
        with (directory / name).open("wb") as file:
            rows, size = _write_stream(file, own, chunk_size, interleave)
        streams |= {place: [(handles.relative_file(name, size), rows[place])] for place in rows}
    return streams


def _store_in_file(channels, chunk_size, interleave, directory, storage, origin):
    name = f"{directory.name}/{STATE_FILE}"
    padding = b""
    if storage == "segment":
        name, padding = f"taskowned/merged/{STATE_FILE}-{directory.name}", FOREIGN_STATE
    path = directory.parent / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb", buffering=2**20) as file:
        file.write(padding)
        rows, size = _write_stream(file, channels, chunk_size, interleave)
        file.write(padding)
    if not rows:
        path.unlink()
    stream = {
        "relative": handles.relative_file(STATE_FILE, size),
        "absolute": handles.absolute_file(f"{origin}/{name}", size),
        "segment": handles.file_segment(f"{origin}/{name}", len(padding), size),
    }[storage]
    return {place: [(stream, rows[place])] for place in rows}


def _write_stream(file, channels, chunk_size, interleave):
    position = file.write(STREAM_HEADER)
    rows = defaultdict(list)
    waiting = deque()

    def take_turn(place, index, peer, chunks, size, offsets):
        nonlocal position
        for chunk in chunks:
            offsets.append(position)
            written = file.write(i32(len(chunk))) + file.write(chunk)
            position += written
            size += written
            if interleave:
                waiting.append((place, index, peer, chunks, size, offsets))
                return
        if offsets:
            rows[place].append((index, peer, size, tuple(offsets)))

    for place, index, peer, data in channels:
        take_turn(place, index, peer, _chunks(data, chunk_size), 0, [])
    while waiting:
        take_turn(*waiting.popleft())
    return rows, position


def _chunks(data, chunk_size):
    if isinstance(data, bytes | bytearray | memoryview):
        return (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))
    return iter(data)


def _handle_list(side, subtask, streams, version, merged):
    items = []
    for stream, rows in streams:
        if merged:
            table = counted([struct.pack(">iiq", *row[:3]) + longs(row[3]) for row in rows])
            items.append(bytes([3 + side]) + i32(subtask) + i64(sum(row[2] for row in rows)) + stream + blob(table))
        else:
            tag = bytes([1 + side]) if version >= 6 else b""
            for index, peer, size, offsets in rows:
                items.append(tag + struct.pack(">iii", subtask, index, peer) + longs(offsets) + i64(size) + stream)
    return counted(items)


def _operator(number, operator, lists, version):
    """Return an operator's entry, taking its subtasks' handle lists out of `lists`."""
    head = utf(operator.name) + utf(operator.uid) if version >= 5 else b""
    head += operator.id or operator_id(operator.uid)
    head += i32(operator.parallelism) + i32(operator.max_parallelism) + operator.coordinator
    if operator.finished:
        return head + i32(-1)
    state = b"".join(
        i32(0) if handle is None else i32(1) + handle for handle in (operator.managed_operator, operator.raw_operator)
    )
    state += operator.managed_keyed + operator.raw_keyed
    subtasks = []
    for subtask in range(operator.parallelism):
        if subtask in operator.finished_subtasks:
            subtasks.append(i32(-subtask - 1))
        elif subtask not in operator.absent_subtasks:
            sides = [lists.pop((number, side, subtask), counted([])) for side in (INPUT, OUTPUT)]
            subtasks.append(i32(subtask) + state + b"".join(sides))
    return head + counted(subtasks)
