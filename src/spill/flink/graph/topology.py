"""A checkpoint's edges: what the user stated, what the data shows, and what stays unpaired."""

from collections.abc import Sequence
from types import MappingProxyType

from spill.errors import PairingError, UsageError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.edges import Edge
from spill.flink.graph.ends import End, outputs_of
from spill.flink.graph.pairing import candidate_receivers, pair
from spill.flink.graph.template import explain_unpaired, job_template
from spill.flink.metadata.model import Operator


class Topology:
    """`chosen` is the operator that the user named, if any, and `edges` has the stated edges by their gates."""

    def __init__(self, checkpoint: Checkpoint, operator: str | None = None, edges: Sequence[Edge] = ()) -> None:
        self.checkpoint = checkpoint
        self.chosen = None if operator is None else checkpoint.operator(operator)
        by_gate: dict[End, Edge] = {}
        stated_senders: dict[End, End] = {}
        stated_partitions: set[End] = set()
        for edge in edges:
            gate = End(self._receiver_of(edge), edge.gate)
            if by_gate.setdefault(gate, edge) is not edge:
                raise UsageError(f"two edges lead to gate {gate.number} of {gate.operator}: give each its own `gate`")
            if edge.sender is not None:
                partition = End(checkpoint.operator(edge.sender), edge.partition)
                if partition in stated_partitions:
                    raise UsageError(
                        f"two edges leave partition {partition.number} of {partition.operator}: "
                        "give each its own `partition`"
                    )
                stated_senders[gate] = partition
                stated_partitions.add(partition)
        self.edges = MappingProxyType(by_gate)
        self.pairing = pair(checkpoint, stated_senders)

    def _receiver_of(self, edge: Edge) -> Operator:
        if edge.receiver is not None:
            return self.checkpoint.operator(edge.receiver)
        if self.chosen:
            return self.chosen
        receivers = [operator for operator in self.checkpoint.operators if operator.inputs]
        if len(receivers) != 1:
            raise UsageError("an edge needs `to`, unless exactly one operator has input in flight")
        return receivers[0]

    def paired_edges(self) -> list[Edge]:
        """The pairs, by id and without types, for another reading that must come to the same ones."""
        return [
            Edge(partition.operator.id, gate.operator.id, partition=partition.number, gate=gate.number)
            for gate, partition in self.pairing.senders.items()
        ]

    def partitions_feeding(self, operator: Operator) -> dict[int, End]:
        """By gate, as far as they are known. `require_paired` says whether that is all."""
        return {gate.number: partition for gate, partition in self.pairing.senders.items() if gate.operator is operator}

    def operators_with_input(self) -> list[Operator]:
        fed = {gate.operator for gate, partition in self.pairing.senders.items() if outputs_of(partition)}
        found = [operator for operator in self.checkpoint.operators if operator.inputs or operator in fed]
        return sorted(found, key=lambda operator: operator.label)

    def receivers(self) -> list[Operator]:
        """The chosen operator, or else all that have input in flight."""
        return [self.chosen] if self.chosen else self.operators_with_input()

    def require_one_receiver(self) -> None:
        if len(receivers := self.receivers()) > 1:
            names = ", ".join(map(str, receivers))
            raise UsageError(f"several operators have input in flight; choose one with `operator=`: {names}")

    def sole_receiver(self) -> Operator | None:
        """All its input is paired. None means that nothing is in flight, and no one operator is named."""
        self.require_one_receiver()
        self.require_paired(self.chosen)
        if receivers := self.receivers():
            return receivers[0]
        named = {gate.operator for gate in self.edges}
        return named.pop() if len(named) == 1 else None

    def unpaired_for(self, operator: Operator | None) -> list[End]:
        """The unpaired partitions that may feed an operator, or any operator for None."""
        return [
            partition
            for partition in self.pairing.unpaired
            if operator is None or operator in candidate_receivers(self.checkpoint, self.pairing, partition)
        ]

    def require_paired(self, operator: Operator | None) -> None:
        if not (partitions := self.unpaired_for(operator)):
            return
        if self.pairing.obstacle:
            raise self.pairing.obstacle
        explanations = "".join(f"  {explain_unpaired(self.pairing, partition)}\n" for partition in partitions)
        raise PairingError(
            f"the checkpoint does not settle which sender feeds which gate:\n{explanations}"
            f"Fill in this job.toml, and pass it with `job=`:\n\n{self.job_template()}"
        )

    def job_template(self) -> str:
        return job_template(self.checkpoint, self.pairing, self.edges)
