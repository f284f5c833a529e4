"""An action on its way into the log: it runs, then has a value, and then is recorded."""

import asyncio
import hashlib
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from spill.errors import UsageError
from spill.recovery import entries
from spill.recovery.entries import Step
from spill.recovery.latch import Latch
from spill.runtime._exclusion import Mutex
from spill.runtime.callbacks import is_future, sync_result

# An interrupt or a closed loop can end an attempt without a word to those who wait for it.
_SECONDS_BETWEEN_LOOKS = 0.5


class Attempt:
    """One caller runs the action, and all who ask for it meanwhile share the value. `task` is None for `run`."""

    def __init__(self, name: bytes, step: Step, group: int, stored_key: bytes, task: asyncio.Task[Any] | None) -> None:
        self.name, self.step, self.group, self.stored_key = name, step, group, stored_key
        # Empty until the action has returned.
        self.value = b""
        self.is_recorded = False
        # The index's epoch, if its record was processed before the store had taken the value.
        self.done_in: int | None = None
        # A caller without a task holds this throughout, since no interrupt can keep it from being released.
        self.running = Mutex()
        self.ended = Latch()
        self.task = task
        self.thread = threading.get_ident()

    def call(self, action: Callable[[str], Any]) -> None:
        self._keep(action(self._idempotency_key()))

    async def call_async(self, action: Callable[[str], Any]) -> None:
        result = action(self._idempotency_key())
        if inspect.isawaitable(result):
            try:
                result = await result
            except asyncio.CancelledError:
                # A task is cancelled even if the future that it waits for has just got its result.
                if asyncio.isfuture(result) and result.done() and not result.cancelled() and not result.exception():
                    self._keep(result.result())
                raise
        self._keep(result)

    def must_follow(self, other: "Attempt") -> bool:
        """Whether `other`, at the same action, has the value or may yet get it."""
        # A plain action that asks for itself runs again.
        is_nested = self.task is None and other.running.held_here
        return (other.is_running() and not is_nested) or bool(other.value)

    def is_running(self) -> bool:
        if self.value or self.ended.is_open:
            return False
        return not (self.task.done() or self.task.get_loop().is_closed()) if self.task else self.running.held

    def wait(self) -> None:
        """Until the action has returned or raised."""
        while self.is_running():
            if self.thread == threading.get_ident():
                raise self._would_never_end()
            self.ended.wait(_SECONDS_BETWEEN_LOOKS)

    async def wait_async(self) -> None:
        is_beside = self.task and self.task.get_loop() is asyncio.get_running_loop()
        while self.is_running():
            if self.task is asyncio.current_task() or (self.thread == threading.get_ident() and not is_beside):
                raise self._would_never_end()
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BETWEEN_LOOKS):
                    await self.ended.wait_async()

    def _idempotency_key(self) -> str:
        return hashlib.blake2b(self.stored_key, digest_size=16).hexdigest()

    def _keep(self, result: object) -> None:
        # A future runs by itself, so its action counts as run, though there is no result to keep.
        self.value = entries.encode_result(result if is_future(result) else sync_result("the action", result))

    def _would_never_end(self) -> UsageError:
        return UsageError(
            f"the action {self.step.action!r:.80} of record {self.step.sequence} is already running on this thread, "
            "and could not go on while this call waited for it: use `run_async` from another task of its event loop"
        )
