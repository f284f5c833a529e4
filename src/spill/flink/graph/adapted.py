"""`adapted.json`: the graph that `repair` has fitted a checkpoint to. No plan of the job that wrote it holds any more.

It lies beside `_metadata`, and Flink never reads it. `docs/preflight.md` has the format.
"""

import logging
import posixpath
from collections.abc import Sequence
from typing import Annotated

import msgspec

from spill.errors import CorruptionError, UnsupportedError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.job_graph import JobGraph, Link, Task
from spill.flink.graph.plans.graph import graph_of_plans

log = logging.getLogger("spill")

ADAPTED = "adapted.json"
# What `repair` calls its file of channel state. Flink's own have random names.
CHANNEL_STATE = "channel-state"
_VERSION = 1
_MOST_BYTES = 32 << 20

_Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]


class _Versioned(msgspec.Struct):
    version: int


class _Task(msgspec.Struct):
    name: str
    operators: Annotated[list[_Id], msgspec.Meta(min_length=1)]
    operator_names: tuple[str, ...]
    descriptions: tuple[str, ...]


class _Edge(msgspec.Struct):
    sender: _Id
    partition: _Number
    receiver: _Id
    gate: _Number
    partitioner: str | None


class _Adapted(_Versioned):
    checkpoint_id: int
    tasks: list[_Task]
    edges: list[_Edge]


def encode_adapted(graph: JobGraph, checkpoint_id: int) -> bytes:
    """For a graph from a jar."""
    tasks = [_Task(task.name, list(task.operators), task.operator_names, task.descriptions) for task in graph.tasks]
    edges = [
        _Edge(each.sender, each.partition or 0, each.receiver, each.gate, each.partitioner) for each in graph.links
    ]
    return msgspec.json.format(msgspec.json.encode(_Adapted(_VERSION, checkpoint_id, tasks, edges))) + b"\n"


def find_adapted(checkpoint: Checkpoint) -> str | None:
    path = posixpath.join(checkpoint.locator.folder, ADAPTED)
    is_repaired = any(stream.path.startswith(CHANNEL_STATE) for stream in checkpoint.metadata.channel_files)
    return path if is_repaired and checkpoint.storage.exists(path) else None


def read_adapted(checkpoint: Checkpoint) -> JobGraph | None:
    """None for a checkpoint that was not adapted."""
    if (path := find_adapted(checkpoint)) is None:
        return None
    files = checkpoint.storage.of(path)
    if (size := files.size(path)) > _MOST_BYTES:
        raise CorruptionError(path, _MOST_BYTES, f"it has {size} bytes, and a job's graph has at most {_MOST_BYTES}")
    data = files.read(path, 0, size)
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) != _VERSION:
            raise UnsupportedError(f"{path} has version {version}, and this release reads {_VERSION}")
        stored = msgspec.json.decode(data, type=_Adapted)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CorruptionError(path, 0, f"it is no job's graph: {error}") from None
    tasks = [
        Task(t.operators[0], t.name, None, tuple(t.operators), t.operator_names, t.descriptions) for t in stored.tasks
    ]
    ends = {end for edge in stored.edges for end in (edge.sender, edge.receiver)}
    if stored.checkpoint_id != checkpoint.metadata.checkpoint_id or ends - {task.id for task in tasks}:
        raise CorruptionError(path, 0, "it is another checkpoint's, or has an edge without a task")
    links = (Link(edge.sender, edge.receiver, edge.gate, edge.partition, edge.partitioner) for edge in stored.edges)
    return JobGraph(path, tuple(tasks), tuple(links))


def with_planned_types(adapted: JobGraph, plans: Sequence[str]) -> JobGraph:
    """The plans give only their types, and only if they are those of the new job."""
    planned = graph_of_plans(plans, None)
    specs = {(link.sender, link.receiver, link.gate, link.partitioner): link.spec for link in planned.links}
    ends = [(link.sender, link.receiver, link.gate, link.partitioner) for link in adapted.links]
    if specs.keys() != set(ends):
        log.warning("%s is not used: this checkpoint was adapted to the job in %s", planned.origin, adapted.origin)
        return adapted
    links = (link._replace(spec=specs[end]) for link, end in zip(adapted.links, ends, strict=True))
    return adapted._replace(links=tuple(links))
