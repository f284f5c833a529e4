"""One pass over an operator's channels, which counts their elements and keys."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from spill.errors import MismatchError
from spill.operations.inspect.report import GateReport, HotKey, Load, OperatorReport
from spill.records.owners import NewOwners, Ownership
from spill.records.spec import GateSpec
from spill.rescale.handover import Handover
from spill.rescale.key_advice import with_key_advice
from spill.rescale.key_checks import rescale_of, routing_specs
from spill.scan._channel_counts import ChannelCounts
from spill.scan._key_counts import GroupLoads, KeyCounts
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle, ChannelSize
from spill.scan.progress import Meter
from spill.scan.tally import BundleTally, tally_table
from spill.sources.inputs import AnyInput
from spill.sources.operators import Receiver
from spill.sources.resolved import ResolvedGate, specs_of

log = logging.getLogger("spill")


def empty_report(operator: Receiver) -> OperatorReport:
    return OperatorReport(operator.label, operator.id, operator.name, operator.parallelism, operator.max_parallelism)


class InputCounter:
    """With a `parallelism` or `owners`, it also counts each subtask's load after that rescale."""

    def __init__(self, operator_input: AnyInput, parallelism: int | None, owners: NewOwners | None) -> None:
        self.problems: list[str] = []
        self.channels = ChannelCounts()
        self._input = operator_input
        self._handover: Handover | None = None
        self._specs: Mapping[int, GateSpec] = specs_of(operator_input.gates)
        if parallelism is not None or owners is not None:
            rescale = rescale_of(operator_input.receiver, parallelism, owners)
            self._handover = Handover(rescale)
            self._specs = routing_specs(operator_input, rescale)
        groups = operator_input.receiver.max_parallelism
        self._by_group = GroupLoads(groups or 0)
        keyed = [number for number, spec in self._specs.items() if spec.is_keyed and groups]
        self._keys = {number: KeyCounts(self._by_group) for number in keyed}
        self._unreadable_by_gate: Counter[int] = Counter()
        # By new subtask.
        self._new_records: Counter[int] = Counter()
        self._new_bytes: Counter[int] = Counter()

    def count(self, meter: Meter) -> OperatorReport:
        """The report lacks its `channels`."""
        tally_table(self._input.channels, self, meter, self.channels)
        for warning in self._input.unchecked_keys():
            log.warning("%s", warning)
        for gate, count in self._unreadable_by_gate.items():
            if count:
                log.warning("%s", self._input.gates[gate].unreadable_warning(count))
        size, records, watermarks, oldest, newest = self.channels.totals()
        return replace(
            empty_report(self._input.receiver),
            bytes=size,
            records=records,
            watermarks=watermarks,
            oldest=oldest,
            newest=newest,
            gates=[self._gate_report(gate) for gate in self._input.gates_in_flight],
            after_rescale=self._loads(self._handover.new) if self._handover else None,
            owners=self._input.receiver.known_owners(),
        )

    def open_tally(self, subtask: int, gate: int, *, counts_keys: bool) -> Tally:
        new = self._handover.new if self._handover else None
        return self._input.open_tally(gate, subtask, self._keys.get(gate) if counts_keys else None, new)

    def take_sound(self, subtask: int, gate: int, channels: int, size: int, tally: Tally) -> None:
        self._add_records(subtask, gate, tally)

    def take_bundle(self, bundle: Bundle, found: BundleTally) -> None:
        tallies, sizes_read, problems = found
        for channel, problem in problems:
            if isinstance(problem, MismatchError):
                raise with_key_advice(self._input, problem)
            if channel is None or self._input.holds_elements(channel[0]):
                self.problems.append(str(problem))
            else:  # a spill with no types may hold any bytes
                tallies.pop(channel, None)
        # A damaged channel is not read to its end, so the size that is declared counts first.
        sizes = {channel: ChannelSize(size) for channel, size in sizes_read.items()}
        sizes.update(bundle.declared_sizes())
        for channel, size in sorted(sizes.items()):
            tally = tallies.get(channel)
            self.channels.add(bundle.subtask, *channel, *size, tally)
            if tally is not None:
                self._add_records(bundle.subtask, channel[0], tally)

    def _add_records(self, subtask: int, gate: int, tally: Tally) -> None:
        self._unreadable_by_gate[gate] += tally.unreadable
        if self._handover and gate not in self._keys:
            new_subtask = self._handover.first_reader(self._input.gates[gate].partitioner, subtask)
            self._new_records[new_subtask] += tally.records
            self._new_bytes[new_subtask] += tally.record_bytes

    def _gate_report(self, gate: ResolvedGate) -> GateReport:
        spec, keys = self._specs.get(gate.number), self._keys.get(gate.number)
        # Both have a default, which says nothing unless a key bears it out.
        knows_hash = gate.hash != "flink" or (spec and spec.is_keyed and not spec.group_function)
        knows_partitioner = gate.partitioner != "hash" or gate.is_keyed or gate.why_keyed
        return GateReport(
            gate=gate.number,
            sender=gate.sender.label if gate.sender else None,
            partition=gate.sender.partition if gate.sender else None,
            type=spec.type if spec else None,
            key=spec.key if spec else None,
            hottest_keys=_hottest(keys) if keys else [],
            hash=gate.hash if knows_hash else None,
            partitioner=gate.partitioner if knows_partitioner else None,
        )

    def _loads(self, new: Ownership) -> list[Load]:
        for group, (records, size) in enumerate(zip(self._by_group.records, self._by_group.bytes, strict=True)):
            owner = new.owner_of(group)
            self._new_records[owner] += records
            self._new_bytes[owner] += size
        subtasks = range(new.parallelism)
        return [Load(subtask, self._new_records[subtask], self._new_bytes[subtask]) for subtask in subtasks]


def _hottest(counts: KeyCounts) -> list[HotKey]:
    return [HotKey(value, records, counts.undercount, text.decode()) for text, value, records in counts.hottest()]
