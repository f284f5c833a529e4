"""The `Source` that a checkpoint is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import xxhash

from spill.files.locations import absolute
from spill.files.storage import Storage
from spill.flink.channels import CheckpointTable, payload_size, short_id_in
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, outputs_of
from spill.flink.graph.template import explain_unpaired
from spill.runtime.caching import cached_property
from spill.sources.checkpoint.checks import check_channel_state, check_other_state
from spill.sources.checkpoint.inputs import CheckpointInput, open_topology, receiver_of, resolve_input
from spill.sources.findings import Findings, collect_problem
from spill.sources.operators import Receiver
from spill.sources.source import Unpaired, UnpairedOutput, source_changed
from spill.sources.statement import Statement


class CheckpointSource:
    """It can be read until `storage` is closed."""

    has_all_subtasks = True
    has_all_operators = True

    def __init__(self, storage: Storage, path: str, statement: Statement) -> None:
        self.storage = storage
        self.topology = open_topology(storage, path, statement)
        self.checkpoint = self.topology.checkpoint
        self.path = self.checkpoint.locator.folder
        self.own_folders = self.checkpoint.own_folders
        self.checkpoint_id = self.checkpoint.metadata.checkpoint_id
        self.metadata_version = self.checkpoint.metadata.version
        self._statement = statement

    @cached_property
    def inputs(self) -> Sequence[CheckpointInput]:
        return tuple(resolve_input(self.topology, operator, self._statement) for operator in self.topology.receivers())

    def doubts(self) -> list[str]:
        return []

    def require_paired(self) -> None:
        self.topology.require_paired(self.topology.chosen)

    def require_one_receiver(self) -> None:
        self.topology.require_one_receiver()

    def unpaired(self) -> Unpaired:
        topology, pairing = self.topology, self.topology.pairing
        outputs = [self._unpaired_output(partition) for partition in topology.unpaired_for(topology.chosen)]
        template = topology.job_template() if outputs else None
        return Unpaired(outputs, template, pairing.obstacle if pairing.unpaired else None)

    def _unpaired_output(self, partition: End) -> UnpairedOutput:
        handles = outputs_of(partition)
        channels = sorted((sender, receiver, payload_size(handle)) for (receiver, sender), handle in handles.items())
        size = sum(map(payload_size, handles.values()))
        why = explain_unpaired(self.topology.pairing, partition)
        return UnpairedOutput(partition.operator.label, partition.number, size, channels, why)

    def idle_operators(self) -> list[Receiver]:
        if self.topology.chosen:
            return []
        with_input = set(self.topology.operators_with_input())
        operators = sorted(self.checkpoint.operators, key=lambda operator: operator.label)
        return [receiver_of(operator) for operator in operators if operator not in with_input]

    def short_id(self, receiver: Receiver) -> str | None:
        return receiver.id and short_id_in(self.checkpoint, receiver.id)

    def check_files(self, *, damage_found: bool) -> Findings:
        findings = Findings()
        with collect_problem(findings.problems):
            check_channel_state(self.topology, findings, damage_found=damage_found)
            check_other_state(self.checkpoint, findings)
        return findings

    def input_to_rescale(self) -> CheckpointInput | None:
        operator = self.topology.sole_receiver()
        return resolve_input(self.topology, operator, self._statement) if operator else None

    def bookmark(self) -> "CheckpointBookmark":
        receiver = self.topology.sole_receiver()
        assert receiver
        partitions = self.topology.partitions_feeding(receiver)
        return CheckpointBookmark(
            metadata_path=self.checkpoint.path,
            fingerprint=_fingerprint(self.checkpoint),
            path_map={old: absolute(new) for old, new in (self._statement.path_map or {}).items()},
            receiver=receiver.id,
            partitions={gate: (partition.operator.id, partition.number) for gate, partition in partitions.items()},
        )


class CheckpointBookmark(NamedTuple):
    """Its paths hold in another working directory, and after the job has completed another checkpoint."""

    metadata_path: str
    fingerprint: str
    path_map: dict[str, str]
    receiver: str
    # By gate, the sender's id and the number of its partition.
    partitions: dict[int, tuple[str, int]]

    @contextmanager
    def reopen(self, storage: Storage) -> Iterator[CheckpointTable]:
        checkpoint = Checkpoint(self.metadata_path, self.path_map, storage)
        if _fingerprint(checkpoint) != self.fingerprint:
            raise source_changed(self.metadata_path)
        operators = {operator.id: operator for operator in checkpoint.operators}
        partitions = {gate: End(operators[sender], number) for gate, (sender, number) in self.partitions.items()}
        yield CheckpointTable(checkpoint, operators[self.receiver], partitions)


def _fingerprint(checkpoint: Checkpoint) -> str:
    return xxhash.xxh3_64_hexdigest(checkpoint.metadata.data)
