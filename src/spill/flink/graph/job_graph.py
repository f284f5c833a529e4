"""A job's tasks and the links between them, as a plan or the job's jar gives them."""

from typing import NamedTuple

from spill.records.spec import GateSpec


class Task(NamedTuple):
    """A chain of operators. Its input is stored with the first of them, and its output with the last."""

    # That of its first operator.
    id: str
    # As Flink's UI shows it.
    name: str
    parallelism: int | None = None
    # The ids of all its operators, from the first to the one that stores the output. Empty if they are not known.
    operators: tuple[str, ...] = ()
    # What its operators are called, in no set order, as far as that is known.
    operator_names: tuple[str, ...] = ()
    # What a REST plan shows for each, which is its name unless it has a description.
    descriptions: tuple[str, ...] = ()


class Link(NamedTuple):
    """One edge. `sender` and `receiver` are the ids of tasks."""

    sender: str
    receiver: str
    gate: int
    # Which of the sending task's outputs this is, if that is known.
    partition: int | None
    # One of a `Gate`'s, or "rescale" or "custom". None if it is not known.
    partitioner: str | None
    # The records' type and key, where they are known.
    spec: GateSpec | None = None


class JobGraph(NamedTuple):
    # The files that it comes from, as a message names them.
    origin: str
    tasks: tuple[Task, ...]
    links: tuple[Link, ...]
    # Whether `links` has every edge of the job.
    is_whole: bool = True

    def links_to(self, receiver: str | None) -> list[Link]:
        return [link for link in self.links if link.receiver == receiver]


def shape_of(graph: JobGraph) -> tuple[set[tuple[str, ...]], set[Link]]:
    """Equal for two graphs from jars if a checkpoint's data in flight has the same places in both."""
    return {task.operators for task in graph.tasks}, {link._replace(spec=None) for link in graph.links}
