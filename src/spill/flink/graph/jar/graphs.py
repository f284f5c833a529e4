"""The graph that a child has built, in the terms of a checkpoint."""

from collections.abc import Container

from msgspec.structs import replace

from spill.flink.graph.jar.messages import Graph, Vertex
from spill.flink.graph.job_graph import JobGraph, Link, Task


def job_graph_of(origin: str, graph: Graph) -> JobGraph:
    tasks = tuple(map(_task_of, graph.vertices))
    links = (
        Link(each.sender, each.receiver, each.gate, each.partition, each.partitioner) for each in graph.connections
    )
    return JobGraph(origin, tasks, tuple(links))


def _task_of(vertex: Vertex) -> Task:
    names = tuple(member.name for member in vertex.members)
    descriptions = tuple(member.description or member.name for member in vertex.members)
    return Task(vertex.operators[0], vertex.name, vertex.parallelism, tuple(vertex.operators), names, descriptions)


def with_stored_ids(graph: Graph, stored: Container[str]) -> Graph:
    """Each operator has the id under which a restore looks for its state."""
    members = [member for vertex in graph.vertices for member in vertex.members]
    ids = {member.id: member.alias if member.alias and member.alias in stored else member.id for member in members}
    vertices = [replace(each, members=[replace(m, id=ids[m.id]) for m in each.members]) for each in graph.vertices]
    connections = [replace(each, sender=ids[each.sender], receiver=ids[each.receiver]) for each in graph.connections]
    return replace(graph, vertices=vertices, connections=connections)
