"""Finds the pieces of some channels in a spill's index. `_indexer.pyx` has the layout.

The manifest proves each chunk's table of pages, the table proves each page, and a page proves its pieces. So a lookup
reads and verifies a few KiB, however large the index is. Nothing here has a state that an interrupt could leave torn.
"""

import logging
import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from operator import attrgetter

from xxhash import xxh3_64_intdigest

from spill.errors import CorruptionError
from spill.runtime._lifetime import Descriptor
from spill.runtime.caching import cached_property
from spill.store._indexer import PAGE_ENTRIES
from spill.store.blocks import RemoteReader, SegmentFile
from spill.store.manifest import BLOCK_SIZE, INDEX, MANIFEST, Chunk, Manifest
from spill.store.position import SpillOffset

log = logging.getLogger("spill")
# Gate and channel are read as one number.
ENTRY = struct.Struct(">QQIQ")
ROW = struct.Struct(">QQQ")
# What both start with, and are sorted by: the channel, and the place where the piece ends.
_ORDER = struct.Struct(">QQ")
PAGE_SIZE = PAGE_ENTRIES * ENTRY.size

# The place of its end, its size, and its checksum. A *place* counts the plain bytes of all files before it.
Piece = tuple[int, int, int]


def file_starts(files: Sequence[SegmentFile]) -> list[int]:
    """The place of each file's first byte, and then that of the end."""
    return list(accumulate((file.size for file in files), initial=0))


def describe_chunk(chunk: bytes, entries: int, end: int) -> Chunk:
    return Chunk(end, entries, xxh3_64_intdigest(chunk[entries * ENTRY.size :]))


