"""The two ends of a drainer: an engine's channels, and a disk that takes its time."""

import os
import threading
from collections import defaultdict, deque


def drainers():
    return [thread for thread in threading.enumerate() if thread.name == "spill-drainer"]


class Engine:
    """Bounded channels, one for each sender, as an engine would have them."""

    def __init__(self, capacity=1, fail_at=None):
        self.capacity, self.fail_at = capacity, fail_at
        self.queues = defaultdict(deque)
        self.changed = threading.Condition()
        self.deliveries, self.ended, self.error = 0, False, None

    def wait_for_room(self, channel, timeout):
        with self.changed:
            return self.changed.wait_for(lambda: len(self.queues[channel]) < self.capacity, timeout)

    def accept(self, channel, data):
        with self.changed:
            if self.deliveries == self.fail_at:
                raise ConnectionError("the channel broke")
            assert len(self.queues[channel]) < self.capacity
            self.queues[channel].append(data)
            self.deliveries += 1
            self.changed.notify_all()

    def end(self, error):
        with self.changed:
            self.ended, self.error = True, error
            self.changed.notify_all()

    def queued(self):
        with self.changed:
            return [(channel, data) for channel, queue in self.queues.items() for data in queue]

    def queued_unlocked(self):
        """`queued` without the lock, which an injected interrupt could leave held."""
        return [(channel, data) for channel, queue in list(self.queues.items()) for data in list(queue)]

    def __iter__(self):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.ended or self.queued())
                if not self.queued():
                    return
                channel = self.queued()[-1][0]
                data = self.queues[channel].popleft()
                self.changed.notify_all()
            yield channel, data


class Switchboard(Engine):
    """An engine that is told when each channel has ended, and whose consumer picks the channel to read."""

    def __init__(self, capacity=1):
        super().__init__(capacity)
        self.replayed = []

    def accept(self, channel, data):
        assert channel not in self.replayed
        super().accept(channel, data)

    def channel_replayed(self, channel):
        with self.changed:
            self.replayed.append(channel)
            self.changed.notify_all()

    def until_replayed(self, channel, drainer=None):
        """Yield a channel's buffers. After each, `drainer` gets a wake-up call."""
        while True:
            with self.changed:
                assert self.changed.wait_for(lambda: self.queues[channel] or channel in self.replayed, 60), "it stalls"
                if not self.queues[channel]:
                    return
                data = self.queues[channel].popleft()
                self.changed.notify_all()
            if drainer:
                drainer.wake(channel)
            yield data


class Stalled:
    """Makes each read of a spill on another thread wait, until `go_on` or the end of the block."""

    def __init__(self, monkeypatch):
        self.reached, self._free = threading.Event(), threading.Event()
        self._patches, self._condition = monkeypatch.context(), lambda: False

    def __enter__(self):
        def read(*arguments, real=os.preadv):
            if threading.current_thread() is not threading.main_thread():
                self.reached.set()
                while not self._free.wait(0.001):
                    if self._condition():
                        self.go_on()
            return real(*arguments)

        self._patches.__enter__().setattr(os, "preadv", read)
        return self

    def go_on(self):
        self._free.set()

    def go_on_when(self, condition):
        self._condition = condition

    def __exit__(self, *error):
        self.go_on()
        self._patches.__exit__(*error)
