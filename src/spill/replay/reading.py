"""A spill as decoded records, one by one or in columns."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from spill.errors import SpillError, UsageError
from spill.records._elements import ElementStream
from spill.records.decoder import Record, Watermark, WatermarkStatus
from spill.records.forms._columns import Columns, ColumnStream
from spill.records.forms._objects import ValueStream
from spill.records.gate import Gates
from spill.records.spec import GateSpec
from spill.records.types import RECORDS, Type
from spill.replay._iterators import GuardedGenerator
from spill.replay.drainer import check_positive, check_state
from spill.scan.bundles import Channel, feed_bundle
from spill.sources.spills.channels import SpillBundle
from spill.sources.spills.gates import resolve_spill_gates
from spill.store.state import FetchedChannelState

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BATCH_BYTES = 8 << 20
_DTYPES = {
    "boolean": "b1", "byte": "i1", "tinyint": "i1", "short": "i2", "smallint": "i2", "int": "i4", "enum": "i4",
    "long": "i8", "bigint": "i8", "float": "f4", "double": "f8",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Batch:
    """Records of one gate, each channel's in order. The caller owns the arrays.

    `columns` has the top-level fields by name, or by index where they have none. Numbers and booleans are typed
    arrays, masked if the type allows nulls; all else is objects. Missing `timestamps` are masked. `row_kinds`
    counts from 0: insert, update before, update after, delete.
    """

    gate: int
    channels: "NDArray[Any]"
    timestamps: "NDArray[Any]"
    row_kinds: "NDArray[Any]"
    columns: "dict[int | str, NDArray[Any]]"

    def __len__(self) -> int:
        return len(self.channels)


def read_records(state: FetchedChannelState, gates: Gates | None = None, *, watermarks: bool = False) -> Iterator[Any]:
    """Yield each `Record`, and with `watermarks` each `Watermark` and `WatermarkStatus` too.

    `gates` is for a spill whose manifest has no types. An error is raised after the records before it.
    """
    gate_of = _typed_gates(state, gates)
    control = (Watermark, WatermarkStatus) if watermarks else (None, None)
    found: list[Any] = []

    def open_stream(channel: Channel) -> ValueStream:
        return ValueStream(gate_of(channel[0]).plan, found, *channel, Record, *control)

    return GuardedGenerator(_drain(state, open_stream, found))


def read_batches(state: FetchedChannelState, gates: Gates | None = None, *, batch_size: int = 65536) -> Iterator[Batch]:
    """Yield the records as NumPy columns: at most `batch_size` rows, and about 8 MiB, at a time.

    An error is raised after the records before it.
    """
    check_positive("batch_size", batch_size)
    gate_of = _typed_gates(state, gates)
    found: list[Batch] = []
    builders: list[Columns] = []

    @cache
    def columns_of(number: int) -> Columns:
        builders.append(_columns(number, gate_of(number), batch_size, found.append))
        return builders[-1]

    return GuardedGenerator(
        _drain(state, lambda channel: ColumnStream(columns_of(channel[0]), channel[1]), found, builders)
    )


def _typed_gates(state: FetchedChannelState, given: Gates | None) -> Callable[[int], GateSpec]:
    check_state(state)
    gates = resolve_spill_gates(state, given)

    def gate_of(number: int) -> GateSpec:
        if number not in gates:
            raise UsageError(f"the spill does not say what type gate {number} has: give it in `gates`")
        return gates[number]

    return gate_of


def _drain(
    state: FetchedChannelState,
    open_stream: Callable[[Channel], ElementStream],
    found: list[Any],
    builders: Iterable[Columns] = (),
) -> Generator[Any, None, None]:
    """The streams append to `found`, and so do `builders` when they are flushed."""

    def rest() -> list[Any]:
        for builder in builders:
            builder.flush()
        return found

    pieces = feed_bundle(SpillBundle(state), open_stream)
    while True:
        try:
            next(pieces)
        except StopIteration:
            break
        except (SpillError, OSError) as error:
            # What came before a failure is sound. A `TimeoutError` from a signal names no file, and must not wait.
            if isinstance(error, SpillError) or error.filename:
                yield from rest()
            raise
        yield from found
        found.clear()
    yield from rest()


def _columns(number: int, gate: GateSpec, batch_size: int, emit: Callable[[Batch], None]) -> Columns:
    import numpy as np

    root = gate.value_type
    fields: tuple[Type, ...] = root.fields if root.kind in RECORDS else (root,)
    labels: list[int | str] = [*(root.names or range(len(fields)))]
    dtypes = [_DTYPES.get(field.kind) for field in fields]
    nullable = root.kind in ("row", "pojo", "sql")

    def finish(
        rows: int, channels: bytearray, times: bytearray, kinds: bytearray, values: list[Any], nulls: list[bytearray]
    ) -> None:
        columns: dict[int | str, NDArray[Any]] = {}
        for label, dtype, data, marks in zip(labels, dtypes, values, nulls, strict=True):
            column = np.frombuffer(data, dtype, rows) if dtype else np.fromiter(data, object, rows)
            columns[label] = (
                np.ma.MaskedArray(column, np.frombuffer(marks, bool, rows)) if dtype and nullable else column
            )
        timestamps = np.frombuffer(times, "i8", rows)
        masked = np.ma.MaskedArray(timestamps, timestamps == np.iinfo("i8").min)
        emit(Batch(number, np.frombuffer(channels, "i4", rows), masked, np.frombuffer(kinds, "u1", rows), columns))

    widths = bytes(int(dtype[1]) if dtype else 0 for dtype in dtypes)
    most_rows = max(1, min(batch_size, _BATCH_BYTES // (13 + 9 * len(fields))))
    return Columns(gate.plan, widths, most_rows, _BATCH_BYTES, finish)
