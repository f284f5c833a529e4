"""Writes channel state anew, and splices its handles into a copy of `_metadata`. Every other byte is copied."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from spill.flink.cursor import I32, I64, U8, U16, encode_utf
from spill.flink.metadata import tags
from spill.flink.metadata.model import Handles, Metadata, StreamKind


class _List(NamedTuple):
    """Names one subtask's list of input handles, or of output handles."""

    operator_id: str
    subtask: int
    is_input: bool


# Gives each of these channels, as (receiver, sender), with the payloads of its new chunks.
ChunksOf = Callable[[Handles], Iterable[tuple[tuple[int, int], Iterable[bytes]]]]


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
    """One stream with the chunks that `chunks_of` gives for the old handles. An emptied channel gets no handle."""

    def __init__(self, metadata: Metadata, out: BinaryIO, chunks_of: ChunksOf) -> None:
        self._metadata = metadata
        # The form that Flink itself writes in this version.
        self._is_merged = metadata.version >= tags.CHANNEL_TAGS_VERSION
        self._rows: defaultdict[_List, _Rows] = defaultdict(_Rows)
        self._out = out
        self.size = out.write(tags.STREAM_HEADER)
        for operator in metadata.operators:
            for gate, handles in operator.inputs.items():
                for (receiver, sender), chunks in chunks_of(handles):
                    self._write(_List(operator.id, receiver, True), gate, sender, chunks)
            for partition, handles in operator.outputs.items():
                for (receiver, sender), chunks in chunks_of(handles):
                    self._write(_List(operator.id, sender, False), partition, receiver, chunks)

    def _write(self, place: _List, gate_or_partition: int, peer: int, chunks: Iterable[bytes]) -> None:
        offsets, end, write = [], self.size, self._out.write
        for chunk in chunks:
            if chunk:
                offsets.append(end)
                end += write(I32.pack(len(chunk))) + write(chunk)
        size, self.size = end - self.size, end
        if offsets:
            counted = struct.pack(f">i{len(offsets)}q", len(offsets), *offsets)
            if self._is_merged:
                row = tags.MERGED_ROW.pack(gate_or_partition, peer, size) + counted
            else:
                row = tags.PLAIN_HANDLE.pack(place.subtask, gate_or_partition, peer) + counted + I64.pack(size)
            self._rows[place].add(row, size)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def metadata(self, file_name: str, new_paths: Mapping[int, str]) -> Iterator[bytes]:
        """The new `_metadata`, in pieces. `new_paths` replaces the paths whose length fields lie at its keys."""
        data = self._metadata.data
        stream = U8.pack(StreamKind.RELATIVE) + encode_utf(file_name) + I64.pack(self.size)
        edits: list[tuple[int, int, Callable[[], bytes]]] = []
        for start, path in new_paths.items():
            (length,) = U16.unpack_from(data, start)
            edits.append((start, start + U16.size + length, partial(encode_utf, path)))
        for operator in self._metadata.operators:
            for subtask, (start, end) in operator.channel_spans.items():
                edits.append((start, end, partial(self._encode_lists, operator.id, subtask, stream)))
        copied = 0
        for start, end, replacement in sorted(edits, key=lambda edit: edit[0]):
            yield data[copied:start]
            yield replacement()
            copied = end
        yield data[copied:]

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
