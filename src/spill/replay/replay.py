"""A spill as an iterator of buffers, with a thread that reads ahead."""

import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

from spill.arguments import check_integer
from spill.errors import UsageError
from spill.replay._iterators import QueueIterator
from spill.replay.buffer_queue import BufferQueue, ReadAhead
from spill.replay.drain import Drain
from spill.replay.drainer import BUFFER_SIZE, check_state
from spill.replay.remainder import ChannelBuffers, Remainder, copy_buffers
from spill.runtime._lifetime import Finalizer
from spill.runtime.closing import Closing
from spill.store.position import Position
from spill.store.reader import cursor_of
from spill.store.state import FetchedChannelState

# An `async for` that always finds a buffer ready still lets other tasks run after this many.
_BUFFERS_PER_YIELD = 16


class Replay(QueueIterator, Closing):
    """Yields a spill as `(channel, data)` to `for` or `async for`, while a thread reads ahead.

    Each channel's buffers come in order. They are `bytes` that the caller may keep, and may end inside a record.
    An error of the disk is raised after the buffers before it. A wait that is interrupted or cancelled takes no
    buffer. The replay keeps the spill's files alive until it is closed or dropped.

    Args:
        state: The spill.
        buffer_size: The most bytes in one buffer.
        capacity: The most buffers that are read ahead.
        start: A saved `position` in this spill. The default is the beginning.
        channels: Replay only these `(gate, channel)` pairs. The default is all, or those that `start` was for.
    """

    def __init__(
        self,
        state: FetchedChannelState,
        *,
        buffer_size: int = BUFFER_SIZE,
        capacity: int = 64,
        start: Mapping[str, Any] | None = None,
        channels: Iterable[tuple[int, int]] | None = None,
    ) -> None:
        check_state(state)
        buffer_size = check_integer("buffer_size", buffer_size, least=1)
        queue = BufferQueue(check_integer("capacity", capacity, least=1))
        cursor = cursor_of(state.reader(channels=channels, start=start))
        self._queue = queue
        self._async_waits = 0
        self._drain = ReadAhead(cursor, queue, buffer_size)
        # Before the start, so that no interrupt can leave a thread that nothing stops. The reference is weak because
        # the drain's error comes to refer to this replay, through its traceback.
        self._finalizer = Finalizer(partial(_abandon, weakref.ref(self._drain)))
        self._attach(queue, cursor.committed)
        self._drain.start()

    def _wait(self) -> None:
        self._drain.require_parent()
        if not self._queue.is_ready():
            self._queue.ready.wait(self._queue.is_ready)
        self._queue.raise_if_exhausted(StopIteration)

    async def _wait_async(self) -> None:
        import asyncio

        self._drain.require_parent()
        self._async_waits += 1
        if self._async_waits % _BUFFERS_PER_YIELD == 0:
            await asyncio.sleep(0)
        if not self._queue.is_ready():
            await self._queue.ready.wait_async(self._queue.is_ready)
        self._queue.raise_if_exhausted(StopAsyncIteration)

    @property
    def position(self) -> Position:
        """The point just past the last buffer handed out: a small JSON-able value for `Replay(state, start=...)`."""
        return self._drain.cursor.position_at(self._offset)

    def checkpoint(self, held: ChannelBuffers | None = None) -> Remainder:
        """Capture all that the consumer has not finished with: `held`, then all that was not handed out.

        Queued buffers are still on disk too, so this takes no lock and disturbs nothing: it reads on from `position`,
        in this replay's channels.
        A closed replay has a checkpoint only if it had handed out everything.

        Args:
            held: The bytes that the consumer has taken but not used, by channel, such as `Decoder.held`.

        Returns:
            The buffers to store. `held` is copied. The caller must close it.
        """
        copies = copy_buffers(held)
        drain = self._drain
        if not self._queue.closed:
            rest = drain.cursor.copy_at(self._offset)
        elif drain.complete and self._offset == drain.cursor.committed:
            rest = None
        else:
            raise UsageError("the replay is closed, and had not handed out everything: resume from its position")
        return Remainder(copies, rest, drain.buffer_size)

    def close(self) -> None:
        """Stop the thread, drop what was read ahead, and release the grant. `position` stays valid."""
        self._queue.closed = True
        self._drain.stop_quietly()  # a failure further on than the consumer has read is of no concern to it
        if self._drain.in_parent():
            self._queue.wake_both_sides()
        self._drain.close()
        self._queue.buffers.clear()
        self._finalizer.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def _abandon(reference: "weakref.ref[Drain]") -> None:
    if drain := reference():
        drain.abandon()
