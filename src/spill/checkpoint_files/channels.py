"""A checkpoint's channels as the kernels' input: what the receiver held of each, and then what its sender did."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from spill.checkpoint_files.chunks import Chunk, ChunkFile, Stage
from spill.checkpoint_files.job import StoredOperator, numbers_by_name
from spill.scan.bundles import Channel, ChannelSize

# A plain int, since this is compared for every chunk, and the lookup of an enum's member is slow.
_UNSENT = int(Stage.UNSENT)


class PartFiles:
    """Finds the file that holds a chunk. `file_of` takes an operator's number and a subtask."""

    def __init__(self, operators: Sequence[StoredOperator], file_of: Callable[[int, int], ChunkFile]) -> None:
        self.operators = operators
        self._numbers = numbers_by_name(operators)
        self._file_of = file_of

    def holder_of(self, chunk: Chunk) -> ChunkFile:
        if chunk.stage == _UNSENT:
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
        for channel, group in groupby(sorted(chunks), attrgetter("gate", "channel")):
            own, size, unsent = list(group), 0, 0
            for chunk in own:
                size += chunk.size
                unsent += chunk.size if chunk.stage == _UNSENT else 0
            yield ChannelBundle(self, own[0].subtask, channel, own, size, unsent)


class ChannelBundle(NamedTuple):
    """`unsent` is the share of `size` that the sender held."""

    files: PartFiles
    subtask: int
    channel: Channel
    chunks: list[Chunk]
    size: int
    unsent: int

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
        return self.files.holder_of(chunk).read((chunk.offset, chunk.size, chunk.checksum), self)

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        for chunk in self.chunks[:-1]:
            if offset < chunk.size:
                return self.files.holder_of(chunk).path, chunk.offset + offset
            offset -= chunk.size
        return self.files.holder_of(self.chunks[-1]).path, self.chunks[-1].offset + offset

    def __str__(self) -> str:
        return self.describe(self.channel)

    def address_prefix(self) -> None:
        return None

    def describe(self, channel: Channel) -> str:
        name = self.files.operators[self.chunks[0].operator].name
        return f"subtask {self.subtask} of {name}, gate {channel[0]}, channel {channel[1]}"
