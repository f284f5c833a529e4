"""A jar for the length of one operation."""

from spill.flink.graph.jar.built_job import BuiltJob
from spill.flink.graph.jar.gate_code import GateCode
from spill.flink.graph.jar.graphs import job_graph_of
from spill.flink.graph.jar.jar import Jar
from spill.flink.graph.jar.matching import (
    build_for_adapted,
    build_for_checkpoint,
    build_for_operator,
    build_for_restore,
)
from spill.flink.graph.jar.messages import Graph
from spill.flink.graph.job_graph import JobGraph, Link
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

    def graph_of_checkpoint(self, metadata: Metadata, adapted: JobGraph | None = None) -> JobGraph:
        if not self._built and adapted:
            self._built = build_for_adapted(self._jar, metadata, adapted)
        self._built = self._built or build_for_checkpoint(self._jar, metadata)
        return job_graph_of(self._built[0].path, self._built[1])

    def job_to_restore(self, metadata: Metadata, parallelism: int | None) -> tuple[BuiltJob, Graph]:
        """The jar is not the one that wrote the checkpoint, or need not be."""
        self._built = self._built or build_for_restore(self._jar, metadata, parallelism)
        return self._built

    def graph_around(self, operator: str, parallelism: int) -> JobGraph:
        self._built = self._built or build_for_operator(self._jar, operator, parallelism)
        return job_graph_of(self._built[0].path, self._built[1])

    def code_of(self, link: Link) -> GateCode:
        """For a link of the graph that it gave."""
        assert self._built
        job, graph = self._built
        ends = [(connection.receiver, connection.gate) for connection in graph.connections]
        return GateCode(job, ends.index((link.receiver, link.gate)))
