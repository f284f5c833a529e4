"""Waiting for something that happens once, from any thread or event loop.

`threading.Event` would not do even for the threads: an interrupt can leave its lock held.
"""

import asyncio
from contextlib import suppress
from queue import Empty, SimpleQueue


class Latch:
    """A waiter signs up before it looks, so it misses nothing."""

    def __init__(self) -> None:
        self.is_open = False
        self._threads: set[SimpleQueue[None]] = set()
        # One event for all the tasks of a loop, since each call into a loop costs a system call.
        self._loops: dict[asyncio.AbstractEventLoop, asyncio.Event] = {}

    def open(self) -> None:
        self.is_open = True
        for thread in self._threads.copy():
            thread.put(None)
        for loop, event in self._loops.copy().items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(event.set)

    def wait(self, timeout: float | None = None) -> None:
        woken: SimpleQueue[None] = SimpleQueue()
        self._threads.add(woken)
        if not self.is_open:
            with suppress(Empty):
                woken.get(timeout=timeout)
        self._threads.discard(woken)

    async def wait_async(self) -> None:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            self._loops[loop] = asyncio.Event()
        if not self.is_open:
            await self._loops[loop].wait()
