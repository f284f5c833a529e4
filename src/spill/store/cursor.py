"""Walks a spill's segments. Readers, drainers and checkpoints all read through this.

It neither refuses a second thread nor moves back after an interrupt. The public classes add that.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from spill._segment import scan_header
from spill.errors import UsageError
from spill.runtime.closing import Closing
from spill.store._cutting import PlacedBuffer, cut_buffers
from spill.store.blocks import BlockReader, SegmentFile
from spill.store.channel import ChannelInfo
from spill.store.grants import Grant
from spill.store.index import PieceFinder
from spill.store.pieces import HEADER_SIZE, PieceReader
from spill.store.position import ChannelSet, Position, SpillOffset, channel_set, from_position, to_position
from spill.store.spill_files import SpillFiles


class Body:
    """One segment's body. `header`, `at` (the next byte to read) and `end` are plain offsets in its file."""

    __slots__ = ("at", "channel", "end", "file", "header", "length")

    def __init__(self, start: SpillOffset, channel: ChannelInfo, size: int) -> None:
        self.channel = channel
        self.file, self.header, consumed = start
        self.at = self.header + HEADER_SIZE + consumed
        self.end = self.header + HEADER_SIZE + size
        self.length = size - consumed

    @property
    def remaining(self) -> int:
        return self.end - self.at

    def offset(self) -> SpillOffset:
        """Where the next byte is. At the body's end, that is the next header."""
        if self.at == self.end:
            return SpillOffset(self.file, self.end)
        return SpillOffset(self.file, self.header, self.at - self.header - HEADER_SIZE)


def body_at(blocks: BlockReader, file: SegmentFile, offset: SpillOffset) -> Body:
    number, header, consumed = offset
    data = blocks.read(number, header, min(HEADER_SIZE, file.size - header))
    gate, index, size = scan_header(data, file.size - header, file.path, header)
    if consumed >= size:
        raise UsageError(f"the position lies outside the segment at byte {header} of {file.path}")
    return Body(offset, ChannelInfo(gate, index), size)


