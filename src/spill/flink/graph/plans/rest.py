"""The plan that Flink's REST API gives, at `/jobs/:id/plan` and inside `/jobs/:id`: every task with its inputs."""

from typing import Annotated, Any

import msgspec

from spill.errors import UsageError
from spill.flink.graph.plans.steps import parse_steps

_TaskId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
_PARTITIONERS = {
    **{name.upper(): name for name in ("hash", "rebalance", "global", "forward", "broadcast", "rescale", "custom")},
    "SHUFFLE": "rebalance",
}


class Input(msgspec.Struct, frozen=True):
    sender: _TaskId = msgspec.field(name="id")
    gate: int = msgspec.field(name="num")
    ship_strategy: str | None = None

    @property
    def partitioner(self) -> str | None:
        return _PARTITIONERS.get(self.ship_strategy or "")


class Vertex(msgspec.Struct):
    id: _TaskId
    parallelism: int = 0
    description: str = ""
    inputs: list[Input] | None = None


class _Plan(msgspec.Struct):
    nodes: Annotated[list[Vertex], msgspec.Meta(min_length=1)]


class _NamedVertex(msgspec.Struct):
    id: str
    name: str


class _Answer(msgspec.Struct):
    plan: _Plan
    vertices: list[_NamedVertex] = []


# A receiving task's id, and one of its gates.
GateOfTask = tuple[str, int]


class RestPlan:
    """All its tables are by the id of a task."""

    def __init__(self, path: str, document: Any) -> None:
        answer = msgspec.convert(document, _Answer)
        self.path = path
        self.vertices = {vertex.id: vertex for vertex in answer.plan.nodes}
        if len(self.vertices) < len(answer.plan.nodes):
            raise UsageError("two of its tasks have one id")
        self.names = {vertex.id: vertex.name for vertex in answer.vertices}
        self.steps = {task: parse_steps(vertex.description) for task, vertex in self.vertices.items()}
        self.inputs = {task: sorted(v.inputs or (), key=lambda one: one.gate) for task, v in self.vertices.items()}
        self.outputs: dict[str, list[GateOfTask]] = {task: [] for task in self.vertices}
        for task, inputs in self.inputs.items():
            if [one.gate for one in inputs] != list(range(len(inputs))):
                raise UsageError(f"the inputs of task {task} are not numbered from 0 on")
            for one in inputs:
                if one.sender not in self.vertices:
                    raise UsageError(f"task {task} has an input from {one.sender}, which is not in it")
                self.outputs[one.sender].append((task, one.gate))

    def evident_partitions(self) -> dict[GateOfTask, int]:
        """The sender's partition for each gate, where the edges alone show it.

        Flink follows a task's outputs in their order, and lists a task once it has listed all that the task feeds.
        So receivers that can be reached in no other way stand in the order of their sender's partitions.
        """
        place = {task: index for index, task in enumerate(self.vertices)}
        is_as_built = all(place[task] < place[sender] for sender, gates in self.outputs.items() for task, _ in gates)
        partitions: dict[GateOfTask, int] = {}
        for gates in self.outputs.values():
            receivers = {task for task, _ in gates}
            if len(receivers) == 1 or (is_as_built and all(len(self.inputs[task]) == 1 for task in receivers)):
                partitions |= {gate: partition for partition, gate in enumerate(gates)}
        return partitions
