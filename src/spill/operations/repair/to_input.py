"""`to_input`: each sender's bytes go behind those that its receiver had taken in."""

import logging
from collections.abc import Sequence

from spill.flink.graph.ends import End, has_bytes, inputs_of, outputs_of
from spill.flink.graph.topology import Topology
from spill.flink.graph.wiring import links_by_gate
from spill.flink.metadata.model import Operator
from spill.flink.metadata.splicing import Side
from spill.operations.repair.moves import Copy, Moves, StoredSide, in_place

log = logging.getLogger("spill")


def moves_to_input(topology: Topology, stored: Sequence[StoredSide]) -> Moves:
    """For the gates that the user chose, or for all."""
    topology.require_paired(topology.chosen)
    pairs = {
        gate: partition
        for gate, partition in topology.pairing.senders.items()
        if topology.chosen in (None, gate.operator) and topology.gate in (None, gate.number)
    }
    moves = Moves()
    for gate, partition in pairs.items():
        moves.copies.append(Copy(Side(gate.operator.id, gate.number, True), [(gate, True), (partition, False)]))
        if has_bytes(partition):
            size = outputs_of(partition).table.payload_size
            moves.report.append(
                f"{size:,} bytes go from partition {partition.number} of {partition.operator} "
                f"to gate {gate.number} of {gate.operator}"
            )
    # No record is in these, and the senders renew their watermarks.
    unpaired = [*topology.unpaired_for(topology.chosen)]
    if topology.chosen is None and topology.gate is None:
        unpaired += topology.pairing.empty
    gone = {*((gate, True) for gate in pairs), *((partition, False) for partition in (*pairs.values(), *unpaired))}
    moves.copies += in_place(side for side in stored if side not in gone)
    filled = {gate for gate, partition in pairs.items() if has_bytes(partition)} | {
        end for end, is_input in stored if is_input and inputs_of(end).table.payload_size
    }
    # Only an edge that is neither its sender's first nor its receiver's can have an earlier twin.
    later = [gate for gate in filled if gate in pairs and pairs[gate].number]
    idle = {End(gate.operator, number) for gate in later for number in range(gate.number)} - filled
    moves.idle_twins = sorted(
        Side(gate.operator.id, gate.number, True) for gate in idle if gate in pairs or topology.gate is None
    )
    if not moves.report:
        log.warning("`to_input=True` found no sender with bytes in flight")
    return moves


def warn_of_twins(topology: Topology) -> None:
    """A repair is often followed by a rescale, and Flink gives a later twin edge's output the first one's mapping."""
    first: dict[tuple[str, str | Operator], int] = {}
    senders = topology.pairing.senders
    sources: dict[End, str | Operator] = {gate: partition.operator for gate, partition in senders.items()}
    sources |= {gate: link.sender for gate, link in links_by_gate(topology.chains).items()}
    for gate in sorted(sources, key=lambda gate: gate.number):
        number = first.setdefault((gate.operator.id, sources[gate]), gate.number)
        if number != gate.number and has_bytes(senders.get(gate)):
            log.warning(
                "gates %d and %d of %s are fed by one task, and Flink may fail to restore such edges, or lose their "
                "records in silence, above all in a rescale: add `to_input=True`, or first run `spill preflight`",
                *(number, gate.number, gate.operator),
            )
            return


def warn_of_costs(*, to_input: bool) -> None:
    """Records that are routed anew go to the input side too, though only those of their edge."""
    log.warning(
        "the senders' records are now on the input side, so the restored job completes no checkpoint until it has "
        "consumed them all, even at the same parallelism"
    )
    if to_input:
        log.warning(
            "with no data on the output side, Flink no longer refuses a job that has a new first operator in a chain, "
            "and loses that chain's records in silence: run `spill preflight` before each restore"
        )
