"""Has the tasks that share a hand-off go through it one at a time, in the order in which they came."""

import asyncio
from typing import Any

from spill.errors import UsageError


class Turns:
    """An `asyncio.Lock` that refuses its own holder, and serves one event loop after another."""

    def __init__(self) -> None:
        self.holder: asyncio.Task[Any] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        if self.holder is task:
            raise UsageError("the hand-off was awaited from within its own commit, and would wait for itself")
        if loop is not self._loop:
            if self.holder and not self.holder.done():
                raise UsageError("the hand-off is in use by another event loop")
            self._loop, self._lock = loop, asyncio.Lock()
        await self._lock.acquire()
        self.holder = task

    async def __aexit__(self, *exception: object) -> None:
        self.holder = None
        self._lock.release()
