"""Writes channel state anew, and splices its handles into a copy of `_metadata`. Every other byte is copied."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from spill.errors import SpillError
from spill.flink.cursor import I32, I64, U8, U16, encode_utf
from spill.flink.metadata import tags
from spill.flink.metadata.model import Metadata, Operator, StreamKind

# The bytes from one place of `_metadata` to another, and what comes in their stead.
_Edit = tuple[int, int, Callable[[], bytes]]


class Side(NamedTuple):
    """Where one half of an edge is stored: at an operator's gate, or at its partition."""

    operator_id: str
    number: int
    is_input: bool


class _List(NamedTuple):
    """Names one subtask's list of input handles, or of output handles."""

    operator_id: str
    subtask: int
    is_input: bool


class _Rows:
    """The channels of one list, encoded but for their stream, whose size is not yet known."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.ends = array("q", [0])
        self.size = 0

    def add(self, row: bytes, size: int) -> None:
        self.data += row
        self.ends.append(len(self.data))
        self.size += size


class NewChannelState:
    """One stream with all channel state. An emptied channel gets no handle. Channels are (receiver, sender)."""

    def __init__(self, metadata: Metadata, out: BinaryIO) -> None:
        self._metadata = metadata
        # The form that Flink itself writes in this version.
        self._is_merged = metadata.version >= tags.CHANNEL_TAGS_VERSION
        self._rows: defaultdict[_List, _Rows] = defaultdict(_Rows)
        self._out = out
        self.size = out.write(tags.STREAM_HEADER)

    def write(self, side: Side, channels: Iterable[tuple[tuple[int, int], Iterable[bytes]]]) -> None:
        """Each channel comes once, with all its chunks."""
        for channel, chunks in channels:
            offsets: list[int] = []
            self._add_row(side, channel, offsets, self._append(chunks, offsets))

    def write_scattered(self, side: Side, channels: Iterable[tuple[tuple[int, int], Iterable[bytes]]]) -> None:
        """A channel may come again, and then goes on."""
        # For each channel its size, and then its offsets.
        found: defaultdict[tuple[int, int], array[int]] = defaultdict(lambda: array("q", [0]))
        for channel, chunks in channels:
            size = self._append(chunks, found[channel])
            found[channel][0] += size
        for channel in sorted(found):
            size, *offsets = found.pop(channel)
            self._add_row(side, channel, offsets, size)

    def write_empty(self, side: Side) -> None:
        """One handle with a chunk of no bytes, as Flink stores for a channel that has just been flushed."""
        self._add_row(side, (0, 0), [self.size], I32.size)
        self.size += self._out.write(I32.pack(0))

    def _append(self, chunks: Iterable[bytes], offsets: "list[int] | array[int]") -> int:
        end, write = self.size, self._out.write
        for chunk in chunks:
            if chunk:
                offsets.append(end)
                end += write(I32.pack(len(chunk))) + write(chunk)
        size, self.size = end - self.size, end
        return size

    def _add_row(self, side: Side, channel: tuple[int, int], offsets: Sequence[int], size: int) -> None:
        if not offsets:
            return
        subtask, peer = channel if side.is_input else channel[::-1]
        counted = struct.pack(f">i{len(offsets)}q", len(offsets), *offsets)
        if self._is_merged:
            row = tags.MERGED_ROW.pack(side.number, peer, size) + counted
        else:
            row = tags.PLAIN_HANDLE.pack(subtask, side.number, peer) + counted + I64.pack(size)
        self._rows[_List(side.operator_id, subtask, side.is_input)].add(row, size)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def metadata(self, file_name: str, new_paths: Mapping[int, str], added: Sequence[Operator] = ()) -> Iterator[bytes]:
        """The new `_metadata`, in pieces. `new_paths` replaces the paths whose length fields lie at its keys.

        Each of `added` gets an entry, with no state but that of its channels.
        """
        metadata, data = self._metadata, self._metadata.data
        stream = U8.pack(StreamKind.RELATIVE) + encode_utf(file_name) + I64.pack(self.size)
        subtasks: defaultdict[str, set[int]] = defaultdict(set)
        for place in self._rows:
            subtasks[place.operator_id].add(place.subtask)
        edits: list[_Edit] = []
        for start, path in new_paths.items():
            (length,) = U16.unpack_from(data, start)
            edits.append((start, start + U16.size + length, partial(encode_utf, path)))
        for operator in metadata.operators:
            edits += self._edits_of(operator, subtasks.pop(operator.id, set()), stream)
        count = len(metadata.operators) + len(added)
        edits.append((metadata.operators_at, metadata.operators_at + I32.size, partial(I32.pack, count)))
        for operator in added:
            entry = partial(self._encode_operator, operator, subtasks.pop(operator.id, set()), stream)
            edits.append((metadata.properties_at, metadata.properties_at, entry))
        assert not subtasks, "channel state of an operator without an entry"
        copied = 0
        for start, end, replacement in sorted(edits, key=lambda edit: edit[0]):
            yield data[copied:start]
            yield replacement()
            copied = end
        yield data[copied:]

    def _edits_of(self, operator: Operator, subtasks: set[int], stream: bytes) -> Iterator[_Edit]:
        if missing := subtasks - operator.channel_spans.keys():
            at = operator.subtasks_at
            (count,) = I32.unpack_from(self._metadata.data, at)
            yield at, at + I32.size, partial(self._encode_subtasks, operator, count, missing, stream)
        for subtask, (start, end) in operator.channel_spans.items():
            yield start, end, partial(self._encode_lists, operator.id, subtask, stream)

    def _encode_operator(self, operator: Operator, subtasks: set[int], stream: bytes) -> bytes:
        has_names = self._metadata.version >= tags.OPERATOR_NAMES_VERSION
        head = encode_utf(operator.name) + encode_utf(operator.uid) if has_names else b""
        head += tags.OPERATOR.pack(bytes.fromhex(operator.id), operator.parallelism, operator.max_parallelism)
        count = tags.FULLY_FINISHED if operator.finished else len(operator.finished_subtasks)
        finished = b"".join(I32.pack(-1 - subtask) for subtask in sorted(operator.finished_subtasks))
        return head + U8.pack(tags.NULL_HANDLE) + self._encode_subtasks(operator, count, subtasks, stream) + finished

    def _encode_subtasks(self, operator: Operator, others: int, subtasks: Collection[int], stream: bytes) -> bytes:
        """The count of all, and the entries of these. Flink takes them in any order."""
        entries = []
        for subtask in sorted(subtasks):
            assert subtask < operator.parallelism
            if operator.finished or subtask in operator.finished_subtasks:
                raise SpillError(f"subtask {subtask} of {operator} has finished, so it can be given no records")
            entries += [I32.pack(subtask), tags.NO_OTHER_STATE, self._encode_lists(operator.id, subtask, stream)]
        return I32.pack(others + len(subtasks)) + b"".join(entries)

    def _encode_lists(self, operator_id: str, subtask: int, stream: bytes) -> bytes:
        return b"".join(self._encode_list(_List(operator_id, subtask, is_input), stream) for is_input in (True, False))

    def _encode_list(self, place: _List, stream: bytes) -> bytes:
        if (rows := self._rows.get(place)) is None:
            return I32.pack(0)
        count = I32.pack(len(rows.ends) - 1)
        if self._is_merged:
            return I32.pack(1) + _merged_handle(place, rows.size, count + rows.data, stream)
        return count + b"".join(rows.data[start:end] + stream for start, end in pairwise(rows.ends))


def _merged_handle(place: _List, size: int, table: bytes, stream: bytes) -> bytes:
    tag = tags.MERGED_INPUT_CHANNEL_STATE_HANDLE if place.is_input else tags.MERGED_RESULT_SUBPARTITION_STATE_HANDLE
    return U8.pack(tag) + tags.MERGED_HANDLE.pack(place.subtask, size) + stream + I32.pack(len(table)) + table
