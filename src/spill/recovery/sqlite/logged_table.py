"""A primary-key table with a changelog, as statements in a transaction that the caller holds.

The table is an ordinary one, for anyone to query. Its changelog is the table `spill_changes_NAME`, whose columns
are numbered so that none can clash with the user's. Each write changes both.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from spill.arguments import plain_integer
from spill.errors import StoreError, UsageError
from spill.records.gate import Gate
from spill.records.keys import check_parallelism, parse_hash
from spill.records.types.parser import suggestion
from spill.recovery.sqlite import catalog
from spill.recovery.sqlite.database import quoted
from spill.recovery.sqlite.values import AGGREGATES, aggregate
from spill.recovery.stores import Bucket, Change, Row

_KEY_TYPES = {"long": "INTEGER", "int": "INTEGER", "string": "TEXT", "bytes": "BLOB"}
_PAGE = 1000


class LoggedTable:
    """`SqliteTableStore` describes the arguments. Rows that come here must be storable."""

    def __init__(
        self,
        name: str,
        key: Mapping[str, str],
        columns: Mapping[str, str],
        buckets: int,
        partition_by: str | None,
        hash: str,
    ) -> None:
        _require_known(key, tuple(_KEY_TYPES))
        _require_known(columns, tuple(AGGREGATES))
        self._hashed = [column for column in key if column != partition_by]
        if not self._hashed or not columns or key.keys() & columns.keys():
            raise UsageError("a table needs a key column besides its partition, and other columns than its key")
        if partition_by is not None and key.get(partition_by) != "string":
            raise UsageError(f"partition_by must name a string column of the key, not {partition_by!r}")
        self.name = name
        self.key = dict(key)
        self.partition_by = partition_by
        self.bucket_count = check_parallelism("buckets", buckets)
        self.identity = ""
        self._path = ""
        self._aggregates = dict(columns)
        self._columns = [*key, *columns]
        self._gate = _gate_of({column: key[column] for column in self._hashed}, parse_hash(hash))
        self._table = quoted(name)
        self._changelog = quoted(catalog.changelog_of(name))
        self._where = " AND ".join(f"{quoted(column)} = ?" for column in key)
        self._slots = ", ".join("?" * len(self._columns))
        # The connection and the schema's version with which the identity was last found.
        self._checked: tuple[sqlite3.Connection, int] | None = None

    def open(self, sql: sqlite3.Connection, path: str) -> None:
        key_types = {column: _KEY_TYPES[kind] for column, kind in self.key.items()}
        definition: list[object]
        definition = [list(self.key.items()), list(self._aggregates.items()), self.bucket_count, self.partition_by]
        if self._gate.hash != "flink":
            # Every release compares the whole definition, so one that knows no hashes refuses this table alone.
            definition.append({"version": 2, "hash": self._gate.hash})
        schema = catalog.Schema(self.name, key_types, list(self._aggregates), json.dumps(definition))
        self._path = path
        self.identity = catalog.open_table(sql, path, schema)

    def require_same(self, sql: sqlite3.Connection) -> None:
        (version,) = sql.execute("PRAGMA schema_version").fetchone()
        if (sql, version) != self._checked:
            if catalog.identity_of(sql, self.name) != self.identity:
                raise StoreError(f"{self._path}: the table {self.name!r} was dropped or replaced while it was open")
            self._checked = sql, version

    def bucket_of(self, row: Row) -> Bucket:
        if missing := [column for column in self.key if row.get(column) is None]:
            raise UsageError(f"the row lacks the key column {missing[0]!r}")
        if self.partition_by and not isinstance(row[self.partition_by], str):
            raise UsageError(f"a partition is a string, not {row[self.partition_by]!r:.40}")
        number = self._gate.key_group([row[column] for column in self._hashed], self.bucket_count)
        return Bucket(row[self.partition_by] if self.partition_by else None, number)

    def rows(self, sql: sqlite3.Connection) -> list[dict[str, Any]]:
        query = f"SELECT * FROM {self._table} ORDER BY {', '.join(map(quoted, self.key))}"
        return [self._row(values) for values in sql.execute(query).fetchall()]

    def partitions(self, sql: sqlite3.Connection) -> list[str]:
        query = "SELECT DISTINCT part FROM spill_buckets WHERE name = ? ORDER BY part"
        return [partition for (partition,) in sql.execute(query, (self.name,))]

    def offsets(self, sql: sqlite3.Connection, bucket: Bucket) -> tuple[int, int]:
        query = "SELECT first, next FROM spill_buckets WHERE name = ? AND part = ? AND bucket = ?"
        first, end = sql.execute(query, (self.name, *_stored(bucket))).fetchone() or (0, 0)
        return first, end

    def changes(self, sql: sqlite3.Connection, bucket: Bucket, offset: int) -> list[Change]:
        page = sql.execute(
            f"SELECT * FROM {self._changelog} WHERE part = ? AND bucket = ? AND position >= ? "
            "ORDER BY position LIMIT ?",
            (*_stored(bucket), offset, _PAGE),
        ).fetchall()
        return [Change(position, kind, self._row(values)) for _, _, position, kind, *values in page]

    def trim(self, sql: sqlite3.Connection, bucket: Bucket, offset: int) -> None:
        place = _stored(bucket)
        sql.execute(f"DELETE FROM {self._changelog} WHERE part = ? AND bucket = ? AND position < ?", (*place, offset))
        sql.execute(
            "UPDATE spill_buckets SET first = max(first, min(?, next)) WHERE name = ? AND part = ? AND bucket = ?",
            (offset, self.name, *place),
        )

    def merge(self, row: Row, sql: sqlite3.Connection) -> None:
        old = self._get(sql, row)
        merged = dict(old or row)
        for column, function in self._aggregates.items():
            if row.get(column) is not None:
                merged[column] = aggregate(column, function, old[column] if old else None, row[column])
        self._put(sql, row, old, merged)

    def overwrite(self, row: Row, sql: sqlite3.Connection) -> None:
        old = self._get(sql, row)
        self._put(sql, row, old, {**(old or {}), **row})

    def delete(self, key: Row, columns: Sequence[str] | None, sql: sqlite3.Connection) -> None:
        """`key` also has the `columns`, so that their names are checked."""
        old = self._get(sql, key)
        nulls = dict.fromkeys(self._aggregates if columns is None else columns)
        new = {**(old or {}), **nulls}
        has_values = any(new.get(column) is not None for column in self._aggregates)
        self._put(sql, key, old, new if has_values else None)

    def _row(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._columns, values, strict=True))

    def _get(self, sql: sqlite3.Connection, row: Row) -> Row | None:
        if unknown := row.keys() - set(self._columns):
            raise UsageError(f"the table {self.name!r} has no column {min(unknown)!r}")
        key = [row.get(column) for column in self.key]
        found = sql.execute(f"SELECT * FROM {self._table} WHERE {self._where}", key).fetchone()
        return self._row(found) if found else None

    def _put(self, sql: sqlite3.Connection, key: Row, old: Row | None, new: Row | None) -> None:
        bucket = self.bucket_of(key)
        if new:
            sql.execute(f"REPLACE INTO {self._table} VALUES ({self._slots})", list(map(new.get, self._columns)))
            self._log(sql, bucket, [("update_before", old), ("update_after", new)] if old else [("insert", new)])
        elif old:
            sql.execute(f"DELETE FROM {self._table} WHERE {self._where}", [old[column] for column in self.key])
            self._log(sql, bucket, [("delete", old)])

    def _log(self, sql: sqlite3.Connection, bucket: Bucket, changes: list[tuple[str, Row]]) -> None:
        place = _stored(bucket)
        first, end = self.offsets(sql, bucket)
        if end == 0 and bucket.partition is not None:
            catalog.note_partition(sql, self.name, bucket.partition)
        sql.executemany(
            f"INSERT INTO {self._changelog} VALUES (?, ?, ?, ?, {self._slots})",
            [(*place, offset, kind, *map(row.get, self._columns)) for offset, (kind, row) in enumerate(changes, end)],
        )
        sql.execute("REPLACE INTO spill_buckets VALUES (?, ?, ?, ?, ?)", (self.name, *place, first, end + len(changes)))


def _gate_of(hashed: Mapping[str, str], hash: str) -> Gate:
    """For the values of the hashed columns, which are given with their types."""
    first, first_type = next(iter(hashed.items()))
    if hash == "kafka" and len(hashed) > 1:
        raise UsageError(f'the hash "kafka" takes one key column besides the partition, not {", ".join(hashed)}')
    if hash == "identity" and _KEY_TYPES[first_type] != "INTEGER":
        raise UsageError(f'under the hash "identity" the first key column is the bucket, but {first!r} is {first_type}')
    return Gate(f"tuple<{','.join(hashed.values())}>", list(range(len(hashed))) if hash == "flink" else 0, hash=hash)


def _require_known(columns: Mapping[str, str], known: tuple[str, ...]) -> None:
    for column, word in columns.items():
        if word not in known:
            raise UsageError(f"column {column!r} cannot be {word!r}; {suggestion(str(word), known)}")


def _stored(bucket: Bucket) -> tuple[str, int]:
    """The values of the columns `part` and `bucket`."""
    return bucket.partition or "", plain_integer(bucket.number)
