"""The thread that calls a store on behalf of event loops.

A store's protocol does not ask it to be safe for threads. So all tools on one store share one thread, and from its
first job on, the calls that they make on any other thread take turns with it.
"""

import _thread
import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from types import TracebackType
from typing import Generic, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from spill.recovery.latch import Latch
from spill.runtime._exclusion import LateMutex, Mutex

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

# Nothing closes the thread, so it ends by itself.
_IDLE_SECONDS = 0.1


class Job(Generic[_Result]):
    """Any number of callers may wait for it, and it runs whether or not one does."""

    _result: _Result

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work = work
        self._ended = Latch()
        self._error: BaseException | None = None
        self._trace: TracebackType | None = None

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error, self._trace = error, error.__traceback__
        self._ended.open()

    async def result(self) -> _Result:
        await self._ended.wait_async()
        if self._error is not None:
            # Or the traceback would grow with each caller.
            raise self._error.with_traceback(self._trace)
        return self._result


class StoreThread:
    """Runs jobs in order. Get one from `thread_of`."""

    def __init__(self, store: object) -> None:
        # Keeps the store's `id` from passing to another object.
        self._store = store
        self.reset()

    def __reduce__(self) -> tuple[Callable[[object], "StoreThread"], tuple[object]]:
        """So that a hand-off can be copied, or sent to another process, if its store can."""
        return thread_of, (self._store,)

    def reset(self) -> None:
        """In a forked child, the jobs are the parent's, and no other thread is there to release a lock."""
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._is_serving = False
        self._calling, self._submitting, self._serving = LateMutex(), Mutex(), Mutex()

    def call(self, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Use the store on the present thread. A job's work goes through this too."""
        return self._calling.run(work, *arguments)

    def submit(self, job: Job[_Result]) -> Job[_Result]:
        self._submitting.run(self._enqueue, job.run)
        return job

    async def call_async(self, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """If this is cancelled, the call is still made."""
        return await self.submit(Job(lambda: self.call(work, *arguments))).result()

    def wait_for_jobs(self) -> None:
        """Those that have been submitted so far."""
        if sys.is_finalizing():  # daemon threads no longer run
            return
        if (self._is_serving or not self._jobs.empty()) and not self._serving.held_here:
            reached = Latch()
            self._submitting.run(self._enqueue, reached.open)
            reached.wait()

    def _enqueue(self, run: Callable[[], None]) -> None:
        self._calling.is_engaged = True
        self._jobs.put(run)
        if not self._is_serving:
            # After an interrupt here there may be two threads, and `_serving` has them take turns.
            _start(partial(self._serving.run, self._serve))
            self._is_serving = True

    def _serve(self) -> None:
        while self._calling.unguarded:  # calls that began before the first job
            time.sleep(0.001)
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._submitting.run(self._stop_if_idle):
                    return

    def _stop_if_idle(self) -> bool:
        self._is_serving = not self._jobs.empty()
        return not self._is_serving


def thread_of(store: object) -> StoreThread:
    return _threads_lock.run(_threads.setdefault, id(store), StoreThread(store))


def wait_for_jobs_of(store: object) -> None:
    """Before a store closes: the actions behind those jobs have run, and would run again."""
    if thread := _threads.get(id(store)):
        thread.wait_for_jobs()


def _start(work: Callable[[], None]) -> None:
    """From a bare thread, which gets no signals. An interrupt in `Thread.start` can block the new thread for good."""
    outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def start() -> None:
        try:
            # A daemon, or a loop on another daemon thread could keep it busy and the program from ever ending.
            threading.Thread(target=work, name="spill-store", daemon=True).start()
        except Exception as error:
            outcome.put(error)
        else:
            outcome.put(None)

    _thread.start_new_thread(start, ())
    if error := outcome.get():
        raise error


def _at_exit() -> None:
    for thread in _threads_lock.run(lambda: list(_threads.values())):
        thread.wait_for_jobs()


def _in_child() -> None:
    global _threads_lock
    _threads_lock = Mutex()
    for thread in _threads.values():
        thread.reset()


# By `id`, since a store need be neither hashable nor weakly referable.
_threads: WeakValueDictionary[int, StoreThread] = WeakValueDictionary()
_threads_lock = Mutex()
os.register_at_fork(after_in_child=_in_child)
atexit.register(_at_exit)
