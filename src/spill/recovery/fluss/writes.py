"""The writes that have been sent, and whose outcome nobody has heard yet.

pyfluss tells each outcome only once. So outcomes are gathered in the client's thread, which gets no interrupts, and
a failure is kept until a flush has raised it.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from spill.errors import StoreError
from spill.recovery.fluss.client import Client
from spill.recovery.stores import Row

with suppress(ImportError):  # `Client` reports it
    import fluss

_MAX_PENDING = 4096


class Writes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pending: deque[fluss.WriteResultHandle] = deque()
        self._failure: StoreError | None = None
        # The gathering of an interrupted flush goes on, and the next has to wait for it.
        self._turn = asyncio.Lock()

    def send(self, write: Callable[[dict[str, object]], fluss.WriteResultHandle], row: Row) -> None:
        # In one call of C, so that no interrupt comes between the write and the keeping of its handle.
        self._client.call_sync("write", lambda: self._pending.extend(map(write, [dict(row)])))
        if len(self._pending) >= _MAX_PENDING:
            self.flush()

    def flush(self) -> None:
        try:
            self._client.call("write", self._gather)
            if self._failure:
                raise self._failure
        except StoreError:
            self._failure = None
            self._pending.clear()
            raise

    async def _gather(self) -> None:
        async with self._turn:
            while self._pending:  # also after a failure, so that no write lands after the error
                try:
                    await self._pending.popleft().wait()
                except asyncio.CancelledError:
                    self._failure = self._failure or StoreError(f"{self._client.name}: could not write: no answer")
                    raise
                except fluss.FlussError as error:
                    self._failure = self._failure or self._client.failure("write", error)
