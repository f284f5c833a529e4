"""A spill, or one gate of a checkpoint, as a stream of Arrow batches."""

import logging
import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from spill.arguments import check_integer
from spill.errors import SpillError, UsageError
from spill.files.locations import Location
from spill.files.storage import Storage
from spill.flink.graph.edges import Edge
from spill.flink.graph.jar.jar import Jar
from spill.flink.paths import PathMap
from spill.records.forms.arrow._exporting import BuiltArray, schema_capsule
from spill.records.forms.arrow._gathering import ArrowStream, Gatherer
from spill.records.forms.arrow._streams import stream_capsule
from spill.records.forms.arrow.fallbacks import fallbacks_in
from spill.records.forms.arrow.tables import BATCH_SIZE, ArrowBatch, TableLayout, parse_own_columns
from spill.records.gate import Gate, Gates
from spill.records.spec import GateSpec
from spill.replay._iterators import GuardedGenerator
from spill.replay.drainer import check_state
from spill.replay.reading import drain
from spill.scan.bundles import Channel, feed_bundle
from spill.scan.table import ChannelTable
from spill.sources.spills.channels import SpillTable
from spill.sources.spills.gates import resolve_spill_gates
from spill.store.state import FetchedChannelState, files_of

if TYPE_CHECKING:
    from spill.sources.description import Description
    from spill.sources.source import Bookmark

log = logging.getLogger("spill")
# By the first letter of the format.
_FALLBACK_NAMES = {"+": "a list of pairs", "t": "microseconds", "u": "text"}


class _StoredGate(NamedTuple):
    number: int
    spec: GateSpec
    open_channels: Callable[[], AbstractContextManager[ChannelTable]]


class ArrowReader:
    """What `read_arrow` returns: give it to any Arrow library, or iterate over it for each `ArrowBatch`.

    It holds nothing open. Each use reads the records anew from the start, one batch at a time. Iterating raises this
    package's errors, and a library raises its own with their text. Either way the records before one come first.
    """

    def __init__(self, gate: _StoredGate, own: tuple[str, ...], batch_size: int) -> None:
        self._gate = gate
        self._batch_size = batch_size
        self._layout = TableLayout(gate.spec.value_type, own)
        if formats := self._needed_fallbacks():
            self._layout = TableLayout(gate.spec.value_type, own, formats)

    def __iter__(self) -> Iterator[ArrowBatch]:
        return GuardedGenerator(self._read(partial(ArrowBatch, self._gate.number, self._layout.type)))

    def __arrow_c_schema__(self) -> Any:
        return schema_capsule(self._layout.type)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return stream_capsule(self._layout.type, self._read(lambda array: array))

    def _read(self, wrap: Callable[[BuiltArray], Any]) -> Generator[Any, None, None]:
        found: list[Any] = []
        plan = self._gate.spec.keyless_plan
        gatherer = self._layout.gatherer(plan, self._batch_size, lambda array: found.append(wrap(array)))
        with closing(self._feed(gatherer)) as pieces:
            yield from drain(pieces, found, [gatherer])

    def _feed(self, gatherer: Gatherer) -> Generator[int, None, None]:
        def is_wanted(subtask: int, channel: Channel) -> bool:
            return channel[0] == self._gate.number

        def open_stream(subtask: int, channel: Channel) -> ArrowStream | None:
            return ArrowStream(gatherer, subtask, channel[1]) if is_wanted(subtask, channel) else None

        with self._gate.open_channels() as channels:
            for bundle in channels.bundles(is_wanted):
                yield from feed_bundle(bundle, partial(open_stream, bundle.subtask))

    def _needed_fallbacks(self) -> dict[str, str]:
        """A stream's columns are fixed before its first row, so a type that may need fallbacks is tried out first."""
        spec = self._gate.spec
        untried, formats = fallbacks_in(spec.value_type), dict[str, str]()
        suspects = set(untried)
        while suspects:
            misfits: set[str] = set()
            layout = TableLayout(spec.value_type, (), formats)
            with suppress(SpillError):  # any other problem is for the real pass to report, after the records before it
                deque(self._feed(layout.gatherer(spec.keyless_plan, BATCH_SIZE, lambda _: None, misfits)), maxlen=0)
            formats |= {path: untried[path].pop(0) for path in sorted(misfits & suspects)}
            suspects = {path for path in misfits & suspects if untried[path]}
        for path, format in formats.items():
            log.warning(
                "%s does not fit its usual Arrow column, and comes as %s",
                f"field {path}" if path else "the value",
                _FALLBACK_NAMES[format[0]],
            )
        return formats


