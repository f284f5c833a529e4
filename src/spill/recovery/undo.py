"""Undo: rolls a table back to a checkpoint, so that replayed records are not aggregated twice.

A key's first change after the checkpoint shows its row at the checkpoint. What an undo writes lands later in the
changelog and so is never a first change, which makes it safe to run again.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from spill.arguments import argument, plain_integer
from spill.errors import StoreError, UsageError
from spill.records.keys import owner_of
from spill.records.owners import RANGES, NewOwners, Owners, Ownership, table_in
from spill.recovery.markers import Marker, check_owner, new_marker, parse_markers, whole_number
from spill.recovery.stores import Bucket, Change, TableStore, require_sync_methods
from spill.runtime.callbacks import sync_result
from spill.store.manifest import owners_checksum

log = logging.getLogger("spill")

_TOOL = "undo"
_KINDS = ("insert", "update_before", "update_after", "delete", "gap")
_METHODS = ("buckets", "offsets", "poll", "overwrite", "delete", "flush", "identity", "partition_identities")
_ITERATED = ("buckets", "poll")


class _TableMarker(NamedTuple):
    subtask: int
    parallelism: int
    bucket_count: int
    offsets: dict[Bucket, int]
    # Identities, which a marker lacks if its release or its store had none.
    table: str | None
    partitions: dict[str, str]
    # The checksum of the table of owners, which only version 2 has.
    owners: str | None


class Undo:
    """Rolls a table back to a checkpoint, so that replayed records are not aggregated twice.

    Making one undoes this subtask's buckets at once. Each bucket has one owner, and only the owner may write to it.
    Since a subtask has no `Undo` before its buckets are undone, a late undo cannot erase new writes.

    Args:
        store: The table. It stays the caller's to close.
        markers: The markers of all subtasks of the restored checkpoint. With none, nothing is undone, so a new job
            stores a first `marker()` before it writes.
        subtask: This subtask's index. If it is not given, this subtask owns all buckets.
        parallelism: The number of subtasks. Give it together with `subtask`.
        columns: The columns to restore, for a job that writes only some. By default, all.
        timeout: The most seconds that a changelog may stay silent before its end.
        owners: The subtask of each bucket, as a list or a dict. It may differ from the table that the markers were
            taken under. The default is Flink's ranges, which after a table must be asked for with "ranges".

    Attributes:
        undone: The number of keys that were rolled back.

    Raises:
        StoreError: The markers are of another table, or a changelog no longer holds what they need.
    """

    def __init__(
        self,
        store: TableStore,
        markers: Iterable[Mapping[str, Any]] = (),
        *,
        subtask: int | None = None,
        parallelism: int | None = None,
        columns: Sequence[str] | None = None,
        timeout: float = 30.0,
        owners: NewOwners | None = None,
    ) -> None:
        if isinstance(columns, str):
            raise UsageError("columns is a list of names")
        require_sync_methods(store, _METHODS, iterated=_ITERATED)
        self._store = store
        table = table_in(owners)
        self._subtask, self._parallelism = check_owner(subtask, parallelism, table)
        self._owners = None if table is None else _checked_owners(table, self._parallelism, self._bucket_count())
        self._keys = list(store.key_columns)
        self._columns = None if columns is None else [name for name in columns if name not in self._keys]
        self._timeout = timeout
        self.undone = 0
        parsed = parse_markers(markers, _TOOL, _parse)
        if owners is None and self._parallelism > 1 and any(marker.owners for marker in parsed):
            raise UsageError(
                "the markers were taken under a table of owners, and an undo by other owners would erase sound writes: "
                f"give the job's table with `owners=`, or Flink's ranges with {argument('owners', RANGES)}"
            )
        self._table = self._identity()
        if parsed:
            self._check_markers(parsed)
            partitions = self._partition_identities()
            # Every range is checked before the first write, so that an impossible undo changes nothing.
            ranges = self._ranges(parsed, partitions)
            try:
                for bucket, start, end in ranges:
                    self._undo(bucket, start, end)
                self._call("flush")
            except BaseException:
                # Writes that stayed in the store's buffer could land after a later undo, and erase newer ones.
                with suppress(StoreError):
                    self._call("flush")
                raise
            self._check_not_replaced(partitions)

    def owns(self, bucket: Bucket | int) -> bool:
        """Return whether this subtask writes to a bucket. Buckets are shared out as key groups are.

        Args:
            bucket: A bucket, or its number, which has the same owner in every partition.
        """
        number = plain_integer(bucket.number if isinstance(bucket, Bucket) else bucket)
        if self._owners is None:
            return owner_of(number, self._parallelism, self._bucket_count()) == self._subtask
        return 0 <= number < len(self._owners) and self._owners[number] == self._subtask

    def marker(self) -> Marker:
        """Flush the store, and return a small dict, fit for JSON, to keep in this subtask's checkpoint.

        No write to this subtask's buckets may run at the same time.
        """
        self._call("flush")
        partitions = self._partition_identities()
        offsets = []
        for bucket in self._owned():
            _, end = self._offsets(bucket)
            offsets.append([bucket.partition, plain_integer(bucket.number), end])
        partitions = self._check_not_replaced(partitions)
        identities = {"table": self._table, "partitions": partitions, "owners": owners_checksum(self._owners)}
        return new_marker(
            _TOOL,
            1 if self._owners is None else 2,
            subtask=self._subtask,
            parallelism=self._parallelism,
            bucket_count=self._bucket_count(),
            offsets=offsets,
            **{field: value for field, value in identities.items() if value},
        )

    def _call(self, method: str, *arguments: object) -> Any:
        return sync_result(f"the store's {method}", getattr(self._store, method)(*arguments), generator=True)

    def _bucket_count(self) -> int:
        return plain_integer(self._store.bucket_count)

    def _offsets(self, bucket: Bucket) -> tuple[int, int]:
        first, end = self._call("offsets", bucket)
        return plain_integer(first), plain_integer(end)

    def _identity(self) -> str | None:
        if not callable(getattr(self._store, "identity", None)):
            return None
        return _checked_identity(self._call("identity"))

    def _partition_identities(self) -> dict[str, str]:
        if not callable(getattr(self._store, "partition_identities", None)):
            return {}
        return {name: _checked_identity(found) for name, found in self._call("partition_identities").items()}

    def _check_not_replaced(self, before: dict[str, str]) -> dict[str, str]:
        """Return the partitions' identities, if what was read since `before` was of the same changelogs."""
        if self._identity() != self._table:
            raise StoreError("the table was replaced while it was in use")
        partitions = self._partition_identities()
        for name, identity in partitions.items():
            if before.get(name, identity) != identity:
                raise StoreError(f"partition {name!r} was made anew just now: try again")
        return partitions

    def _owned(self) -> list[Bucket]:
        return [bucket for bucket in self._call("buckets") if self.owns(bucket)]

    def _check_markers(self, markers: list[_TableMarker]) -> None:
        tables = sorted({marker.table for marker in markers if marker.table is not None})
        if len(tables) > 1:
            raise UsageError(f"the markers are of several tables, such as {tables[0]!r:.80} and {tables[1]!r:.80}")
        if tables and self._table not in (None, tables[0]):
            raise StoreError(
                f"the markers are of another table, or of one that has since been made anew: "
                f"its identity is {tables[0]!r:.80}, and this table's is {self._table!r:.80}"
            )
        # Without one of them, its buckets would pass for those of a new partition, and be emptied.
        owners = sorted((marker.subtask, marker.parallelism) for marker in markers)
        if owners != [(subtask, len(markers)) for subtask in range(len(markers))]:
            found = ", ".join(f"{marker.subtask} of {marker.parallelism}" for marker in markers[:20])
            raise UsageError(f"undo needs the marker of each old subtask once, and got those of {found}")
        if len({marker.owners for marker in markers}) > 1:
            raise UsageError("the markers were taken under different `owners=`, so some buckets may be in none of them")
        if any(marker.bucket_count != self._store.bucket_count for marker in markers):
            raise StoreError(
                f"the table has {self._store.bucket_count} buckets, and had another count at the checkpoint"
            )

    def _ranges(self, markers: list[_TableMarker], partitions: dict[str, str]) -> list[tuple[Bucket, int, int]]:
        starts = {bucket: offset for marker in markers for bucket, offset in marker.offsets.items()}
        owned = self._owned()
        was_partitioned = {bucket.partition is not None for bucket in starts}
        is_partitioned = {bucket.partition is not None for bucket in owned}
        if starts and owned and was_partitioned.isdisjoint(is_partitioned):
            raise StoreError("the markers are of another table: only one of the two has partitions")
        # A partition that was made anew is two: one that is gone, and one that is newer than the checkpoint.
        renewed = {bucket for marker in markers for bucket in _made_anew(marker, partitions)}
        for bucket in (starts.keys() - set(owned)) | renewed:
            if starts[bucket] and self.owns(bucket):
                log.warning("%s was dropped after the checkpoint, and cannot be brought back", bucket)
        ranges = []
        for bucket in owned:
            start = 0 if bucket in renewed else starts.get(bucket, 0)
            first, end = self._offsets(bucket)
            if start > end:
                raise StoreError(
                    f"{bucket} ends at offset {end}, before the checkpoint's {start}: is it the same table?"
                )
            if start < first:
                raise StoreError(f"the changelog of {bucket} no longer holds offset {start}: it starts at {first}")
            if start < end:
                ranges.append((bucket, start, end))
        return ranges

    def _undo(self, bucket: Bucket, start: int, end: int) -> None:
        seen = set()
        for change in self._changes(bucket, start, end):
            if change.kind in ("update_after", "gap"):
                continue
            key = tuple(change.row[name] for name in self._keys)
            if key in seen:
                continue
            seen.add(key)
            self.undone += 1
            if unknown := set(self._columns or ()) - change.row.keys():
                raise UsageError(f"the table has no column {min(unknown)!r}")
            if change.kind == "insert":
                self._call("delete", dict(zip(self._keys, key, strict=True)), self._columns)
            elif self._columns is None:
                self._call("overwrite", change.row)
            else:
                self._call("overwrite", {name: change.row[name] for name in (*self._keys, *self._columns)})

    def _changes(self, bucket: Bucket, offset: int, end: int) -> Iterator[Change]:
        deadline = time.monotonic() + self._timeout
        while offset < end:
            polled = self._call("poll", bucket, offset, max(0, deadline - time.monotonic()))
            changes = [change for change in polled if offset <= change.offset]
            for change in changes:
                if change.offset != offset or change.kind not in _KINDS:
                    found = f"{change.kind!r} at {change.offset}"
                    raise StoreError(f"the changelog of {bucket} gave {found}, where a change at {offset} was due")
                yield change
                offset += 1
                if offset == end:
                    return
            if changes:
                deadline = time.monotonic() + self._timeout
            elif time.monotonic() >= deadline:
                raise StoreError(
                    f"{bucket} stayed silent for {self._timeout:g} s at offset {offset}, before its end at {end}"
                )


