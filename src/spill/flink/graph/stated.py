"""Puts the edges that a user stated, and those that a graph knows, on a checkpoint's gates and partitions."""

import logging
from collections.abc import Sequence
from functools import cache, partial

from spill.errors import UsageError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.chains import Chains
from spill.flink.graph.edges import Edge
from spill.flink.graph.ends import End
from spill.flink.graph.evidence import SAMPLE_SIZES, Evidence
from spill.flink.graph.naming import Named, find_named, several_tasks
from spill.flink.graph.wiring import known_sender, links_by_gate
from spill.flink.metadata.model import Operator

log = logging.getLogger("spill")


class StatedEdges:
    """`operator` is the text by which the user chose one, if any."""

    def __init__(
        self, checkpoint: Checkpoint, chains: Chains, evidence: Evidence, operator: str | None, edges: Sequence[Edge]
    ) -> None:
        self._chains = chains
        self._evidence = evidence
        self._named = cache(partial(find_named, checkpoint, chains))
        self._links = links_by_gate(chains)
        self.chosen = None if operator is None else self._head(operator)
        # The first three are by gate.
        self.edges: dict[End, Edge] = {}
        self.senders: dict[End, End] = {}
        # Where `from` leaves a choice of tails to the data: their partitions, and last that of the named operator.
        self.choices: dict[End, list[End]] = {}
        # By partition, the edges that have no receiver.
        self.outputs: dict[End, Edge] = {}
        self._taken: set[End] = set()
        # An operator that may be chained must not take the gate of a head that the user named too.
        for edge in sorted(edges, key=self._has_open_head):
            self._add(edge)

    def graph_senders(self) -> dict[End, End]:
        """The pairs that the graph shows by itself, but for the gates and partitions that the user spoke for."""
        found = {gate: known_sender(self._chains, link) for gate, link in self._links.items()}
        return {
            gate: partition
            for gate, partition in found.items()
            if partition and not (gate in self.senders or gate in self.choices or partition in self._taken)
        }

    def _has_open_head(self, edge: Edge) -> bool:
        return edge.receiver is not None and len(self._named(edge.receiver).heads) > 1

    def _head(self, text: str) -> Operator:
        named = self._named(text)
        if len(named.heads) == 1:
            return named.heads[0]
        if named.operator not in named.heads:
            raise several_tasks(text, named.heads)
        return named.operator

    def _add(self, edge: Edge) -> None:
        sender = None if edge.sender is None else self._named(edge.sender)
        receiver = self._receiver_of(edge, sender)
        if receiver is None:
            assert sender
            tail = sender.tails[0] if sender.has_certain_tail else sender.operator
            self.outputs[self._take(End(tail, edge.partition))] = edge
            return
        gate = End(receiver, edge.gate)
        if self.edges.setdefault(gate, edge) is not edge:
            raise UsageError(f"two edges lead to gate {gate.number} of {gate.operator}: give each its own `gate`")
        if sender:
            self._add_sender(edge, sender, gate)

    def _receiver_of(self, edge: Edge, sender: Named | None) -> Operator | None:
        if edge.receiver is not None:
            return self._head_by_data(edge, sender) or self._head(edge.receiver)
        if sender and (edge.new_receiver is not None or edge.drop):
            return None
        if self.chosen:
            return self.chosen
        receivers = [operator for operator in self._chains.operators if operator.inputs]
        if len(receivers) == 1:
            return receivers[0]
        if sender and sender.has_certain_tail:
            return None
        raise UsageError("an edge needs `to`, unless exactly one operator has input in flight")

    def _head_by_data(self, edge: Edge, sender: Named | None) -> Operator | None:
        """Of several possible heads, the one that the graph or a cut element shows the sender to feed."""
        assert edge.receiver is not None
        named = self._named(edge.receiver)
        if len(named.heads) == 1:
            return None
        gates = [gate for head in named.heads if (gate := End(head, edge.gate)) not in self.edges]
        if sender:
            tasks = [task.id for task in self._chains.tasks_of(sender.operator)]
            linked = [gate for gate in gates if gate in self._links and [self._links[gate].sender] == tasks]
            partitions = [End(tail, edge.partition) for tail in sender.tails]
            joined = (gate for gate in gates if any(self._evidence.rejoins(each, gate) for each in partitions))
            if len(found := linked or list(joined)) == 1:
                return found[0].operator
        rivals = [gate.operator for gate in gates if gate.number in gate.operator.inputs]
        if rivals and named.operator in named.heads:
            log.warning(
                "the job describes an edge to %s, which has no input in flight. It follows %s, but the checkpoint does "
                "not show whether the two are one task: if they are, name that operator, or give `plan=`",
                named.operator,
                rivals[0],
            )
        return None

    def _add_sender(self, edge: Edge, sender: Named, gate: End) -> None:
        link = self._links.get(gate)
        tasks = self._chains.tasks_of(sender.operator)
        if link and edge.partition == 0 and link.sender in (task.id for task in tasks):
            # 0 is also what an edge has that does not say its partition, so the graph may know better.
            known = known_sender(self._chains, link)
            if known and known not in self._taken:
                self.senders[gate] = self._take(known)
                return
        if sender.has_certain_tail:
            self.senders[gate] = self._take(End(sender.tails[0], edge.partition))
            return
        partitions = [
            partition
            for tail in sender.tails
            if edge.partition in tail.outputs
            and self._evidence.in_bounds(partition := End(tail, edge.partition), gate)
            and self._evidence.mostly_fits(partition, gate, SAMPLE_SIZES[0])
        ]
        if partitions:
            self.choices[gate] = [*partitions, End(sender.operator, edge.partition)]
        else:
            self.senders[gate] = self._take(End(sender.operator, edge.partition))

    def _take(self, partition: End) -> End:
        if partition in self._taken:
            raise UsageError(
                f"two edges leave partition {partition.number} of {partition.operator}: give each its own `partition`"
            )
        self._taken.add(partition)
        return partition
