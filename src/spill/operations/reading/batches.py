"""Elements in batches, for the work that Python does record by record, and for the job's code, which takes many."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from spill.errors import ElementError, SpillError
from spill.operations.job_values import without_row_kind
from spill.records._elements import Splitter
from spill.records.decoder import Record
from spill.records.elements import LENGTH_SIZE, is_record, value_bytes
from spill.records.job_code import JobCode, Thrown
from spill.scan.addresses import record_address
from spill.scan.bundles import Bundle, Channel, feed_bundle, locate_error
from spill.scan.table import ChannelFilter
from spill.sources.inputs import AnyInput
from spill.sources.places import Place, place_of
from spill.sources.resolved import ResolvedGate
from spill.sources.source import Source

_MOST_ELEMENTS = 8192
_MOST_BYTES = 2 << 20
_TIMESTAMP_SIZE = 8
_NO_TIMESTAMP = -(2**63)


class Origin(NamedTuple):
    """The channel that an element is from."""

    place: Place
    bundle: Bundle
    channel: Channel

    def address(self, offset: int, element: bytes) -> str | None:
        prefix = self.place.address
        return prefix and record_address(prefix, offset, element)

    def located(self, offset: int, report: ElementError) -> SpillError:
        """For a kernel that was fed the element at `offset` by itself."""
        return locate_error(self.bundle, self.channel, ElementError(report.kind, offset, report.cause))


class Batch:
    """Elements of one gate, with their length fields, and each channel's in order. The lists run side by side."""

    def __init__(self, gate: ResolvedGate) -> None:
        self.gate = gate
        self.code = job_code_of(gate)
        self.origins: list[Origin] = []
        self.offsets: list[int] = []
        self.elements: list[bytes] = []
        self._texts: list[bytes | Thrown | None] | None = None
        self._objects: list[object] | None = None

    def __len__(self) -> int:
        return len(self.elements)

    def __iter__(self) -> Iterator[tuple[Origin, int, bytes]]:
        return zip(self.origins, self.offsets, self.elements, strict=True)

    def texts(self, *, named: bool) -> list[bytes | Thrown | None]:
        """What the job's code prints for each record, and None for each other element. `named` may not change."""
        if self._texts is None:
            assert self.code
            self._texts = self._answers(partial(self.code.texts, named=named))
        return self._texts

    def objects(self) -> list[object]:
        """What the job's code makes of each record, and None for each other element."""
        if self._objects is None:
            assert self.code
            self._objects = self._answers(self.code.objects)
        return self._objects

    def _answers(self, ask: Callable[[Sequence[bytes]], Sequence[object]]) -> list[Any]:
        values = [value_bytes(element) for element in self.elements if is_record(element)]
        answers = iter(ask(values) if values else ())
        return [next(answers) if is_record(element) else None for element in self.elements]

    def keep(self, wanted: Sequence[bool]) -> None:
        """The elements past the end of `wanted` go too."""
        self.origins = list(compress(self.origins, wanted))
        self.offsets = list(compress(self.offsets, wanted))
        self.elements = list(compress(self.elements, wanted))
        self._texts = self._texts and list(compress(self._texts, wanted))
        self._objects = self._objects and list(compress(self._objects, wanted))


def job_code_of(gate: ResolvedGate) -> JobCode | None:
    return gate.spec.job_code if gate.spec else None


def timestamp_of(record: bytes) -> int | None:
    start = LENGTH_SIZE + 1
    if record[LENGTH_SIZE]:  # only the tag 0 has one
        return None
    timestamp = int.from_bytes(record[start : start + _TIMESTAMP_SIZE], signed=True)
    return None if timestamp == _NO_TIMESTAMP else timestamp


def job_record(channel: Channel, element: bytes, value: object) -> Record:
    """What a condition tests, for a value that the job's code has read."""
    return Record(*channel, timestamp_of(element), *without_row_kind(value))


def read_batches(
    source: Source, operator_input: AnyInput, wanted: ChannelFilter, *, control: bool, on_read: Callable[[int], None]
) -> Iterator[Batch]:
    """Subtask by subtask. The elements before a damaged one are yielded before the error is raised."""
    collector = _Collector(source, operator_input, control=control)
    has_several_gates = len(operator_input.gates_in_flight) > 1
    subtask = None
    try:
        for bundle in operator_input.channels.bundles(wanted):
            if has_several_gates and bundle.subtask != subtask:
                yield from collector.take()
            subtask = bundle.subtask
            for size in collector.read(bundle):
                on_read(size)
                if collector.is_full:
                    yield from collector.take()
    except (SpillError, OSError):
        yield from collector.take()
        raise
    yield from collector.take()


class _Collector:
    """Gathers across channels, since a wide job has many that each hold only a few records."""

    def __init__(self, source: Source, operator_input: AnyInput, *, control: bool) -> None:
        self._source = source
        self._input = operator_input
        self._control = control
        self._batches: dict[int, Batch] = {}
        self._count = self._size = 0

    @property
    def is_full(self) -> bool:
        return self._count >= _MOST_ELEMENTS or self._size >= _MOST_BYTES

    def take(self) -> list[Batch]:
        batches, self._batches = list(self._batches.values()), {}
        self._count = self._size = 0
        return batches

    def read(self, bundle: Bundle) -> Iterator[int]:
        def open_stream(channel: Channel) -> Splitter:
            origin = Origin(place_of(self._source, self._input, bundle.subtask, channel), bundle, channel)
            return _ChannelSplitter(origin, self._add)

        return feed_bundle(bundle, open_stream)

    def _add(self, origin: Origin, found: list[tuple[int, bytes]]) -> None:
        if not self._control:
            found = [pair for pair in found if is_record(pair[1])]
        if not found:
            return
        gate = origin.channel[0]
        if gate not in self._batches:
            self._batches[gate] = Batch(self._input.gates[gate])
        batch = self._batches[gate]
        offsets, elements = zip(*found, strict=True)
        batch.origins += [origin] * len(found)
        batch.offsets += offsets
        batch.elements += elements
        self._count += len(found)
        self._size += sum(map(len, elements))


class _ChannelSplitter(Splitter):
    def __init__(self, origin: Origin, add: Callable[[Origin, list[tuple[int, bytes]]], None]) -> None:
        self._found: list[tuple[int, bytes]] = []
        self._origin = origin
        self._add = add
        super().__init__(self._found)

    def feed(self, buffer: Any) -> None:
        try:
            super().feed(buffer)
        finally:
            self._add(self._origin, self._found)
            self._found.clear()
