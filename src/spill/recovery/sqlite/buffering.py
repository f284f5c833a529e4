"""Writes that wait for one transaction. An undo writes many rows, and a transaction for each would sync for each."""

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from spill.errors import StoreError
from spill.recovery.sqlite.database import Database, Format

Write = Callable[[sqlite3.Connection], None]

_MOST_WAITING = 1000


class BufferedDatabase(Database):
    """`table` names, in messages, what the writes go to."""

    def __init__(self, path: str | os.PathLike[str], stored_format: Format, table: str) -> None:
        self._table = table
        self._waiting: list[Write] = []
        # The threads with writes in `_waiting`, and those whose writes were lost in another thread's flush.
        self._writers: set[threading.Thread] = set()
        self._failed_writers: WeakSet[threading.Thread] = WeakSet()
        super().__init__(path, stored_format)

    def write_later(self, write: Write) -> None:
        """To make the writes twice in a row must give the same rows."""
        self.lock.run(self._write_later, write)

    def flush(self) -> None:
        self.lock.run(self._flush)

    def before_fork(self) -> None:
        # Or both processes would write them, and the later one would erase what came in between.
        if self._waiting and not self.connection.in_use:
            with suppress(Exception):  # each writer hears of it at its next flush
                self._write_waiting()

    def in_child(self) -> None:
        super().in_child()
        self._drop_waiting()

    def _write_later(self, write: Write) -> None:
        self._writers.add(threading.current_thread())
        self._waiting.append(write)
        if len(self._waiting) >= _MOST_WAITING:
            self._flush()

    def _flush(self) -> None:
        caller = threading.current_thread()
        try:
            self._write_waiting()
        except Exception:
            self._failed_writers.discard(caller)
            raise
        if caller in self._failed_writers:
            self._failed_writers.remove(caller)
            raise StoreError(
                f"{self.path}: writes to {self._table!r} were lost when another thread's flush failed, or a fork's"
            )

    def _write_waiting(self) -> None:
        """After an interrupt they wait on."""
        if not self._waiting:
            return
        try:
            with self.transaction() as sql:
                for write in self._waiting:
                    write(sql)
        except Exception:
            self._drop_waiting()
            raise
        self._waiting, self._writers = [], set()

    def _drop_waiting(self) -> None:
        self._failed_writers |= self._writers
        self._waiting, self._writers = [], set()
