"""An unpaired output as an input without a receiver, whose only gate has the partition's number."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from spill.flink.channels import OutputTable
from spill.flink.graph.edges import spec_of_edge
from spill.flink.graph.ends import End
from spill.flink.graph.topology import Topology
from spill.records.gate import Gate, gates_by_number, spec_of
from spill.records.spec import GateSpec
from spill.scan._tally import Tally
from spill.scan.sampling import Sample, sample_records
from spill.sources.checkpoint.inputs import CheckpointInput, null_flags_of, sender_at
from spill.sources.claims import Claim, FactOrigin
from spill.sources.inputs import OperatorInput
from spill.sources.operators import Receiver
from spill.sources.resolve import resolve_gates
from spill.sources.resolved import ResolvedGate
from spill.sources.statement import Statement

log = logging.getLogger("spill")
# With more records than this that do not fit, the type is that of another edge.
_MOST_MISFITS = 2


def resolve_output(topology: Topology, partition: End, statement: Statement) -> CheckpointInput:
    """It takes the type of a gate that it may feed, if its records fit that type and no other that is known."""
    channels = OutputTable(topology.checkpoint, partition, topology.open_outputs.readable[partition])
    if edge := topology.output_edges.get(partition):
        gate = _resolved(channels, FactOrigin.JOB, spec_of_edge(edge))
    else:
        gate = _with_fitting_type(channels, list(_possible_types(topology, partition, statement)))
    return OperatorInput(Receiver(), channels, {partition.number: gate}, sender=sender_at(partition))


def may_be_anothers(topology: Topology, partition: End, statement: Statement, *, is_typed: bool) -> bool:
    """Whether it may feed a gate that was not chosen, or one whose type is not known while it was given a type.

    That its records fit a type proves little: SQL's rows of as many numbers all fit each other's types.
    """
    gates = topology.pairing.unpaired[partition]
    if topology.chosen and topology.open_outputs.receivers(partition) != [topology.chosen]:
        return True
    if topology.gate is not None and any(gate is None or gate.number != topology.gate for gate in gates):
        return True
    if not is_typed or partition in topology.output_edges or isinstance(statement.gates, Gate):
        return False
    typed_numbers = gates_by_number(statement.gates).keys()
    return not all(gate and (gate.number in typed_numbers or _has_type(topology, gate)) for gate in gates)


def _has_type(topology: Topology, gate: End) -> bool:
    if gate in topology.edges:
        return topology.edges[gate].type is not None
    links = topology.chains.links_to[gate.operator.id]
    return any(link.gate == gate.number and link.spec for link in links)


def _with_fitting_type(channels: OutputTable, types: list[tuple[FactOrigin, GateSpec | None]]) -> ResolvedGate:
    distinct = {spec.type: (origin, spec) for origin, spec in types if spec and not spec.is_untyped}
    sample = sample_records(channels, channels.partition.number) if distinct else []
    gates = [_resolved(channels, origin, spec) for origin, spec in distinct.values()]
    fitting = {gate.spec.type: gate for gate in gates if gate.spec and _fits(gate.spec, sample)}
    if len(fitting) == 1:
        return fitting.popitem()[1]
    untyped = _resolved(channels, FactOrigin.NOWHERE, None)
    if sample:
        fit = "fit several of the types" if fitting else "do not fit the type of any gate that it may feed"
        log.warning("%s is read without a type, since its records %s", untyped.title, fit)
    return untyped


def _resolved(channels: OutputTable, origin: FactOrigin, spec: GateSpec | None) -> ResolvedGate:
    """Without the key, since it is not known how many subtasks share the key groups."""
    sender, number = channels.partition
    claims = [Claim(origin, number, GateSpec(spec.value_type))] if spec else []
    gate = resolve_gates(claims, Receiver(), channels, null_flags_of(channels.checkpoint)).gates[number]
    title = f"the unpaired partition {number} of {sender}"
    doubt = gate.doubt and gate.doubt._replace(text=gate.doubt.text.replace(gate.title, title, 1))
    return replace(gate, title=title, doubt=doubt)


def _possible_types(
    topology: Topology, partition: End, statement: Statement
) -> Iterator[tuple[FactOrigin, GateSpec | None]]:
    def may_feed(gate: End) -> bool:
        is_wanted = topology.chosen in (None, gate.operator) and topology.gate in (None, gate.number)
        return is_wanted and topology.open_outputs.may_feed(partition, *gate)

    for gate in filter(None, topology.pairing.unpaired[partition]):
        for link in topology.chains.links_to[gate.operator.id]:
            if link.gate == gate.number and may_feed(gate) and gate not in topology.edges and statement.gates is None:
                yield FactOrigin.PLAN, link.spec
    if isinstance(statement.gates, Gate):
        yield FactOrigin.ARGUMENT, spec_of(statement.gates)
    else:
        for number, spec in gates_by_number(statement.gates).items():
            if any(may_feed(End(operator, number)) for operator in topology.checkpoint.operators):
                yield FactOrigin.ARGUMENT, spec
    yield from ((FactOrigin.JOB, spec_of_edge(edge)) for gate, edge in topology.edges.items() if may_feed(gate))


def _fits(spec: GateSpec, records: Sample) -> bool:
    misfits = 0
    for record in records:
        tally = Tally(spec.plan)
        tally.feed(record.element())
        misfits += bool(tally.reports)
    return not misfits or (misfits <= _MOST_MISFITS and 2 * misfits < len(records))
