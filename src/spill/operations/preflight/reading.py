"""Reads a flow: all its elements, with each channel's two halves joined, or a sample of its records."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from spill.errors import CorruptionError, ElementError, SpillError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, inputs_of, outputs_of
from spill.flink.graph.evidence import Start
from spill.flink.packs import chunks_by_channel
from spill.operations.preflight.flows import Flow
from spill.records._elements import ElementStream, Splitter
from spill.records.elements import is_record
from spill.scan._tally import Tally
from spill.scan.addresses import address_prefix, record_address

_BATCH_BYTES = 1 << 18
_MOST_SAMPLED = 300
_SAMPLED_PER_CHANNEL = 30
_MOST_SAMPLED_BYTES = 8 << 20

# A receiving and a sending subtask.
Channel = tuple[int, int]
Stream = TypeVar("Stream", bound=ElementStream)


class Read(Protocol):
    """Gives each channel of one side of an edge, with its chunks."""

    def __call__(self, end: End, *, is_input: bool) -> Iterable[tuple[Channel, Iterable[bytes]]]: ...


def reader_of(checkpoint: Checkpoint, advance: Callable[[int], None] | None = None) -> Read:
    def read(end: End, *, is_input: bool) -> Iterator[tuple[Channel, Iterable[bytes]]]:
        return chunks_by_channel(checkpoint, inputs_of(end) if is_input else outputs_of(end))

    return metered(read, advance) if advance else read


def metered(read: Read, advance: Callable[[int], None]) -> Read:
    def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            advance(len(chunk))
            yield chunk

    return lambda end, *, is_input: ((channel, counted(chunks)) for channel, chunks in read(end, is_input=is_input))


class Element(NamedTuple):
    channel: Channel
    offset: int
    data: bytes


class _MisfitError(Exception):
    """A record does not fit a type or a key."""


class FlowReader:
    """`read` may give less than the checkpoint has, as after a repair. Samples are of the checkpoint itself."""

    def __init__(self, checkpoint: Checkpoint, read: Read) -> None:
        self._checkpoint, self._read = checkpoint, read
        self.sample = cache(self._take_sample)

    def count(self, flow: Flow) -> int:
        return self._count(flow, lambda _: Tally())

    def batches(self, flow: Flow) -> Iterator[list[Element]]:
        """All its elements. Those of one channel come in their order."""
        found: list[tuple[int, bytes]] = []
        batch, size = [], 0
        for channel, start, _ in self._fed(flow, lambda _: Splitter(found)):
            batch += [Element(channel, start + offset, data) for offset, data in found]
            size += sum(len(data) for _, data in found)
            found.clear()
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def tally(self, flow: Flow, open_tally: Callable[[Channel], Tally]) -> int | None:
        """The count of its records, or None unless all fit."""
        with suppress(_MisfitError):
            return self._count(flow, open_tally)
        return None

    def _count(self, flow: Flow, open_tally: Callable[[Channel], Tally]) -> int:
        count, last, counted = 0, None, 0
        for channel, _, tally in self._fed(flow, open_tally):
            for report in tally.reports:
                if report.kind == ElementError.DAMAGE:
                    raise self._damage(flow, channel, report.cause)
            if tally.reports or tally.unreadable:
                raise _MisfitError
            count += tally.records - (counted if tally is last else 0)
            last, counted = tally, tally.records
        return count

    def _fed(self, flow: Flow, open_stream: Callable[[Channel], Stream]) -> Iterator[tuple[Channel, int, Stream]]:
        """After each chunk: its channel, the offset there at which the stream started, and the stream."""
        # Of each channel's first half: the size of its whole elements, and the rest.
        halves: dict[Channel, tuple[int, bytes]] = {}
        for end, is_input in flow.sides:
            for channel, chunks in self._read(end, is_input=is_input):
                head, skip = flow.starts.get(channel, Start())
                start, head = halves.pop(channel, (0, head))
                stream, size = open_stream(channel), start
                try:
                    for chunk in _after(head, skip, chunks):
                        stream.feed(chunk)
                        size += len(chunk)
                        yield channel, start, stream
                except ElementError as report:
                    if report.kind != ElementError.DAMAGE:
                        raise _MisfitError from None
                    raise self._damage(flow, channel, report.cause) from None
                if stream.held or (is_input and flow.has_output):
                    halves[channel] = size - len(stream.held), stream.held
        for channel, (_, rest) in halves.items():
            if rest and not flow.is_cut:
                raise self._damage(flow, channel, f"it ends {len(rest)} bytes into an element")

    def _damage(self, flow: Flow, channel: Channel, cause: str) -> CorruptionError:
        handle = inputs_of(flow.gate).get(channel) or outputs_of(flow.partition).get(channel)
        place = f"the channel from subtask {channel[1]} to subtask {channel[0]} of {flow}"
        return CorruptionError(self._checkpoint.path, handle.at if handle else 0, f"{place}: {cause}")

    def address(self, flow: Flow, record: Element) -> str:
        end = flow.gate or flow.partition
        assert end
        (receiver, sender), operator = record.channel, self._checkpoint.short_id(end.operator.id)
        prefix = address_prefix(operator, receiver, end.number, sender, is_output=flow.gate is None)
        return record_address(prefix, record.offset, record.data)

    def _take_sample(self, flow: Flow) -> list[Element]:
        """The first records of channels that are spread over the receivers."""
        gate, partition = flow.gate, flow.partition
        handles = inputs_of(gate) or outputs_of(partition)
        channels = islice(
            handles.table.channels(len(handles) * _SAMPLED_PER_CHANNEL // _MOST_SAMPLED | 1), _MOST_SAMPLED
        )
        sample, room = [], _MOST_SAMPLED_BYTES
        for channel in channels:
            found: list[tuple[int, bytes]] = []
            splitter = Splitter(found)
            sides = [handle for side in (inputs_of(gate), outputs_of(partition)) if (handle := side.get(channel))]
            chunks = (piece.data for handle in sides for piece in self._checkpoint.pieces(handle))
            with suppress(SpillError, OSError, ElementError):  # for the whole pass to report
                for chunk in _after(*flow.starts.get(channel, Start()), chunks):
                    splitter.feed(chunk)
                    room -= len(chunk)
                    if len(found) >= _SAMPLED_PER_CHANNEL or (found and room < 0):
                        break
            sample += [Element(channel, *each) for each in found if is_record(each[1])][:_SAMPLED_PER_CHANNEL]
            if room < 0 and sample:
                break
        return sample


def _after(head: bytes, skip: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    if head:
        yield head
    for chunk in chunks:
        yield chunk[skip:]
        skip = max(0, skip - len(chunk))
