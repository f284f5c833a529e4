"""Waiting for another thread, in a way that survives an interrupt at any point.

`threading.Condition` and `Event` do not: they may be left with their lock held, or released twice.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue


class Notifier:
    """Make a condition true, and then notify. A waiter signs up before it looks, so it misses nothing."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[], None]] = set()

    def notify_all(self) -> None:
        for wake in self._wakers.copy():
            wake()
            self._wakers.discard(wake)

    def wait(self, condition: Callable[[], bool], timeout: float | None = None) -> None:
        """Wait for the next notification, unless the condition holds."""
        notifications: SimpleQueue[None] = SimpleQueue()
        wake = partial(notifications.put, None)
        self._wakers.add(wake)
        try:
            if not condition():
                with suppress(Empty):
                    notifications.get(timeout=None if timeout is None else max(timeout, 0))
        finally:
            self._wakers.discard(wake)

    async def wait_async(self, condition: Callable[[], bool]) -> None:
        import asyncio

        notified = asyncio.Event()
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the waiter's loop has closed
                loop.call_soon_threadsafe(notified.set)

        self._wakers.add(wake)
        try:
            if not condition():
                await notified.wait()
        finally:
            self._wakers.discard(wake)
