"""Reads a flow's records, and tries them on an edge of the new job."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from spill.errors import CorruptionError, ElementError, SpillError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, inputs_of, outputs_of
from spill.flink.graph.evidence import Start
from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.job_graph import Link
from spill.flink.packs import chunks_by_channel
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.matching import KeyFit
from spill.operations.preflight.new_job import NewJob
from spill.records._elements import ElementStream, Splitter
from spill.records.elements import is_record, value_bytes
from spill.records.job_code import Thrown
from spill.records.keys import key_groups_of, owner_of
from spill.records.spec import GateSpec
from spill.records.types.sql import SqlRow
from spill.scan._tally import Tally
from spill.scan.addresses import address_prefix, record_address
from spill.sources.graphs.jar_specs import chosen_spec
from spill.sources.operators import Receiver

_BATCH_BYTES = 1 << 18
_MOST_SAMPLED = 300
_SAMPLED_PER_CHANNEL = 30
_MOST_SAMPLED_BYTES = 8 << 20
# So many key groups lie with their owners by chance once in 4,096 times at the most.
_GROUPS_FOR_PROOF = 12
_MOST_ADDRESSES = 5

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


class Owners(NamedTuple):
    """Which subtask an edge of the new job gives a record to, among so many."""

    connection: Connection
    parallelism: int
    key_groups: int


@dataclass(slots=True)
class Findings:
    """What an edge of the new job makes of all of a flow's records."""

    records: int = 0
    unreadable: int = 0
    # Those that its partitioner gives to another subtask than the one that has them.
    elsewhere: int = 0
    # Of the first unreadable ones.
    cause: str = ""
    addresses: list[str] = field(default_factory=list)


