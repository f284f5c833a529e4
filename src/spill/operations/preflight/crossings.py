"""Finds an operator that has moved across an edge, so that the edge's records skip it or pass it twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.reach import reachable
from spill.operations.preflight.counterparts import Counterparts, plain_name
from spill.operations.preflight.flows import Flow, OldJob
from spill.operations.preflight.new_job import NewJob

_SKIPPED = "from behind the edge to before it, so these records would never reach that operator"
_REPEATED = "from before the edge to behind it, so these records would pass that operator twice"


class Crossings:
    def __init__(self, old: OldJob, new: NewJob, counterparts: Counterparts, *, has_same_shape: bool) -> None:
        self._old, self._new, self._counterparts = old, new, counterparts
        self._senders: defaultdict[str, list[str]] = defaultdict(list)
        self._receivers: defaultdict[str, list[str]] = defaultdict(list)
        for link in old.graph.links if old.graph else ():
            self._senders[link.receiver].append(link.sender)
            self._receivers[link.sender].append(link.receiver)
        self._has_same_chains = (
            has_same_shape
            and all(new.task_of[id] == head for id, head in counterparts.owners.items())
            and all(self._old_names([id]) == self._new_names([id]) for id in old.tasks)
        )

    def find(self, flow: Flow, connection: Connection) -> str | None:
        """A sentence on what has crossed, if `flow` has become `connection`."""
        if self._old.graph is None:
            return self._by_parallelism(flow, connection)
        sender = flow.sender and flow.sender.head
        if self._has_same_chains or sender not in self._old.tasks:
            return None
        assert sender
        receiver = flow.receiver and flow.receiver.head
        was_before = reachable([sender], self._senders.__getitem__)
        was_behind = reachable([receiver] if receiver else self._receivers[sender], self._receivers.__getitem__)
        before, behind = self._new.upstream_of([connection.sender]), self._new.downstream_of([connection.receiver])
        for tasks, others, outcome in ((before, was_behind, _SKIPPED), (behind, was_before, _REPEATED)):
            for id in self._operators_of(sorted(tasks)):
                if self._counterparts.owners.get(id) in others:
                    return f"{self._new.operator_name(id)} has moved {outcome}"
        lost_before, new_before = self._changes((was_before, before), ([sender], [connection.sender]))
        own_ends = [([receiver], [connection.receiver])] if receiver else []
        lost_behind, new_behind = self._changes((was_behind, behind), *own_ends)
        for names, outcome in ((new_before & lost_behind, _SKIPPED), (lost_before & new_behind, _REPEATED)):
            if names:
                return f"an operator called {min(names)!r:.80} may have moved {outcome}"
        return None

    def _changes(self, *spans: tuple[Collection[str], Collection[str]]) -> tuple[set[str], set[str]]:
        """The names that are gone, and those that are new, in any of these pairs of old and new tasks.

        In a wide span alone, an edit of a namesake elsewhere could hide a move.
        """
        counts = [(self._old_names(old), self._new_names(new)) for old, new in spans]
        return {name for old, new in counts for name in old - new}, {name for old, new in counts for name in new - old}

    def _by_parallelism(self, flow: Flow, connection: Connection) -> str | None:
        """Without a plan, only that shows in which chain an operator was."""
        new = self._new
        sending, receiving = (
            {new.entries[id].parallelism: id for id in self._operators_of([task]) if self._is_stored(id)}
            for task in (connection.sender, connection.receiver)
        )
        senders = {flow.partition.operator.parallelism} if flow.partition else sending.keys() - receiving.keys()
        receivers = {flow.gate.operator.parallelism} if flow.gate else receiving.keys() - sending.keys()
        for here, own, others, outcome in (
            (sending, senders, receivers, _SKIPPED),
            (receiving, receivers, senders, _REPEATED),
        ):
            if own and (strangers := (here.keys() & others) - own):
                return f"by its old parallelism, {new.operator_name(here[min(strangers)])} may have moved {outcome}"
        return None

    def _is_stored(self, operator: str) -> bool:
        return operator in self._new.entries and self._new.has_fixed_id(operator)

    def _operators_of(self, tasks: Iterable[str]) -> list[str]:
        return [id for task in tasks for id in self._new.tasks[task].operators]

    def _old_names(self, tasks: Collection[str]) -> Counter[str]:
        known = self._old.tasks
        return Counter(plain_name(name) for task in tasks if task in known for name in known[task].names)

    def _new_names(self, tasks: Collection[str]) -> Counter[str]:
        return Counter(plain_name(self._new.members[id].name) for id in self._operators_of(tasks))
