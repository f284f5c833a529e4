"""A spill as an iterator of buffers, with a drainer that reads ahead."""

import threading
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

from spill.errors import UsageError
from spill.replay._iterators import QueueIterator
from spill.replay.drainer import BUFFER_SIZE, Drainer, check_positive
from spill.replay.notifier import Bell
from spill.replay.remainder import Held, Remainder, copied
from spill.runtime._lifetime import Finalizer
from spill.runtime.closing import Closing
from spill.store.channel import ChannelInfo
from spill.store.position import Place, Position, to_position
from spill.store.reader import FetchedChannelStateReader, Segment
from spill.store.state import FetchedChannelState

# An `async for` that always finds a buffer ready still lets other tasks run after this many.
_TURN = 16


class _Queue:
    """One bounded queue for all channels. Each buffer comes with the place just past it.

    Consumers hold no lock, so an interrupt cannot leave one held.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.buffers: deque[tuple[tuple[ChannelInfo, bytes], Place]] = deque()
        self.room = threading.Lock()  # the drainer acquires it, and a consumer that has made room releases it
        self.news = Bell()
        self.next_place = Place()
        self.ended = self.closed = False
        self.error: BaseException | None = None

    def wait_for_room(self, channel: ChannelInfo, timeout: float) -> bool:
        if len(self.buffers) >= self.capacity:
            self.room.acquire(timeout=timeout)
        return len(self.buffers) < self.capacity

    def accept(self, channel: ChannelInfo, data: bytes) -> None:
        self.buffers.append(((channel, data), self.next_place))
        if len(self.buffers) <= 1:  # nobody waits while there are buffers
            self.news.ring()

    def end(self, error: BaseException | None) -> None:
        self.error = error
        self.ended = True
        self.news.ring()

    def is_ready(self) -> bool:
        return bool(self.buffers) or self.ended or self.closed

    def raise_if_over(self, stop: type[Exception]) -> None:
        over = self.ended and not self.buffers
        if self.closed:  # looked at last, since closing empties the queue
            raise UsageError("the replay is closed")
        if over:
            raise self.error or stop


class _QueueDrainer(Drainer):
    _channels: _Queue

    def _deliver(self, segment: Segment, data: bytes) -> None:
        self._channels.next_place = segment._place()
        self._channels.accept(segment.channel, data)


def _abandon(reference: "weakref.ref[_QueueDrainer]") -> None:
    """This may run on any thread and under any lock, so it does not wait for the drainer, which ends by itself."""
    if drainer := reference():
        drainer._closed = drainer._reported = True
        drainer._reader.close()


class Replay(QueueIterator, Closing):
    """Yields `(channel, data)` to `for` or `async for`, with at most `capacity` buffers read ahead.

    An error of the disk is raised after the buffers before it. A wait that is interrupted or cancelled takes no
    buffer. It holds its own grant, until it is closed or dropped.
    """

    def __init__(
        self,
        state: FetchedChannelState,
        *,
        buffer_size: int = BUFFER_SIZE,
        capacity: int = 64,
        start: Mapping[str, Any] | None = None,
    ) -> None:
        self._queue = queue = _Queue(check_positive("capacity", capacity))
        self._turn = 0
        # In two steps, so that no interrupt can leave a thread that nothing stops.
        self._drainer = _QueueDrainer.__new__(_QueueDrainer)
        self._drainer._prepare(state, queue, buffer_size, start, queue.end)
        # Weakly: the drainer's error comes to refer to this replay, through its traceback.
        self._finalizer = Finalizer(partial(_abandon, weakref.ref(self._drainer)))
        self._attach(queue.buffers, self._drainer._reader._committed, queue.room, capacity // 2)
        self._drainer._start()

    def _wait(self) -> None:
        self._drainer._require_parent()
        if not self._queue.is_ready():
            self._queue.news.wait(self._queue.is_ready)
        self._queue.raise_if_over(StopIteration)

    async def _wait_async(self) -> None:
        import asyncio

        self._drainer._require_parent()
        self._turn += 1
        if self._turn % _TURN == 0:
            await asyncio.sleep(0)
        if not self._queue.is_ready():
            await self._queue.news.wait_async(self._queue.is_ready)
        self._queue.raise_if_over(StopAsyncIteration)

    @property
    def position(self) -> Position:
        """Just past the last buffer handed out: a small JSON-able value for `Replay(state, start=...)`."""
        reader = self._drainer._reader
        return to_position(reader._spill.identity, self._handed_out, reader._channels)

    def checkpoint(self, held: Held | None = None) -> Remainder:
        """All that has not been handed out, after `held`: by channel, the head of an unfinished record.

        Queued buffers are still on disk too, so this takes no lock and disturbs nothing: it reads on from `position`.
        A closed replay has a checkpoint only if it had handed out everything.
        """
        first, drainer, reader = copied(held), self._drainer, self._drainer._reader
        if not self._queue.closed:
            rest = FetchedChannelStateReader(reader._spill, self._handed_out, reader._channels)
        elif drainer._drained and self._handed_out == reader._committed:
            rest = None
        else:
            raise UsageError("the replay is closed, and had not handed out everything: resume from its position")
        return Remainder(first, rest, drainer._buffer_size)

    def close(self) -> None:
        queue = self._queue
        queue.closed = True
        # A failure further on than the consumer has read is of no concern to it.
        self._drainer._closed = self._drainer._reported = True
        if self._drainer._in_parent():
            queue.news.ring()
            with suppress(RuntimeError):  # it was free
                queue.room.release()
        self._drainer.close()
        queue.buffers.clear()
        self._finalizer.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)
