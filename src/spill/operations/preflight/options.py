"""The new job's edges that an old one may have become, by the shapes of the two jobs."""

from collections import Counter
from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

from spill.flink.graph.jar.messages import Connection, Member
from spill.operations.preflight.counterparts import Counterpart, Counterparts, plain_name
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.new_job import NewJob

_NOWHERE = Counterpart()


class Claim(IntEnum):
    """How well the options are founded. Of two edges that come to one option, the better founded gets it."""

    BOTH_ENDS = 0
    ONE_END = 1
    NAMES = 2
    # Even a single option is for the user to confirm.
    NONE = 3


class Options(NamedTuple):
    connections: list[Connection]
    claim: Claim
    # Tried if the serializers of all others fail: the inputs of new tasks that the edge now leads through.
    detours: Collection[Connection] = ()
    # The new task that has both its ends, if it has become a chain.
    chain: str | None = None


class OptionFinder:
    def __init__(self, new: NewJob, counterparts: Counterparts) -> None:
        self._new = new
        self._counterparts = counterparts

    def for_gate(self, flow: Flow) -> Options:
        assert flow.receiver
        sender = self._counterparts.of(flow.sender) if flow.sender else _NOWHERE
        receiver = self._counterparts.of(flow.receiver)
        anchors = [receiver.head] if receiver.head else sorted(receiver.operators)
        if chained := [anchor for anchor in anchors if self._is_chained(flow, anchor, sender)]:
            return Options([], Claim.NONE, chain=self._new.task_of[chained[0]])
        options = self._by_ends(flow, sender, receiver, {self._new.task_of[anchor] for anchor in anchors})
        earlier = [member for anchor in anchors for member in self._new.before(anchor)]
        is_fed_by_sender = options.claim in (Claim.BOTH_ENDS, Claim.NAMES)
        if any(self._may_have_passed(flow, member, sender, is_fed_by_sender=is_fed_by_sender) for member in earlier):
            return options._replace(claim=Claim.NONE)
        return options

    def _by_ends(self, flow: Flow, sender: Counterpart, receiver: Counterpart, receivers: set[str]) -> Options:
        assert flow.receiver
        if direct := self._between(sender.tasks, receivers):
            return Options(direct, Claim.BOTH_ENDS)
        # Names that are not unique count only with a plan, which shows every edge that may claim the same option.
        senders = sender.tasks or sender.like_any
        tiers = [receivers] if receiver.head else [receivers, receiver.like_head]
        for tasks in (tiers if receivers else [*tiers, receiver.like_any]) if flow.receiver.is_whole else ():
            found = self._between(senders, tasks)
            if alike := [
                each for each in found if self._counterparts.owners.get(each.receiver) in (None, flow.receiver.head)
            ]:
                return Options(alike, Claim.NAMES)
        if receiver.head:
            inputs, reached = self._into(receivers), self._new.downstream_of(sender.tasks)
            if led := [each for each in inputs if each.sender in reached]:
                return Options(led, Claim.ONE_END, self._detours(sender.tasks, receivers))
            # If its sender is still there, or the receiver has lost a gate, the edge may have been taken out.
            may_be_gone = sender.tasks or (flow.gate and flow.gate.number >= len(inputs))
            return Options(inputs, Claim.NONE if may_be_gone else Claim.ONE_END)
        everything = self._new.graph.connections
        return Options(self._into(receivers or receiver.like_head) or self._from(senders) or everything, Claim.NONE)

    def _is_chained(self, flow: Flow, anchor: str, sender: Counterpart) -> bool:
        """Whether an operator of another old task now stands before this one of the receiver's."""
        assert flow.receiver
        new, counterparts = self._new, self._counterparts
        for member in new.before(anchor):
            entry = new.entries.get(member.id) if counterparts.is_old(member.id) else None
            if member.id in sender.operators or counterparts.owners.get(member.id) not in (None, flow.receiver.head):
                return True
            if entry and entry.inputs and entry.id != flow.receiver.head:
                return True
        return not new.inputs[new.task_of[anchor]]

    def _may_have_passed(self, flow: Flow, member: Member, sender: Counterpart, *, is_fed_by_sender: bool) -> bool:
        """Whether an operator before the receiver may be an old one, which has seen these records already."""
        assert flow.receiver
        counterparts = self._counterparts
        if member.id in counterparts.owners:  # it is the receiver's own, or the edge would be a chain
            return False
        is_namesake = flow.receiver.is_whole and plain_name(member.name) in map(plain_name, flow.receiver.names)
        if counterparts.is_old(member.id) and not is_namesake:
            return True
        if not is_fed_by_sender:
            return not counterparts.has_all_operators
        if not (flow.sender and flow.sender.is_whole):
            return False
        tasks = sender.tasks or sender.like_any
        now = Counter(plain_name(each.name) for task in tasks for each in self._new.tasks[task].members)
        return plain_name(member.name) in Counter(map(plain_name, flow.sender.names)) - now

    def _detours(self, senders: Iterable[str], receivers: set[str]) -> list[Connection]:
        new = self._new
        return [
            each
            for each in self._from(senders)
            if not any(map(self._counterparts.may_be_old, new.tasks[each.receiver].operators))
            and receivers & new.downstream_of([each.receiver])
        ]

    def for_partition(self, flow: Flow) -> Options:
        """For an output that may feed a gate which nothing shows."""
        assert flow.sender
        new, counterparts = self._new, self._counterparts
        sender = counterparts.of(flow.sender)
        if not sender.tasks:
            return Options(self._from(sender.like_any) or new.graph.connections, Claim.NONE)
        outputs = self._from(sender.tasks)
        if any(self._has_merged(task, sender) for task in sender.tasks):
            return Options(outputs, Claim.NONE, chain=None if outputs else min(sender.tasks))
        if not counterparts.has_all_operators:
            return Options(outputs, Claim.NONE)
        return Options([each for each in outputs if self._reaches_an_old_operator(each.receiver)], Claim.ONE_END)

    def _has_merged(self, task: str, sender: Counterpart) -> bool:
        """Whether it has operators that cannot have been in the sender's task, and so may have been its receivers."""
        new = self._new
        old = [id for id in new.tasks[task].operators if self._counterparts.is_old(id)]
        follows = any(
            member.id in sender.operators for id in old if id not in sender.operators for member in new.before(id)
        )
        return follows or len({new.entries[id].parallelism for id in old if id in new.entries}) > 1

    def _reaches_an_old_operator(self, task: str) -> bool:
        tasks = self._new.downstream_of([task])
        return any(self._counterparts.may_be_old(id) for each in tasks for id in self._new.tasks[each].operators)

    def _between(self, senders: Collection[str], receivers: Iterable[str]) -> list[Connection]:
        return [each for each in self._into(receivers) if each.sender in senders]

    def _into(self, tasks: Iterable[str]) -> list[Connection]:
        return [each for task in sorted(tasks) for each in self._new.inputs[task]]

    def _from(self, tasks: Iterable[str]) -> list[Connection]:
        return [each for task in sorted(tasks) for each in self._new.outputs[task]]
