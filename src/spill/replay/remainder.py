from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Self

from spill._segment import check_channel
from spill.errors import UsageError
from spill.runtime._exclusion import ResourceGuard
from spill.runtime.callbacks import require_sync, sync_result
from spill.runtime.closing import Closing
from spill.store.channel import ChannelInfo
from spill.store.cursor import SpillCursor
from spill.store.position import SpillOffset

if TYPE_CHECKING:
    from typing_extensions import Buffer

ChannelBuffers = (
    Mapping[ChannelInfo, "Buffer"] | Mapping[tuple[int, int], "Buffer"] | Iterable[tuple[tuple[int, int], "Buffer"]]
)


def pairs_of(buffers: ChannelBuffers | None) -> Iterable[tuple[tuple[int, int], "Buffer"]]:
    return buffers.items() if isinstance(buffers, Mapping) else buffers or ()


def buffers_from(name: str, function: Callable[[], ChannelBuffers]) -> ChannelBuffers:
    """Call a user's function for the buffers that wait."""
    require_sync(name, function, generator=True)
    result = sync_result(name, function(), generator=True)
    if result is None:  # taken for nothing, a forgotten `return` would lose those buffers
        raise UsageError(f"{name}() returned None: return the (channel, data) that wait, or an empty list")
    return result


def copy_buffers(buffers: ChannelBuffers | None) -> list[tuple[ChannelInfo, bytes]]:
    """A copy, because the consumer goes on and will change its own."""
    if callable(buffers):
        require_sync("held", buffers)
    sync_result("the call that gave `held`", buffers, generator=True)
    copies = [(ChannelInfo(*check_channel(channel)), bytes(memoryview(data))) for channel, data in pairs_of(buffers)]
    return [(channel, data) for channel, data in copies if data]


class Remainder(Closing):
    """What a checkpoint must store: an iterator of `(channel, data)` for all that the consumer has not finished with.

    Get one from `Replay.checkpoint` or `Drainer.checkpoint`. It keeps the spill's files alive until it is closed or
    dropped, so it may be read later, on another thread, and after its replay is closed.
    """

    def __init__(self, copies: list[tuple[ChannelInfo, bytes]], cursor: SpillCursor | None, buffer_size: int) -> None:
        self._copies = copies
        self._cursor = cursor
        self._buffer_size = buffer_size
        self._guard = ResourceGuard("a checkpoint is read by one thread at a time")
        self._closed = False
        # How many copies were handed out, and how much of the disk. It is one value, so that one step moves it back.
        self._progress = (0, cursor.committed if cursor else SpillOffset())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[ChannelInfo, bytes]:
        before: list[tuple[int, SpillOffset]] = []
        try:
            return self._guard.run(self._take, before)
        except BaseException:
            if before:  # an interrupt may have come after the buffer was taken
                self._progress = before[0]
            raise

    def _take(self, before: list[tuple[int, SpillOffset]]) -> tuple[ChannelInfo, bytes]:
        before.append(self._progress)
        count, offset = self._progress
        copies = self._copies  # before the check, since another thread's close() replaces it
        if self._closed:
            raise UsageError("the checkpoint is closed")
        if count < len(copies):
            self._progress = (count + 1, offset)
            return copies[count]
        if self._cursor is None:
            raise StopIteration
        body = self._cursor.seek(offset)
        if body is None:
            raise StopIteration
        data = self._cursor.read(body, self._buffer_size)
        self._progress = (count, body.offset())
        return body.channel, data

    def close(self) -> None:
        """Drop what was not read, and release the grant. It is safe to repeat."""
        self._closed = True
        self._copies = []
        if self._cursor:
            self._cursor.close()
