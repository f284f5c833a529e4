"""A jar for the length of one operation."""

from spill.flink.graph.jar.built_job import BuiltJob
from spill.flink.graph.jar.gate_code import GateCode
from spill.flink.graph.jar.jar import Jar
from spill.flink.graph.jar.matching import build_for_checkpoint, build_for_operator
from spill.flink.graph.jar.messages import Graph
from spill.flink.graph.job_graph import JobGraph, Link, Task
from spill.flink.metadata.model import Metadata
from spill.runtime.closing import Closing


class RunningJar(Closing):
    """Nothing runs until a graph is asked for, and that is built only once."""

    def __init__(self, jar: Jar) -> None:
        self._jar = jar
        self._built: tuple[BuiltJob, Graph] | None = None

    def close(self) -> None:
        if self._built:
            self._built[0].close()

    def graph_of_checkpoint(self, metadata: Metadata) -> JobGraph:
        self._built = self._built or build_for_checkpoint(self._jar, metadata)
        return _job_graph(*self._built)

    def graph_around(self, operator: str, parallelism: int) -> JobGraph:
        self._built = self._built or build_for_operator(self._jar, operator, parallelism)
        return _job_graph(*self._built)

    def code_of(self, link: Link) -> GateCode:
        """For a link of the graph that it gave."""
        assert self._built
        job, graph = self._built
        ends = [(connection.receiver, connection.gate) for connection in graph.connections]
        return GateCode(job, ends.index((link.receiver, link.gate)))


def _job_graph(job: BuiltJob, graph: Graph) -> JobGraph:
    tasks = tuple(
        Task(each.operators[0], each.name, each.parallelism, tuple(each.operators), tuple(each.operator_names))
        for each in graph.vertices
    )
    links = (
        Link(each.sender, each.receiver, each.gate, each.partition, each.partitioner) for each in graph.connections
    )
    return JobGraph(job.path, tasks, tuple(links))
