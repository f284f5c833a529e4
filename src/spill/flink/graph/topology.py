"""A checkpoint's edges: what the user stated, what the job's graph and the data show, and what stays unpaired."""

import logging
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from spill.errors import PairingError, UsageError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.chains import Chains
from spill.flink.graph.edges import Edge
from spill.flink.graph.ends import End, has_bytes
from spill.flink.graph.evidence import Evidence
from spill.flink.graph.job_graph import JobGraph, Link
from spill.flink.graph.open_outputs import OpenOutputs
from spill.flink.graph.pairing import Pairing, feeders_by_gate, pair
from spill.flink.graph.stated import StatedEdges
from spill.flink.graph.template import explain_unpaired, job_template
from spill.flink.graph.wiring import Wiring
from spill.flink.metadata.model import Operator

log = logging.getLogger("spill")


class Topology:
    """`chosen` is the head of the task that the user named, if any, and `gate` the one input that was asked for.

    `edges` has the stated edges by their gates, and `output_edges` those whose gates are not known, by their
    partitions. `settled` has the pairs of another reading of the same job.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        operator: str | None = None,
        edges: Sequence[Edge] = (),
        graph: JobGraph | None = None,
        *,
        gate: int | None = None,
        settled: Mapping[End, End] | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.graph = graph
        self.gate = gate
        self.chains = Chains(checkpoint.operators, graph)
        evidence = Evidence(checkpoint)
        stated = StatedEdges(checkpoint, self.chains, evidence, operator, edges)
        self.chosen = stated.chosen
        wiring = Wiring(self.chains, stated.edges, stated.choices)
        senders = stated.senders | stated.graph_senders()
        for end, partition in senders.items():
            evidence.check_stated(end, partition, wiring.partitions, wiring.shown_gates)
        senders |= self._own_pairs(settled or {})
        self.pairing = _with_named_senders(pair(evidence, wiring, senders), stated.choices)
        self.open_outputs = OpenOutputs(evidence, wiring, self.pairing)
        fed = {partition: end for end, partition in self.pairing.senders.items()}
        placed = {fed[partition]: edge for partition, edge in stated.outputs.items() if partition in fed}
        # A mapping for a changed job may say the same of both halves of an edge.
        placed = {gate: edge for gate, edge in placed.items() if not _maps_alike(edge, stated.edges.get(gate))}
        if twice := placed.keys() & stated.edges.keys():
            receiver, number = twice.pop()
            raise UsageError(f"two edges lead to gate {number} of {receiver}: give each its `to` and its `gate`")
        self.edges = MappingProxyType(stated.edges | placed)
        self.output_edges = MappingProxyType({end: edge for end, edge in stated.outputs.items() if end not in fed})

    def _own_pairs(self, pairs: Mapping[End, End]) -> dict[End, End]:
        def own(end: End) -> End:
            return End(self.chains.by_id[end.operator.id], end.number)

        return {own(gate): own(partition) for gate, partition in pairs.items()}

    def sender_of(self, link: Link) -> End | None:
        """The partition of one of the graph's links, where that is settled."""
        receiver = self.chains.by_id.get(link.receiver)
        return self.pairing.senders.get(End(receiver, link.gate)) if receiver else None

    def partitions_feeding(self, operator: Operator) -> dict[int, End]:
        """By gate, as far as they are known. `require_paired` says whether that is all."""
        return {gate.number: partition for gate, partition in self.pairing.senders.items() if gate.operator is operator}

    def operators_with_input(self) -> list[Operator]:
        """In any gate, whichever was asked for."""
        return self._with_input(None)

    def receivers(self) -> list[Operator]:
        """The chosen operator, or else all that have input in flight."""
        return [self.chosen] if self.chosen else self._with_input(self.gate)

    def _with_input(self, number: int | None) -> list[Operator]:
        gates = [gate for gate, partition in self.pairing.senders.items() if has_bytes(partition)]
        gates += [End(operator, each) for operator in self.checkpoint.operators for each in operator.inputs]
        found = {gate.operator for gate in gates if number in (None, gate.number)}
        return sorted(found, key=lambda operator: operator.label)

    def require_one_receiver(self) -> None:
        if len(receivers := self.receivers()) > 1:
            names = ", ".join(map(str, receivers))
            raise UsageError(f"several operators have input in flight; choose one with `operator=`: {names}")

    def sole_receiver(self) -> Operator | None:
        """All its input is paired. None means that nothing is in flight, and no one operator is named."""
        self.require_one_receiver()
        receiver = next(iter(self.receivers()), None)
        self.require_paired(receiver)
        if receiver:
            self.warn_of_left_out(receiver)
            self._warn_of_other_outputs(receiver)
            return receiver
        named = {gate.operator for gate in self.edges}
        return named.pop() if len(named) == 1 else None

    def unpaired_for(self, operator: Operator | None) -> list[End]:
        """The unpaired partitions that count as an operator's possible input, or as any operator's for None."""
        outputs = self.open_outputs
        return [
            partition
            for partition in self._reaching(operator)
            if operator is None or not outputs.belongs_elsewhere(partition, operator)
        ]

    def _reaching(self, operator: Operator | None) -> list[End]:
        if operator is None and self.gate is None:
            return list(self.pairing.unpaired)
        operators = [operator] if operator else self.checkpoint.operators
        return [
            partition
            for partition in self.pairing.unpaired
            if any(self.open_outputs.may_feed(partition, each, self.gate) for each in operators)
        ]

    def warn_of_left_out(self, operator: Operator) -> None:
        """Of the records that `unpaired_for` takes to be another operator's, which the checkpoint cannot prove."""
        for partition in self._reaching(operator):
            if self.open_outputs.belongs_elsewhere(partition, operator) and self.open_outputs.matters(partition):
                log.warning(
                    "the unpaired partition %d of %s is left out, since it fits a free gate of another operator and no "
                    "known gate of %s. If that has a further input, describe it in `job=`, or give `plan=`",
                    partition.number,
                    partition.operator,
                    operator,
                )

    def _warn_of_other_outputs(self, receiver: Operator) -> None:
        """Whoever names no operator may take the only one with known input for the whole checkpoint."""
        if not self.chosen and self.gate is None:
            own = self._reaching(receiver)
            for sender, number in filter(self.open_outputs.matters, self.pairing.unpaired):
                if End(sender, number) not in own:
                    log.warning(
                        "the unpaired partition %d of %s is left out: it does not feed %s", number, sender, receiver
                    )

    def require_paired(self, operator: Operator | None) -> None:
        """Raise if some records may be the operator's, or any operator's for None, and their gate is not known."""
        self.require_answer([each for each in self.unpaired_for(operator) if self.open_outputs.matters(each)])

    def require_readable(self, operator: Operator | None) -> None:
        """Raise if an output that may be the operator's can be neither paired nor read alone."""
        self.require_answer([each for each in self.unpaired_for(operator) if each not in self.open_outputs.readable])

    def require_answer(self, partitions: Sequence[End]) -> None:
        """Raise unless there are none of these unpaired partitions."""
        if not partitions:
            return
        if self.pairing.obstacle:
            raise self.pairing.obstacle
        explanations = "".join(f"  {explain_unpaired(self.pairing, partition)}\n" for partition in partitions)
        others = "Give the job's `jar=`" if self.graph else "Give the job's `plan=` or `jar=`"
        raise PairingError(
            f"the checkpoint does not settle which sender feeds which gate:\n{explanations}"
            f"{others}, or fill in this job.toml and pass it with `job=`:\n\n{self.job_template()}"
        )

    def job_template(self) -> str:
        return job_template(self.checkpoint, self.pairing, self.edges, self.open_outputs.receivers)


def _maps_alike(one: Edge, other: Edge | None) -> bool:
    if other is None or not (one.drop or one.new_receiver):
        return False
    return (one.drop, one.new_receiver, one.new_gate) == (other.drop, other.new_receiver, other.new_gate)


def _with_named_senders(pairing: Pairing, choices: Mapping[End, list[End]]) -> Pairing:
    """Where no stored output is left for a gate, the operator that the user named stands for its task."""
    open_gates = feeders_by_gate(pairing.unpaired)
    named = {gate: partitions[-1] for gate, partitions in choices.items() if gate not in open_gates}
    return pairing._replace(senders={**named, **pairing.senders}) if named else pairing
