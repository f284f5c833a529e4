"""Writes channel state anew, and splices its handles into a copy of `_metadata`. Every other byte is copied."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from spill.flink.checkpoint import STREAM_HEADER
from spill.flink.cursor import I32, I64, U16, encode_utf
from spill.flink.metadata.model import Handle, Metadata, Operator, StreamKind
from spill.flink.metadata.parser import MERGED_INPUT, MERGED_OUTPUT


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
        self._rows: defaultdict[tuple[Operator, int, bool], list[_Row]] = defaultdict(list)
        self.size = out.write(STREAM_HEADER)
        for operator, is_input, index, (receiver, sender), handle in every_handle(metadata):
            start, offsets = self.size, array("q")
            for chunk in filter(None, chunks_of(handle)):
                offsets.append(self.size)
                self.size += out.write(I32.pack(len(chunk))) + out.write(chunk)
            if offsets:
                subtask, peer = (receiver, sender) if is_input else (sender, receiver)
                self._rows[operator, subtask, is_input].append(_Row(index, peer, self.size - start, offsets))

    def __bool__(self) -> bool:
        return bool(self._rows)

    def metadata(self, file_name: str, new_paths: Mapping[int, str]) -> Iterator[bytes]:
        """The new `_metadata`, in pieces. `new_paths` replaces the paths whose length fields lie at its keys."""
        data = self._metadata.data
        stream = bytes([StreamKind.RELATIVE]) + encode_utf(file_name) + I64.pack(self.size)
        edits = [(at, at + 2 + U16.unpack_from(data, at)[0], encode_utf(path)) for at, path in new_paths.items()]
        for operator in self._metadata.operators:
            for subtask, (start, end) in operator.channel_spans.items():
                lists = (self._handles(operator, subtask, is_input, stream) for is_input in (True, False))
                edits.append((start, end, b"".join(lists)))
        copied = 0
        for start, end, replacement in sorted(edits):
            yield data[copied:start]
            yield replacement
            copied = end
        yield data[copied:]

    def _handles(self, operator: Operator, subtask: int, is_input: bool, stream: bytes) -> bytes:
        """A list in the form that Flink itself writes in this version."""
        rows = self._rows.get((operator, subtask, is_input), [])
        if self._metadata.version < 6 or not rows:
            plain = [
                struct.pack(">iii", subtask, *row[:2]) + row.counted_offsets() + I64.pack(row.size) + stream
                for row in rows
            ]
            return b"".join([I32.pack(len(rows)), *plain])
        table = b"".join(
            [I32.pack(len(rows)), *(struct.pack(">iiq", *row[:3]) + row.counted_offsets() for row in rows)]
        )
        head = struct.pack(">iBiq", 1, MERGED_INPUT if is_input else MERGED_OUTPUT, subtask, sum(r.size for r in rows))
        return head + stream + I32.pack(len(table)) + table


def every_handle(metadata: Metadata) -> Iterator[tuple[Operator, bool, int, tuple[int, int], Handle]]:
    """(operator, whether it is input, gate or partition, (receiver, sender), handle)"""
    for operator in metadata.operators:
        for is_input, by_index in ((True, operator.inputs), (False, operator.outputs)):
            for index, handles in by_index.items():
                for channel, handle in handles.items():
                    yield operator, is_input, index, channel, handle
