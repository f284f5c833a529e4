"""Waiting for another thread, in a way that survives an interrupt at any point.

`threading.Condition` and `Event` do not: they may be left with their lock held, or released twice.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue


class Bell:
    """Make a condition true, and then ring. A waiter signs up before it looks, so it misses no ring."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[], None]] = set()

    def ring(self) -> None:
        for wake in self._wakers.copy():
            wake()
            self._wakers.discard(wake)

    def wait(self, has_come: Callable[[], bool], timeout: float | None = None) -> None:
        """Wait for the next ring, unless the condition holds."""
        rings: SimpleQueue[None] = SimpleQueue()
        wake = partial(rings.put, None)
        self._wakers.add(wake)
        try:
            if not has_come():
                with suppress(Empty):
                    rings.get(timeout=None if timeout is None else max(timeout, 0))
        finally:
            self._wakers.discard(wake)

    async def wait_async(self, has_come: Callable[[], bool]) -> None:
        import asyncio

        rung, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the waiter's loop has closed
                loop.call_soon_threadsafe(rung.set)

        self._wakers.add(wake)
        try:
            if not has_come():
                await rung.wait()
        finally:
            self._wakers.discard(wake)
