"""The action log in an SQLite file."""

import os
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from spill.arguments import plain_integer
from spill.errors import StoreError
from spill.recovery.sqlite.database import Database, Format, SqliteStore

_PAGE = 1000
# An older SQLite binds at most 999 values.
_ROWS_IN_A_STATEMENT = 200
_STATEMENTS = (
    "CREATE TABLE IF NOT EXISTS spill_action_logs (log TEXT PRIMARY KEY, first INTEGER, next INTEGER)",
    "CREATE TABLE IF NOT EXISTS spill_actions "
    "(log TEXT, position INTEGER, key BLOB NOT NULL, value BLOB, PRIMARY KEY (log, position)) WITHOUT ROWID",
    # A table of its own, so that a file stays of version 1: a release that knows no identities passes it by.
    "CREATE TABLE IF NOT EXISTS spill_action_identities (log TEXT PRIMARY KEY, identity TEXT NOT NULL)",
)
_FORMAT = Format("actions", 1, _STATEMENTS)


class SqliteActionStore(SqliteStore):
    """An `ActionStore` in an SQLite file. It has one partition, numbered 0.

    Args:
        path: The file, which is made if it is missing.
        name: The log's name. A file can hold several logs.
    """

    def __init__(self, path: str | os.PathLike[str], name: str = "actions") -> None:
        self._database = Database(path, _FORMAT)
        self._name = name
        with self._database.transaction() as sql:
            if sql.execute("INSERT OR IGNORE INTO spill_action_logs VALUES (?, 0, 0)", (name,)).rowcount:
                sql.execute("DELETE FROM spill_action_identities WHERE log = ?", (name,))
            sql.execute("INSERT OR IGNORE INTO spill_action_identities VALUES (?, ?)", (name, uuid.uuid4().hex))

    def identity(self) -> str:
        """Return the log's random identity. It is kept in the file, so a copy of the file has it too."""
        with self._database.transaction(write=False) as sql:
            return str(self._row(sql, "SELECT identity FROM spill_action_identities WHERE log = ?")[0])

    def append(self, key: bytes, value: bytes | None) -> tuple[int, int]:
        """Add an entry durably, and return its partition and offset. See `ActionStore.append`."""
        with self._database.transaction() as sql:
            offset = self._take_offsets(sql, 1)
            sql.execute("INSERT INTO spill_actions VALUES (?, ?, ?, ?)", (self._name, offset, key, value))
        return 0, offset

    def append_many(self, entries: Sequence[tuple[bytes, bytes | None]]) -> list[tuple[int, int]]:
        """Add entries durably in one transaction, and return the partition and offset of each.

        Args:
            entries: The key and value of each.
        """
        with self._database.transaction() as sql:
            first = self._take_offsets(sql, len(entries))
            rows = [(self._name, offset, key, value) for offset, (key, value) in enumerate(entries, first)]
            # Not `executemany`, which gives up the GIL for each row, and gets it back slowly from a busy event loop.
            for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
                some = rows[start : start + _ROWS_IN_A_STATEMENT]
                values = ",".join(["(?, ?, ?, ?)"] * len(some))
                sql.execute(f"INSERT INTO spill_actions VALUES {values}", list(chain.from_iterable(some)))
        return [(0, offset) for offset in range(first, first + len(rows))]

    def offsets(self) -> dict[int, tuple[int, int]]:
        """Return each partition's first offset, and the one past its last."""
        with self._database.transaction(write=False) as sql:
            return {0: self._range(sql)}

    def read(self, partition: int, start: int, end: int) -> Iterator[tuple[int, bytes, bytes | None]]:
        """Yield the entries in a range of offsets. See `ActionStore.read`."""
        start, end = plain_integer(start), plain_integer(end)
        for first in range(start, end, _PAGE):
            stop = min(first + _PAGE, end)
            with self._database.transaction(write=False) as sql:
                page = sql.execute(
                    "SELECT position, CAST(key AS BLOB), CAST(value AS BLOB) FROM spill_actions "
                    "WHERE log = ? AND position >= ? AND position < ? ORDER BY position",
                    (self._name, first, stop),
                ).fetchall()
            if len(page) < stop - first:
                raise StoreError(
                    f"{self._database.path}: the log no longer holds all the offsets from {first} to {stop - 1}"
                )
            yield from page

    def trim(self, partition: int, offset: int) -> None:
        """Delete the entries before an offset. See `ActionStore.trim`."""
        offset = plain_integer(offset)
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM spill_actions WHERE log = ? AND position < ?", (self._name, offset))
            sql.execute(
                "UPDATE spill_action_logs SET first = max(first, min(?, next)) WHERE log = ?", (offset, self._name)
            )

    def _take_offsets(self, sql: sqlite3.Connection, count: int) -> int:
        """Returns the first of them."""
        first = self._range(sql)[1]
        sql.execute("UPDATE spill_action_logs SET next = next + ? WHERE log = ?", (count, self._name))
        return first

    def _range(self, sql: sqlite3.Connection) -> tuple[int, int]:
        first, end = self._row(sql, "SELECT first, next FROM spill_action_logs WHERE log = ?")
        return first, end

    def _row(self, sql: sqlite3.Connection, query: str) -> Any:
        if not (rows := sql.execute(query, (self._name,)).fetchall()):
            raise StoreError(f"{self._database.path}: the log {self._name!r:.80} has been deleted")
        return rows[0]