class SpillCursor(Closing):
    """Holds a grant until it is closed or dropped. Only the current `body` can be read.

    `upcoming` is where the search for a segment starts while there is no body. Any thread may read `committed`.
    A channel in `floors` starts there, and not at `start`.
    """

    def __init__(
        self,
        spill: SpillFiles,
        start: SpillOffset,
        channels: ChannelSet,
        floors: Mapping[ChannelInfo, SpillOffset] | None = None,
    ) -> None:
        self.spill = spill
        self.channels = channels
        self.body: Body | None = None
        self.upcoming = start
        self.committed = start
        self._floors = floors
        self._blocks = PieceReader(spill.files)
        self._chose_finder = False
        self._closed = False
        self._grant = Grant(spill.grants)

    def next_body(self) -> Body | None:
        """Move to the next segment of the cursor's channels. None is the end."""
        self.require_open()
        if last := self.body:
            if 0 < last.end - last.at < last.length:
                raise UsageError(f"the segment of {last.channel} is half read: {last.remaining} bytes remain")
            self.upcoming = SpillOffset(last.file, last.end)
            self.body = None
        if not self._chose_finder:
            self._blocks.finder = self._finder()
            self._chose_finder = True
        files, finder = self.spill.files, self._blocks.finder
        while self.upcoming.file < len(files):
            if finder:
                self.upcoming = finder.segment_from(self.upcoming) or SpillOffset(len(files))
                if self.upcoming.file == len(files):
                    break
            number, header, _ = self.upcoming
            if header >= files[number].size:
                self.upcoming = SpillOffset(number + 1)
                continue
            body = body_at(self._blocks, files[number], self.upcoming)
            if self.channels is None or body.channel in self.channels:
                floor = self._floors.get(body.channel) if self._floors else None
                if floor is None or floor <= self.upcoming:
                    self.body = body
                    return body
                if floor[:2] == (number, header):
                    self.upcoming = floor
                    continue
            self.upcoming = SpillOffset(number, body.end)
        return None

    def _finder(self) -> PieceFinder | None:
        """A pass over whole blocks is faster for all channels, and for remote files, where each read is a request."""
        index, channels = self.spill.channel_index, self.channels
        if index is None or channels is None or index.is_remote or index.keys.keys() <= channels:
            return None
        return PieceFinder(index, channels) if index.is_usable() else None

    def seek(self, offset: SpillOffset) -> Body | None:
        """The body whose next byte is the first from `offset` on, wherever the cursor was."""
        body = self.body
        if body and body.remaining and body.offset() == offset:
            return body
        self.body = None
        self.upcoming = offset
        return self.next_body()

    def read(self, body: Body, most: int) -> bytes:
        self.require_current(body)
        size = min(most, body.end - body.at)
        data = self._blocks.read(body.file, body.at, size)
        self.require_current(body)  # if another thread closed the cursor meanwhile, the bytes may be another file's
        body.at += size
        return data

    def read_buffers(self, body: Body, size: int, most: int) -> list[PlacedBuffer]:
        """From 1 to `most` buffers of up to `size` bytes. If they go on past `body`, the cursor leaves it."""
        self.require_current(body)
        file_size = self.spill.files[body.file].size
        takes_all = self.channels is None and not self._floors
        block = self._blocks.view(body.file, body.at, file_size if takes_all else body.remaining)
        buffers = cut_buffers(block, body, file_size, min(size, file_size), most)
        self.require_current(body)
        if not buffers:  # the first goes on in another block
            return [PlacedBuffer((body.channel, self.read(body, size)), body.offset())]
        end = buffers[-1].end
        if end.header == body.header:
            body.at = end.header + HEADER_SIZE + end.consumed
        else:
            self.body, self.upcoming = None, end
        return buffers

    def read_into(self, body: Body, buffer: memoryview) -> int:
        self.require_current(body)
        target = buffer[: body.end - body.at]
        self._blocks.copy(body.file, body.at, target)
        self.require_current(body)
        body.at += len(target)
        return len(target)

    def borrow(self, body: Body) -> memoryview:
        """The next bytes up to the end of their block, without a copy. They are valid until the next read."""
        self.require_current(body)
        view = self._blocks.view(body.file, body.at, body.remaining)
        body.at += len(view)
        return view

    def commit(self) -> None:
        body = self.body
        self.require_open()
        self.committed = body.offset() if body else self.upcoming

    def copy_at(self, offset: SpillOffset) -> "SpillCursor":
        """A cursor over the same channels, with a grant of its own."""
        return SpillCursor(self.spill, offset, self.channels)

    def position_at(self, offset: SpillOffset) -> Position:
        return to_position(self.spill.identity, offset, self.channels)

    def require_open(self) -> None:
        if self._closed:
            raise UsageError("the reader is closed")

    def require_current(self, body: Body) -> None:
        if self.body is not body or self._closed:
            raise UsageError("this segment is stale: its reader has moved on or is closed")

    def release_file(self) -> None:
        """Give up the descriptor and the block in memory, but not the grant."""
        self._blocks.close()

    def close(self) -> None:
        self._closed = True
        self.body = None
        self._blocks.close()
        self._grant.release()


def open_cursor(
    spill: SpillFiles, channels: Iterable[tuple[int, int]] | None = None, start: Mapping[str, Any] | None = None
) -> SpillCursor:
    """A cursor for a caller's `channels` and saved position, which are checked here."""
    wanted = channel_set(channels)
    if start is None:
        return SpillCursor(spill, SpillOffset(), wanted)
    offset, followed = from_position(spill.identity, start)
    if wanted is None:
        wanted = followed
    elif followed is not None and not wanted <= followed:
        raise UsageError("the position is from a reader of other channels, which skipped the data of these")
    spill.check_sizes()  # a position at or past a cut must not look like a clean end
    return SpillCursor(spill, offset, wanted)
