"""Whether an edge with several options is still where it was.

Keys, partitioners and a plan that is the same can only confirm that: an edge that has moved looks just like two that
have swapped their keys.
"""

from collections import Counter
from typing import Literal, Protocol

from spill.flink.graph.ends import End
from spill.flink.graph.jar.messages import Connection
from spill.operations.preflight.counterparts import Counterparts, plain_name
from spill.operations.preflight.flows import Flow, OldJob, OldTask
from spill.operations.preflight.new_job import NewJob

# With more choices than this the records are not tried on each, or the cost would be the square of the edges.
MOST_TRIED = 16

# Whether records lie with the owners of an edge's key. Only many keys prove that this is no chance.
KeyFit = Literal["proved", "possible", "refuted", "keyless"]


class Samples(Protocol):
    """What an edge of the new job makes of some of a flow's records."""

    def reads(self, flow: Flow, connection: Connection) -> bool: ...

    def key_fit(self, flow: Flow, connection: Connection) -> KeyFit: ...


class Staying:
    def __init__(self, old: OldJob, new: NewJob, counterparts: Counterparts, samples: Samples) -> None:
        self._old, self._new, self._counterparts, self._samples = old, new, counterparts, samples
        self.is_unchanged = self._has_the_same_shape()

    def _has_the_same_shape(self) -> bool:
        old, new = self._old.graph, self._new.job_graph
        if old is None:
            return self._counterparts.ids_hold_the_shape
        links = {(link.sender, link.receiver, link.gate, link.partitioner) for link in new.links}
        pairs = Counter((link.sender, link.receiver) for link in new.links)
        new_twins = {sender for (sender, _), count in pairs.items() if count > 1}
        return (
            self._counterparts.has_same_operators
            and [task.id for task in old.tasks] == [task.id for task in new.tasks]
            and {(link.sender, link.receiver, link.gate, link.partitioner) for link in old.links} == links
            and all(self._keeps_its_branches(self._old.tasks[id], id) for id in new_twins)
            and not any(self._counterparts.is_described_otherwise(task, id) for id, task in self._old.tasks.items())
        )

    def _keeps_its_branches(self, old: OldTask, task: str) -> bool:
        """Whether those of its chain are still declared in their order. Twin edges change places with them."""
        new = self._new
        if not new.has_branches(task):
            return True
        members = new.tasks[task].members if self._old.is_adapted else new.in_plan_order(task)
        labels = [plain_name(member.description or member.name) for member in members]
        has_other_tail = any(
            member.id in new.entries and new.entries[member.id].outputs and new.has_fixed_id(member.id)
            for member in new.tasks[task].members[:-1]
        )
        return labels == list(map(plain_name, old.descriptions or old.names)) and not has_other_tail

    def narrow(self, flow: Flow, choices: list[Connection]) -> list[Connection]:
        """The choice that leaves it where it was, if that is confirmed."""
        own, is_sure = self._at_gate(flow, flow.gate, choices) if flow.gate else self._at_partition(flow, choices)
        if own is None:
            return []
        if len(choices) > MOST_TRIED:
            return [own] if is_sure else []
        fit = self._samples.key_fit(flow, own)
        rivals = {self._samples.key_fit(flow, each) for each in choices if each != own}
        if (fit == "refuted" and rivals & {"proved", "possible"}) or (fit == "keyless" and "proved" in rivals):
            return []
        is_only_fit = (
            rivals <= {"refuted", "keyless"} if fit == "proved" else (fit, rivals) == ("possible", {"refuted"})
        )
        return [own] if is_sure or is_only_fit else []

    def _at_gate(self, flow: Flow, gate: End, choices: list[Connection]) -> tuple[Connection | None, bool]:
        """That choice, and whether the shapes alone speak for it."""
        senders, receivers = {each.sender for each in choices}, {each.receiver for each in choices}
        places = {gate.operator.id} if self.is_unchanged else receivers
        own = next((each for each in choices if each.gate == gate.number and {each.receiver} == places), None)
        has_one_input = len({each.input for each in choices}) == 1
        if self.is_unchanged:  # no plan shows which input a gate is, and a uid hides that from the ids
            is_own_input = has_one_input or len(senders) == 1 or not self._new.has_fixed_id(gate.operator.id)
            return own, is_own_input and len(receivers) == 1
        if len(senders) == len(receivers) == 1:
            twin = self._twin_in_its_turn(flow, choices[0]) if flow.link and self._old.graph else None
            return twin or own, bool(twin) or self._keeps_twins_in_order(choices[0])
        # Whole records reach the same input through any gate of a union.
        is_union = has_one_input and len({(each.receiver, each.partitioner) for each in choices}) == 1
        return own, is_union and not (flow.sender or flow.is_cut)

    def _at_partition(self, flow: Flow, choices: list[Connection]) -> tuple[Connection | None, bool]:
        assert flow.partition
        (tail, number), new = flow.partition, self._new
        senders = {each.sender for each in choices}
        if self.is_unchanged:
            senders &= {new.task_of.get(tail.id)}
        own = next((each for each in choices if each.partition == number and {each.sender} == senders), None)
        if own and self.is_unchanged:
            is_evident = not self._old.graph or new.has_evident_outputs(own.sender)
            return own, is_evident and new.tail_of(own.sender) == tail.id
        return own, len({each.receiver for each in choices}) == 1 and self._keeps_twins_in_order(choices[0])

    def _keeps_twins_in_order(self, sibling: Connection) -> bool:
        """Without a plan. Edges between two tasks change places only if one is new, or the sender's chain changes."""
        new = self._new
        head, tail = new.entries.get(sibling.receiver), new.entries.get(new.tail_of(sibling.sender))
        if self._old.graph or not (self._counterparts.has_same_operators and head and tail):
            return False
        if new.has_branches(sibling.sender) and not (tail.outputs and new.has_fixed_id(tail.id)):
            return False
        twins = (each for each in new.inputs[sibling.receiver] if each.sender == sibling.sender)
        return all(each.gate in head.inputs or each.partition in tail.outputs for each in twins)

    def _twin_in_its_turn(self, flow: Flow, sibling: Connection) -> Connection | None:
        """Edges between the same two tasks keep their order, unless the sender's chain has changed around them."""
        assert flow.link and flow.sender
        links = self._old.topology.chains.links_to[flow.link.receiver]
        old = sorted((link for link in links if link.sender == flow.link.sender), key=lambda link: link.gate)
        new = [each for each in self._new.inputs[sibling.receiver] if each.sender == sibling.sender]
        kinds = [link.partitioner for link in old]
        names = sorted(plain_name(member.name) for member in self._new.tasks[sibling.sender].members)
        has_same_chain = (
            names == sorted(map(plain_name, flow.sender.names))
            and self._keeps_its_branches(flow.sender, sibling.sender)
            and (len(set(names)) == len(names) or not self._new.has_branches(sibling.sender))
        )
        is_told_apart = kinds.count(flow.link.partitioner) == 1 or has_same_chain
        return new[old.index(flow.link)] if is_told_apart and kinds == [each.partitioner for each in new] else None
