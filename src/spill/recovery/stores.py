"""What the tools ask of a store. SQLite fills each protocol, and so does a real server."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from spill.arguments import plain_integer
from spill.runtime.callbacks import require_sync, sync_result

Row = Mapping[str, Any]


class ActionStore(Protocol):
    """Where an `ActionLog` keeps its entries: an append-only log of keys and values, in partitions.

    Offsets rise within a partition, and may have gaps. For the log's methods that end in `_async`, the store must
    accept calls from any thread, one at a time.

    A store may also have `identity() -> str`, which stays the same for this log and differs for any other, even one
    that is made anew under its name. Markers carry it, so that those of another log are refused.

    It may also have `append_many(entries)`, which adds a list of (key, value) pairs, and returns a list with the
    partition and offset of each once all are durable. If it raises, any of them may be stored. Concurrent calls of
    `ActionLog.run_async` then share a commit. It is passed over in a subclass that overrides only `append`.
    """

    def append(self, key: bytes, value: bytes) -> tuple[int, int]:
        """Add an entry, and return its partition and offset only once it is durable.

        Args:
            key: The entry's key.
            value: The entry's value.
        """

    def offsets(self) -> Mapping[int, tuple[int, int]]:
        """Return, for each partition, the first offset that it still holds and the one past its last."""

    def read(self, partition: int, start: int, end: int) -> Iterator[tuple[int, bytes, bytes | None]]:
        """Yield the offset, key and value of every entry in a range, or raise. A value of None is a deletion.

        Args:
            partition: The partition to read.
            start: The first offset to read.
            end: The offset to stop before.
        """

    def trim(self, partition: int, offset: int) -> None:
        """Drop entries that are no longer needed. A store may leave them to its own retention.

        Args:
            partition: The partition to trim.
            offset: The first offset to keep.
        """


class Bucket(NamedTuple):
    """A share of a table's rows, with a changelog of its own.

    Attributes:
        partition: The partition's name, or None in a table without partitions.
        number: The bucket's number in its partition, from 0.
    """

    partition: str | None
    number: int

    def __str__(self) -> str:
        return f"bucket {self.number}" + ("" if self.partition is None else f" of partition {self.partition!r}")


class Change(NamedTuple):
    """One entry of a bucket's changelog.

    Attributes:
        offset: Its place in the changelog.
        kind: "insert", "update_before", "update_after" or "delete". It is "gap" for an offset that the store knows
            to hold no change.
        row: Every column's value by name. It is empty for a gap.
    """

    offset: int
    kind: str
    row: Row


class TableStore(Protocol):
    """The table that an `Undo` rolls back: it has a primary key, and a changelog for each bucket.

    Offsets start at 0, and `poll` skips none.

    A store may also have `identity() -> str`, which stays the same for this table and differs for any other, even one
    that is made anew under its name, and `partition_identities() -> Mapping[str, str]`, the same for each partition
    by name. Markers carry them, so that offsets are never applied to another changelog than their own.
    """

    @property
    def key_columns(self) -> Sequence[str]:
        """The names of the primary key's columns."""

    @property
    def bucket_count(self) -> int:
        """The number of buckets in each partition."""

    def buckets(self) -> Sequence[Bucket]:
        """Return every bucket of every partition."""

    def offsets(self, bucket: Bucket) -> tuple[int, int]:
        """Return the first offset that a changelog still holds, and the one past its last.

        Args:
            bucket: Whose changelog.
        """

    def poll(self, bucket: Bucket, offset: int, timeout: float) -> Sequence[Change]:
        """Return some of a changelog's changes, in order, or none if none comes in time.

        Args:
            bucket: Whose changelog.
            offset: That of the first change to return.
            timeout: The most seconds to wait for a change.
        """

    def overwrite(self, row: Row) -> None:
        """Set some columns of a row without aggregating, and leave the others. It may wait for `flush`.

        Args:
            row: The values by column, with those of the key.
        """

    def delete(self, key: Row, columns: Sequence[str] | None) -> None:
        """Delete a row, or some of its values. It may wait for `flush`.

        Args:
            key: The values of the key's columns.
            columns: None to delete the row. Otherwise these are set to null, and the row goes if all others are.
        """

    def flush(self) -> None:
        """Return once all writes are durable and in the changelog, or raise the error of one that failed."""


class SnapshotStore(Protocol):
    """Where a `HandOff` keeps its states: for each key of each partition, a snapshot.

    A snapshot is a pair: the offset of the last record that was folded, and the state's bytes.

    A store may also have `newest_offset(partition) -> int | None`, the highest offset of any snapshot of the
    partition, or None if it has none. It shows that a consumer group without offsets is not new.

    For the hand-off's methods that end in `_async`, the store must accept calls from any thread, one at a time.
    """

    def load(self, partition: int, key: bytes) -> tuple[int, bytes] | None:
        """Return a key's snapshot, or None if it has none.

        Args:
            partition: The key's partition.
            key: The key.
        """

    def save(self, partition: int, snapshots: Mapping[bytes, tuple[int, bytes]]) -> None:
        """Store snapshots, and return only once all are durable.

        Args:
            partition: The keys' partition.
            snapshots: By key. Each replaces a stored one only if its offset is higher, atomically.
        """


def require_sync_methods(
    store: object, names: Iterable[str], *, iterated: Collection[str] = (), strict: bool = False
) -> None:
    """Check those that the store has. Only with `strict` is an attribute refused that cannot be called."""
    for name in names:
        method = getattr(store, name, None)
        if callable(method) or (strict and hasattr(store, name)):
            require_sync(f"the store's {name}", method, generator=name in iterated)


def offsets_of(store: ActionStore) -> dict[int, tuple[int, int]]:
    held = sync_result("the store's offsets", store.offsets())
    return {plain_integer(number): (plain_integer(first), plain_integer(end)) for number, (first, end) in held.items()}
