"""The life of the thread that takes a spill from disk to a destination. It is behind both `Drainer` and `Replay`."""

import logging
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from spill.errors import UsageError
from spill.replay.notifier import Notifier
from spill.runtime._exclusion import Mutex
from spill.runtime._lifetime import Finalizer
from spill.runtime.callbacks import require_started
from spill.store.cursor import SpillCursor

log = logging.getLogger("spill")
# How many seconds a drain that waits for room takes to notice that it was stopped.
POLL_INTERVAL = 0.05

OnEnd = Callable[[BaseException | None], None]


class Drain(ABC):
    """Owns `cursor`. `complete` says that all was delivered, and `error` what stopped the thread before that."""

    _thread: threading.Thread

    def __init__(self, cursor: SpillCursor, buffer_size: int, on_end: OnEnd | None) -> None:
        self.cursor = cursor
        self.buffer_size = buffer_size
        self.lock = Mutex()  # whoever holds it must not wait for the thread
        self.complete = False
        self.error: BaseException | None = None
        self._on_end = on_end
        self._pid = os.getpid()
        self._stopping = False
        self._closed_by_callback = False
        self._ended = False
        self._end = Notifier()
        self._error_seen = False
        self._log_unseen_error: Finalizer | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="spill-drainer", daemon=True)
        try:
            self._thread.start()
        except BaseException:
            self.abandon()  # after an interrupt the thread may be running
            raise

    def _run(self) -> None:
        try:
            self.complete = self._deliver_all()
        except BaseException as error:
            self.error = error
        if self._on_end and not self._stopping:
            try:
                require_started("on_end", self._on_end(self.error))
                self._error_seen = True
            except BaseException as error:
                self.error = self.error or error
        try:
            if self.error and not self._error_seen:
                report = partial(log.error, "a drainer that nobody waited for failed: %s", repr(self.error))
                self._log_unseen_error = Finalizer(report)
            self.cursor.release_file()
            if self._closed_by_callback:
                self.cursor.close()
        finally:
            self._ended = True
            self._end.notify_all()

    @abstractmethod
    def _deliver_all(self) -> bool:
        """Return False if it was stopped first."""

    def join(self, timeout: float | None = None) -> bool:
        """Return whether the thread has ended in time."""
        if not self._ended:
            if threading.current_thread() is self._thread or (timeout is None and self.lock.held_here):
                raise UsageError("a drainer cannot be waited for from inside its own callbacks")
            self._end.wait(lambda: self._ended, timeout)
        if not self._ended:
            return False
        self._thread.join()  # only now: if it is interrupted, it may take a running thread for ended
        return True

    def in_parent(self) -> bool:
        return os.getpid() == self._pid

    def require_parent(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("a replay cannot go on in a forked child: its thread is the parent's")

    def mark_error_seen(self) -> None:
        """From now on, an error is neither raised by `close` nor logged."""
        self._error_seen = True
        if self._log_unseen_error:
            self._log_unseen_error.cancel()

    def stop_quietly(self) -> None:
        """Ask the thread to end, and take no interest in how it does."""
        self._error_seen = True
        self._stopping = True

    def abandon(self) -> None:
        """This may run on any thread and under any lock, so it does not wait for the thread, which ends by itself."""
        self.stop_quietly()
        self.cursor.close()

    def close(self) -> None:
        """Stop the thread and release the grant. Raises an error that stopped it and that nobody has seen."""
        self._stopping = True
        if threading.current_thread() is self._thread:  # the cursor is still in use
            self._closed_by_callback = True
            return
        if self.in_parent() and not sys.is_finalizing():  # otherwise the thread is gone, and will never notify
            self.join()
        self.cursor.close()
        unseen = None if self._error_seen else self.error
        self.mark_error_seen()
        if unseen:
            raise unseen
