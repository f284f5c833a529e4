"""An aggregating primary-key table with a changelog.

The table is an ordinary one, for anyone to query. Its changelog is the table `spill_changes_NAME`, whose columns
are numbered so that none can clash with the user's. Each write changes both in one transaction.
"""

import json
import math
import operator
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from spill.errors import StoreError, UsageError
from spill.records.gate import Gate
from spill.records.keys import check_parallelism
from spill.records.types.parser import suggestion
from spill.recovery.sqlite import catalog
from spill.recovery.sqlite.database import Database, quoted
from spill.recovery.stores import Bucket, Change, Row

_AGGREGATES: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "max": max,
    "min": min,
    "last": lambda old, new: new,
}
_KEY_TYPES = {"long": "INTEGER", "int": "INTEGER", "string": "TEXT", "bytes": "BLOB"}
_PAGE = 1000


class SqliteTableStore(Database):
    """A `TableStore`, and the writer of its table.

    `key` gives each key column's type (long, int, string or bytes), and `columns` each other column's aggregate
    (sum, max, min or last). A row's bucket is its key's key group, of `buckets` groups, so with the job's max
    parallelism there a subtask owns the buckets of its own keys. `partition_by` names a string column of the key,
    which then is no part of that hash.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str,
        *,
        key: Mapping[str, str],
        columns: Mapping[str, str],
        buckets: int = 128,
        partition_by: str | None = None,
    ) -> None:
        for given, known in ((key, _KEY_TYPES), (columns, _AGGREGATES)):
            for column, word in given.items():
                if word not in known:
                    raise UsageError(f"column {column!r} cannot be {word!r}; {suggestion(str(word), tuple(known))}")
        self._hashed = [column for column in key if column != partition_by]
        if not self._hashed or not columns or key.keys() & columns.keys():
            raise UsageError("a table needs a key column besides its partition, and other columns than its key")
        if partition_by is not None and key.get(partition_by) != "string":
            raise UsageError(f"partition_by must name a string column of the key, not {partition_by!r}")
        self._name, self._partition_by = name, partition_by
        self._key, self._aggregates = dict(key), dict(columns)
        self._waiting: list[tuple[Row, Callable[[Row | None], Row | None]]] = []
        # The threads with writes in `_waiting`, and those whose writes went down with another thread's flush.
        self._writers: set[threading.Thread] = set()
        self._let_down: WeakSet[threading.Thread] = WeakSet()
        self._names = [*key, *columns]
        self._bucket_count = check_parallelism("buckets", buckets)
        self._gate = Gate(f"tuple<{','.join(key[column] for column in self._hashed)}>", list(range(len(self._hashed))))
        self._table, self._changes = quoted(name), quoted(catalog.changelog_of(name))
        self._where = " AND ".join(f"{quoted(column)} = ?" for column in key)
        self._slots = ", ".join("?" * len(self._names))
        definition = json.dumps([list(key.items()), list(columns.items()), buckets, partition_by])
        layout = catalog.Layout(name, {column: _KEY_TYPES[key[column]] for column in key}, list(columns), definition)
        self._identity = ""
        # The connection and the schema's version with which the identity was last found.
        self._checked: tuple[sqlite3.Connection, int] | None = None
        super().__init__(path, "tables", 1, *catalog.STATEMENTS)
        try:
            with self._transaction() as sql:
                self._identity = catalog.open_table(sql, self._path, layout)
        except BaseException:
            self.close()
            raise

    def _check(self, sql: sqlite3.Connection) -> None:
        (version,) = sql.execute("PRAGMA schema_version").fetchone()
        if self._identity and (sql, version) != self._checked:
            if catalog.identity_of(sql, self._name) != self._identity:
                raise StoreError(f"{self._path}: the table {self._name!r} was dropped or replaced while it was open")
            self._checked = sql, version

    def identity(self) -> str:
        """The same in a copy of the file, and another for a table that is made anew."""
        with self._transaction(write=False):
            return self._identity

    def partition_identities(self) -> dict[str, str]:
        if not self._partition_by:
            return {}
        with self._transaction() as sql:
            found = catalog.partitions_of(sql, self._name)
            return {part: known or catalog.name_partition(sql, self._name, part) for part, known in found.items()}

    @property
    def key_columns(self) -> list[str]:
        return list(self._key)

    @property
    def bucket_count(self) -> int:
        return self._bucket_count

    def bucket_of(self, row: Row) -> Bucket:
        if missing := [column for column in self._key if row.get(column) is None]:
            raise UsageError(f"the row lacks the key column {missing[0]!r}")
        if self._partition_by and not isinstance(row[self._partition_by], str):
            raise UsageError(f"a partition is a string, not {row[self._partition_by]!r:.40}")
        number = self._gate.key_group([row[column] for column in self._hashed], self._bucket_count)
        return Bucket(row[self._partition_by] if self._partition_by else None, number)

    def merge(self, *rows: Row) -> None:
        """Aggregate rows into the table, all or none, durably. A column that is missing or None changes nothing."""
        self.flush()
        with self._transaction() as sql:
            for row in map(_plain_row, rows):
                old = self._get(sql, row)
                merged = dict(old or row)
                for column, word in self._aggregates.items():
                    if row.get(column) is not None:
                        merged[column] = _aggregate(column, word, old[column] if old else None, row[column])
                self._put(sql, row, old, merged)

    def rows(self) -> list[dict[str, Any]]:
        """The whole table, in the order of its key."""
        self.flush()
        with self._transaction(write=False) as sql:
            query = f"SELECT * FROM {self._table} ORDER BY {', '.join(map(quoted, self._key))}"
            return [dict(zip(self._names, values, strict=True)) for values in sql.execute(query).fetchall()]

    def buckets(self) -> list[Bucket]:
        partitions: list[str | None] = [None]
        if self._partition_by:
            with self._transaction(write=False) as sql:
                query = "SELECT DISTINCT part FROM spill_buckets WHERE name = ? ORDER BY part"
                partitions = [partition for (partition,) in sql.execute(query, (self._name,))]
        return [Bucket(partition, number) for partition in partitions for number in range(self._bucket_count)]

    def offsets(self, bucket: Bucket) -> tuple[int, int]:
        with self._transaction(write=False) as sql:
            return self._range(sql, bucket)

    def poll(self, bucket: Bucket, offset: int, timeout: float) -> list[Change]:
        with self._transaction(write=False) as sql:
            page = sql.execute(
                f"SELECT * FROM {self._changes} WHERE part = ? AND bucket = ? AND position >= ? "
                "ORDER BY position LIMIT ?",
                (bucket.partition or "", bucket.number, offset, _PAGE),
            ).fetchall()
        if not page:
            time.sleep(min(timeout, 0.05))
        return [Change(found[2], found[3], dict(zip(self._names, found[4:], strict=True))) for found in page]

    def overwrite(self, row: Row) -> None:
        given = _plain_row(row)
        self._later(given, lambda old: {**(old or {}), **given})

    def delete(self, key: Row, columns: Sequence[str] | None = None) -> None:
        def cleared(old: Row | None) -> Row | None:
            new = {**(old or {}), **dict.fromkeys(self._aggregates if columns is None else columns)}
            return new if any(new.get(column) is not None for column in self._aggregates) else None

        self._later({**_plain_row(key), **dict.fromkeys(columns or ())}, cleared)

    def trim(self, bucket: Bucket, offset: int) -> None:
        """Drop a bucket's changes before `offset`. A checkpoint with an earlier offset can no longer be undone."""
        place = (bucket.partition or "", bucket.number)
        with self._transaction() as sql:
            sql.execute(f"DELETE FROM {self._changes} WHERE part = ? AND bucket = ? AND position < ?", (*place, offset))
            sql.execute(
                "UPDATE spill_buckets SET first = max(first, min(?, next)) WHERE name = ? AND part = ? AND bucket = ?",
                (offset, self._name, *place),
            )

    def _later(self, row: Row, change: Callable[[Row | None], Row | None]) -> None:
        """An undo writes many rows, and a transaction for each would cost a sync for each."""
        with self._lock:
            self._writers.add(threading.current_thread())
            self._waiting.append((row, change))
            if len(self._waiting) >= _PAGE:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            caller = threading.current_thread()
            try:
                self._write_waiting()
            except Exception:
                self._let_down.discard(caller)
                raise
            if caller in self._let_down:
                self._let_down.remove(caller)
                raise StoreError(
                    f"{self._path}: writes to {self._name!r} were lost when another thread's flush failed, or a fork's"
                )

    def _write_waiting(self) -> None:
        """After an interrupt they wait on. To write them twice in a row gives the same rows."""
        if not self._waiting:
            return
        try:
            with self._transaction() as sql:
                for row, change in self._waiting:
                    old = self._get(sql, row)
                    self._put(sql, row, old, change(old))
        except Exception:
            self._drop_waiting()
            raise
        self._waiting, self._writers = [], set()

    def _drop_waiting(self) -> None:
        self._let_down |= self._writers
        self._waiting, self._writers = [], set()

    def _before_fork(self) -> None:
        # Or both processes would write them, and the later one would erase what came in between.
        if self._waiting and not self._connection.in_use:
            with suppress(Exception):  # each writer hears of it at its next flush
                self._write_waiting()

    def _in_child(self) -> None:
        super()._in_child()
        self._drop_waiting()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            super().close()

    def _get(self, sql: sqlite3.Connection, row: Row) -> Row | None:
        if unknown := row.keys() - set(self._names):
            raise UsageError(f"the table {self._name!r} has no column {min(unknown)!r}")
        found = sql.execute(
            f"SELECT * FROM {self._table} WHERE {self._where}", [row.get(c) for c in self._key]
        ).fetchone()
        return dict(zip(self._names, found, strict=True)) if found else None

    def _put(self, sql: sqlite3.Connection, key: Row, old: Row | None, new: Row | None) -> None:
        bucket = self.bucket_of(key)
        if new:
            sql.execute(f"REPLACE INTO {self._table} VALUES ({self._slots})", [new.get(c) for c in self._names])
            changes = [("update_before", old), ("update_after", new)] if old else [("insert", new)]
        elif old:
            sql.execute(f"DELETE FROM {self._table} WHERE {self._where}", [old[column] for column in self._key])
            changes = [("delete", old)]
        else:
            return
        place, (first, end) = (bucket.partition or "", bucket.number), self._range(sql, bucket)
        if end == 0 and bucket.partition is not None:
            catalog.note_partition(sql, self._name, bucket.partition)
        sql.executemany(
            f"INSERT INTO {self._changes} VALUES (?, ?, ?, ?, {self._slots})",
            [(*place, end + n, kind, *map(row.get, self._names)) for n, (kind, row) in enumerate(changes)],
        )
        sql.execute(
            "REPLACE INTO spill_buckets VALUES (?, ?, ?, ?, ?)", (self._name, *place, first, end + len(changes))
        )

    def _range(self, sql: sqlite3.Connection, bucket: Bucket) -> tuple[int, int]:
        query = "SELECT first, next FROM spill_buckets WHERE name = ? AND part = ? AND bucket = ?"
        first, end = sql.execute(query, (self._name, bucket.partition or "", bucket.number)).fetchone() or (0, 0)
        return first, end


def _plain_row(row: Row) -> dict[str, Any]:
    if not hasattr(row, "items"):
        raise UsageError(f"a row is a dict by column, and each is an argument of its own, not {row!r:.80}")
    return {column: _plain(column, value) for column, value in row.items()}


def _plain(column: str, value: Any) -> Any:
    """A value that SQLite gives back as it came. It would store a NumPy number as its bytes, and a NaN as null."""
    if getattr(value, "ndim", None) == 0:
        value = value.tolist()  # None if it is masked
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, float) and math.isnan(value):
        raise UsageError(f"column {column!r} cannot hold NaN")
    if not isinstance(value, int | float | str | bytes | None):
        raise UsageError(f"column {column!r} holds whole numbers, floats, text or bytes, not {value!r:.80}")
    return value


def _aggregate(column: str, word: str, old: Any, new: Any) -> Any:
    if word == "sum" and not isinstance(new, int | float):
        raise UsageError(f"column {column!r} is a sum, and {new!r:.80} is no number")
    try:
        return new if old is None else _plain(column, _AGGREGATES[word](old, new))
    except TypeError:
        raise UsageError(f"column {column!r} holds {old!r:.80}, which has no {word} with {new!r:.80}") from None
