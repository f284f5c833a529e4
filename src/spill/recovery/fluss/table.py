"""Undo on a Fluss primary-key table.

pyfluss has no overwrite mode, so on an aggregation table an overwrite is a delete and then a write. Each of Fluss's
aggregate functions takes the first value as it is, and a delete of some columns sets them to null. A crash between
the two is harmless: both lie after the key's first change, which is all that the next undo looks at.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

from spill.arguments import plain_integer
from spill.errors import UnsupportedError
from spill.recovery.fluss.changelog import Changelog
from spill.recovery.fluss.client import Client
from spill.recovery.fluss.writes import Writes
from spill.recovery.stores import Bucket, Change, Row

if TYPE_CHECKING:
    import fluss

_NANOSECONDS = re.compile(r"\btimestamp(_ltz)?\([789]\)", re.IGNORECASE)


class FlussTableStore:
    """A `TableStore` on a Fluss primary-key table. One thread uses it at a time.

    Args:
        config: pyfluss's settings, with at least "bootstrap.servers".
        table: The table's name, as "database.table".
        timeout: The most seconds that a request may take.

    Raises:
        UnsupportedError: An undo would be wrong on this table. The message names the option or the column.
    """

    def __init__(self, config: Mapping[str, str], table: str, *, timeout: float = 30.0) -> None:
        self._client = client = Client(config, table, timeout)
        try:
            self._table = client.open_table()
            self._info = info = self._table.get_table_info()
            if obstacle := _obstacle(info):
                raise UnsupportedError(f"{client.name} cannot be undone: {obstacle}")
        except BaseException:
            client.close()
            raise
        self._aggregates = "table.merge-engine" in info.get_properties()
        self._key_columns = tuple(info.get_primary_keys())
        self._all_columns = frozenset(info.get_column_names())
        self._writer: tuple[frozenset[str], fluss.UpsertWriter] | None = None
        self._writes = Writes(client)
        self._changelog: Changelog | None = None

    @property
    def key_columns(self) -> Sequence[str]:
        """The names of the primary key's columns."""
        return self._key_columns

    @property
    def bucket_count(self) -> int:
        """The number of buckets in each partition."""
        return self._info.num_buckets

    def identity(self) -> str:
        """Return the table's id and the time of its creation, which differ for a table that is made anew."""
        return self._client.check_table(self._info)

    def partition_identities(self) -> Mapping[str, str]:
        """Return each partition's id by its name. The id changes if the partition is made anew."""
        self._changelog = None  # it may be that of an earlier partition of the same name
        partitions = self._client.partition_ids() if self._info.is_partitioned() else {}
        return {name: str(number) for name, number in partitions.items()}

    def buckets(self) -> Sequence[Bucket]:
        """Return every bucket of every partition."""
        partitions = sorted(self._client.partition_ids()) if self._info.is_partitioned() else [None]
        return [Bucket(partition, number) for partition in partitions for number in range(self.bucket_count)]

    def offsets(self, bucket: Bucket) -> tuple[int, int]:
        """Return a changelog's first offset, and the one past its last. See `TableStore.offsets`."""
        partition, number = bucket
        firsts = self._client.first_offsets(partition, [number])
        ends = self._client.end_offsets(partition, [number])
        return firsts[number], ends[number]

    def poll(self, bucket: Bucket, offset: int, timeout: float) -> Sequence[Change]:
        """Return some of a changelog's changes. See `TableStore.poll`."""
        # It is put back only after a success, since a failure may leave its scanner anywhere.
        changelog, self._changelog = self._changelog, None
        if changelog is None or (changelog.bucket, changelog.offset) != (bucket, offset):
            changelog = Changelog(self._client, self._table, bucket, plain_integer(offset))
        changes = changelog.poll(timeout)
        self._changelog = changelog
        return changes

    def overwrite(self, row: Row) -> None:
        """Set some columns of a row, by the next flush. See `TableStore.overwrite`."""
        writer = self._writer_of(list(row))
        if self._aggregates:
            self._writes.send(writer.delete, self._key(row))
        self._writes.send(writer.upsert, row)

    def delete(self, key: Row, columns: Sequence[str] | None) -> None:
        """Delete a row or some of its values, by the next flush. See `TableStore.delete`."""
        self._writes.send(self._writer_of(columns).delete, self._key(key))

    def flush(self) -> None:
        """Return once all writes are durable, or raise the error of one that failed."""
        self._writes.flush()

    def close(self) -> None:
        """Disconnect. Safe to repeat. Only `flush` tells whether the writes succeeded."""
        self._changelog = None
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _key(self, row: Row) -> dict[str, object]:
        return {column: row[column] for column in self._key_columns}

    def _writer_of(self, columns: Sequence[str] | None) -> fluss.UpsertWriter:
        wanted = self._all_columns if columns is None else frozenset((*self._key_columns, *columns))
        if self._writer is None or self._writer[0] != wanted:
            self.flush()  # pyfluss cannot put writes of different columns in one batch
            upsert = self._table.new_upsert()
            if wanted != self._all_columns:
                upsert = self._client.call_sync("write", lambda: upsert.partial_update_by_name(sorted(wanted)))
            self._writer = wanted, self._client.call_sync("write", upsert.create_writer)
        return self._writer[1]


def _obstacle(info: fluss.TableInfo) -> str | None:
    """Why undo would go wrong on this table, mostly without an error."""
    options = {name: value.lower() for name, value in info.get_properties().items()}
    engine = options.get("table.merge-engine")
    image = options.get("table.changelog.image", "full")
    deletes = options.get("table.delete.behavior", "ignore" if engine else "allow")
    schema = info.get_schema()
    if not info.has_primary_key():
        return "it has no primary key"
    if engine not in (None, "aggregation"):
        return f"'table.merge-engine' is {engine!r}, under which an old row cannot be written back"
    if image != "full":
        return f"'table.changelog.image' is {image!r}, so its changelog lacks the old rows; it must be 'full'"
    if deletes != "allow":
        return f"'table.delete.behavior' is {deletes!r}, but undo has to delete rows; it must be 'allow'"
    if generated := schema.get_auto_increment_columns():
        return f"column {generated[0]!r} is auto-increment, so its old values cannot be written back"
    for column, kind in schema.get_columns():
        if _NANOSECONDS.search(kind):
            return f"column {column!r} is {kind}, and pyfluss would cut its values to microseconds"
    return None
