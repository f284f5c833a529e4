"""What a `Replay` has read ahead, and the thread that reads it."""

import threading
from collections import deque
from contextlib import suppress

from spill.errors import UsageError
from spill.replay.drain import POLL_INTERVAL, Drain
from spill.replay.notifier import Notifier
from spill.store._cutting import PlacedBuffer
from spill.store.cursor import SpillCursor

# The thread holds the GIL while it cuts so many buffers.
_MOST_AT_ONCE = 1024


class BufferQueue:
    """One bounded queue for all channels.

    Consumers hold no lock, so an interrupt cannot leave one held.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.buffers: deque[PlacedBuffer] = deque()
        self.room = threading.Lock()  # the drain acquires it, and a consumer that has made room releases it
        self.ready = Notifier()
        self.ended = False
        self.closed = False
        self._error: BaseException | None = None

    def wait_for_room(self, timeout: float) -> int:
        """Return for how many buffers there is room."""
        if len(self.buffers) >= self.capacity:
            self.room.acquire(timeout=timeout)
        return self.capacity - len(self.buffers)

    def deliver(self, buffers: list[PlacedBuffer]) -> None:
        self.buffers.extend(buffers)
        if len(self.buffers) <= len(buffers):  # nobody waits while there are buffers
            self.ready.notify_all()

    def end(self, error: BaseException | None) -> None:
        self._error = error
        self.ended = True
        self.ready.notify_all()

    def wake_both_sides(self) -> None:
        self.ready.notify_all()
        with suppress(RuntimeError):  # it was free
            self.room.release()

    def is_ready(self) -> bool:
        return bool(self.buffers) or self.ended or self.closed

    def raise_if_exhausted(self, stop: type[Exception]) -> None:
        exhausted = self.ended and not self.buffers
        if self.closed:  # looked at last, since closing empties the queue
            raise UsageError("the replay is closed")
        if exhausted:
            raise self._error or stop


class ReadAhead(Drain):
    """Fills the queue in the order of the files."""

    def __init__(self, cursor: SpillCursor, queue: BufferQueue, buffer_size: int) -> None:
        super().__init__(cursor, buffer_size, queue.end)
        self._queue = queue

    def _deliver_all(self) -> bool:
        cursor, queue = self.cursor, self._queue
        while body := cursor.next_body():
            while cursor.body is body and body.remaining:
                room = queue.wait_for_room(POLL_INTERVAL)
                if self._stopping:
                    return False
                if room:
                    queue.deliver(cursor.read_buffers(body, self.buffer_size, min(room, _MOST_AT_ONCE)))
                    cursor.commit()
        return True