class Records:
    def __init__(self, checkpoint: Checkpoint, new: NewJob, read: Read) -> None:
        self._checkpoint, self._new, self._read = checkpoint, new, read
        self._sample = cache(self._take_sample)
        self.reads = cache(self._reads)
        self.key_fit = cache(self._key_fit)

    def count(self, flow: Flow) -> int:
        return self._tally(flow, lambda _: Tally())[0]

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

    def owners_of(self, owners: Owners, records: list[Element]) -> list[int | Thrown]:
        """An edge without a key leaves each with the subtask that has it."""
        connection, parallelism, key_groups = owners
        code, values = self._new.code_of(connection), [value_bytes(record.data) for record in records]
        if connection.partitioner == "custom":
            return code.subtasks(values, parallelism)
        if connection.partitioner == "hash":
            groups = code.key_groups(values, key_groups)
            return [each if isinstance(each, Thrown) else owner_of(each, parallelism, key_groups) for each in groups]
        subtasks = (0 if connection.partitioner == "global" else each.channel[0] % parallelism for each in records)
        return [each if isinstance(each, Thrown) else at for each, at in zip(code.check(values), subtasks, strict=True)]

    def examine(self, flow: Flow, owners: Owners) -> Findings:
        """Natively where that finds all in order, and otherwise with the job's code."""
        spec = self.spec_for(flow, owners)
        with suppress(_MisfitError):
            if (open_tally := self._native_check(flow, spec, owners)) is not None:
                count, all_fit = self._tally(flow, open_tally)
                if all_fit:
                    return Findings(count)
        findings = Findings()
        for batch in self.batches(flow):
            records = [each for each in batch if is_record(each.data)]
            findings.records += len(records)
            for record, owner in zip(records, self.owners_of(owners, records), strict=True):
                if thrown := owner if isinstance(owner, Thrown) else _misfit_of_row(spec, record.data):
                    findings.unreadable += 1
                    findings.cause = findings.cause or thrown.cause
                    if len(findings.addresses) < _MOST_ADDRESSES:
                        findings.addresses.append(self._address(flow, record))
                else:
                    findings.elsewhere += owner != record.channel[0]
        return findings

    def spec_for(self, flow: Flow, owners: Owners) -> GateSpec:
        connection = owners.connection
        code, sample = self._new.code_of(connection), [each.data for each in self._sample(flow)]
        checks = code.check(list(map(value_bytes, sample)))
        readable = [data for data, check in zip(sample, checks, strict=True) if not isinstance(check, Thrown)]
        link = Link(connection.sender, connection.receiver, connection.gate, None, connection.partitioner)
        receiver = Receiver(max_parallelism=owners.key_groups)
        return chosen_spec(code, link, receiver, readable, code.job.describe(code.connection))

    def _native_check(self, flow: Flow, spec: GateSpec, owners: Owners) -> Callable[[Channel], Tally] | None:
        connection, parallelism, groups = owners
        checks = self._new.code_of(connection).check([value_bytes(each.data) for each in self._sample(flow)])
        if spec.is_untyped or flow.least_receivers > parallelism or any(isinstance(each, Thrown) for each in checks):
            return None
        if connection.partitioner == "hash" and spec.key_paths:
            return lambda channel: Tally(spec.plan, groups, key_groups_of(channel[0], parallelism, groups))
        if connection.partitioner == "rebalance" or (connection.partitioner == "global" and flow.least_receivers == 1):
            return lambda _: Tally(spec.plan)
        return None

    def _tally(self, flow: Flow, open_tally: Callable[[Channel], Tally]) -> tuple[int, bool]:
        """The count of its records, and whether all fit. If one does not, the count stops there."""
        count, last, counted = 0, None, 0
        for channel, _, tally in self._fed(flow, open_tally):
            for report in tally.reports:
                if report.kind == ElementError.DAMAGE:
                    raise self._damage(flow, channel, report.cause)
            if tally.reports or tally.unreadable:
                return count, False
            count += tally.records - (counted if tally is last else 0)
            last, counted = tally, tally.records
        return count, True

    def _fed(self, flow: Flow, open_stream: Callable[[Channel], Stream]) -> Iterator[tuple[Channel, int, Stream]]:
        """After each chunk: its channel, the offset there at which the stream started, and the stream."""
        # Of each channel's first half: the size of its whole elements, and the rest.
        halves: dict[Channel, tuple[int, bytes]] = {}
        for end, is_input in ((flow.gate, True), (flow.partition, False)):
            for channel, chunks in self._read(end, is_input=is_input) if end else ():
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

    def _address(self, flow: Flow, record: Element) -> str:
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

    def _reads(self, flow: Flow, connection: Connection) -> bool:
        """A poison record must not rule out the right serializer."""
        sample = self._sample(flow)
        spec = self.spec_for(flow, Owners(connection, 1, 1))
        checks = self._new.code_of(connection).check([value_bytes(each.data) for each in sample])
        misfits = map(partial(_misfit_of_row, spec), (each.data for each in sample))
        failed = sum(isinstance(check, Thrown) or bool(misfit) for check, misfit in zip(checks, misfits, strict=True))
        return 2 * failed <= len(sample)

    def _key_fit(self, flow: Flow, connection: Connection) -> KeyFit:
        receiver = flow.gate.operator if flow.gate else self._new.entries.get(connection.receiver)
        if connection.partitioner != "hash":
            return "keyless"
        if receiver is None or receiver.parallelism == 1:
            return "possible"
        sample = self._sample(flow)
        values = [value_bytes(each.data) for each in sample]
        groups = self._new.code_of(connection).key_groups(values, receiver.max_parallelism)
        known = [(group, each) for group, each in zip(groups, sample, strict=True) if not isinstance(group, Thrown)]
        if any(
            owner_of(group, receiver.parallelism, receiver.max_parallelism) != each.channel[0] for group, each in known
        ):
            return "refuted"
        return "proved" if len({group for group, _ in known}) >= _GROUPS_FOR_PROOF else "possible"


class _MisfitError(Exception):
    """So many records do not fit a type or a key that the native check has stopped."""


def _after(head: bytes, skip: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    if head:
        yield head
    for chunk in chunks:
        yield chunk[skip:]
        skip = max(0, skip - len(chunk))


def _misfit_of_row(spec: GateSpec, element: bytes) -> Thrown | None:
    """Flink's serializer takes any bytes for an SQL row."""
    if not isinstance(spec.value_type, SqlRow):
        return None
    tally = Tally(spec.keyless_plan)
    tally.feed(element)
    return Thrown(f"it is no {spec.type:.200}: {tally.reports[0].cause}") if tally.reports else None
