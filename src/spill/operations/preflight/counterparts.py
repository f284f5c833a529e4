"""Where the operators of the job that wrote a checkpoint are in the new job.

A uid settles it. So does a name or a description that just one operator has in each job. An id that Flink generated
counts only where nothing can have passed it to another operator, as declaring one earlier does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from spill.flink.graph.reach import reachable
from spill.operations.preflight.flows import OldJob, OldTask
from spill.operations.preflight.new_job import NewJob

# The planner numbers the operators of an SQL job anew each time.
_SQL_NUMBER = re.compile(r"\[[0-9]{1,9}\]")


class Counterpart(NamedTuple):
    """What an old task has become."""

    # The new job's operators that surely are some of its own, and the one among them that was its first.
    operators: frozenset[str] = frozenset()
    head: str | None = None
    # The new tasks that have those.
    tasks: frozenset[str] = frozenset()
    # The new tasks with an operator that is called as its first was, and as any of them was.
    like_head: frozenset[str] = frozenset()
    like_any: frozenset[str] = frozenset()


def plain_name(name: str) -> str:
    return _SQL_NUMBER.sub("", name)


class Counterparts:
    def __init__(self, old: OldJob, new: NewJob) -> None:
        self._old, self._new = old, new
        self._bearers: defaultdict[str, list[str]] = defaultdict(list)
        for member in new.members.values():
            self._bearers[plain_name(member.name)].append(member.id)
        self._old_counts = Counter(map(plain_name, old.names()))
        self._old_task_counts = Counter(name for task in old.tasks.values() for name in {*map(plain_name, task.names)})
        # Of the old operators that have both, by name.
        self._old_ids: defaultdict[str, set[str]] = defaultdict(set)
        named = [(task.names[0], id) for id, task in old.tasks.items() if task.names]
        for name, id in named if old.graph else ((each.name, each.id) for each in old.operators):
            self._old_ids[plain_name(name)].add(id)
        # An adapted checkpoint also has the entries of a job before that.
        listed = old.graph and all(task.operators for task in old.graph.tasks)
        ids = {id for task in old.tasks.values() for id in task.ids} if listed else new.entries.keys()
        self.has_same_operators = ids == new.members.keys()
        self.has_all_operators = self.has_same_operators or all(map(self._survives, ids))
        self._interchangeable = _interchangeable_tasks(new)
        # Without uids, each id is made from those of all the operator's inputs, in their order.
        self.ids_hold_the_shape = self.has_same_operators and not (
            self._interchangeable or any(map(new.has_fixed_id, new.members))
        )
        self._described = _described_alike(old, new)
        self._old_descriptions = {text for task in old.tasks.values() for text in task.descriptions}
        self._new_descriptions = {text for task in new.job_graph.tasks for text in task.descriptions}
        self.of = cache(self._find)
        # By a new operator, the old task that it was in.
        self.owners = {id: task.head for task in old.tasks.values() for id in self.of(task).operators}

    def is_old(self, operator: str) -> bool:
        """Whether an operator of the new job surely was in the old one."""
        new = self._new
        is_stored = operator in new.entries and (new.has_fixed_id(operator) or self.has_same_operators)
        return is_stored or self._by_name(new.members[operator].name) == operator

    def may_be_old(self, operator: str) -> bool:
        return operator in self._new.entries or plain_name(self._new.members[operator].name) in self._old_counts

    def is_described_otherwise(self, old: OldTask, task: str) -> bool:
        """Whether the two first operators each have a description that the other job lacks. SQL's change too easily."""
        own, other = old.descriptions[:1], self._new.members[task].description
        if not (own and other) or _SQL_NUMBER.match(other):
            return False
        return other not in self._old_descriptions and own[0] not in self._new_descriptions

    def tasks_with(self, names: Iterable[str]) -> frozenset[str]:
        """The new tasks that have an operator of one of these names."""
        return frozenset(self._new.task_of[id] for name in names for id in self._bearers.get(plain_name(name), ()))

    def has_other_namesakes(self, name: str) -> bool:
        """Whether tasks were added or removed, and among them one with an operator of this name."""
        now = self.tasks_with([name])
        return len(self._old.tasks) != len(self._new.tasks) and len(now) != self._old_task_counts[name]

    def can_only_be(self, old: OldTask, task: str) -> bool:
        """Whether a new task that has one of the old one's edges is that one, and no new task on that edge."""
        if alike := self.of(old).like_any:
            return task in alike and not any(self.has_other_namesakes(plain_name(name)) for name in old.names)
        return len(self._old.tasks) == len(self._new.tasks)

    def _survives(self, id: str) -> bool:
        entry = self._new.entries.get(id)
        return self._new.has_fixed_id(id) or bool(entry and not entry.uid and self._by_name(entry.name))

    def _by_name(self, name: str) -> str | None:
        bearers = self._bearers.get(plain_name(name), [])
        return bearers[0] if len(bearers) == self._old_counts[plain_name(name)] == 1 else None

    def _find(self, task: OldTask) -> Counterpart:
        new = self._new
        fixed = {id for id in task.ids if new.has_fixed_id(id)}
        # An operator with a uid of the checkpoint's is itself, whatever it is called now.
        named = {
            name: id
            for name in task.names
            if (id := self._by_name(name)) and (task.is_whole or not (new.has_fixed_id(id) and id in new.entries))
        }
        described = [self._described.get(plain_name(text)) for text in task.descriptions]
        alike = {*named.values(), *filter(None, described)}
        operators = fixed | alike if task.is_whole else fixed or alike
        firsts = [task.head if task.head in fixed else None, *described[:1], *map(named.get, task.names[:1])]
        head = next(filter(None, firsts), None) if task.head else None
        if head and head != task.head and new.has_fixed_id(head) and head in new.entries:
            operators, head = operators - {head}, None
        if not head and (not operators or task.head in map(new.task_of.get, operators)) and self._keeps_its_id(task):
            operators |= {id for id in task.ids if id in new.members}
            head = task.head
        tasks = frozenset(new.task_of[id] for id in operators)
        return Counterpart(
            frozenset(operators), head, tasks, self.tasks_with(task.names[:1]), self.tasks_with(task.names)
        )

    def _keeps_its_id(self, task: OldTask) -> bool:
        id = task.head or min(task.ids)
        if id not in self._new.members or self.is_described_otherwise(task, self._new.task_of[id]):
            return False
        name = plain_name(task.names[0]) if task.names else ""
        bearers = set(self._bearers.get(name, ()))
        if self._new.task_of[id] in self._interchangeable:
            return False
        if self.has_same_operators:
            return not bearers or id in bearers
        heads = bearers & self._new.tasks.keys() if self._old.graph else bearers
        return bool(name) and heads == self._old_ids[name]


def _interchangeable_tasks(new: NewJob) -> set[str]:
    """Those that would swap ids with another if the two, or two before them, were declared in the other order."""
    siblings = defaultdict(list)
    for task in new.tasks:
        if not new.has_fixed_id(task):
            siblings[frozenset(each.sender for each in new.inputs[task])].append(task)
    rivals = (task for tasks in siblings.values() if len(tasks) > 1 for task in tasks)
    return reachable(
        rivals, lambda task: (each.receiver for each in new.outputs[task] if not new.has_fixed_id(each.receiver))
    )


def _described_alike(old: OldJob, new: NewJob) -> dict[str, str]:
    """By a description that just one operator of each job has, the new one."""
    counts = Counter(plain_name(text) for task in old.tasks.values() for text in task.descriptions)
    bearers = defaultdict(list)
    for member in new.members.values():
        if member.description:
            bearers[plain_name(member.description)].append(member.id)
    return {text: ids[0] for text, ids in bearers.items() if len(ids) == counts[text] == 1}
