"""Where a partition may lead by the job's shape, before any of its bytes are read."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from spill.flink.graph.chains import Chains
from spill.flink.graph.ends import Candidates, End, highest_receiver
from spill.flink.graph.job_graph import Link, Task
from spill.flink.graph.reach import reachable
from spill.flink.metadata.model import Operator

# Flink aligns the barriers on these edges, so no data is ever in flight on them.
_ALIGNED = ("forward", "broadcast", "rescale")


class Wiring:
    """`described` are the gates that the user spoke of. `restricted` has, by gate, the only partitions for it."""

    def __init__(self, chains: Chains, described: Collection[End], restricted: Mapping[End, Collection[End]]) -> None:
        self.chains = chains
        self._restricted = restricted
        self.partitions = [End(sender, number) for sender in chains.operators for number in sorted(sender.outputs)]
        self.shown_gates = [End(each, number) for each in chains.operators for number in sorted(each.inputs)]
        self._links = links_by_gate(chains)
        self._gates = list(dict.fromkeys([*self.shown_gates, *described, *self._links]))
        self._known_gates = set(self._gates)

    def places(self, partition: End) -> list[End | None]:
        tasks = self.chains.tasks_of(partition.operator)
        if self.chains.is_whole and tasks:
            links = [link for task in tasks for link in self._links_for(partition, task)]
            gates = [End(self.chains.by_id[link.receiver], link.gate) for link in links]
            return [gate for gate in gates if self._allows(gate, partition)]
        places: list[End | None] = [
            gate for gate in self._gates if self._allows(gate, partition) and self._may_lead(partition, gate, tasks)
        ]
        highest = highest_receiver(partition)
        is_open = any(_may_receive(partition, highest, operator) for operator in self.chains.operators)
        return [*places, None] if is_open else places

    def _links_for(self, partition: End, task: Task) -> list[Link]:
        links = self.chains.links_from[task.id]
        if partition.operator not in self.chains.tails_of_task(task) or max(partition.operator.outputs) >= len(links):
            return []
        return [link for link in links if _may_carry(link, partition) and link.receiver in self.chains.by_id]

    def _allows(self, gate: End, partition: End) -> bool:
        return gate not in self._restricted or partition in self._restricted[gate]

    def _may_lead(self, partition: End, gate: End, tasks: list[Task]) -> bool:
        link = self._links.get(gate)
        return not link or (_may_carry(link, partition) and (not tasks or link.sender in (task.id for task in tasks)))

    def by_tasks(self, candidates: Candidates, senders: Mapping[End, End]) -> Candidates:
        """Without the places that these pairs rule out: a task has one tail, which has all its partitions."""
        tails = {self._links[gate].sender: sender.operator for gate, sender in senders.items() if gate in self._links}
        tasks = {tail: task for task, tail in tails.items() if tail.outputs}

        def is_possible(sender: Operator, gate: End | None) -> bool:
            if gate not in self._links:
                return True
            task = self._links[gate].sender
            return tasks.get(sender, task) == task and (tails.get(task) not in tasks or tails[task] is sender)

        if not tasks:
            return candidates
        return {end: [gate for gate in gates if is_possible(end.operator, gate)] for end, gates in candidates.items()}

    def by_ids(self, candidates: Candidates) -> Candidates:
        """Without the gates of operators whose ids were made from other inputs."""
        return {
            end: [gate for gate in gates if gate is None or self.may_feed(end.operator, gate.operator)] or gates
            for end, gates in candidates.items()
        }

    def may_feed(self, sender: Operator, receiver: Operator) -> bool:
        descent = self.chains.lineage.descent(receiver)
        return descent is None or any(self.chains.may_share_a_task(each, sender) for each in descent.inputs)

    def may_hide_a_gate(self, partition: End, operator: Operator, number: int | None) -> bool:
        """Whether it may feed a gate of the operator that nothing shows: that of this number, or any for None."""
        if not _may_receive(partition, highest_receiver(partition), operator):
            return False
        descent = self.chains.lineage.descent(operator)
        if number is not None and End(operator, number) in self._known_gates:
            return False
        if descent is None:
            return True
        hidden = [gate for gate in range(len(descent.inputs)) if End(operator, gate) not in self._known_gates]
        if not hidden or number not in (None, *hidden):
            return False
        return self.may_feed(partition.operator, operator) and not self.chains.is_chained(operator)

    def unseen_gates(self) -> list[End]:
        """Those that are sure to be there, though nothing shows them: an operator with keyed state has an input."""
        shown = {gate.operator for gate in self._gates}
        return [End(each, 0) for each in self.chains.operators if each.has_keyed_state and each not in shown]

    def upstream_of(self, sender: Operator, senders: Mapping[End, End]) -> set[Operator]:
        """The operators whose records are known to reach it. A job has no cycles, so it feeds none of them."""
        feeders = defaultdict(list)
        for gate, partition in senders.items():
            feeders[gate.operator].append(partition.operator)

        def before(operator: Operator) -> list[Operator]:
            descent = self.chains.lineage.descent(operator)
            return [*feeders[operator], *(descent.inputs if descent else ())]

        return reachable([sender], before)


def links_by_gate(chains: Chains) -> dict[End, Link]:
    return {
        End(chains.by_id[receiver], link.gate): link
        for receiver, links in chains.links_to.items()
        if receiver in chains.by_id
        for link in links
    }


def known_sender(chains: Chains, link: Link) -> End | None:
    """The link's partition, if the graph alone shows it."""
    task = chains.tasks.get(link.sender)
    if task is None or not (task.operators or chains.has_one_operator(task)):
        return None
    is_only_link = chains.is_whole and len(chains.links_from[task.id]) == 1
    number = 0 if link.partition is None and is_only_link else link.partition
    tails = chains.tails_of_task(task)
    return End(tails[0], number) if tails and number is not None else None


def _may_carry(link: Link, partition: End) -> bool:
    return link.partitioner not in _ALIGNED and link.partition in (None, partition.number)


def _may_receive(partition: End, highest: int, operator: Operator) -> bool:
    is_possible = operator is not partition.operator and highest < operator.parallelism
    return is_possible and not (operator.finished or operator.is_source)
