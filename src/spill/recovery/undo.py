"""Undo: rolls a table back to a checkpoint, so that replayed records are not aggregated twice.

A key's first change after the checkpoint shows its row at the checkpoint. What an undo writes lands later in the
changelog and so is never a first change, which makes it safe to run again.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from spill.errors import StoreError, UsageError
from spill.records.keys import owner_of
from spill.recovery.markers import Marker, check_owner, new_marker, offset_in, parse_markers
from spill.recovery.stores import Bucket, Change, TableStore
from spill.runtime.callbacks import require_sync, sync_result

log = logging.getLogger("spill")

_TOOL = "undo"
_KINDS = ("insert", "update_before", "update_after", "delete", "gap")
_METHODS = ("buckets", "offsets", "poll", "overwrite", "delete", "flush", "identity", "partition_identities")
_ITERATED = ("buckets", "poll")


class _Mark(NamedTuple):
    subtask: int
    parallelism: int
    bucket_count: int
    offsets: dict[Bucket, int]
    # Identities, which a marker lacks if its release or its store had none.
    table: str | None
    partitions: dict[str, str]


class Undo:
    """Rolls this subtask's buckets back at once, to `markers`: those of all subtasks of the restored checkpoint.

    Each bucket has one owner, and only the owner may write to it. Since a subtask has no `Undo` before its buckets
    are undone, a late undo cannot erase new writes. With no markers nothing is undone, so a new job stores a first
    `marker()` before it writes. A writer of only some `columns` restores only those. `undone` counts the keys.
    The markers of another table are refused, if the store has an `identity()`.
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
    ) -> None:
        if isinstance(columns, str):
            raise UsageError("columns is a list of names")
        for name in _METHODS:
            if callable(method := getattr(store, name, None)):
                require_sync(f"the store's {name}", method, generator=name in _ITERATED)
        self._store = store
        self._subtask, self._parallelism = check_owner(subtask, parallelism)
        self._keys = list(store.key_columns)
        self._columns = None if columns is None else [name for name in columns if name not in self._keys]
        self._timeout = timeout
        self.undone = 0
        marks = parse_markers(markers, _TOOL, _parse)
        self._table = self._identity()
        if marks:
            self._check_marks(marks)
            partitions = self._partitions()
            # Every range is checked before the first write, so that an impossible undo changes nothing.
            ranges = self._ranges(marks, partitions)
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
        """Whether this subtask writes to a bucket, or to that number's in any partition. They go as key groups do."""
        number = bucket.number if isinstance(bucket, Bucket) else bucket
        return owner_of(number, self._parallelism, self._store.bucket_count) == self._subtask

    def marker(self) -> Marker:
        """For this subtask's checkpoint. It flushes the store; no write to the owned buckets may run beside it."""
        self._call("flush")
        partitions = self._partitions()
        offsets = [[*bucket, self._call("offsets", bucket)[1]] for bucket in self._owned()]
        partitions = self._check_not_replaced(partitions)
        identities = {"table": self._table, "partitions": partitions}
        return new_marker(
            _TOOL,
            subtask=self._subtask,
            parallelism=self._parallelism,
            bucket_count=self._store.bucket_count,
            offsets=offsets,
            **{field: value for field, value in identities.items() if value},
        )

    def _call(self, method: str, *arguments: object) -> Any:
        return sync_result(f"the store's {method}", getattr(self._store, method)(*arguments), generator=True)

    def _identity(self) -> str | None:
        if not callable(getattr(self._store, "identity", None)):
            return None
        return _identity_in(self._call("identity"))

    def _partitions(self) -> dict[str, str]:
        if not callable(getattr(self._store, "partition_identities", None)):
            return {}
        return {name: _identity_in(found) for name, found in self._call("partition_identities").items()}

    def _check_not_replaced(self, before: dict[str, str]) -> dict[str, str]:
        """Return the partitions' identities, if what was read since `before` was of the same changelogs."""
        if self._identity() != self._table:
            raise StoreError("the table was replaced while it was in use")
        partitions = self._partitions()
        for name, identity in partitions.items():
            if before.get(name, identity) != identity:
                raise StoreError(f"partition {name!r} was made anew just now: try again")
        return partitions

    def _owned(self) -> list[Bucket]:
        return [bucket for bucket in self._call("buckets") if self.owns(bucket)]

    def _check_marks(self, marks: list[_Mark]) -> None:
        tables = sorted({mark.table for mark in marks if mark.table is not None})
        if len(tables) > 1:
            raise UsageError(f"the markers are of several tables, such as {tables[0]!r:.80} and {tables[1]!r:.80}")
        if tables and self._table not in (None, tables[0]):
            raise StoreError(
                f"the markers are of another table, or of one that has since been made anew: "
                f"its identity is {tables[0]!r:.80}, and this table's is {self._table!r:.80}"
            )
        # Without one of them, its buckets would pass for those of a new partition, and be emptied.
        if sorted(mark[:2] for mark in marks) != [(subtask, len(marks)) for subtask in range(len(marks))]:
            found = ", ".join(f"{mark.subtask} of {mark.parallelism}" for mark in marks[:20])
            raise UsageError(f"undo needs the marker of each old subtask once, and got those of {found}")
        if any(mark.bucket_count != self._store.bucket_count for mark in marks):
            raise StoreError(
                f"the table has {self._store.bucket_count} buckets, and had another count at the checkpoint"
            )

    def _ranges(self, marks: list[_Mark], partitions: dict[str, str]) -> list[tuple[Bucket, int, int]]:
        starts = {bucket: offset for mark in marks for bucket, offset in mark.offsets.items()}
        owned = self._owned()
        if starts and owned and {b.partition is None for b in starts}.isdisjoint(b.partition is None for b in owned):
            raise StoreError("the markers are of another table: only one of the two has partitions")
        # A partition that was made anew is two: one that is gone, and one that is newer than the checkpoint.
        renewed = {bucket for mark in marks for bucket in _made_anew(mark, partitions)}
        for bucket in (starts.keys() - set(owned)) | renewed:
            if starts[bucket] and self.owns(bucket):
                log.warning("%s was dropped after the checkpoint, and cannot be brought back", bucket)
        ranges = []
        for bucket in owned:
            start = 0 if bucket in renewed else starts.get(bucket, 0)
            first, end = self._call("offsets", bucket)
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
                if (offset := offset + 1) == end:
                    return
            if changes:
                deadline = time.monotonic() + self._timeout
            elif time.monotonic() >= deadline:
                raise StoreError(
                    f"{bucket} stayed silent for {self._timeout:g} s at offset {offset}, before its end at {end}"
                )


def _parse(marker: Mapping[str, Any]) -> _Mark:
    offsets = {
        Bucket(partition, offset_in(number)): offset_in(offset) for partition, number, offset in marker["offsets"]
    }
    table = _identity_in(marker["table"]) if "table" in marker else None
    partitions = {name: _identity_in(found) for name, found in marker.get("partitions", {}).items()}
    subtask, parallelism = offset_in(marker["subtask"]), offset_in(marker["parallelism"])
    return _Mark(subtask, parallelism, marker["bucket_count"], offsets, table, partitions)


def _identity_in(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"an identity is a str that is not empty, not {value!r:.40}")
    return value


def _made_anew(mark: _Mark, partitions: dict[str, str]) -> list[Bucket]:
    names = {name for name, identity in mark.partitions.items() if partitions.get(name, identity) != identity}
    return [bucket for bucket in mark.offsets if bucket.partition in names]
