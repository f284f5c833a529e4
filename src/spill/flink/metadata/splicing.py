"""Writes channel state anew, and splices its handles into a copy of `_metadata`. Every other byte is copied."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from spill.flink.cursor import I32, I64, U8, U16, encode_utf
from spill.flink.metadata import tags
from spill.flink.metadata.model import Handle, Metadata, Operator, StreamKind


class _List(NamedTuple):
    """Names one subtask's list of input handles, or of output handles."""

    operator_id: str
    subtask: int
    is_input: bool


class _Row(NamedTuple):
    gate_or_partition: int
    peer: int
    size: int
    offsets: "array[int]"

    def counted_offsets(self) -> bytes:
        return struct.pack(f">i{len(self.offsets)}q", len(self.offsets), *self.offsets)


class NewChannelState:
    """One stream with the chunks that `chunks_of` gives for each old handle. An emptied channel gets no handle."""

    def __init__(self, metadata: Metadata, out: BinaryIO, chunks_of: Callable[[Handle], Iterable[bytes]]) -> None:
        self._metadata = metadata
        self._rows: defaultdict[_List, list[_Row]] = defaultdict(list)
        self.size = out.write(tags.STREAM_HEADER)
        for operator in metadata.operators:
            for place, index, peer, handle in _channel_handles(operator):
                start = self.size
                offsets = self._write(out, chunks_of(handle))
                if offsets:
                    self._rows[place].append(_Row(index, peer, self.size - start, offsets))

    def _write(self, out: BinaryIO, chunks: Iterable[bytes]) -> "array[int]":
        offsets = array("q")
        for chunk in chunks:
            if chunk:
                offsets.append(self.size)
                self.size += out.write(I32.pack(len(chunk)))
                self.size += out.write(chunk)
        return offsets

    def __bool__(self) -> bool:
        return bool(self._rows)

    def metadata(self, file_name: str, new_paths: Mapping[int, str]) -> Iterator[bytes]:
        """The new `_metadata`, in pieces. `new_paths` replaces the paths whose length fields lie at its keys."""
        data = self._metadata.data
        stream = U8.pack(StreamKind.RELATIVE) + encode_utf(file_name) + I64.pack(self.size)
        edits = []
        for start, path in new_paths.items():
            (length,) = U16.unpack_from(data, start)
            edits.append((start, start + U16.size + length, encode_utf(path)))
        for operator in self._metadata.operators:
            for subtask, (start, end) in operator.channel_spans.items():
                inputs = self._encode_list(_List(operator.id, subtask, is_input=True), stream)
                outputs = self._encode_list(_List(operator.id, subtask, is_input=False), stream)
                edits.append((start, end, inputs + outputs))
        copied = 0
        for start, end, replacement in sorted(edits):
            yield data[copied:start]
            yield replacement
            copied = end
        yield data[copied:]

    def _encode_list(self, place: _List, stream: bytes) -> bytes:
        """In the form that Flink itself writes in this version."""
        rows = self._rows.get(place, [])
        if rows and self._metadata.version >= tags.CHANNEL_TAGS_VERSION:
            return _counted([_merged_handle(place, rows, stream)])
        return _counted([_plain_handle(place, row, stream) for row in rows])


def _channel_handles(operator: Operator) -> Iterator[tuple[_List, int, int, Handle]]:
    """Each handle, after its list, its gate or partition, and its peer."""
    for gate, handles in operator.inputs.items():
        for (receiver, sender), handle in handles.items():
            yield _List(operator.id, receiver, is_input=True), gate, sender, handle
    for partition, handles in operator.outputs.items():
        for (receiver, sender), handle in handles.items():
            yield _List(operator.id, sender, is_input=False), partition, receiver, handle


def _plain_handle(place: _List, row: _Row, stream: bytes) -> bytes:
    head = tags.PLAIN_HANDLE.pack(place.subtask, row.gate_or_partition, row.peer)
    return head + row.counted_offsets() + I64.pack(row.size) + stream


def _merged_handle(place: _List, rows: list[_Row], stream: bytes) -> bytes:
    tag = tags.MERGED_INPUT_CHANNEL_STATE_HANDLE if place.is_input else tags.MERGED_RESULT_SUBPARTITION_STATE_HANDLE
    head = tags.MERGED_HANDLE.pack(place.subtask, sum(row.size for row in rows))
    table = _counted([_merged_row(row) for row in rows])
    return U8.pack(tag) + head + stream + I32.pack(len(table)) + table


def _merged_row(row: _Row) -> bytes:
    return tags.MERGED_ROW.pack(row.gate_or_partition, row.peer, row.size) + row.counted_offsets()


def _counted(entries: list[bytes]) -> bytes:
    return I32.pack(len(entries)) + b"".join(entries)
