"""Transactions, as every SQLite store needs them. Several stores, threads and processes may share a file."""

import os
import sqlite3
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Self

from spill.errors import StoreError, UnsupportedError, UsageError
from spill.recovery.sqlite import forks
from spill.recovery.sqlite.connections import Connection, connect, reconnect
from spill.recovery.sqlite.scopes import scope
from spill.recovery.store_thread import wait_for_jobs_of
from spill.runtime._exclusion import Mutex

_FAILURES = (sqlite3.Error, OverflowError, UnicodeEncodeError)


def quoted(name: str) -> str:
    """A table or column name cannot be bound, so it is quoted."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise UsageError(f"{name!r:.80} cannot name a table or a column")
    return '"' + name.replace('"', '""') + '"'


class Format(NamedTuple):
    """A store's tables. The file keeps the `version` under `name` in `spill_formats`."""

    name: str
    version: int
    statements: Sequence[str]


class Database:
    """One connection at a time, which threads take turns at."""

    def __init__(self, path: str | os.PathLike[str], stored_format: Format) -> None:
        self.path = os.fspath(path)
        if not self.path:  # SQLite would make a temporary database, which no restart finds again
            raise UsageError("the database's path is empty")
        self.lock = Mutex()
        # Runs first in each transaction.
        self.check: Callable[[sqlite3.Connection], None] | None = None
        self._closed = False
        forks.register(self)
        try:
            self.lock.run(self._connect)
        except _FAILURES as error:
            raise StoreError(f"{self.path}: {error}") from error
        try:
            with self.transaction() as sql:
                self._make_tables(sql, stored_format)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        self.connection = connect(self.path)

    def _make_tables(self, sql: sqlite3.Connection, stored_format: Format) -> None:
        name, version, statements = stored_format
        sql.execute("CREATE TABLE IF NOT EXISTS spill_formats (layout TEXT PRIMARY KEY, version INTEGER)")
        sql.execute("INSERT OR IGNORE INTO spill_formats VALUES (?, ?)", (name, version))
        (found,) = sql.execute("SELECT version FROM spill_formats WHERE layout = ?", (name,)).fetchone()
        if found != version:
            raise UnsupportedError(f"{self.path}: {name} have version {found}; this release reads {version}")
        for statement in statements:
            sql.execute(statement)

    def transaction(self, *, write: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        """Durable when the block ends, and undone if it raises. Keep neither the connection nor a cursor beyond it."""
        return scope(self._locked(write))

    def _locked(self, write: bool) -> Generator[sqlite3.Connection, None, None]:
        try:
            yield from self.lock.around(self._transact(write))
        except _FAILURES as error:
            raise StoreError(f"{self.path}: {error}") from error

    def _free_connection(self) -> Connection:
        if self._closed:
            raise StoreError(f"{self.path}: the store is closed")
        if not self.connection.is_open:
            self.connection = reconnect(self.path, self.connection)
        self.connection.check_files(self.path)
        if self.connection.in_use:
            raise StoreError(f"{self.path}: the store was called from within one of its own calls")
        return self.connection

    def _transact(self, write: bool) -> Generator[sqlite3.Connection, None, None]:
        sql = self._free_connection()
        try:
            sql.in_use = True
            sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if self.check:
                self.check(sql)
            yield sql
            if not sql.inherited:
                sql.execute("COMMIT")
            sql.in_use = False
        except BaseException:
            # No call comes before the rollback, since Python raises an interrupt only at a call or in a loop.
            sql.in_use = False
            if not sql.inherited:
                sql.rollback()
            raise
        if write:
            sql.check_files(self.path)

    def before_fork(self) -> None:
        """Runs with the lock held, and the connection is closed after it."""

    def in_child(self) -> None:
        self.lock = Mutex()

    def close(self) -> None:
        self.lock.run(self._close)

    def _close(self) -> None:
        self._closed = True
        self.connection.close()


class SqliteStore:
    """What the public stores share."""

    _database: Database

    def close(self) -> None:
        """Close the file. Safe to repeat."""
        wait_for_jobs_of(self)
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
