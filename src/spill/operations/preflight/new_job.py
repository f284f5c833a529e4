"""The job that is to restore a checkpoint, as Flink will see it then."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

from spill.errors import UsageError
from spill.flink.graph.jar.built_job import BuiltJob
from spill.flink.graph.jar.gate_code import GateCode
from spill.flink.graph.jar.graphs import job_graph_of
from spill.flink.graph.jar.messages import Connection, Graph, Member, Vertex
from spill.flink.graph.naming import is_called
from spill.flink.graph.reach import reachable
from spill.flink.metadata.model import Operator, id_of_uid
from spill.records.keys import MAX_PARALLELISM

# Flink aligns the barriers on these edges, and so cannot restore data in flight there.
ALIGNED = ("forward", "broadcast", "rescale")
_LEAST_DEFAULT_MAX_PARALLELISM = 128
_MOST_LISTED = 20


class NewJob:
    """A task is known by the id of its first operator. `entries` are the checkpoint's operators, by id."""

    def __init__(self, built: BuiltJob, graph: Graph, entries: Iterable[Operator]) -> None:
        self.built = built
        self.graph = graph
        self.entries = {entry.id: entry for entry in entries}
        self.job_graph = job_graph_of(built.path, graph)
        self.tasks = {vertex.members[0].id: vertex for vertex in graph.vertices}
        self.members = {member.id: member for vertex in graph.vertices for member in vertex.members}
        # By operator.
        self.task_of = {member.id: task for task, vertex in self.tasks.items() for member in vertex.members}
        self.uids = {id: uid for uid in graph.uids if (id := id_of_uid(uid)) in self.members}
        self.inputs: defaultdict[str, list[Connection]] = defaultdict(list)
        self.outputs: defaultdict[str, list[Connection]] = defaultdict(list)
        for connection in graph.connections:
            self.inputs[connection.receiver].append(connection)
            self.outputs[connection.sender].append(connection)
        self._numbers = {connection: number for number, connection in enumerate(graph.connections)}

    def with_entries(self, entries: Iterable[Operator]) -> "NewJob":
        return NewJob(self.built, self.graph, entries)

    def code_of(self, connection: Connection) -> GateCode:
        return GateCode(self.built, self._numbers[connection])

    def has_fixed_id(self, operator: str) -> bool:
        """Whether the user chose it. Any other id follows from the graph's shape, and so may pass to a stranger."""
        return operator in self.uids or (operator in self.members and self.members[operator].alias == operator)

    def tail_of(self, task: str) -> str:
        return self.tasks[task].members[-1].id

    def before(self, operator: str) -> Iterator[Member]:
        """The operators of its task that a record passes on its way to it."""
        members, member = self.tasks[self.task_of[operator]].members, self.members[operator]
        while member.parent is not None:
            member = members[member.parent]
            yield member

    def has_branches(self, task: str) -> bool:
        """Whether its chain forks. Then the order in which the branches are declared numbers their edges."""
        parents = [member.parent for member in self.tasks[task].members]
        return len(set(parents)) < len(parents)

    def in_plan_order(self, task: str) -> list[Member]:
        """Its operators as a REST plan lists them. The graph has the branches the other way round."""
        members, children = self.tasks[task].members, defaultdict(list)
        for place, member in enumerate(members):
            children[member.parent].append(place)
        ordered, waiting = [], [0]
        while waiting:
            ordered.append(members[place := waiting.pop()])
            waiting += children[place]
        return ordered

    def downstream_of(self, tasks: Iterable[str]) -> set[str]:
        """They themselves, and all tasks that their records reach."""
        return reachable(tasks, lambda task: (each.receiver for each in self.outputs[task]))

    def upstream_of(self, tasks: Iterable[str]) -> set[str]:
        return reachable(tasks, lambda task: (each.sender for each in self.inputs[task]))

    def has_evident_outputs(self, task: str) -> bool:
        """Whether declaring its receivers in another order would show in the job's plan.

        A plan lists a task as soon as all that it feeds are listed. So it may not show for a receiver that Flink can
        reach by another way first.
        """
        receivers = {connection.receiver for connection in self.outputs[task]}
        earlier = set(takewhile(task.__ne__, self.tasks))
        joins = [
            each
            for each in receivers
            for other in {connection.sender for connection in self.inputs[each]} - {task}
            if other in earlier or task in self.downstream_of([other])
        ]
        if len(self.tasks[task].members) > 1:  # or by an edge from another operator of this chain
            joins += [each for each, edges in Counter(one.receiver for one in self.outputs[task]).items() if edges > 1]
        reached = {each: self.downstream_of([each]) for each in receivers} if joins else {}
        return all(other in reached[join] or join in reached[other] for join in joins for other in receivers)

    def entries_of(self, task: str) -> list[Operator]:
        return [self.entries[id] for id in self.tasks[task].operators if id in self.entries]

    def old_parallelism(self, operator: str) -> int:
        """An operator without an entry counts as not rescaled."""
        entry = self.entries.get(operator)
        return entry.parallelism if entry else self.tasks[self.task_of[operator]].parallelism

    def max_parallelism(self, task: str) -> int | None:
        """None if neither the checkpoint nor the job sets it. Where they differ, there is no restore."""
        stored = (entry.max_parallelism for entry in self.entries_of(task))
        return next(stored, self.tasks[task].max_parallelism)

    def key_groups(self, task: str) -> int:
        return self.max_parallelism(task) or self.derived_key_groups(task)

    def derived_key_groups(self, task: str) -> int:
        """The max parallelism of a task that sets none, and has no state."""
        parallelism = self.tasks[task].parallelism
        power_of_two = 1 << (parallelism + parallelism // 2 - 1).bit_length()
        return min(max(power_of_two, _LEAST_DEFAULT_MAX_PARALLELISM), MAX_PARALLELISM)

    def find_task(self, text: str) -> str:
        """By its name, or by an operator's uid, name or id."""
        exact = [task for id in (text.lower(), id_of_uid(text)) if (task := self.task_of.get(id))]
        found = exact[:1] or [task.id for task in self.job_graph.tasks if is_called(task, text)]
        if len(found) != 1:
            known = ", ".join(f"{id} ({self.name_of(id)})" for id in (found or list(self.tasks))[:_MOST_LISTED])
            many = "several tasks" if found else "no task"
            raise UsageError(f"new_to = {text!r:.200} names {many} of {self.built.path}; give one of {known}")
        return found[0]

    def name_of(self, task: str) -> str:
        description = self.members[task].description
        return f"{self.tasks[task].name!r:.160}" + (
            f" {description!r:.80}" if description and task not in self.uids else ""
        )

    def operator_name(self, operator: str) -> str:
        uid, name = self.uids.get(operator), self.members[operator].name
        return f"{uid!r:.80}" if uid else f"{operator[:8]} ({name!r:.80})"

    def describe(self, connection: Connection) -> str:
        kind, sender = connection.partitioner, self.name_of(connection.sender)
        which = f"input {connection.input}, " if connection.input else ""
        return f"gate {connection.gate} of {self.name_of(connection.receiver)} ({which}{kind}, from {sender})"

    def ends_of(self, connection: Connection) -> tuple[Vertex, Vertex]:
        return self.tasks[connection.sender], self.tasks[connection.receiver]
