"""The new job's edges that an old one may have become, by the shapes of the two jobs."""

from collections import Counter
from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

from spill.flink.graph.jar.messages import Connection, Member
from spill.flink.graph.reach import reachable
from spill.flink.metadata.model import Operator
from spill.operations.preflight.counterparts import Counterpart, Counterparts, plain_name
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.new_job import ALIGNED, NewJob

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
        sender = self._sender_of(flow)
        receiver = self._counterparts.of(flow.receiver)
        anchors = [receiver.head] if receiver.head else sorted(receiver.operators)
        if chained := [anchor for anchor in anchors if self._is_chained(flow, anchor, sender)]:
            return Options([], Claim.NONE, chain=self._new.task_of[chained[0]])
        options = self._by_ends(flow, sender, receiver, {self._new.task_of[anchor] for anchor in anchors})
        if (options.claim == Claim.ONE_END or not flow.receiver.is_whole) and self._has_lost_an_edge(
            flow, options.connections
        ):
            return options._replace(claim=Claim.NONE)
        earlier = [member for anchor in anchors for member in self._new.before(anchor)]
        is_fed_by_sender = options.claim in (Claim.BOTH_ENDS, Claim.NAMES)
        if any(self._may_have_passed(flow, member, is_fed_by_sender=is_fed_by_sender) for member in earlier):
            return options._replace(claim=Claim.NONE)
        return options

    def _has_lost_an_edge(self, flow: Flow, options: list[Connection]) -> bool:
        """Whether its number shows that one of its ends had more edges than now. The one that went may be this."""
        if flow.gate:
            return all(flow.gate.number >= len(self._new.inputs[each.receiver]) for each in options)
        assert flow.partition
        return all(flow.partition.number >= len(self._new.outputs[each.sender]) for each in options)

    def _sender_of(self, flow: Flow) -> Counterpart:
        """Any operator of a chain may have sent what its last one stores, and the chain may since have been split."""
        sender = self._counterparts.of(flow.sender) if flow.sender else _NOWHERE
        if flow.sender and flow.sender.is_whole:
            if not (sender.tasks and (lost := self._lost_names(flow))):
                return sender
            near = self._new.upstream_of(sender.tasks) | self._new.downstream_of(sender.tasks)
            return sender._replace(tasks=sender.tasks | (near & self._counterparts.tasks_with(lost)))
        if flow.partition is None:
            return sender
        tail = flow.partition.operator

        def across_splits(task: str) -> list[str]:
            edges = (*self._new.inputs[task], *self._new.outputs[task])
            return [end for each in edges if self._may_be_a_split(each, tail) for end in (each.sender, each.receiver)]

        return sender._replace(tasks=frozenset(reachable(sender.tasks, across_splits)))

    def _may_be_a_split(self, edge: Connection, tail: Operator) -> bool:
        """Whether both its tasks may have been in the chain that ended in `tail`."""
        new = self._new
        if len(new.inputs[edge.receiver]) > 1:
            return False
        before, after = (
            [each for each in new.entries_of(task) if self._counterparts.is_old(each.id)]
            for task in (edge.sender, edge.receiver)
        )
        fit = all(
            each is tail or (each.parallelism == tail.parallelism and not each.outputs) for each in (*before, *after)
        )
        # Nothing was chained to the last operator, and only the first had input.
        return (
            fit
            and not any(each.inputs for each in after)
            and not (before == [tail] and len(new.tasks[edge.sender].members) == 1)
        )

    def _by_ends(self, flow: Flow, sender: Counterpart, receiver: Counterpart, receivers: set[str]) -> Options:
        assert flow.receiver
        if direct := self._between(sender.tasks, receivers):
            return Options([*direct, *self._staged_twins(flow, sender, direct)], Claim.BOTH_ENDS)
        if flow.receiver.is_whole and (alike := self._by_names(flow, sender, receiver, receivers)):
            return Options(alike, Claim.NAMES)
        if receiver.head:
            inputs, reached = self._into(receivers), self._new.downstream_of(sender.tasks)
            if led := [each for each in inputs if each.sender in reached]:
                return Options(led, Claim.ONE_END, self._detours(sender.tasks, receivers))
            # If its sender is still there, the edge has been taken out.
            return Options(inputs, Claim.NONE if sender.tasks else Claim.ONE_END)
        senders, everything = sender.tasks or sender.like_any, self._new.graph.connections
        return Options(self._into(receivers or receiver.like_head) or self._from(senders) or everything, Claim.NONE)

    def _staged_twins(self, flow: Flow, sender: Counterpart, direct: list[Connection]) -> list[Connection]:
        """A new task may stand on one of several edges between the same two tasks. Only a plan counts those."""
        if flow.twins is not None and flow.twins <= len(direct):
            return []
        staged = [each for each in self._into({each.receiver for each in direct}) if self._may_be_new(each.sender)]
        reached = self._new.downstream_of(sender.tasks) - sender.tasks if staged else set()
        return [each for each in staged if each.sender in reached]

    def _may_be_new(self, task: str) -> bool:
        return not any(map(self._counterparts.is_old, self._new.tasks[task].operators))

    def _by_names(self, flow: Flow, sender: Counterpart, receiver: Counterpart, anchored: set[str]) -> list[Connection]:
        """For names that are not unique. They count only with a plan, which shows every edge that may be a rival."""
        assert flow.receiver
        new, old, senders = self._new, flow.receiver, sender.tasks or sender.like_any
        tiers: list[Collection[str]] = [anchored]
        if not receiver.head and receiver.like_head and self._has_shifted(flow):
            # Nothing shows where in a row of them one was added or removed, so the neighbours prove nothing.
            senders = frozenset(new.downstream_of(sender.tasks) if sender.tasks else new.tasks)
            tiers = [(receiver.like_head & new.upstream_of(anchored)) | anchored if anchored else receiver.like_head]
        elif not receiver.head and anchored and not anchored & receiver.like_head:
            # Its chain may have been split before the operator that is known.
            tiers = [(receiver.like_head & new.upstream_of(anchored)) | anchored, receiver.like_head]
        elif not receiver.head:
            tiers += [receiver.like_head, () if anchored else receiver.like_any]
        owners = self._counterparts.owners

        def is_its_own(task: str) -> bool:
            """A task that is known only by a name must have nothing that is known to be another's."""
            if task not in anchored and self._counterparts.is_described_otherwise(old, task):
                return False
            operators = [task] if task in anchored else new.tasks[task].operators
            return all(owners.get(id) in (None, old.head) for id in operators)

        found = (self._between(senders, filter(is_its_own, tasks)) for tasks in tiers)
        return next(filter(None, found), [])

    def _is_chained(self, flow: Flow, anchor: str, sender: Counterpart) -> bool:
        """Whether an operator of another old task now stands before this one of the receiver's."""
        assert flow.receiver
        new, counterparts = self._new, self._counterparts
        for member in new.before(anchor):
            # Namesakes without uids swap their ids when their branches change places.
            is_known = new.has_fixed_id(member.id) or not self._is_namesake(flow, member)
            entry = new.entries.get(member.id) if is_known and counterparts.is_old(member.id) else None
            if member.id in sender.operators or counterparts.owners.get(member.id) not in (None, flow.receiver.head):
                return True
            if entry and entry.inputs and entry.id != flow.receiver.head:
                return True
        return not new.inputs[new.task_of[anchor]]

    def _may_have_passed(self, flow: Flow, member: Member, *, is_fed_by_sender: bool) -> bool:
        """Whether an operator before the receiver may be an old one, which has seen these records already."""
        counterparts = self._counterparts
        if member.id in counterparts.owners:  # it is the receiver's own, or the edge would be a chain
            return False
        if counterparts.is_old(member.id) and not self._is_namesake(flow, member):
            return True
        if not is_fed_by_sender:
            return not counterparts.has_all_operators
        return plain_name(member.name) in self._lost_names(flow)

    @staticmethod
    def _is_namesake(flow: Flow, member: Member) -> bool:
        """Whether the plan shows an operator of its name in the receiver's task."""
        assert flow.receiver
        return flow.receiver.is_whole and plain_name(member.name) in map(plain_name, flow.receiver.names)

    def _lost_names(self, flow: Flow) -> Collection[str]:
        """Those of the sender's operators that its task no longer has."""
        if not (flow.sender and flow.sender.is_whole):
            return ()
        sender = self._counterparts.of(flow.sender)
        tasks = sender.tasks or sender.like_any
        now = Counter(plain_name(each.name) for task in tasks for each in self._new.tasks[task].members)
        return Counter(map(plain_name, flow.sender.names)) - now

    def _has_shifted(self, flow: Flow) -> bool:
        """Whether a namesake of the receiver's first operator may now stand where that stood."""
        assert flow.receiver
        name = plain_name(flow.receiver.names[0])
        return self._counterparts.has_other_namesakes(name) or name in self._lost_names(flow)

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
        new, counterparts, sender = self._new, self._counterparts, self._sender_of(flow)
        if not sender.tasks:
            return Options(self._from(sender.like_any) or new.graph.connections, Claim.NONE)
        outputs = [
            each
            for each in self._from(sender.tasks)
            if each.receiver not in sender.tasks or each.partitioner not in ALIGNED
        ]
        if any(self._has_merged(task, sender) for task in sender.tasks):
            return Options(outputs, Claim.NONE, chain=None if outputs else min(sender.tasks))
        if not counterparts.has_all_operators or self._has_lost_an_edge(flow, outputs):
            return Options(outputs, Claim.NONE)
        leading_on = [each for each in outputs if self._reaches_an_old_operator(each.receiver)]
        is_staged = any(self._may_be_new(each.receiver) for each in leading_on)
        return Options(leading_on, Claim.NONE if is_staged else Claim.ONE_END)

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
