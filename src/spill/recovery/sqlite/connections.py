"""A connection that knows its files, so that it notices when what it writes would reach nobody."""

import ctypes
import os
import sqlite3
import time
from urllib.parse import quote
from weakref import WeakSet

from spill.errors import StoreError, UsageError

_BUSY_TIMEOUT = 60.0
_FILE = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"

Inode = tuple[int, int]


class Connection(sqlite3.Connection):
    # The absolute path, which is empty for a database in memory.
    file = b""
    inode: Inode | None = None
    log_inode: Inode | None = None
    is_open = True
    # A transaction is about to begin, under way, or about to end.
    in_use = False
    # It was open at a fork, and this is the child, which may neither use nor close it.
    inherited = False

    def close(self) -> None:
        if not self.inherited:
            self.is_open = False
            super().close()
            on_files.discard(self)

    def abandon(self) -> None:
        """In a child that has inherited it."""
        self.inherited = True
        if self.inode is not None:
            _inherited_files.add(self.inode)
        # A reference that is never dropped, or Python would close it on its way out.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def check_files(self, path: str) -> None:
        """SQLite goes on committing to files that have been deleted."""
        if self.inherited:
            raise _inherited(path)
        if not self.file:
            return
        if _inode(self.file) != self.inode:
            raise _replaced(path)
        if _inode(self.file + b"-wal") != self.log_inode:
            raise _log_removed(path)


# Also those of stores that were dropped without `close`: they stay open until the garbage collector comes by.
on_files: WeakSet[Connection] = WeakSet()
_inherited_files: set[Inode] = set()


def connect(path: str) -> Connection:
    """Makes the file if it is missing."""
    _check_not_inherited(path, _inode(os.fsencode(path)))
    return _connect(path, path, uri=False)


def reconnect(path: str, closed: Connection) -> Connection:
    """To the same file, wherever the working directory is now."""
    if _inode(closed.file) != closed.inode:
        raise _replaced(path)
    _check_not_inherited(path, closed.inode)
    return _connect(path, f"file://{quote(closed.file)}?mode=rw", uri=True)


def _check_not_inherited(path: str, inode: Inode | None) -> None:
    # SQLite shares a file's locks among the connections of a process, so a new one would count on the parent's too.
    if inode in _inherited_files:
        raise _inherited(path)


def _connect(path: str, target: str, *, uri: bool) -> Connection:
    connection = sqlite3.connect(
        target, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, factory=Connection, uri=uri
    )
    try:
        logged = _use_write_ahead_log(connection)
        (connection.file,) = connection.execute(_FILE).fetchone()
        if connection.file:
            on_files.add(connection)
            connection.inode, connection.log_inode = _inode(connection.file), _inode(connection.file + b"-wal")
            if logged and _inode(connection.file + b"-shm") is None:
                raise _log_removed(path)
    except BaseException:
        connection.close()
        raise
    return connection


def _use_write_ahead_log(connection: Connection) -> bool:
    # SQLite does not wait for its turn at this one statement, and subtasks all start at once.
    deadline = time.monotonic() + _BUSY_TIMEOUT
    while True:
        try:
            (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA schema_version").fetchall()  # the first read makes the log's files
    return bool(mode == "wal")


def _inode(file: bytes) -> Inode | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _inherited(path: str) -> UsageError:
    return UsageError(f"{path} cannot be used in this child: the fork came in mid-transaction, or was interrupted")


def _replaced(path: str) -> StoreError:
    return StoreError(f"{path}: the file was deleted, moved or replaced while the store was open")


def _log_removed(path: str) -> StoreError:
    return StoreError(
        f"{path}: its write-ahead log was removed while in use. SQLite does that once a process has lost its locks, "
        "by opening the file without SQLite or by inheriting a connection in a fork"
    )