def _checked_owners(owners: Owners, parallelism: int, buckets: int) -> tuple[int, ...] | None:
    if isinstance(owners, list | tuple | Mapping) and len(owners) != buckets:
        raise UsageError(f"`owners=` has {len(owners)} owners, but the table has {buckets} buckets")
    return Ownership.of(parallelism, buckets, owners).table


def _parse(marker: Mapping[str, Any]) -> _TableMarker:
    offsets = {
        Bucket(partition, whole_number(number)): whole_number(offset) for partition, number, offset in marker["offsets"]
    }
    table = _checked_identity(marker["table"]) if "table" in marker else None
    partitions = {name: _checked_identity(found) for name, found in marker.get("partitions", {}).items()}
    subtask, parallelism = whole_number(marker["subtask"]), whole_number(marker["parallelism"])
    owners = None if marker["version"] == 1 else _checked_identity(marker["owners"])
    return _TableMarker(subtask, parallelism, marker["bucket_count"], offsets, table, partitions, owners)


def _checked_identity(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"an identity is a str that is not empty, not {value!r:.40}")
    return value


def _made_anew(marker: _TableMarker, partitions: dict[str, str]) -> list[Bucket]:
    names = {name for name, identity in marker.partitions.items() if partitions.get(name, identity) != identity}
    return [bucket for bucket in marker.offsets if bucket.partition in names]
