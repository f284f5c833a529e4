"""What a checkpoint says of an operator's gates, resolved together with what the user stated."""

import logging
from collections.abc import Iterator

from spill.errors import UsageError
from spill.files.locations import Location
from spill.files.storage import Storage
from spill.flink.channels import CheckpointTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.topology import Topology
from spill.flink.metadata.model import Operator
from spill.sources.claims import Claim, FactOrigin
from spill.sources.inputs import OperatorInput
from spill.sources.null_flags import NullFlags
from spill.sources.operators import Receiver, Sender
from spill.sources.resolve import resolve_gates
from spill.sources.statement import Statement

log = logging.getLogger("spill")

CheckpointInput = OperatorInput[CheckpointTable]


def open_topology(storage: Storage, location: Location, statement: Statement) -> Topology:
    """It can be read until `storage` is closed."""
    checkpoint = Checkpoint(location, statement.path_map, storage, statement.operator_names())
    topology = Topology(checkpoint, statement.operator, statement.edges)
    chosen, with_input = topology.chosen, topology.operators_with_input()
    if chosen and with_input and chosen not in with_input and not topology.unpaired_for(chosen):
        log.warning(
            "%s has no input in flight. A chain's input belongs to its first operator; these have some: %s",
            chosen,
            ", ".join(map(str, with_input)),
        )
    return topology


def resolve_input(topology: Topology, operator: Operator, statement: Statement) -> CheckpointInput:
    """It has the channels that are known to be the operator's. `require_paired` says whether that is all."""
    checkpoint, receiver = topology.checkpoint, receiver_of(operator)
    channels = CheckpointTable(
        checkpoint, operator, topology.partitions_feeding(operator), all_paired=not topology.unpaired_for(operator)
    )
    edges = [edge for gate, edge in topology.edges.items() if gate.operator is operator]
    known_gates = [*channels.gates_in_flight(), *(edge.gate for edge in edges)]
    claims = [*statement.claims(edges, known_gates or [0]), *_checkpoint_claims(channels)]
    null_flags = NullFlags.PREFER_FLAGGED if checkpoint.metadata.is_of_flink_2 else NullFlags.PREFER_PLAIN
    gates, warnings = resolve_gates(claims, receiver, channels, null_flags)
    for gate in gates.values():
        if gate.in_flight and gate.partitioner in ("forward", "broadcast"):
            raise UsageError(
                f"{gate.title} has data in flight, so it is no {gate.partitioner} edge: in a Flink checkpoint such an "
                "edge never has data in flight. Check the gate's number and its partitioner"
            )
    for warning in warnings:
        log.warning("%s", warning)
    return OperatorInput(receiver, channels, gates)


def receiver_of(operator: Operator) -> Receiver:
    return Receiver(
        label=operator.label,
        id=operator.id,
        name=operator.name or None,
        parallelism=operator.parallelism,
        max_parallelism=operator.max_parallelism,
        summary_name=operator.name,
    )


def _checkpoint_claims(channels: CheckpointTable) -> Iterator[Claim]:
    for gate, (operator, partition) in channels.partitions.items():
        sender = Sender(operator.label, str(operator), partition, operator.max_parallelism)
        yield Claim(FactOrigin.CHECKPOINT, gate, sender=sender, old_senders=operator.parallelism)
    if channels.operator.has_keyed_state:
        yield Claim(FactOrigin.CHECKPOINT, None, why_keyed=f"{channels.operator} has keyed state")
