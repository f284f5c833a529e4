"""Records as NumPy columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from spill.records._nodes import Format, Kind
from spill.records._plan import Plan
from spill.records.forms._columns import Columns
from spill.records.nodes import GUARDS, Node, members_of, node_of, unguarded
from spill.records.types.base import LogicalType
from spill.records.types.structs import StructType

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BATCH_BYTES = 8 << 20
# A record's channel, timestamp and row kind; and the most for a field, with its null mark.
_RECORD_BYTES, _FIELD_BYTES = 4 + 8 + 1, 8 + 1
_DTYPE_KINDS = {Format.INTEGER: "i", Format.REAL: "f", Format.BOOLEAN: "b"}


@dataclass(frozen=True, slots=True)
class Batch:
    """Records of one gate as columns, each channel's in order. The caller owns the arrays.

    Attributes:
        gate: The number of the gate that the records belong to.
        channels: Each record's channel.
        timestamps: Each record's timestamp in milliseconds, masked where it has none.
        row_kinds: Each record's kind, counted from 0: insert, update before, update after, delete.
        columns: The top-level fields by name, or by index where they have none. Numbers and booleans are typed
            arrays, masked if the type allows nulls. All other fields are arrays of objects.
    """

    gate: int
    channels: "NDArray[Any]"
    timestamps: "NDArray[Any]"
    row_kinds: "NDArray[Any]"
    columns: "dict[int | str, NDArray[Any]]"

    def __len__(self) -> int:
        return len(self.channels)


def batch_builder(
    number: int, root: LogicalType, plan: Plan, batch_size: int, emit: Callable[[Batch], None]
) -> Columns:
    """The form that gathers the records of gate `number`, and gives them to `emit` in batches."""
    import numpy as np

    struct = root if isinstance(root, StructType) else None
    whole = node_of(root.layout(), "")
    fields = members_of(unguarded(whole)) if struct else [whole]
    labels: list[int | str] = list((struct and unguarded(whole).labels) or range(len(fields)))
    dtypes = [_dtype(unguarded(field) if struct else field) for field in fields]
    may_all_be_null = whole.kind != Kind.STRUCT and struct is not None
    nullable = [may_all_be_null or field.kind in GUARDS for field in fields]

    def finish(
        rows: int, channels: bytearray, times: bytearray, kinds: bytearray, values: list[Any], nulls: list[bytearray]
    ) -> None:
        columns: dict[int | str, NDArray[Any]] = {}
        for label, dtype, is_masked, data, marks in zip(labels, dtypes, nullable, values, nulls, strict=True):
            if dtype is None:
                columns[label] = np.fromiter(data, object, rows)
            elif is_masked:
                columns[label] = np.ma.MaskedArray(np.frombuffer(data, dtype, rows), np.frombuffer(marks, bool, rows))
            else:
                columns[label] = np.frombuffer(data, dtype, rows)
        timestamps = np.frombuffer(times, "i8", rows)
        masked = np.ma.MaskedArray(timestamps, timestamps == np.iinfo("i8").min)
        emit(Batch(number, np.frombuffer(channels, "i4", rows), masked, np.frombuffer(kinds, "u1", rows), columns))

    widths = bytes(np.dtype(dtype).itemsize if dtype else 0 for dtype in dtypes)
    most_rows = max(1, min(batch_size, _BATCH_BYTES // (_RECORD_BYTES + _FIELD_BYTES * len(fields))))
    return Columns(plan, struct is not None, widths, most_rows, _BATCH_BYTES, finish)


def _dtype(field: Node) -> str | None:
    """None for a field whose values stay Python objects."""
    if field.kind == Kind.FIXED and field.format in _DTYPE_KINDS and not field.converter:
        return f"{_DTYPE_KINDS[field.format]}{field.width}"
    return None
