"""Reading a spill forward, and resuming it: the public faces of a cursor.

A call that moves a reader runs under its guard, and moves it back if an interrupt comes before the caller has the
result. It notes where it was only under the guard, so that a second thread that is refused moves nothing back.
Each public method has that `try` itself: an interrupt could fall between a shared helper's return and its own.
"""

import threading
from operator import index
from typing import TYPE_CHECKING, Self

from spill.errors import UsageError
from spill.runtime._exclusion import ResourceGuard
from spill.runtime.closing import Closing
from spill.store.cursor import Body, SpillCursor
from spill.store.grants import Grant
from spill.store.position import ChannelSet, Position, SpillOffset, to_position
from spill.store.spill_files import SpillFiles

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Segment:
    """A run of one channel's bytes, which a reader yields. It is valid until that reader moves on or is closed.

    Attributes:
        channel: The `ChannelInfo` that the bytes belong to.
        length: How many bytes the segment has. If the reader started inside it, this counts from there.
    """

    __slots__ = ("_body", "_cursor", "_guard", "channel", "length")

    def __init__(self, cursor: SpillCursor, body: Body, guard: ResourceGuard) -> None:
        self._cursor = cursor
        self._body = body
        self._guard = guard
        self.channel = body.channel
        self.length = body.length

    @property
    def remaining(self) -> int:
        """How many bytes have not been read yet."""
        return self._body.end - self._body.at

    def read(self, size: int | None = -1) -> bytes:
        """Read the next bytes. Fewer than `size` come only at the end of the segment.

        Args:
            size: How many bytes to read. None or a negative number reads all the rest.
        """
        before: list[int] = []
        try:
            return self._guard.run(self._read, size, before)
        except BaseException:
            if before:
                self._body.at = before[0]
            raise

    def _read(self, size: int | None, before: list[int]) -> bytes:
        body = self._body
        before.append(body.at)
        remaining = body.end - body.at
        if size is None or size < 0 or size >= remaining:
            size = remaining
        return self._cursor.read(body, index(size))

    def readinto(self, buffer: "Buffer") -> int:
        """Read the next bytes into the caller's memory.

        Args:
            buffer: A writable buffer, which is filled as far as the segment goes.

        Returns:
            How many bytes were read, which is 0 at the end of the segment.
        """
        before: list[int] = []
        try:
            return self._guard.run(self._readinto, buffer, before)
        except BaseException:
            if before:
                self._body.at = before[0]
            raise

    def _readinto(self, buffer: "Buffer", before: list[int]) -> int:
        before.append(self._body.at)
        return self._cursor.read_into(self._body, memoryview(buffer).cast("B"))

    def commit(self) -> None:
        """Mark all that was read so far as done, so that the reader's next snapshot starts after it."""
        self._cursor.require_current(self._body)
        self._cursor.commit()


class FetchedChannelStateReader(Closing):
    """Iterates over a spill's `Segment`s, forward only, for one thread at a time.

    Get one from `FetchedChannelState.reader`. A segment may be passed over untouched, but not left half read.
    The reader keeps the spill's files alive until it is closed or dropped.
    """

    def __init__(self, cursor: SpillCursor) -> None:
        self._cursor = cursor
        self._guard = ResourceGuard("a reader is used by one thread at a time")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Segment:
        before: list[tuple[SpillOffset, Body | None]] = []
        try:
            return self._guard.run(self._next_segment, before)
        except StopIteration:
            raise
        except BaseException:
            if before:
                self._cursor.upcoming, self._cursor.body = before[0]
            raise

    def _next_segment(self, before: list[tuple[SpillOffset, Body | None]]) -> Segment:
        cursor = self._cursor
        before.append((cursor.upcoming, cursor.body))
        body = cursor.next_body()
        if body is None:
            raise StopIteration
        return Segment(cursor, body, self._guard)

    def commit(self) -> None:
        """Mark all that was read so far as done, also inside a segment. The next snapshot starts after it."""
        self._cursor.commit()

    def snapshot(self) -> "FetchedChannelStateSnapshot":
        """Take a resume point at the last commit. Any thread may call this, and the caller must close the result."""
        cursor = self._cursor
        cursor.require_open()
        return FetchedChannelStateSnapshot(cursor.spill, cursor.committed, cursor.channels)

    def close(self) -> None:
        """Close the open file, and release the reader's grant. It is safe to repeat."""
        self._cursor.close()


class FetchedChannelStateSnapshot(Closing):
    """A point to resume reading from, which can be read once.

    Get one from `FetchedChannelStateReader.snapshot`. It keeps the spill's files alive until it is read, closed or
    dropped.
    """

    def __init__(self, spill: SpillFiles, offset: SpillOffset, channels: ChannelSet) -> None:
        self._spill = spill
        self._offset = offset
        self._channels = channels
        self._used = threading.Lock()
        self._grant = Grant(spill.grants)

    @property
    def position(self) -> Position:
        """A small JSON-able value for `state.reader(start=...)`, in this process or another."""
        return to_position(self._spill.identity, self._offset, self._channels)

    def reader(self) -> FetchedChannelStateReader:
        """Start reading from this point. The reader takes over the snapshot's grant, and the caller must close it."""
        if not self._used.acquire(blocking=False):
            raise UsageError("the snapshot was already read or closed")
        # Take before releasing: a count of zero deletes the files.
        cursor = SpillCursor(self._spill, self._offset, self._channels)
        self._grant.release()
        return FetchedChannelStateReader(cursor)

    def close(self) -> None:
        """Release the snapshot's grant. Its `position` stays valid."""
        self._used.acquire(blocking=False)
        self._grant.release()


def cursor_of(reader: FetchedChannelStateReader) -> SpillCursor:
    """The one door by which other modules get behind the public class. Closing the cursor closes the reader."""
    return reader._cursor  # noqa: SLF001