def read_arrow(
    source: FetchedChannelState | Location,
    gates: Gate | Gates | None = None,
    *,
    gate: int | None = None,
    include: Iterable[str] = (),
    batch_size: int = BATCH_SIZE,
    operator: str | None = None,
    job: Location | Sequence[Edge] | None = None,
    plan: Location | Sequence[Location] | None = None,
    jar: Location | Jar | None = None,
    path_map: PathMap | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ArrowReader:
    """Stream one gate's records as Arrow data, with a column for each field, and each channel's records in order.

    Args:
        source: A spill's state, which must stay open while it is read. Or the path or URL of a spill, of a
            directory of `subtask-N` spills, or of a Flink checkpoint.
        gates: The records' types: one `Gate`, or a list or dict of them by gate number. A spill's manifest has them.
        gate: The number of the gate to read. It is needed if there are several.
        include: Any of `"subtask"`, `"channel"`, `"timestamp"` and `"row_kind"`. Each adds a column of that name
            with an underscore before it.
        batch_size: The most records in a batch. A batch also ends at about 8 MiB.
        operator: For a path: the receiving operator's uid, name or id. It is needed if several have input in flight.
        job: For a path: the job's edges, as the path of a `job.toml` or a list of `Edge`.
        plan: For a path: the job's REST plan or compiled SQL plan, or a list of both.
        jar: For a path: the job's jar. This runs its `main`.
        path_map: For files of a checkpoint that have moved: by the start of a path, where that is now.
        storage_options: Options for the fsspec file system of each URL, such as credentials.
    """
    batch_size = min(check_integer("batch_size", batch_size, least=1), 1 << 31)
    gate = None if gate is None else check_integer("gate", gate)
    own = parse_own_columns(include)
    if isinstance(source, str | os.PathLike):
        description: Description = {
            "operator": operator,
            "gates": gates,
            "job": job,
            "plan": plan,
            "jar": jar,
            "path_map": path_map,
            "storage_options": storage_options,
        }
        return ArrowReader(_gate_at(source, description, gate), own, batch_size)
    if any(given is not None for given in (operator, job, plan, jar, path_map, storage_options)):
        raise UsageError(
            "`operator=`, `job=`, `plan=`, `jar=`, `path_map=` and `storage_options=` are for a path, not for a state"
        )
    return ArrowReader(_gate_of_state(source, gates, gate), own, batch_size)


def _gate_of_state(state: FetchedChannelState, gates: Gate | Gates | None, wanted: int | None) -> _StoredGate:
    check_state(state)
    specs = resolve_spill_gates(
        state, {wanted or 0: gates} if isinstance(gates, Gate) and not state.channels else gates
    )
    number = _chosen(wanted, {channel.gate for channel in state.channels}, specs)
    table = SpillTable({files_of(state).manifest.origin.subtask or 0: state})
    return _StoredGate(number, specs[number], lambda: nullcontext(table))


def _gate_at(location: Location, description: "Description", wanted: int | None) -> _StoredGate:
    # Most programs read no checkpoint, and `import spill` should not pay for all that this needs.
    from spill.sources.opening import open_source
    from spill.sources.source import warn_of_doubts

    with open_source(location, description) as source:
        source.require_one_receiver()
        source.require_readable()
        warn_of_doubts(source, source.inputs, uses_values=True)
        if not source.inputs:
            raise UsageError(f"{source.path} has nothing in flight: name an `operator=` to get a table without rows")
        (found,) = source.inputs
        specs = {number: gate.spec for number, gate in found.gates.items() if gate.spec}
        number = _chosen(wanted, [gate.number for gate in found.gates_in_flight], specs)
        if specs[number].job_code:
            raise UsageError(f"only the job's code can read {found.gates[number].title}: use `spill.operations.export`")
        source.warn_of_gaps(number)
        return _StoredGate(number, specs[number], partial(_reopened, source.bookmark(), description["storage_options"]))


@contextmanager
def _reopened(bookmark: "Bookmark", storage_options: Mapping[str, Any] | None) -> Iterator[ChannelTable]:
    with Storage(storage_options) as storage, bookmark.reopen(storage) as channels:
        yield channels


def _chosen(wanted: int | None, in_flight: Collection[int], specs: Mapping[int, GateSpec]) -> int:
    """Which gates have data differs from one checkpoint to the next, so that alone never chooses among several."""
    known = sorted({*in_flight, *specs})
    if wanted is None and len(known) > 1:
        raise UsageError(f"there are the gates {', '.join(map(str, known)):.200}: choose one with `gate=`")
    number = next(iter(known), 0) if wanted is None else wanted
    if known and number not in known:
        raise UsageError(f"there is no gate {number}, only {', '.join(map(str, known)):.200}")
    if number not in specs:
        raise UsageError(f"the type of gate {number} is not known: give it in `gates=`")
    return number