def _table_size(chunk: Chunk) -> int:
    return -(-chunk.entries // PAGE_ENTRIES) * ROW.size


def stored_size(chunk: Chunk) -> int:
    return chunk.entries * ENTRY.size + _table_size(chunk)


def _first_past(rows: bytes, size: int, channel: int, place: int) -> int:
    """The number of the first row of `size` bytes that sorts after this channel and place."""
    starts = range(0, len(rows), size)
    return bisect_right(starts, _ORDER.pack(channel, place), key=lambda start: rows[start : start + _ORDER.size])


class SpillIndex:
    """Any thread may use it. `read(offset, size)` gives the bytes of the index, or fewer where it ends."""

    def __init__(
        self,
        path: str,
        chunks: Sequence[Chunk],
        channels: Sequence[tuple[int, int]],
        files: Sequence[SegmentFile],
        read: Callable[[int, int], bytes],
    ) -> None:
        self.path = path
        self._channels = channels
        self.is_remote = any(file.remote for file in files[:1])
        self.file_starts = file_starts(files)
        self._chunks = chunks
        self._chunk_starts = list(accumulate(map(stored_size, chunks), initial=0))
        self._read = read
        self._is_usable: bool | None = None
        # The last that were verified, by offset and checksum. Neighbouring channels share them.
        self._table = self._page = (0, 0), b""

    @cached_property
    def keys(self) -> dict[tuple[int, int], int]:
        """The channels that have data, each with the number that its entries start with."""
        return {(gate, channel): gate << 32 | channel for gate, channel in self._channels}

    def is_usable(self) -> bool:
        """The segments can be read without it, so a spill whose index is missing or unreadable still opens."""
        if self._is_usable is None:
            try:
                self.check()
            except (CorruptionError, OSError) as error:
                log.warning("the index is not used, so reading a channel reads all the others too: %s", error)
                self._is_usable = False
            else:
                self._is_usable = True
        return self._is_usable

    def check(self) -> None:
        """Verify every byte. Raises `FileNotFoundError` if the index is missing."""
        for start, chunk in zip(self._chunk_starts, self._chunks, strict=False):
            size = chunk.entries * ENTRY.size
            data = memoryview(self._read(start, stored_size(chunk)))
            self._verify(data[size:], start + size, _table_size(chunk), chunk.checksum)
            for number, (_, _, checksum) in enumerate(ROW.iter_unpack(data[size:])):
                at, end = number * PAGE_SIZE, min(size, (number + 1) * PAGE_SIZE)
                self._verify(data[at:end], start + at, end - at, checksum)
        if self._read(self._chunk_starts[-1], 1):
            raise CorruptionError(self.path, self._chunk_starts[-1], "the index should end here, but goes on")
        if self._chunks[-1].end != self.file_starts[-1]:
            cause = f"the index is of {self._chunks[-1].end} bytes, but the spill has {self.file_starts[-1]}"
            raise CorruptionError(self.path, 0, cause)

    def pieces(self, channels: Sequence[int], place: int) -> list[Piece]:
        """The first few pieces that end after `place`, in order. The list is empty only if there are no more."""
        for number in range(bisect_right(self._chunks, place, key=attrgetter("end")), len(self._chunks)):
            found: list[Piece] = []
            for channel in channels:
                # One channel's first page is enough. Several need the whole chunk, or the merged list would have gaps.
                self._collect(number, channel, place, found, first_page_only=len(channels) == 1)
            if found:
                return sorted(found)
        return []

    def _collect(self, number: int, channel: int, place: int, found: list[Piece], *, first_page_only: bool) -> None:
        start, chunk = self._chunk_starts[number], self._chunks[number]
        size = chunk.entries * ENTRY.size
        _, table = self._table = self._verified(self._table, start + size, _table_size(chunk), chunk.checksum)
        for row in range(_first_past(table, ROW.size, channel, place), len(table) // ROW.size):
            last_channel, _, checksum = ROW.unpack_from(table, row * ROW.size)
            at = row * PAGE_SIZE
            _, page = self._page = self._verified(self._page, start + at, min(PAGE_SIZE, size - at), checksum)
            first = _first_past(page, ENTRY.size, channel, place)
            for its_channel, end, length, checksum in ENTRY.iter_unpack(page[first * ENTRY.size :]):
                if its_channel != channel:
                    return
                if not (place < end <= self.file_starts[-1] and 0 < length <= min(end, BLOCK_SIZE)):
                    raise CorruptionError(self.path, start + at, f"no piece has {length} bytes and ends at {end}")
                found.append((end, length, checksum))
            if first_page_only or last_channel != channel:
                return

    def _verified(
        self, last: tuple[tuple[int, int], bytes], at: int, size: int, checksum: int
    ) -> tuple[tuple[int, int], bytes]:
        if last[0] == (at, checksum):
            return last
        data = self._read(at, size)
        self._verify(data, at, size, checksum)
        return (at, checksum), data

    def _verify(self, data: bytes | memoryview, at: int, size: int, checksum: int) -> None:
        if len(data) < size:
            raise CorruptionError(self.path, at, f"the index ends early; it had {self._chunk_starts[-1]} bytes")
        if xxh3_64_intdigest(data) != checksum:
            raise CorruptionError(self.path, at, f"the {size} bytes of the index here do not match their checksum")


class PieceFinder:
    """Follows some channels through the index. It holds a few of their pieces, and is fastest going forward."""

    def __init__(self, index: SpillIndex, channels: Iterable[tuple[int, int]]) -> None:
        self.file_starts = index.file_starts
        self._index = index
        keys = index.keys
        self._channels = sorted(keys[channel] for channel in channels if channel in keys)
        # The pieces from a place on.
        self._known: tuple[int, list[Piece]] = 0, []
        # A piece is looked up once to find its segment, and again to be read.
        self._latest: Piece = 0, 0, 0

    def piece_from(self, place: int) -> Piece | None:
        """The piece that holds the byte at `place`, or else the next one."""
        piece = self._latest
        if 0 < piece[0] - place <= piece[1]:
            return piece
        since, pieces = self._known
        if not (pieces and since <= place < pieces[-1][0]):
            _, pieces = self._known = place, self._index.pieces(self._channels, place)
            if not pieces:
                return None
        piece = self._latest = pieces[bisect_right(pieces, (place + 1,))]
        return piece

    def segment_from(self, offset: SpillOffset) -> SpillOffset | None:
        """`offset` if that is in a segment of these channels, or else the start of their next."""
        place = self.file_starts[offset.file] + offset.header
        piece = self.piece_from(place)
        if piece is None:
            return None
        start = piece[0] - piece[1]
        if start <= place and place < self.file_starts[offset.file + 1]:
            return offset
        start = max(start, place)  # never back, whatever the index says
        number = bisect_right(self.file_starts, start) - 1
        return SpillOffset(number, start - self.file_starts[number])


def stored_index(
    directory: str, manifest: Manifest, files: Sequence[SegmentFile], remote: RemoteReader | None
) -> SpillIndex | None:
    if manifest.index is None:
        return None
    read: Callable[[int, int], bytes]
    if (content := manifest.index.content) is not None:
        path, read = f"{directory}/{MANIFEST}", lambda at, size: content[at : at + size]
    else:
        path = f"{directory}/{INDEX}"
        read = partial(_read_remote, remote, path) if remote else partial(_read, path)
    return SpillIndex(path, manifest.index.chunks, manifest.channels, files, read)


def _read(path: str, at: int, size: int) -> bytes:
    descriptor = Descriptor(path, os.O_RDONLY)  # not `disk.opened`, which takes longer than the read
    try:
        return os.pread(descriptor.number, size, at)
    except OSError as error:
        error.filename = path
        raise
    finally:
        descriptor.close()


def _read_remote(remote: RemoteReader, path: str, at: int, size: int) -> bytes:
    size = min(size, remote.size(path) - at)
    return remote.read(path, at, size) if size > 0 else b""
