"""Keeps connections from crossing a fork.

A child inherits SQLite's belief that it holds the file's locks, but not the locks. The last process with real ones
then deletes the write-ahead log that the child still writes to. SQLite forbids a child even to close an inherited
connection. So a fork waits for the transactions under way and closes every connection, and each side opens its own
when it next needs one.
"""

import os
from collections.abc import Iterator
from typing import Protocol
from weakref import WeakSet

from spill.recovery.sqlite import connections
from spill.runtime._exclusion import Mutex


class Registered(Protocol):
    lock: Mutex

    def before_fork(self) -> None: ...

    def in_child(self) -> None: ...


_databases: WeakSet[Registered] = WeakSet()
_databases_lock = Mutex()
# Each holds a lock until it is dropped. So `clear` releases them all, and unlike a loop it cannot be interrupted.
_held: list[Iterator[None]] = []


def register(database: Registered) -> None:
    """Before the database connects."""
    _databases_lock.run(_databases.add, database)


def _hold(lock: Mutex) -> None:
    holder = lock.around([None])
    next(holder)
    _held.append(holder)


def _before() -> None:
    _hold(_databases_lock)
    databases = list(_databases)
    for database in databases:
        _hold(database.lock)
    for database in databases:
        database.before_fork()
    for connection in list(connections.on_files):
        # A transaction that is still open is this thread's own, as when a signal handler forks.
        if not connection.in_use:
            connection.close()


def _in_child() -> None:
    global _databases_lock
    _held.clear()
    # Python forks even if `_before` was interrupted, so nothing is taken for granted.
    _databases_lock = Mutex()
    for connection in connections.on_files:
        connection.abandon()
    for database in _databases:
        database.in_child()


os.register_at_fork(before=_before, after_in_parent=_held.clear, after_in_child=_in_child)
