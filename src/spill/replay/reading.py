"""A spill as decoded records, one by one or in columns."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from spill.arguments import check_integer
from spill.errors import SpillError, UsageError
from spill.records.decoder import Record, controls_of
from spill.records.forms._columns import Columns, ColumnStream
from spill.records.forms._objects import ValueStream
from spill.records.forms.arrow._gathering import Gatherer
from spill.records.forms.numpy import Batch, batch_builder
from spill.records.gate import Gates
from spill.records.spec import GateSpec
from spill.replay._iterators import GuardedGenerator
from spill.replay.drainer import check_state
from spill.scan.bundles import Channel, feed_bundle
from spill.sources.spills.channels import SpillBundle
from spill.sources.spills.gates import resolve_spill_gates
from spill.store.state import FetchedChannelState

_MOST_HELD = 48 << 20
_UNCHECKED_BYTES_PER_GATE = 1 << 10


def read_records(state: FetchedChannelState, gates: Gates | None = None, *, watermarks: bool = False) -> Iterator[Any]:
    """Yield each `Record` of a spill, every channel's in order. An error is raised after the records before it.

    Args:
        state: The spill. Keep it open until the first record has been taken.
        gates: The gates, as a list or by number. They take the place of those in the spill's manifest, and are
            needed where that has no types.
        watermarks: Also yield each `Watermark` and `WatermarkStatus`, in its place among the records.
    """
    gate_of = _typed_gates(state, gates)
    found: list[Any] = []

    def open_stream(channel: Channel) -> ValueStream:
        return ValueStream(gate_of(channel[0]).keyless_plan, found, *channel, Record, controls_of(channel, watermarks))

    return GuardedGenerator(drain(feed_bundle(SpillBundle(state), open_stream), found))


def read_batches(state: FetchedChannelState, gates: Gates | None = None, *, batch_size: int = 65536) -> Iterator[Batch]:
    """Yield a spill's records as NumPy columns. An error is raised after the records before it.

    Args:
        state: The spill. Keep it open until the first batch has been taken.
        gates: As for `read_records`.
        batch_size: The most records in a batch. A batch also ends at about 8 MiB, and sooner among many gates.
    """
    batch_size = check_integer("batch_size", batch_size, least=1)
    gate_of = _typed_gates(state, gates)
    found: list[Batch] = []
    builders: list[Columns] = []

    @cache
    def columns_of(number: int) -> Columns:
        gate = gate_of(number)
        builders.append(batch_builder(number, gate.value_type, gate.keyless_plan, batch_size, found.append))
        return builders[-1]

    pieces = feed_bundle(SpillBundle(state), lambda channel: ColumnStream(columns_of(channel[0]), channel[1]))
    return GuardedGenerator(drain(_within_memory(pieces, builders), found, builders))


def _within_memory(pieces: Iterator[int], builders: Sequence[Columns]) -> Iterator[int]:
    """Ends the gates' batches early if they hold too much together."""
    unchecked = 0
    for size in pieces:
        unchecked += size
        if unchecked >= _UNCHECKED_BYTES_PER_GATE * len(builders):
            unchecked = 0
            if len(builders) > 1 and sum(builder.held for builder in builders) > _MOST_HELD:
                for builder in builders:
                    builder.flush()
        yield size


def _typed_gates(state: FetchedChannelState, given: Gates | None) -> Callable[[int], GateSpec]:
    check_state(state)
    gates = resolve_spill_gates(state, given)

    def gate_of(number: int) -> GateSpec:
        if number not in gates:
            raise UsageError(f"the spill does not say what type gate {number} has: give it in `gates`")
        return gates[number]

    return gate_of


def drain(
    pieces: Iterator[int], found: list[Any], builders: Iterable[Columns | Gatherer] = ()
) -> Generator[Any, None, None]:
    """Each step of `pieces` feeds a stream that appends to `found`. So do `builders`, when they are flushed."""

    def rest() -> list[Any]:
        for builder in builders:
            builder.flush()
        return found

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
