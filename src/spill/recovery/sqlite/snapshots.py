"""The hand-off's snapshots. Version 1 is the table `spill_snapshots`, with one row for each key."""

import os
from collections.abc import Mapping

from spill.arguments import plain_integer
from spill.errors import StoreError
from spill.recovery.sqlite.database import Database, Format, SqliteStore

_TABLE = """
CREATE TABLE IF NOT EXISTS spill_snapshots (
    name TEXT NOT NULL, part INTEGER NOT NULL, key BLOB NOT NULL, last_offset INTEGER NOT NULL, state BLOB NOT NULL,
    PRIMARY KEY (name, part, key)
)"""
_FORMAT = Format("snapshots", 1, [_TABLE])
_LOAD = "SELECT last_offset, state FROM spill_snapshots WHERE name = ? AND part = ? AND key = ?"
_NEWEST = "SELECT max(last_offset) FROM spill_snapshots WHERE name = ? AND part = ?"
# The condition keeps an owner that has not yet heard of its loss from overwriting its successor's work.
_SAVE = """
INSERT INTO spill_snapshots VALUES (?, ?, ?, ?, ?) ON CONFLICT (name, part, key)
DO UPDATE SET last_offset = excluded.last_offset, state = excluded.state WHERE excluded.last_offset > last_offset"""


class SqliteSnapshotStore(SqliteStore):
    """A `SnapshotStore` in an SQLite file.

    Args:
        path: The file, which is made if it is missing.
        name: Names these snapshots in the file. Each pair of a topic and a fold needs a name of its own.
    """

    def __init__(self, path: str | os.PathLike[str], name: str = "snapshots") -> None:
        self._database = Database(path, _FORMAT)
        self._name = name

    def load(self, partition: int, key: bytes) -> tuple[int, bytes] | None:
        """Return a key's snapshot, or None. See `SnapshotStore.load`."""
        with self._database.transaction(write=False) as sql:
            row = sql.execute(_LOAD, (self._name, plain_integer(partition), key)).fetchone()
        if row is None:
            return None
        offset, state = row
        # SQLite takes a column's type as a hint, so another program may have put anything there.
        if not (isinstance(offset, int) and isinstance(state, bytes)):
            raise StoreError(
                f"{self._database.path}: partition {partition}: the snapshot of key {key!r:.80} is damaged"
            )
        return offset, state

    def newest_offset(self, partition: int) -> int | None:
        """Return the highest offset of any snapshot of a partition, or None if it has none.

        Args:
            partition: The partition's number.
        """
        with self._database.transaction(write=False) as sql:
            (offset,) = sql.execute(_NEWEST, (self._name, plain_integer(partition))).fetchone()
        if not isinstance(offset, int | None):
            raise StoreError(f"{self._database.path}: partition {partition}: a snapshot is damaged")
        return offset

    def save(self, partition: int, snapshots: Mapping[bytes, tuple[int, bytes]]) -> None:
        """Store snapshots durably, all or none. See `SnapshotStore.save`."""
        partition = plain_integer(partition)
        with self._database.transaction() as sql:
            rows = (
                (self._name, partition, key, plain_integer(offset), state) for key, (offset, state) in snapshots.items()
            )
            sql.executemany(_SAVE, rows)
