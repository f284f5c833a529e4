from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

from spill._segment import check_channel
from spill.errors import UsageError
from spill.runtime._exclusion import ResourceGuard
from spill.runtime.callbacks import require_sync, sync_result
from spill.runtime.closing import Closing
from spill.store.channel import ChannelInfo
from spill.store.position import Place
from spill.store.reader import FetchedChannelStateReader

if TYPE_CHECKING:
    from typing_extensions import Buffer

Held = Mapping[ChannelInfo, "Buffer"] | Mapping[tuple[int, int], "Buffer"] | Iterable[tuple[tuple[int, int], "Buffer"]]


def pairs_of(buffers: Held | None) -> Iterable[tuple[tuple[int, int], "Buffer"]]:
    return buffers.items() if isinstance(buffers, Mapping) else buffers or ()


def copied(buffers: Held | None) -> list[tuple[ChannelInfo, bytes]]:
    """A copy, because the consumer goes on and will change its own."""
    if callable(buffers):
        require_sync("held", buffers)
    sync_result("the call that gave `held`", buffers, generator=True)
    copies = [(ChannelInfo(*check_channel(channel)), bytes(memoryview(data))) for channel, data in pairs_of(buffers)]
    return [(channel, data) for channel, data in copies if data]


class Remainder(Closing):
    """What a checkpoint must store: `(channel, data)` for all that the consumer has not finished with.

    It holds its own grant, so it may be read later, on another thread, and after its replay is closed.
    """

    def __init__(
        self, first: list[tuple[ChannelInfo, bytes]], reader: FetchedChannelStateReader | None, size: int
    ) -> None:
        self._first = first
        self._reader = reader
        self._size = size
        self._turn = ResourceGuard("a checkpoint is read by one thread at a time")
        self._closed = False
        # How many of `first` were handed out, and how far the disk.
        self._given = 0, reader._committed if reader else Place()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[ChannelInfo, bytes]:
        before: list[tuple[int, Place]] = []
        try:
            return self._turn.run(self._take, before)
        except BaseException:
            if before:  # an interrupt may have come after the buffer was taken
                self._given = before[0]
            raise

    def _take(self, before: list[tuple[int, Place]]) -> tuple[ChannelInfo, bytes]:
        before.append(self._given)
        first, (count, place) = self._first, self._given
        if self._closed:
            raise UsageError("the checkpoint is closed")
        if count < len(first):
            self._given = count + 1, place
            return first[count]
        if self._reader is None:
            raise StopIteration
        segment = self._reader._segment_from(place)
        data = segment._read(self._size, [])
        self._given = count, segment._place()
        return segment.channel, data

    def close(self) -> None:
        self._closed = True
        self._first = []
        if self._reader:
            self._reader.close()
