"""Whether records that the new serializer reads without a fault still mean what they meant."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.job_graph import JobGraph
from spill.flink.graph.reach import reachable
from spill.operations.preflight.counterparts import plain_name
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.restorability import Obstacle
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.java import Opaque
from spill.records.types.sql import SqlRow
from spill.records.types.structs import StructType

_KEEP_THE_TYPE = "Keep the edge's type as it was, and convert behind the edge"
_CONFIRM = "If its fields mean what they did, say so: give the edge its new_to in `job=`"


def misread(
    flow: Flow, connection: Connection, new_spec: GateSpec, old: JobGraph | None, new: JobGraph
) -> Obstacle | None:
    is_confirmed = bool(flow.stated and flow.stated.new_receiver)
    old_spec = flow.spec
    if old_spec and not (old_spec.is_untyped or new_spec.is_untyped):
        pairs = list(_paired(old_spec.value_type, new_spec.value_type))
        change = f"its records were written as {old_spec.type:.300}, but the new job reads them as {new_spec.type:.300}"
        if not all(_read_alike(*pair) for pair in pairs):
            return Obstacle("unreadable", change, _KEEP_THE_TYPE)
        if not is_confirmed and any(_is_renamed(*pair) for pair in pairs):
            return Obstacle("unknown", change, f"{_KEEP_THE_TYPE}. {_CONFIRM}")
        return None
    if is_confirmed or not isinstance(new_spec.value_type, SqlRow):
        return None
    sender = flow.sender and flow.sender.head
    if old and sender and _work_up_to(old, sender) == _work_up_to(new, connection.sender):
        return None
    what = "the query has changed before this edge" if old else "nothing shows that the query is the same"
    reason = f"{what}, and the planner may now put other columns into its rows, which Flink would not notice"
    return Obstacle("unknown", reason, f"Give the old job's REST plan and compiled plan with `plan=`. {_CONFIRM}")


def _paired(old: LogicalType, new: LogicalType) -> Iterator[tuple[LogicalType, LogicalType]]:
    """Without the fields that one of the two leaves unread, and their structs."""
    if not any(isinstance(each, Opaque) for each in (old, new, *old.fields, *new.fields)):
        yield old, new
    if len(old.fields) == len(new.fields):
        for pair in zip(old.fields, new.fields, strict=True):
            yield from _paired(*pair)


def _read_alike(old: LogicalType, new: LogicalType) -> bool:
    """A field must not have the name of another: a POJO's lie in the order of their names."""
    if isinstance(old, StructType) and isinstance(new, StructType):
        places = {name: place for place, name in enumerate(old.names)}
        if any(places.get(name, place) != place for place, name in enumerate(new.names)):
            return False
    return len(old.fields) == len(new.fields) if old.fields else str(old) == str(new)


def _is_renamed(old: LogicalType, new: LogicalType) -> bool:
    if isinstance(old, StructType) and isinstance(new, StructType):
        return bool(old.names and new.names and old.names != new.names)
    return False


def _work_up_to(graph: JobGraph, sender: str) -> Counter[str]:
    """The descriptions of the task's operators, and of all before it. SQL's say what each computes."""
    senders: defaultdict[str, set[str]] = defaultdict(set)
    for link in graph.links:
        senders[link.receiver].add(link.sender)
    found = reachable([sender], senders.__getitem__)
    return Counter(plain_name(text) for task in graph.tasks if task.id in found for text in task.descriptions)
