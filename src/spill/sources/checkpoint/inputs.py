"""What a checkpoint says of an operator's gates, resolved together with what the user stated."""

import logging
from collections.abc import Collection, Iterator, Mapping

from spill.errors import UsageError
from spill.files.locations import Location
from spill.files.storage import Storage
from spill.flink.channels import CheckpointTable, OutputTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End
from spill.flink.graph.naming import uids_in
from spill.flink.graph.topology import Topology
from spill.flink.metadata.model import Operator
from spill.sources.claims import Claim, FactOrigin
from spill.sources.graphs.facts import JobFacts, facts_of_checkpoint
from spill.sources.inputs import OperatorInput
from spill.sources.narrowing import narrowed_claims, warn_of_idle_gate
from spill.sources.null_flags import NullFlags
from spill.sources.operators import Receiver, Sender
from spill.sources.resolve import resolve_gates
from spill.sources.statement import Statement

log = logging.getLogger("spill")

_NO_FACTS = JobFacts()

CheckpointInput = OperatorInput[CheckpointTable | OutputTable]


def open_topology(storage: Storage, location: Location, statement: Statement) -> Topology:
    """For a statement without plans or a jar."""
    return open_job(storage, location, statement)[0]


def open_job(
    storage: Storage, location: Location, statement: Statement, settled: Mapping[End, End] | None = None
) -> tuple[Topology, JobFacts]:
    """It can be read until `storage` is closed. `settled` is as `Topology` takes it."""
    uids = [uid for name in statement.operator_names() for uid in uids_in(name)]
    checkpoint = Checkpoint(location, statement.path_map, storage, uids)
    facts = facts_of_checkpoint(statement, checkpoint)
    topology = Topology(
        checkpoint, statement.operator, statement.edges, facts.graph, gate=statement.gate, settled=settled
    )
    chosen, with_input = topology.chosen, topology.operators_with_input()
    if chosen and with_input and chosen not in with_input:
        _warn_of_idle_operator(topology, chosen, with_input)
    elif not topology.unpaired_for(chosen):
        tables = [table_of(topology, operator) for operator in ([chosen] if chosen else with_input)]
        in_flight = {gate for table in tables for gate in table._replace(gate=None).gates_in_flight()}
        warn_of_idle_gate(str(chosen or checkpoint.locator.folder), statement.gate, in_flight)
    return topology, facts


def _warn_of_idle_operator(topology: Topology, chosen: Operator, with_input: list[Operator]) -> None:
    names = ", ".join(map(str, with_input))
    if heads := [head for head in topology.chains.heads_of(chosen) if head in with_input]:
        log.warning(
            "%s has no input in flight. It follows %s, which has some, but the checkpoint does not show whether the "
            "two are one task: if they are, name that operator, or give `plan=`",
            chosen,
            heads[0],
        )
    elif topology.unpaired_for(chosen):
        return
    elif topology.chains.tasks_of(chosen):
        log.warning("%s has no input in flight; these have some: %s", chosen, names)
    else:
        log.warning(
            "%s has no input in flight. A chain's input belongs to its first operator; these have some: %s",
            chosen,
            names,
        )


def table_of(topology: Topology, operator: Operator) -> CheckpointTable:
    cut_gates = {gate.number for gate in topology.open_outputs.cut_gates if gate.operator is operator}
    partitions = topology.partitions_feeding(operator)
    return CheckpointTable(topology.checkpoint, operator, partitions, cut_gates, topology.gate)


def null_flags_of(checkpoint: Checkpoint) -> NullFlags:
    return NullFlags.PREFER_FLAGGED if checkpoint.metadata.is_of_flink_2 else NullFlags.PREFER_PLAIN


def resolve_input(
    topology: Topology,
    operator: Operator,
    statement: Statement,
    facts: JobFacts = _NO_FACTS,
    gates: Collection[int] | None = None,
) -> OperatorInput[CheckpointTable]:
    """It has the channels that are known to be the operator's. `require_paired` says whether that is all.

    `gates` are those that `facts` are to describe, if not just those with data in flight.
    """
    receiver, channels = receiver_of(operator), table_of(topology, operator)
    edges = [edge for gate, edge in topology.edges.items() if gate.operator is operator]
    known_gates = [*channels.gates_in_flight(), *(edge.gate for edge in edges)] or [0]
    claims = [
        *statement.claims(edges, known_gates if statement.gate is None else [statement.gate]),
        *facts.claims(receiver, channels, gates),
        *_checkpoint_claims(topology, channels),
    ]
    claims = narrowed_claims(claims, statement.gate)
    resolved, warnings = resolve_gates(claims, receiver, channels, null_flags_of(topology.checkpoint))
    for gate in resolved.values():
        if gate.in_flight and gate.partitioner in ("forward", "broadcast"):
            raise UsageError(
                f"{gate.title} has data in flight, so it is no {gate.partitioner} edge: in a Flink checkpoint such an "
                "edge never has data in flight. Check the gate's number and its partitioner"
            )
    for warning in warnings:
        log.warning("%s", warning)
    return OperatorInput(receiver, channels, resolved)


def receiver_of(operator: Operator) -> Receiver:
    return Receiver(
        label=operator.label,
        id=operator.id,
        name=operator.name or None,
        parallelism=operator.parallelism,
        max_parallelism=operator.max_parallelism,
        summary_name=operator.name,
    )


def sender_at(partition: End) -> Sender:
    operator, number = partition
    return Sender(operator.label, str(operator), number, operator.max_parallelism, operator.id)


def _checkpoint_claims(topology: Topology, channels: CheckpointTable) -> Iterator[Claim]:
    for gate, partition in channels.partitions.items():
        senders = partition.operator.parallelism
        yield Claim(FactOrigin.CHECKPOINT, gate, sender=sender_at(partition), old_senders=senders)
    for link in topology.chains.links_to[channels.operator.id]:
        if link.gate not in channels.partitions and (head := topology.chains.by_id.get(link.sender)):
            yield Claim(FactOrigin.CHECKPOINT, link.gate, old_senders=head.parallelism)
    # SQL gives an operator behind a global edge keyed state, under one empty key.
    if channels.operator.has_keyed_state and channels.operator.max_parallelism > 1:
        yield Claim(FactOrigin.CHECKPOINT, None, why_keyed=f"{channels.operator} has keyed state")
