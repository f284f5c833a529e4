"""What a `Replay` has read ahead."""

import threading
from collections import deque
from contextlib import suppress

from spill.errors import UsageError
from spill.replay.notifier import Notifier
from spill.store.channel import ChannelInfo
from spill.store.position import SpillOffset


class BufferQueue:
    """One bounded queue for all channels. Each buffer comes with the offset just past it.

    Consumers hold no lock, so an interrupt cannot leave one held.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.buffers: deque[tuple[tuple[ChannelInfo, bytes], SpillOffset]] = deque()
        self.room = threading.Lock()  # the drain acquires it, and a consumer that has made room releases it
        self.ready = Notifier()
        self.ended = False
        self.closed = False
        self._error: BaseException | None = None

    def wait_for_room(self, channel: ChannelInfo, timeout: float) -> bool:
        if len(self.buffers) >= self.capacity:
            self.room.acquire(timeout=timeout)
        return len(self.buffers) < self.capacity

    def deliver(self, channel: ChannelInfo, data: bytes, end: SpillOffset) -> None:
        self.buffers.append(((channel, data), end))
        if len(self.buffers) <= 1:  # nobody waits while there are buffers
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
