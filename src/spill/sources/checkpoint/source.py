"""The `Source` that a checkpoint is."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple

import xxhash

from spill.errors import PairingError
from spill.files.locations import absolute
from spill.files.storage import Storage
from spill.flink.channels import CheckpointTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, outputs_of
from spill.flink.graph.template import explain_unpaired
from spill.flink.graph.topology import Topology
from spill.flink.metadata.sizes import StateSizes, sizes_of
from spill.runtime.caching import cached_property
from spill.sources.checkpoint.checks import check_channel_state, check_other_state
from spill.sources.checkpoint.inputs import CheckpointInput, open_job, receiver_of, resolve_input, table_of
from spill.sources.checkpoint.outputs import may_be_anothers, resolve_output
from spill.sources.findings import Findings, collect_problem
from spill.sources.inputs import OperatorInput
from spill.sources.narrowing import warn_of_partial_rescale
from spill.sources.operators import Receiver
from spill.sources.source import Unpaired, UnpairedOutput, source_changed
from spill.sources.statement import Statement

log = logging.getLogger("spill")


class CheckpointSource:
    """It can be read until `storage` is closed."""

    has_all_subtasks = True
    has_all_operators = True

    def __init__(
        self, storage: Storage, path: str, statement: Statement, settled: Mapping[End, End] | None = None
    ) -> None:
        self.storage = storage
        self.topology, self.facts = open_job(storage, path, statement, settled)
        self.checkpoint = self.topology.checkpoint
        self.path = self.checkpoint.locator.folder
        self.own_folders = self.checkpoint.own_folders
        self.checkpoint_id = self.checkpoint.metadata.checkpoint_id
        self.metadata_version = self.checkpoint.metadata.version
        self._statement = statement

    def with_pairs(self, pairs: Mapping[End, End]) -> "CheckpointSource":
        """The same checkpoint, with more partitions paired. Call it before any other use."""
        old, other = self.topology, copy(self)
        halves = [old.output_edges.get(partition) for gate, partition in pairs.items() if gate in old.edges]
        edges = [edge for edge in self._statement.edges if not any(edge is half for half in halves)]
        other.topology = Topology(
            self.checkpoint, self._statement.operator, edges, old.graph, gate=old.gate, settled=pairs
        )
        return other

    @cached_property
    def inputs(self) -> Sequence[OperatorInput[CheckpointTable]]:
        topology = self.topology
        return tuple(resolve_input(topology, each, self._statement, self.facts) for each in topology.receivers())

    @cached_property
    def lone_outputs(self) -> Sequence[CheckpointInput]:
        return tuple(resolve_output(self.topology, partition, self._statement) for partition in self._lone_partitions)

    @cached_property
    def _lone_partitions(self) -> list[End]:
        topology = self.topology
        found = [each for each in topology.unpaired_for(topology.chosen) if each in topology.open_outputs.readable]
        return sorted(found, key=lambda partition: (partition.operator.label, partition.number))

    def doubts(self) -> list[str]:
        topology, doubts = self.topology, []
        advice = "`jar=` or `job=`" if topology.graph else "`plan=`, `jar=` or `job=`"
        for partition in self._lone_partitions:
            if skipped := sum(bool(start.skip) for start in topology.open_outputs.readable[partition].values()):
                count, verb = (f"{skipped:,} elements", "are") if skipped > 1 else ("element", "is")
                doubts.append(
                    f"{explain_unpaired(topology.pairing, partition)}. "
                    f"So the {count} that {verb} cut between it and its gate {verb} left out: give {advice}"
                )
        return doubts

    def require_readable(self) -> None:
        self.topology.require_readable(self.topology.chosen)

    def warn_of_unpaired(self) -> None:
        topology = self.topology
        if topology.chosen:
            topology.warn_of_left_out(topology.chosen)
        for partition in self._lone_partitions:
            if (topology.chosen or topology.gate is not None) and topology.open_outputs.matters(partition):
                log.warning("%s. Its records are taken in as well", explain_unpaired(topology.pairing, partition))

    def warn_of_gaps(self, gate: int) -> None:
        (operator,), outputs = self.topology.receivers(), self.topology.open_outputs
        for partition in self.topology.pairing.unpaired:
            if outputs.may_feed(partition, operator, gate) and outputs.matters(partition):
                why = explain_unpaired(self.topology.pairing, partition)
                log.warning("%s. Its records are left out: give `plan=`, `jar=` or `job=`", why)

    def require_own_record(self, partition: End, address: str, *, is_typed: bool) -> None:
        """For a record of an output that is read alone, which a condition would drop."""
        if may_be_anothers(self.topology, partition, self._statement, is_typed=is_typed):
            raise PairingError(
                f"the record {address} matches, but {explain_unpaired(self.topology.pairing, partition)}. So it may "
                "be another input's, or of another type: give the job's `plan=` or `jar=`, or state its edge in "
                "`job=`. If it is the one that you mean, drop it with `drop_at=`"
            )

    def require_one_receiver(self) -> None:
        self.topology.require_one_receiver()

    def unpaired(self) -> Unpaired:
        topology, pairing = self.topology, self.topology.pairing
        outputs = [self._unpaired_output(partition) for partition in topology.unpaired_for(topology.chosen)]
        template = topology.job_template() if outputs else None
        return Unpaired(outputs, template, pairing.obstacle if pairing.unpaired else None)

    def _unpaired_output(self, partition: End) -> UnpairedOutput:
        table = outputs_of(partition).table
        size, channels = table.payload_size, sorted(table.payload_sizes())
        why = explain_unpaired(self.topology.pairing, partition)
        return UnpairedOutput(partition.operator.label, partition.number, size, channels, why)

    def idle_operators(self) -> list[Receiver]:
        if self.topology.chosen:
            return []
        with_input = set(self.topology.operators_with_input())
        operators = sorted(self.checkpoint.operators, key=lambda operator: operator.label)
        return [receiver_of(operator) for operator in operators if operator not in with_input]

    def state_sizes(self) -> dict[str, StateSizes]:
        return {operator.id: sizes_of(operator) for operator in self.checkpoint.operators}

    def task_names(self) -> dict[str, str]:
        found = {operator.id: self.topology.chains.tasks_of(operator) for operator in self.checkpoint.operators}
        return {operator: tasks[0].name for operator, tasks in found.items() if len(tasks) == 1}

    def short_id(self, receiver: Receiver) -> str | None:
        return receiver.id and self.checkpoint.short_id(receiver.id)

    def check_files(self, *, damage_found: bool) -> Findings:
        findings = Findings()
        with collect_problem(findings.problems):
            check_channel_state(self.topology, findings, damage_found=damage_found)
            check_other_state(self.checkpoint, findings)
        return findings

    def input_to_rescale(self) -> CheckpointInput | None:
        topology = self.topology
        if (operator := topology.sole_receiver()) is None:
            return None
        if topology.gate is not None:
            outputs = topology.open_outputs
            more = any(outputs.may_feed(each, operator) and outputs.matters(each) for each in topology.pairing.unpaired)
            in_flight = table_of(topology, operator)._replace(gate=None).gates_in_flight()
            warn_of_partial_rescale(receiver_of(operator), topology.gate, in_flight, may_have_more=more)
        if topology.receivers():
            return self.inputs[0]
        return resolve_input(topology, operator, self._statement, self.facts)

    def bookmark(self) -> "CheckpointBookmark":
        receiver = next(iter(self.topology.receivers()), None) or self.topology.sole_receiver()
        assert receiver
        table = table_of(self.topology, receiver)
        return CheckpointBookmark(
            metadata_path=self.checkpoint.path,
            fingerprint=_fingerprint(self.checkpoint),
            path_map={old: absolute(new) for old, new in (self._statement.path_map or {}).items()},
            receiver=receiver.id,
            partitions={gate: (sender.id, number) for gate, (sender, number) in table.partitions.items()},
            cut_gates=set(table.cut_gates),
            gate=table.gate,
        )


class CheckpointBookmark(NamedTuple):
    """Its paths hold in another working directory, and after the job has completed another checkpoint."""

    metadata_path: str
    fingerprint: str
    path_map: dict[str, str]
    receiver: str
    # By gate, the sender's id and the number of its partition.
    partitions: dict[int, tuple[str, int]]
    cut_gates: set[int]
    gate: int | None

    @contextmanager
    def reopen(self, storage: Storage) -> Iterator[CheckpointTable]:
        checkpoint = Checkpoint(self.metadata_path, self.path_map, storage)
        if _fingerprint(checkpoint) != self.fingerprint:
            raise source_changed(self.metadata_path)
        operators = {operator.id: operator for operator in checkpoint.operators}
        partitions = {gate: End(operators[sender], number) for gate, (sender, number) in self.partitions.items()}
        yield CheckpointTable(checkpoint, operators[self.receiver], partitions, self.cut_gates, self.gate)


def _fingerprint(checkpoint: Checkpoint) -> str:
    return xxhash.xxh3_64_hexdigest(checkpoint.metadata.data)
