"""A spill's channels, each read at its own pace, with one open file and a few blocks of memory for all."""

from collections.abc import Callable
from contextlib import ExitStack

from spill.errors import CorruptionError
from spill.store.channel import ChannelInfo
from spill.store.cursor import Body, SpillCursor, body_at
from spill.store.index import PieceFinder
from spill.store.pieces import PieceReader
from spill.store.position import SpillOffset
from spill.store.scanned_index import scan_index

_SPARE_BLOCKS = 8


class Track:
    """One channel. `offset` is that of the next byte to read, or with `ended`, one past which there is none."""

    __slots__ = ("body", "channel", "ended", "finder", "offset")

    def __init__(self, channel: ChannelInfo, finder: PieceFinder, start: SpillOffset) -> None:
        self.channel = channel
        self.finder = finder
        self.body: Body | None = None
        self.move_to(start)

    def __lt__(self, other: "Track") -> bool:
        """Breaks the tie if a wrong index gives two tracks one offset, so that a read can report it."""
        return self.channel < other.channel

    def move_to(self, offset: SpillOffset) -> None:
        found = self.finder.segment_from(offset) if offset.file < len(self.finder.file_starts) - 1 else None
        self.offset, self.ended = found or offset, found is None


class Tracks:
    """The channels of `cursor` from its start on. One thread at a time may open, read and close them.

    What was read counts as taken only once it is committed. Commits and `rest` must not overlap.
    """

    def __init__(self, cursor: SpillCursor) -> None:
        # What stopped the scan of a spill that has no index. The tracks end there, and the channels may not.
        self.damage: Exception | None = None
        self._cursor = cursor
        self._start = cursor.committed
        self._reader = PieceReader(cursor.spill.files, spare_blocks=_SPARE_BLOCKS)
        self._resources = ExitStack()
        # Of each channel, where its uncommitted bytes start, and whether there are none. None until they are open.
        self._committed: dict[ChannelInfo, tuple[SpillOffset, bool]] | None = None

    def open(self, is_stopped: Callable[[], bool]) -> list[Track] | None:
        """A track for each channel that the spill has. None says that it was stopped first."""
        spill, wanted = self._cursor.spill, self._cursor.channels
        index = spill.channel_index
        if index is None or not index.is_usable():
            if (scanned := scan_index(self._cursor, self._resources, is_stopped)) is None:
                return None
            index, self.damage = scanned
        channels = map(ChannelInfo._make, sorted({*spill.manifest.channels, *index.keys}))
        tracks = [
            Track(channel, PieceFinder(index, [channel]), self._start)
            for channel in channels
            if wanted is None or channel in wanted
        ]
        self._committed = {track.channel: (track.offset, track.ended) for track in tracks}
        return tracks

    def read(self, track: Track, most: int) -> bytes:
        """The next bytes of a track that has not ended, up to the end of their segment."""
        reader = self._reader
        reader.finder = track.finder
        body = track.body or self._body_of(track)
        data = reader.read(body.file, body.at, min(most, body.end - body.at))
        body.at += len(data)
        if body.at < body.end:
            track.body, track.offset = body, body.offset()
        else:
            track.body = None
            track.move_to(body.offset())
        return data

    def _body_of(self, track: Track) -> Body:
        file = self._cursor.spill.files[track.offset.file]
        body = body_at(self._reader, file, track.offset)
        if body.channel != track.channel:
            cause = f"the index gives this segment to {track.channel}, but it is of {body.channel}"
            raise CorruptionError(file.path, body.header, cause)
        return body

    def commit(self, channel: ChannelInfo, offset: SpillOffset, ended: bool) -> None:
        """Take all that the channel's track had read when it had this `offset` and `ended`."""
        assert self._committed is not None
        self._committed[channel] = offset, ended

    def rest(self) -> SpillCursor:
        """A cursor over all that is not committed, with a grant of its own."""
        cursor, committed = self._cursor, self._committed
        cursor.require_open()
        if committed is None:
            return cursor.copy_at(self._start)
        if self.damage:
            floors = {channel: offset for channel, (offset, _) in committed.items()}
            return SpillCursor(cursor.spill, self._start, cursor.channels, floors)
        floors = {channel: offset for channel, (offset, ended) in committed.items() if not ended}
        start = min(floors.values(), default=SpillOffset(len(cursor.spill.files)))
        return SpillCursor(cursor.spill, start, frozenset(floors), floors)

    def close(self) -> None:
        """Give up the files and the memory. `rest` still works."""
        self._reader.close()
        self._resources.close()
