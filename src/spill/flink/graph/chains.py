"""Which operators share a task. A checkpoint does not say, so this gives all that may, from a graph, names and ids."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from spill.flink.graph.job_graph import JobGraph, Link, Task
from spill.flink.graph.lineage import Lineage
from spill.flink.metadata.model import Operator, id_of_uid
from spill.runtime.caching import cached_property

# The planner's number of an SQL node: "[8]:Join(...)" in a REST plan, and "Join[8]" as an operator's name.
_SQL_NODE = re.compile(r"\[([0-9]{1,9})\](?::|$)")


class Chains:
    """A task's *head* is its first operator, which stores its input. Its *tail* stores its output."""

    def __init__(self, operators: Sequence[Operator], graph: JobGraph | None) -> None:
        self.operators = operators
        self.by_id = {operator.id: operator for operator in operators}
        self.tasks = {task.id: task for task in graph.tasks if task.id in self.by_id} if graph else {}
        # Whether all tasks and links are known.
        self.is_whole = bool(graph and graph.is_whole)
        self.links_from: defaultdict[str, list[Link]] = defaultdict(list)
        self.links_to: defaultdict[str, list[Link]] = defaultdict(list)
        for link in graph.links if graph else ():
            self.links_from[link.sender].append(link)
            self.links_to[link.receiver].append(link)
        self._members = {member: task for task in self.tasks.values() for member in (task.id, *task.operators)}
        self.lineage = Lineage(operators, self._is_root, self._may_have_two_inputs)
        self.tasks_of = cache(self._find_tasks)
        self.line_to = cache(self._find_line)

    def _is_root(self, operator: Operator) -> bool:
        if operator.is_source or any(operator.inputs) or operator.id in self._tasks_by_uid:
            return True
        return self.is_whole and operator.id in self.tasks and len(self.links_to[operator.id]) != 1

    def _may_have_two_inputs(self, operator: Operator) -> bool:
        return len(self.links_to[operator.id]) == 2 if self.is_whole else not operator.is_source

    def heads_of(self, operator: Operator) -> list[Operator]:
        """Those that may be its task's head. Where nothing leads to another, it stands for itself."""
        if tasks := self.tasks_of(operator):
            return [self.by_id[task.id] for task in tasks]
        return [member for member in self.line_to(operator) if not self.is_chained(member)]

    def tails_of(self, operator: Operator) -> list[Operator]:
        """Those with stored output that may be its task's tail, and the tail itself where the graph names that."""
        if operator.outputs:
            return [operator]
        if tasks := self.tasks_of(operator):
            return list(dict.fromkeys(tail for task in tasks for tail in self.tails_of_task(task)))
        found, waiting = [], [self.line_to(operator)[-1]]
        while waiting:
            member = waiting.pop()
            found += [member] if member.outputs else []
            waiting += [child for child in self.lineage.children(member) if may_be_chained(member, child)]
        return found

    def tails_of_task(self, task: Task) -> list[Operator]:
        if task.operators:
            return [self.by_id[last] for last in task.operators[-1:] if last in self.by_id]
        if self.has_one_operator(task):
            return [self.by_id[task.id]]
        return self._tails_by_task.get(task.id, [])

    def has_one_operator(self, task: Task) -> bool:
        """Only a whole graph lists all of a task's operators."""
        return self.is_whole and len(task.operator_names) == 1

    def share_a_task(self, one: Operator, other: Operator) -> bool:
        """Whether that is certain."""
        heads = self.heads_of(one)
        return one is other or (len(heads) == 1 and heads == self.heads_of(other))

    def may_share_a_task(self, one: Operator, other: Operator) -> bool:
        """By the checkpoint alone."""
        if one is other:
            return True
        if one.parallelism != other.parallelism or (one.outputs and other.outputs):
            return False
        tops = self.line_to(one)[-1], self.line_to(other)[-1]
        return tops[0] is tops[1] or any(map(self._may_follow_any, tops))

    def is_chained(self, operator: Operator) -> bool:
        """Whether the ids prove it: its parent has as many operators chained to it as there are that can be."""
        parent = self.lineage.parent(operator)
        if not (parent and may_be_chained(parent, operator) and (descent := self.lineage.descent(parent))):
            return False
        rivals = {*self.lineage.children(parent), *self._of_unknown_descent}
        return descent.chained >= sum(may_be_chained(parent, rival) for rival in rivals)

    @cached_property
    def _of_unknown_descent(self) -> list[Operator]:
        return [operator for operator in self.operators if self._may_follow_any(operator)]

    def _may_follow_any(self, operator: Operator) -> bool:
        return not (operator.inputs or operator.is_source or self.lineage.descent(operator))

    def _find_line(self, operator: Operator) -> list[Operator]:
        """It, and the operators before it that the ids show and that may be of its task, from the nearest on."""
        line = [operator]
        while (parent := self.lineage.parent(line[-1])) and may_be_chained(parent, line[-1]):
            descent = self.lineage.descent(parent)
            if (descent and not descent.chained) or len(line) > len(self.operators):
                break
            line.append(parent)
        return line

    def _find_tasks(self, operator: Operator) -> list[Task]:
        """Those of the graph that it may be in. Empty if the graph does not tell."""
        if operator.id in self._members or not self.is_whole:
            return [self._members[operator.id]] if operator.id in self._members else []
        # It is no head, so it is chained to its input.
        line = []
        for member in self.line_to(operator):
            if member.id in self._members:
                return [self._members[member.id]]
            line.append(member)
        tasks = next(filter(None, map(self._tasks_by_name_of, line)), None) or self.tasks.values()
        return [
            task
            for task in tasks
            if not task.operators and not self.has_one_operator(task) and may_be_chained(self.by_id[task.id], operator)
        ]

    def _tasks_by_name_of(self, operator: Operator) -> list[Task]:
        """A plan may show a description in the place of a name, so a name counts only if all its bearers are there."""
        key = name_key(operator.name)
        tasks = self._tasks_by_name.get(key, []) if operator.name else self._tasks_by_uid.get(operator.id, [])
        is_complete = not operator.name or len(tasks) >= self._name_counts[key]
        return list({task.id: task for task in tasks}.values()) if is_complete else []

    def tasks_with_name(self, name: str) -> list[Task]:
        """Those that the graph gives an operator of this name."""
        found = [task for text in (name, f"Source: {name}") for task in self._tasks_by_name.get(name_key(text), [])]
        return list({task.id: task for task in found}.values())

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(name_key(operator.name) for operator in self.operators)

    @cached_property
    def _tasks_by_name(self) -> dict[str, list[Task]]:
        found = defaultdict(list)
        for task in self.tasks.values():
            for name in task.operator_names:
                found[name_key(name)].append(task)
        return found

    @cached_property
    def _tasks_by_uid(self) -> dict[str, list[Task]]:
        """By the id that an operator has if its uid is its name. Before Flink 2 nothing else links the two."""
        found = defaultdict(list)
        for task in self.tasks.values():
            for name in task.operator_names:
                found[id_of_uid(name.removeprefix("Source: "))].append(task)
        return found

    @cached_property
    def _tails_by_task(self) -> dict[str, list[Operator]]:
        """A task has one tail, so an operator that can be only one task's is no other's rival."""
        found = defaultdict(list)
        for operator in self.operators:
            for task in self.tasks_of(operator) if operator.outputs else ():
                found[task.id].append(operator)
        return {
            task: [tail for tail in tails if len(self.tasks_of(tail)) == 1] or tails for task, tails in found.items()
        }


def may_be_chained(earlier: Operator, later: Operator) -> bool:
    return (
        earlier is not later
        and earlier.parallelism == later.parallelism
        and not (earlier.outputs or later.inputs or later.is_source)
    )


def name_key(name: str) -> str:
    """The same for an operator's name and for what a plan shows in its place."""
    node = _SQL_NODE.search(name)
    return f"[{node[1]}]" if node else name
