"""What an index still proves, in the order of the spill's bytes. `_indexer.pyx` has the layout."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from spill.files.storage import Files
from spill.store.channel import ChannelInfo
from spill.store.index import ENTRY, PAGE_SIZE, ROW, stored_size
from spill.store.manifest import Chunk
from spill.store.pieces import MAX_PIECE
from spill.store.spill_files import SpillFiles

_END = attrgetter("end")


class Stretch(NamedTuple):
    """The bytes between two places, which belong to no channel but these. A piece has one, and may have a checksum."""

    start: int
    end: int
    channels: frozenset[ChannelInfo]
    checksum: int | None = None


class DamagedIndex:
    """It holds one chunk at a time. The spill's index may be sound, damaged, missing, or never written."""

    def __init__(self, spill: SpillFiles, storage: Files) -> None:
        self._storage = storage
        self._sorted = sorted(map(ChannelInfo._make, spill.manifest.channels))
        self.channels = frozenset(self._sorted)
        self._alone = {channel: frozenset([channel]) for channel in self._sorted}
        entry, index = spill.manifest.index, spill.channel_index
        self._chunks: list[Chunk] = []
        if entry and index and entry.chunks[-1].end == index.file_starts[-1]:
            self._chunks, self._content, self._path = entry.chunks, entry.content, index.path
        self._chunk_starts = list(accumulate(map(stored_size, self._chunks), initial=0))
        self._loaded: tuple[int, list[Stretch]] = -1, []

    def stretches(self, start: int, end: int) -> Iterator[Stretch]:
        """They cover the bytes between these places, in order."""
        if not self._chunks:
            yield Stretch(start, end, self.channels)
            return
        while start < end:
            number = bisect_right(self._chunks, start, key=_END)
            if number != self._loaded[0]:
                self._loaded = number, self._load(number)
            stretches = self._loaded[1]
            stretch = stretches[bisect_right(stretches, start, key=_END)]
            if stretch.start < start or stretch.end > end:
                stretch = Stretch(start, min(end, stretch.end), stretch.channels)
            yield stretch
            start = stretch.end

    def _load(self, number: int) -> list[Stretch]:
        chunk, start = self._chunks[number], self._chunks[number - 1].end if number else 0
        unknown = [Stretch(start, chunk.end, self.channels)]
        if (proved := self._proved_pieces(number)) is None:
            return unknown
        pieces, unlisted = proved
        stretches = []
        for piece in sorted(pieces, key=_END):
            if not start <= piece.start < piece.end <= chunk.end:
                return unknown
            if start < piece.start:
                stretches.append(Stretch(start, piece.start, unlisted))
            stretches.append(piece)
            start = piece.end
        return [*stretches, Stretch(start, chunk.end, unlisted)] if start < chunk.end else stretches

    def _proved_pieces(self, number: int) -> tuple[list[Stretch], frozenset[ChannelInfo]] | None:
        """Those of the chunk's sound pages, and the channels that its other pages may list."""
        chunk = self._chunks[number]
        data, size = self._read(self._chunk_starts[number], stored_size(chunk)), chunk.entries * ENTRY.size
        pages = [data[at : min(at + PAGE_SIZE, size)] for at in range(0, size, PAGE_SIZE)]
        table = data[size:]
        if xxh3_64_intdigest(table) != chunk.checksum and len(data) >= size:
            # The table follows from the pages, so if they are all sound, the manifest proves them without it.
            table = b"".join(
                ROW.pack(*ENTRY.unpack(page[-ENTRY.size :])[:2], xxh3_64_intdigest(page)) for page in pages
            )
        if xxh3_64_intdigest(table) != chunk.checksum or len(table) != len(pages) * ROW.size:
            return None

        pieces: list[Stretch] = []
        unlisted: set[ChannelInfo] = set()
        lowest = 0
        for page, (key, _, checksum) in zip(pages, ROW.iter_unpack(table), strict=True):
            last = divmod(key, 1 << 32)
            if xxh3_64_intdigest(page) == checksum:
                pieces += map(self._piece, ENTRY.iter_unpack(page))
            else:  # entries are sorted by channel, so the table bounds those of a damaged page
                unlisted.update(self._sorted[lowest : bisect_right(self._sorted, last)])
            lowest = bisect_left(self._sorted, last)
        return pieces, frozenset(unlisted) or self.channels

    def _piece(self, entry: tuple[int, ...]) -> Stretch:
        key, end, size, checksum = entry
        channels = self._alone.get(ChannelInfo(*divmod(key, 1 << 32)), self.channels)
        return Stretch(end - size, end, channels, checksum if size <= MAX_PIECE else None)

    def _read(self, at: int, size: int) -> bytes:
        if self._content is not None:
            return self._content[at : at + size]
        try:
            size = min(size, self._storage.size(self._path) - at)
        except FileNotFoundError:
            return b""
        return self._storage.read(self._path, at, size) if size > 0 else b""
