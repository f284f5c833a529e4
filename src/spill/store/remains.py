"""One pass over a damaged spill, which tells the bytes that a checksum proves from the gaps between them.

Up to the first gap that names it, a channel's parts are exactly its bytes. After that gap they are only for a report:
where a header was lost, the next one is found by how well it fits.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from spill.errors import CorruptionError
from spill.files.storage import Files
from spill.store.channel import ChannelInfo
from spill.store.damaged_blocks import DamagedFiles, FoundBlock
from spill.store.damaged_index import DamagedIndex, Stretch
from spill.store.pieces import HEADER, HEADER_SIZE
from spill.store.spill_files import SpillFiles


class Part(NamedTuple):
    """Verified bytes of one channel. `offset` counts the plain bytes before them in the file."""

    channel: ChannelInfo
    data: memoryview
    path: str
    offset: int


class Gap(NamedTuple):
    """Any of `channels` may lack bytes here. If that is one channel, it does, and `size` is without the header.

    `found` has what is there from `offset` on, which nothing proves.
    """

    channels: frozenset[ChannelInfo]
    size: int
    found: memoryview
    path: str
    offset: int
    damage: CorruptionError


class Remains:
    """`flaws` has the damage to the segment files that costs no byte."""

    def __init__(self, spill: SpillFiles, storage: Files) -> None:
        self._files = DamagedFiles(spill.files, storage)
        self._index = DamagedIndex(spill, storage)
        self.flaws = self._files.flaws
        self.channels = self._index.channels

    def walk(self, advance: Callable[[int], None]) -> Iterator[Part | Gap]:
        """In the order of the files. `advance` gets the size of each block."""
        for block in self._files.blocks():
            if not block.offset:
                file = _FileWalk(self._index)
            yield from file.take(block)
            advance(block.size)


class _FileWalk:
    """Follows the segments of one file, which starts with a header."""

    def __init__(self, index: DamagedIndex) -> None:
        self._index = index
        # The channel of the last header, and how much of its segment is still to come.
        self._channel = ChannelInfo(0, 0)
        self._remaining = 0
        # The last gap that may have held a header, for as long as that header's segment may still go on.
        self._lost: Gap | None = None

    def take(self, block: FoundBlock) -> Iterator[Part | Gap]:
        end = block.place + block.size
        if block.damage or self._lost:
            for stretch in self._index.stretches(block.place, end):
                yield from self._take_stretch(block, stretch)
        else:
            yield from self._take_stretch(block, Stretch(block.place, end, self._index.channels))

    def _take_stretch(self, block: FoundBlock, stretch: Stretch) -> Iterator[Part | Gap]:
        start, end, channels = stretch.start - block.place, stretch.end - block.place, stretch.channels
        if self._lost and self._lost.channels.isdisjoint(channels):  # so a new segment starts here
            self._lost, self._remaining = None, 0
        if self._remaining and self._channel not in channels:
            if not self._lost:
                cause = f"a segment of {self._channel} goes on here, but the index gives these bytes to another"
                raise CorruptionError(block.file.path, block.offset + start, cause)
            self._remaining = 0

        damage = _damage_in(block, stretch)
        if self._lost and channels is not self._lost.channels and not channels <= self._lost.channels:
            # A channel that is whole so far must not go on from a header that is only likely.
            yield self._lose(block, start, end, channels, damage or self._lost.damage)
        elif damage:
            yield from self._gaps(block, start, end, channels, damage)
        elif (parts := self._parts(block, start, end, channels)) is not None:
            yield from parts
        elif self._lost and len(channels) == 1:
            (channel,) = channels
            self._remaining = 0
            yield Part(channel, block.data[start:end], block.file.path, block.offset + start)
        else:
            cause = f"the {end - start} bytes here match their checksum, but are no segments of the spill's channels"
            damage = self._lost.damage if self._lost else CorruptionError(block.file.path, block.offset + start, cause)
            yield self._lose(block, start, end, channels, damage)

    def _parts(self, block: FoundBlock, at: int, end: int, channels: frozenset[ChannelInfo]) -> list[Part] | None:
        """None unless the bytes are segments of these channels."""
        if self._goes_on(at, channels):
            return None
        parts = []
        channel, remaining = self._channel, self._remaining
        data, path, offset = block.data, block.file.path, block.offset
        room = block.file.size - offset
        while at < end:
            if not remaining:
                if end - at <= HEADER_SIZE:
                    return None
                gate, number, remaining = HEADER.unpack_from(data, at)
                channel = ChannelInfo(gate, number)
                at += HEADER_SIZE
                if channel not in channels or not 0 < remaining <= room - at:
                    return None
            size = min(remaining, end - at)
            parts.append(Part(channel, data[at : at + size], path, offset + at))
            at += size
            remaining -= size
        self._channel, self._remaining = channel, remaining
        return parts

    def _goes_on(self, at: int, channels: frozenset[ChannelInfo]) -> bool:
        """Whether the lost header's segment goes on: within a block, a channel's neighbouring pieces share one."""
        if self._lost is None or self._remaining or not at:
            return False
        return len(channels) == len(self._lost.channels) == 1

    def _gaps(
        self, block: FoundBlock, start: int, end: int, channels: frozenset[ChannelInfo], damage: CorruptionError
    ) -> Iterator[Gap]:
        if size := min(self._remaining, end - start):
            found = block.data[start : start + size]
            yield Gap(frozenset([self._channel]), size, found, block.file.path, block.offset + start, damage)
            self._remaining -= size
            start += size
        if start < end:
            yield self._lose(block, start, end, channels, damage)

    def _lose(
        self, block: FoundBlock, start: int, end: int, channels: frozenset[ChannelInfo], damage: CorruptionError
    ) -> Gap:
        size = end - start
        if len(channels) == 1 and size > HEADER_SIZE and not self._goes_on(start, channels):
            size -= HEADER_SIZE
        self._remaining = 0
        self._lost = Gap(channels, size, block.data[start:end], block.file.path, block.offset + start, damage)
        return self._lost


def _damage_in(block: FoundBlock, stretch: Stretch) -> CorruptionError | None:
    if block.damage is None or stretch.checksum is None:
        return block.damage
    start, size = stretch.start - block.place, stretch.end - stretch.start
    piece = block.data[start : start + size]
    if len(piece) == size and xxh3_64_intdigest(piece) == stretch.checksum:
        return None
    if len(piece) < size or block.file.compressed:
        return block.damage
    return CorruptionError(
        block.damage.file, block.offset + start, f"the {size} bytes here do not match their checksum"
    )
