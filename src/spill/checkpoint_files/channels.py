"""A checkpoint's channels as the kernels' input: what the receiver held of each, and then what its sender did."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from spill.checkpoint_files.chunks import Chunk, ChunkFile, Stage
from spill.checkpoint_files.job import StoredOperator, numbers_by_name
from spill.scan.bundles import Channel, ChannelSize


class PartFiles:
    """Finds the file that holds a chunk. `file_of` takes an operator's number and a subtask."""

    def __init__(self, operators: Sequence[StoredOperator], file_of: Callable[[int, int], ChunkFile]) -> None:
        self.operators = operators
        self._numbers = numbers_by_name(operators)
        self._file_of = file_of

    def holder_of(self, chunk: Chunk) -> ChunkFile:
        if chunk.stage == Stage.UNSENT:
            return self._file_of(self._sender_of(chunk), chunk.channel)
        return self._file_of(chunk.operator, chunk.subtask)

    def _sender_of(self, chunk: Chunk) -> int:
        return self._numbers[self.operators[chunk.operator].gates[chunk.gate].sender]

    def has_channel_of(self, chunk: Chunk) -> bool:
        """For a chunk whose operator and subtask exist."""
        has_gate = chunk.gate < len(self.operators[chunk.operator].gates)
        return has_gate and chunk.channel < self.operators[self._sender_of(chunk)].parallelism

    def bundles(self, chunks: Iterable[Chunk]) -> Iterator["ChannelBundle"]:
        """Of one subtask's chunks, in any order."""
        for channel, own in groupby(sorted(chunks), lambda chunk: (chunk.gate, chunk.channel)):
            yield ChannelBundle(self, channel, list(own))


class ChannelBundle(NamedTuple):
    files: PartFiles
    channel: Channel
    chunks: list[Chunk]

    @property
    def subtask(self) -> int:
        return self.chunks[0].subtask

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    @property
    def unsent(self) -> int:
        return sum(chunk.size for chunk in self.chunks if chunk.stage == Stage.UNSENT)

    @property
    def complete(self) -> bool:
        return True

    def declared_sizes(self) -> dict[Channel, ChannelSize]:
        return {self.channel: ChannelSize(self.size, self.unsent)}

    def pieces(self, start: int = 0) -> Iterator[tuple[Channel, bytes]]:
        for chunk in self.chunks:
            if start < chunk.size:
                yield self.channel, self.read(chunk)[start:]
            start = max(0, start - chunk.size)

    def read(self, chunk: Chunk) -> bytes:
        return self.files.holder_of(chunk).read(chunk.extent, self.describe(self.channel))

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        for chunk in self.chunks[:-1]:
            if offset < chunk.size:
                return self.files.holder_of(chunk).path, chunk.offset + offset
            offset -= chunk.size
        return self.files.holder_of(self.chunks[-1]).path, self.chunks[-1].offset + offset

    def describe(self, channel: Channel) -> str:
        name = self.files.operators[self.chunks[0].operator].name
        return f"subtask {self.subtask} of {name}, gate {channel[0]}, channel {channel[1]}"
