"""Writes the values of actions to the store, and enters them in the index.

`run` writes on its own thread. `run_async` joins a commit, which takes in values until the store's thread gets to it.
So the slower the store, the larger the commits, and no value waits for a timer.
"""

import asyncio
import inspect
import logging
import os
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any
from weakref import WeakSet

from spill.errors import StoreError
from spill.recovery.action_attempts import Attempt
from spill.recovery.action_index import ActionIndex
from spill.recovery.entries import Place
from spill.recovery.fragments import append_entry, says_too_large
from spill.recovery.store_thread import Job, StoreThread
from spill.recovery.stores import ActionStore, offsets_of
from spill.runtime._exclusion import Mutex
from spill.runtime.callbacks import sync_result

_log = logging.getLogger("spill")

_MOST_ENTRIES = 1000
# Half of what Kafka takes in one batch by default.
_MOST_BYTES = 2**19
# One failure may be an entry's own. After two, the commits in line fail too, or each would wait out a timeout.
_FAILURES_OF_AN_OUTAGE = 2


class _Commit:
    def __init__(self, number: int, write: Callable[[int, list[Attempt]], None]) -> None:
        self.attempts: list[Attempt] = []
        self.size = 0
        self.job = Job(partial(write, number, self.attempts))


class Recorder:
    def __init__(self, store: ActionStore, thread: StoreThread, index: ActionIndex) -> None:
        self._store, self._thread, self._index = store, thread, index
        self._append_many = _append_many_of(store)
        # Held from a write until the index has it, or a marker could see an entry before its end and not list it.
        self._writing = Mutex()
        self._joining = Mutex()
        # The last commit, while it takes in more.
        self._open: _Commit | None = None
        self._commits = self._failures = 0
        # The number of the last commit that was in line at an outage, and the error.
        self._outage: tuple[int, Exception, TracebackType | None] | None = None
        _recorders.add(self)

    def record(self, attempt: Attempt) -> None:
        self._writing.run(self._thread.call, self._write, [attempt])

    async def record_async(self, attempt: Attempt) -> None:
        job = self._submit(attempt)
        try:
            await self._wait(attempt, job)
        except asyncio.CancelledError:
            await self._wait_although_cancelled(attempt, job)
            raise

    async def record_although_cancelled(self, attempt: Attempt) -> None:
        await self._wait_although_cancelled(attempt, self._submit(attempt))

    def ends_and_unfinished(self, epoch: int) -> tuple[dict[int, int], list[Place]]:
        return self._writing.run(self._ends_and_unfinished, epoch)

    def in_child(self) -> None:
        self._writing, self._joining, self._open = Mutex(), Mutex(), None
        self._index.in_child()

    def _ends_and_unfinished(self, epoch: int) -> tuple[dict[int, int], list[Place]]:
        ends = {partition: end for partition, (_, end) in self._thread.call(offsets_of, self._store).items()}
        return ends, self._index.lock.run(self._index.unfinished_places, epoch)

    def _submit(self, attempt: Attempt) -> Job[None] | None:
        return None if attempt.is_recorded else self._joining.run(self._join, attempt)

    async def _wait(self, attempt: Attempt, job: Job[None] | None) -> None:
        try:
            if job:
                await job.result()
        except Exception:
            # By the half of the commit that went through, or by another caller.
            if not attempt.is_recorded:
                raise

    async def _wait_although_cancelled(self, attempt: Attempt, job: Job[None] | None) -> None:
        """The store may be closed as soon as the task has ended. Only a second cancellation cuts this short."""
        try:
            await self._wait(attempt, job)
        except Exception as error:
            _log.warning("the action of a cancelled call has run, but its result is not recorded: %s", error)

    def _join(self, attempt: Attempt) -> Job[None]:
        size = len(attempt.stored_key) + len(attempt.value)
        commit = self._open
        if not (
            commit and self._append_many and len(commit.attempts) < _MOST_ENTRIES and commit.size + size <= _MOST_BYTES
        ):
            self._commits += 1
            commit = _Commit(self._commits, self._commit)
            self._thread.submit(commit.job)
            self._open = commit
        commit.attempts.append(attempt)
        commit.size += size
        return commit.job

    def _seal(self, attempts: list[Attempt]) -> None:
        if self._open and self._open.attempts is attempts:
            self._open = None

    def _commit(self, number: int, attempts: list[Attempt]) -> None:
        self._joining.run(self._seal, attempts)
        if self._outage and number <= self._outage[0]:
            _, cause, trace = self._outage
            raise cause.with_traceback(trace)
        try:
            # Several callers may have brought the same attempt.
            self._writing.run(self._thread.call, self._write, list(dict.fromkeys(attempts)))
        except Exception as error:
            self._failures += 1
            if self._failures >= _FAILURES_OF_AN_OUTAGE:
                self._failures, self._outage = 0, (self._commits, error, error.__traceback__)
            raise
        self._failures, self._outage = 0, None

    def _write(self, attempts: list[Attempt]) -> None:
        attempts = [attempt for attempt in attempts if not attempt.is_recorded]
        if len(attempts) <= 1:
            places = [append_entry(self._store, attempt.stored_key, attempt.value) for attempt in attempts]
        elif not (places := self._append_if_they_fit(attempts)):
            half = len(attempts) // 2
            self._write(attempts[:half])
            self._write(attempts[half:])
            return
        self._index.lock.run(self._index.add_recorded, attempts, places)

    def _append_if_they_fit(self, attempts: list[Attempt]) -> list[list[Place]]:
        assert self._append_many
        try:
            given = self._append_many([(attempt.stored_key, attempt.value) for attempt in attempts])
        except Exception as error:
            if says_too_large(error):
                return []
            raise
        places = [[(partition, offset)] for partition, offset in sync_result("the store's append_many", given)]
        if len(places) != len(attempts):
            raise StoreError(f"the store's append_many was given {len(attempts)} entries, but placed {len(places)}")
        return places


def _append_many_of(store: ActionStore) -> Callable[[list[tuple[bytes, bytes]]], Any] | None:
    """None if it would bypass an `append` that a subclass or a wrapper has put before it, perhaps to encrypt."""
    for level in (store, *type(store).__mro__):
        names = getattr(level, "__dict__", ())
        if "append_many" in names:
            method = getattr(store, "append_many", None)
            return method if callable(method) and not inspect.iscoroutinefunction(method) else None
        if "append" in names:
            break
    return None


def _in_child() -> None:
    for recorder in _recorders:
        recorder.in_child()


_recorders: WeakSet[Recorder] = WeakSet()
os.register_at_fork(after_in_child=_in_child)
