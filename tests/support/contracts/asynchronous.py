"""What the tests of the recovery tools need in an event loop."""

import asyncio
import functools
import threading

PATIENCE = 60


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 2 * PATIENCE))

    return run


async def started(*coroutines):
    """Tasks that have each run up to their first wait."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    await asyncio.sleep(0)
    return tasks


async def settle():
    """Let the loop's other tasks do all that they can do without another thread."""
    for _ in range(10):
        await asyncio.sleep(0)


class Valve:
    """Holds up the thread that passes through it, while it is shut."""

    def __init__(self):
        self._open, self._reached = threading.Event(), threading.Event()
        self._open.set()

    def shut(self):
        self._open.clear(), self._reached.clear()

    def open(self):
        self._open.set()

    def pass_through(self):
        self._reached.set()
        assert self._open.wait(PATIENCE)

    async def reached(self):
        assert await asyncio.to_thread(self._reached.wait, PATIENCE)
