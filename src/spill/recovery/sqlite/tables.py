"""An aggregating primary-key table that can be undone."""

import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from spill.arguments import plain_integer
from spill.recovery.sqlite import catalog
from spill.recovery.sqlite.buffering import BufferedDatabase
from spill.recovery.sqlite.database import SqliteStore
from spill.recovery.sqlite.logged_table import LoggedTable
from spill.recovery.sqlite.values import storable_row
from spill.recovery.stores import Bucket, Change, Row

_POLL_PAUSE = 0.05


class SqliteTableStore(SqliteStore):
    """A `TableStore` in an SQLite file, and the writer of its table. The table is an ordinary one, for anyone to query.

    Args:
        path: The file, which is made if it is missing.
        name: The table's name. It is made if it is missing, and must otherwise have the same definition.
        key: The type of each key column, by name: "long", "int", "string" or "bytes".
        columns: The aggregate of each other column, by name: "sum", "max", "min" or "last".
        buckets: The number of buckets. A row's bucket is its key's key group, so with the job's max parallelism
            here, a subtask owns the buckets of its own keys.
        partition_by: A string column of the key that names a row's partition. It is left out of the key's hash.
        hash: How a key gives its bucket, as for `Gate`. It can never change for a table. "kafka" takes a key of one
            column. Under "identity", the first column of the key is the bucket.
    """

    _database: BufferedDatabase

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str,
        *,
        key: Mapping[str, str],
        columns: Mapping[str, str],
        buckets: int = 128,
        partition_by: str | None = None,
        hash: str = "flink",
    ) -> None:
        self._table = LoggedTable(name, key, columns, buckets, partition_by, hash)
        self._database = BufferedDatabase(path, catalog.FORMAT, name)
        try:
            with self._database.transaction() as sql:
                self._table.open(sql, self._database.path)
            self._database.check = self._table.require_same
        except BaseException:
            self.close()
            raise

    def identity(self) -> str:
        """Return a text that is the same in a copy of the file, and another for a table that is made anew."""
        with self._database.transaction(write=False):
            return self._table.identity

    def partition_identities(self) -> dict[str, str]:
        """Return, by name, a text for each partition that changes if the partition is made anew."""
        if not self._table.partition_by:
            return {}
        with self._database.transaction() as sql:
            return catalog.partition_identities(sql, self._table.name)

    @property
    def key_columns(self) -> list[str]:
        """The names of the key's columns."""
        return list(self._table.key)

    @property
    def bucket_count(self) -> int:
        """The number of buckets in each partition."""
        return self._table.bucket_count

    def bucket_of(self, row: Row) -> Bucket:
        """Return the bucket that a row belongs to.

        Args:
            row: Values by column. Only those of the key are needed.
        """
        return self._table.bucket_of(row)

    def merge(self, *rows: Row) -> None:
        """Aggregate rows into the table, all or none, durably.

        Args:
            *rows: Each has values by column. A column that is missing or None changes nothing.
        """
        self.flush()
        with self._database.transaction() as sql:
            for row in rows:
                self._table.merge(storable_row(row), sql)

    def rows(self) -> list[dict[str, Any]]:
        """Return the whole table, in the order of its key."""
        self.flush()
        with self._database.transaction(write=False) as sql:
            return self._table.rows(sql)

    def buckets(self) -> list[Bucket]:
        """Return every bucket of every partition that has been written to."""
        partitions: Sequence[str | None] = [None]
        if self._table.partition_by:
            with self._database.transaction(write=False) as sql:
                partitions = self._table.partitions(sql)
        return [Bucket(partition, number) for partition in partitions for number in range(self._table.bucket_count)]

    def offsets(self, bucket: Bucket) -> tuple[int, int]:
        """Return a changelog's first offset, and the one past its last. See `TableStore.offsets`."""
        with self._database.transaction(write=False) as sql:
            return self._table.offsets(sql, bucket)

    def poll(self, bucket: Bucket, offset: int, timeout: float) -> list[Change]:
        """Return some of a changelog's changes. See `TableStore.poll`."""
        with self._database.transaction(write=False) as sql:
            changes = self._table.changes(sql, bucket, plain_integer(offset))
        if not changes:
            time.sleep(min(timeout, _POLL_PAUSE))
        return changes

    def overwrite(self, row: Row) -> None:
        """Set some columns of a row, by the next flush. See `TableStore.overwrite`."""
        self._database.write_later(partial(self._table.overwrite, storable_row(row)))

    def delete(self, key: Row, columns: Sequence[str] | None = None) -> None:
        """Delete a row or some of its values, by the next flush. See `TableStore.delete`."""
        row = storable_row(key) | dict.fromkeys(columns or ())
        self._database.write_later(partial(self._table.delete, row, columns))

    def trim(self, bucket: Bucket, offset: int) -> None:
        """Drop old changes. A checkpoint that needs them can no longer be undone.

        Args:
            bucket: Whose changelog.
            offset: The first offset to keep.
        """
        with self._database.transaction() as sql:
            self._table.trim(sql, bucket, plain_integer(offset))

    def flush(self) -> None:
        """Make all overwrites and deletes durable.

        Raises:
            StoreError: They failed, now or in another thread's flush.
        """
        self._database.flush()

    def close(self) -> None:
        """Flush, and close the file. Safe to repeat."""
        try:
            self.flush()
        finally:
            super().close()
