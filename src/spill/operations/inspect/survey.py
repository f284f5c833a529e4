"""`spill inspect`: what is in flight, and where."""

import heapq
import logging
from collections import Counter
from functools import partial
from typing import Unpack

from spill.errors import MismatchError
from spill.files.locations import Location
from spill.flink.channels import OperatorInput, StoredChannel, payload_size
from spill.flink.graph.pairing import End, outputs_of
from spill.operations.inspect.report import (
    ChannelReport,
    GateReport,
    HotKey,
    Inspection,
    Load,
    OperatorReport,
    UnpairedOutput,
)
from spill.records.keys import owner_of
from spill.rescale.key_checks import check_input, explained, rescale_of
from spill.rescale.ownership import Rescale, new_subtasks_of
from spill.scan._tally import KeyCounts, Tally
from spill.scan.bundles import Bundle, Channel
from spill.scan.inputs import Input
from spill.scan.progress import Meter, Progress
from spill.scan.tally import tally_for, unchecked_keys, unreadable_records, walk
from spill.sources.description import Description
from spill.sources.source import open_source
from spill.sources.topology import Topology

log = logging.getLogger("spill")
_HOTTEST = 10


def inspect(
    source: Location,
    *,
    parallelism: int | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Inspection:
    """Count what a checkpoint or a spill holds. It needs no type.

    With types and keys it adds the hottest keys and, given `parallelism`, the load after that rescale. Damage is
    listed in `problems`; a type or key that does not fit raises `MismatchError`.
    """
    with open_source(source, description) as opened:
        inputs = opened.inputs(paired=False)
        opened.warn_of_doubts(inputs)
        meter = Meter(progress, lambda: sum(stored.size() for stored in inputs))
        problems: list[str] = []
        reports = [_Survey(stored, parallelism, problems).run(meter) for stored in inputs]
        meter.finish()
        if (topology := opened.topology) is None:
            return Inspection(opened.path, inputs[0].checkpoint_id, None, reports, [], [], None, problems)
        if topology.pairing.open and topology.pairing.obstacle:
            problems.append(str(topology.pairing.obstacle))
        busy = {report.id for report in reports}
        others = [
            OperatorReport(op.label, op.id, op.name or None, op.parallelism, op.max_parallelism)
            for op in sorted(topology.checkpoint.operators, key=lambda op: op.label)
            if op.id not in busy and not topology.chosen
        ]
        unpaired = [_unpaired(topology, partition) for partition in topology.open_for(topology.chosen)]
        template = topology.template() if unpaired else None
        metadata = topology.checkpoint.metadata
        problems = list(dict.fromkeys(problems))
        return Inspection(
            opened.path, metadata.checkpoint_id, metadata.version, reports, others, unpaired, template, problems
        )


def _unpaired(topology: Topology, partition: End) -> UnpairedOutput:
    handles = outputs_of(partition).items()
    channels = sorted((sender, receiver, payload_size(handle)) for (receiver, sender), handle in handles)
    size = sum(size for _, _, size in channels)
    return UnpairedOutput(partition.operator.label, partition.number, size, channels, topology.explain(partition))


def _hottest(counts: KeyCounts) -> list[HotKey]:
    texts = heapq.nlargest(_HOTTEST, counts.keys, key=counts.keys.__getitem__)
    return [HotKey(counts.values[text], counts.keys[text], counts.undercount, text.decode()) for text in texts]


class _Survey:
    def __init__(self, stored: Input, parallelism: int | None, problems: list[str]) -> None:
        self._stored = stored
        self._problems = problems
        self._rescale: Rescale | None = None
        if parallelism is not None:
            self._rescale = rescale_of(stored, parallelism)
            check_input(stored, self._rescale)
        groups = stored.max_parallelism
        self._keys = {number: KeyCounts(groups) for number, gate in stored.gates.items() if gate.is_keyed and groups}
        self._channels: list[ChannelReport] = []
        self._records: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()
        self._unreadable: Counter[int] = Counter()

    def run(self, meter: Meter) -> OperatorReport:
        stored = self._stored
        for part in stored.bundles():
            self._take(part, meter)
        unreadable = [unreadable_records(stored, gate, count) for gate, count in self._unreadable.items() if count]
        for text in (*unchecked_keys(stored), *unreadable):
            log.warning("%s", text)
        channels = self._channels
        return OperatorReport(
            stored.label,
            stored.id,
            (stored.operator.name or None) if isinstance(stored, OperatorInput) else None,
            stored.parallelism,
            stored.max_parallelism,
            bytes=sum(channel.bytes for channel in channels),
            records=sum(channel.records or 0 for channel in channels),
            watermarks=sum(channel.watermarks or 0 for channel in channels),
            oldest=min((channel.oldest for channel in channels if channel.oldest is not None), default=None),
            newest=max((channel.newest for channel in channels if channel.newest is not None), default=None),
            gates=[self._gate(number) for number in stored.gates_in_flight()],
            channels=channels,
            after_rescale=self._loads(self._rescale) if self._rescale else None,
        )

    def _tally(self, subtask: int, channel: Channel) -> Tally:
        return tally_for(self._stored, self._stored.gates.get(channel[0]), subtask, self._keys.get(channel[0]))

    def _take(self, part: Bundle, meter: Meter) -> None:
        tallies, sizes, problems = walk(part, partial(self._tally, part.subtask), meter)
        for channel, problem in problems:
            if isinstance(problem, MismatchError):
                raise explained(self._stored, problem)
            if channel is None or self._stored.holds_elements(channel[0]):
                self._problems.append(str(problem))
            else:  # a spill with no types may hold any bytes
                tallies.pop(channel, None)
        unsent = 0
        if isinstance(part, StoredChannel):
            sizes[part.channel], unsent = part.size, payload_size(part.unsent) if part.unsent else 0
        for channel, size in sorted(sizes.items()):
            tally = tallies.get(channel)
            self._unreadable[channel[0]] += tally.unreadable if tally else 0
            counts = (tally.records, tally.watermarks, *tally.times) if tally else (None, None, None, None)
            self._channels.append(ChannelReport(part.subtask, *channel, size, unsent, *counts))
            if self._rescale and tally and channel[0] not in self._keys:
                gate = self._stored.gates.get(channel[0])
                heir = new_subtasks_of(self._rescale, gate.partitioner if gate else "hash", part.subtask)[0]
                self._records[heir] += tally.records
                self._bytes[heir] += tally.record_bytes

    def _gate(self, number: int) -> GateReport:
        stored, gate, counts = self._stored, self._stored.gates.get(number), self._keys.get(number)
        partition = stored.partitions.get(number) if isinstance(stored, OperatorInput) else None
        return GateReport(
            number,
            partition.operator.label if partition else None,
            partition.number if partition else None,
            gate.type if gate else None,
            gate.key if gate else None,
            _hottest(counts) if counts else [],
        )

    def _loads(self, rescale: Rescale) -> list[Load]:
        for counts in self._keys.values():
            for group, (records, size) in enumerate(zip(counts.records, counts.bytes, strict=True)):
                owner = owner_of(group, rescale.new, rescale.max_parallelism)
                self._records[owner] += records
                self._bytes[owner] += size
        return [Load(subtask, self._records[subtask], self._bytes[subtask]) for subtask in range(rescale.new)]
