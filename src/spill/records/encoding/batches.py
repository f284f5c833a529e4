"""What users give as a batch of records, and where a partitioner sends each."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

from spill.errors import UsageError
from spill.records.encoding._batches import Partition, encode_all
from spill.records.encoding._supplies import ArrowSupply, ArrowTimes, ListedTimes, ObjectSupply, Supply, Times
from spill.records.forms.arrow._importing import is_arrow
from spill.records.forms.arrow.binding import bind_table, bind_times
from spill.records.forms.arrow.producers import chunks_of
from spill.records.keys import check_parallelism
from spill.records.owners import Owners, Ownership
from spill.records.spec import GateSpec


def supply_of(spec: GateSpec, records: Any, timestamps: Any, row_kind: str) -> Supply:
    time_column = timestamps if isinstance(timestamps, str) else None
    times = None if timestamps is None or time_column is not None else _times_of(timestamps)
    if is_arrow(records):
        chunks = chunks_of(records)
        table = bind_table(spec.value_type, chunks.type, time_column)
        if (times and table.timestamp >= 0) or (row_kind != "insert" and table.row_kind >= 0):
            raise UsageError("the Arrow data has its own _timestamp or _row_kind: give either that, or the argument")
        return ArrowSupply(spec.plan, times, row_kind, chunks, table)
    if not _is_listing(records):
        raise UsageError(f"records are Arrow data, or an iterable of values, not {records!r:.80}")
    if time_column is not None:
        raise UsageError("`timestamps=` can name a column only of Arrow data")
    return ObjectSupply(spec.plan, times, row_kind, records)


def _is_listing(given: object) -> bool:
    return type(given) is list or (isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping))


def _times_of(timestamps: Any) -> Times:
    if is_arrow(timestamps):
        chunks = chunks_of(timestamps)
        return ArrowTimes(chunks, bind_times(chunks.type))
    if not _is_listing(timestamps):
        raise UsageError(f"`timestamps=` has one for each record, or names a column, and is not {timestamps!r:.80}")
    is_numpy_integers = getattr(getattr(timestamps, "dtype", None), "kind", None) in ("i", "u")
    return ListedTimes(timestamps.tolist() if is_numpy_integers else timestamps)  # which gives None for a masked one


def partition(
    spec: GateSpec, supply: Supply, parallelism: int, max_parallelism: int, owners: Owners | None
) -> list[bytes]:
    if spec.partitioner == "hash":
        if not spec.is_keyed:
            raise UsageError('the gate needs a key to be partitioned, or else the partitioner "rebalance"')
        ownership = Ownership.of(parallelism, max_parallelism, owners)
        groups, table = ownership.max_parallelism, array("i", ownership.table) if ownership.table else None
        return Partition(supply, ownership.parallelism, groups, table, spec.group_of_bytes(groups)).buffers()
    parallelism = check_parallelism("parallelism", parallelism)
    if spec.partitioner == "rebalance":
        return Partition(supply, parallelism, 0, None, None).buffers()
    if spec.partitioner == "broadcast":
        return [encode_all(supply)] * parallelism
    if spec.partitioner == "global":
        return [encode_all(supply)] + [b""] * (parallelism - 1)
    raise UsageError("a forward edge sends all records to the subtask of the sender's own number: use encode_batch")
