"""Reading a spill forward, and resuming it.

A call that moves a reader runs in its turn, and moves it back if an interrupt comes before the caller has the result.
It notes where it was only once it has the turn, so that a second thread that is refused moves nothing back.
Each public method has that `try` itself: an interrupt could fall between a shared helper's return and its own.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from spill._segment import scan_header
from spill.errors import UsageError
from spill.runtime._exclusion import ResourceGuard
from spill.runtime.closing import Closing
from spill.store.blocks import BlockReader, SegmentFile
from spill.store.channel import ChannelInfo
from spill.store.grants import Grant, Grants
from spill.store.manifest import Manifest
from spill.store.position import Channels, Place, Position, to_position

if TYPE_CHECKING:
    from typing_extensions import Buffer

HEADER_SIZE = 12


class SpillFiles(NamedTuple):
    """What a state shares with its readers and snapshots."""

    # A URL for files that are elsewhere, and None for bare ones.
    location: Path | str | None
    manifest: Manifest
    files: Sequence[SegmentFile]
    grants: Grants

    @property
    def identity(self) -> str:
        return self.manifest.identity


class Segment:
    """A run of one channel's bytes, valid until its reader moves on.

    `length` counts from where the reader started, if that was inside this body.
    """

    __slots__ = ("_at", "_end", "_file", "_header", "_reader", "channel", "length")

    def __init__(self, reader: "FetchedChannelStateReader", place: Place, channel: ChannelInfo, size: int) -> None:
        self._reader = reader
        self._file, self._header, consumed = place
        self._at = self._header + HEADER_SIZE + consumed
        self._end = self._header + HEADER_SIZE + size
        self.channel = channel
        self.length = size - consumed

    @property
    def remaining(self) -> int:
        return self._end - self._at

    def read(self, size: int | None = -1) -> bytes:
        """The next `size` bytes, or all the rest. Fewer come only at the end of the body."""
        before: list[int] = []
        try:
            return self._reader._turn.run(self._read, size, before)
        except BaseException:
            if before:
                self._at = before[0]
            raise

    def _read(self, size: int | None, before: list[int]) -> bytes:
        before.append(self._at)
        size = self.remaining if size is None or size < 0 else min(size, self.remaining)
        data = self._blocks().read(self._file, self._at, size)
        self._advance(size)
        return data

    def readinto(self, buffer: "Buffer") -> int:
        """Fill `buffer` as far as the body goes, and return the count of bytes."""
        before: list[int] = []
        try:
            return self._reader._turn.run(self._readinto, buffer, before)
        except BaseException:
            if before:
                self._at = before[0]
            raise

    def _readinto(self, buffer: "Buffer", before: list[int]) -> int:
        before.append(self._at)
        target = memoryview(buffer).cast("B")[: self._end - self._at]
        self._blocks().copy(self._file, self._at, target)
        self._advance(len(target))
        return len(target)

    def _advance(self, size: int) -> None:
        self._blocks()  # if another thread closed the reader meanwhile, its descriptor may be another file's
        self._at += size

    def commit(self) -> None:
        """Publish the reader's current position."""
        self._blocks()
        self._reader._committed = self._place()

    def _borrow(self) -> memoryview:
        """The next bytes up to the end of their block, without a copy. They are valid until the next read."""
        view = self._blocks().view(self._file, self._at, self.remaining)
        self._at += len(view)
        return view

    def _blocks(self) -> BlockReader:
        if self._reader._segment is not self or self._reader._closed:
            raise UsageError("this segment is stale: its reader has moved on or is closed")
        return self._reader._blocks

    def _place(self) -> Place:
        if self._at == self._end:
            return Place(self._file, self._end)
        return Place(self._file, self._header, self._at - self._header - HEADER_SIZE)


class FetchedChannelStateReader(Closing):
    """Iterates over segments, forward only, for one thread at a time.

    A body may be passed over untouched, but not left half read.
    """

    def __init__(self, spill: SpillFiles, start: Place, channels: Channels) -> None:
        self._spill = spill
        self._channels = channels
        self._next = self._committed = start
        self._segment: Segment | None = None
        self._blocks = BlockReader(spill.files)
        self._closed = False
        self._turn = ResourceGuard("a reader is used by one thread at a time")
        self._grant = Grant(spill.grants)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Segment:
        before: list[tuple[Place, Segment | None]] = []
        try:
            return self._turn.run(self._move_on, before)
        except StopIteration:
            raise
        except BaseException:
            if before:
                self._next, self._segment = before[0]
            raise

    def _move_on(self, before: list[tuple[Place, Segment | None]]) -> Segment:
        before.append((self._next, self._segment))
        self._require_open()
        if last := self._segment:
            if 0 < last.remaining < last.length:
                raise UsageError(f"the segment of {last.channel} is half read: {last.remaining} bytes remain")
            self._next, self._segment = Place(last._file, last._end), None
        files = self._spill.files
        while self._next.file < len(files):
            number, offset, consumed = self._next
            file = files[number]
            if offset >= file.size:
                self._next = Place(number + 1)
                continue
            header = self._blocks.read(number, offset, min(HEADER_SIZE, file.size - offset))
            gate, index, size = scan_header(header, file.size - offset, file.path, offset)
            if consumed >= size:
                raise UsageError(f"the position lies outside the segment at byte {offset} of {file.path}")
            channel = ChannelInfo(gate, index)
            if self._channels is None or channel in self._channels:
                self._segment = Segment(self, self._next, channel, size)
                return self._segment
            self._next = Place(number, offset + HEADER_SIZE + size)
        raise StopIteration

    def _segment_from(self, place: Place) -> Segment:
        """The segment whose next byte is the first from `place` on, wherever the reader was."""
        if self._segment and self._segment.remaining and self._segment._place() == place:
            return self._segment
        self._segment, self._next = None, place
        return self._move_on([])

    def commit(self) -> None:
        """Publish the current position, which may lie inside a body."""
        self._require_open()
        self._committed = self._segment._place() if self._segment else self._next

    def snapshot(self) -> "FetchedChannelStateSnapshot":
        """A resume point at the committed position. Any thread may call this."""
        self._require_open()
        return FetchedChannelStateSnapshot(self._spill, self._committed, self._channels)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("the reader is closed")

    def close(self) -> None:
        self._closed = True
        self._segment = None
        self._blocks.close()
        self._grant.release()


class FetchedChannelStateSnapshot(Closing):
    """A resume point that keeps the files alive, and can be read once."""

    def __init__(self, spill: SpillFiles, place: Place, channels: Channels) -> None:
        self._spill = spill
        self._place = place
        self._channels = channels
        self._used = threading.Lock()
        self._grant = Grant(spill.grants)

    @property
    def position(self) -> Position:
        """A small JSON-able value for `state.reader(start=...)`, in this process or another."""
        return to_position(self._spill.identity, self._place, self._channels)

    def reader(self) -> FetchedChannelStateReader:
        """The reader takes over this snapshot's grant."""
        if not self._used.acquire(blocking=False):
            raise UsageError("the snapshot was already read or closed")
        # Take before releasing: a count of zero deletes the files.
        reader = FetchedChannelStateReader(self._spill, self._place, self._channels)
        self._grant.release()
        return reader

    def close(self) -> None:
        self._used.acquire(blocking=False)
        self._grant.release()
