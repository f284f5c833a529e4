"""Takes back the matches that names have led to, but that the job as a whole does not bear out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from spill.flink.graph.jar.messages import Connection
from spill.operations.preflight.counterparts import Counterparts, plain_name
from spill.operations.preflight.flows import Flow, OldTask
from spill.operations.preflight.new_job import NewJob


def doubtful(
    matches: Mapping[Flow, Connection], new: NewJob, counterparts: Counterparts, *, has_same_shape: bool
) -> set[Flow]:
    def is_rebuilt(old: OldTask | None, task: str) -> bool:
        """Whether only names tie the two, and not all of those agree."""
        if not (old and old.is_whole) or any(map(new.has_fixed_id, old.ids)):
            return False
        members = new.tasks[task].members
        is_alike = _are_alike(old.names, (each.name for each in members)) or _are_alike(
            old.descriptions, (each.description or each.name for each in members)
        )
        return not is_alike or counterparts.of(old).head not in (None, task)

    def may_be_a_sibling(flow: Flow, connection: Connection) -> bool:
        """An operator that went to another branch looks like a branch that was both edited and declared elsewhere."""
        keeps_partition = flow.partition.number == connection.partition if flow.partition else has_same_shape
        keeps_gate = flow.gate.number == connection.gate if flow.gate else has_same_shape
        forks = len(new.outputs[connection.sender]) > 1 and not keeps_partition
        joins = len(new.inputs[connection.receiver]) > 1 and not keeps_gate
        return (forks and is_rebuilt(flow.receiver, connection.receiver)) or (
            joins and is_rebuilt(flow.sender, connection.sender)
        )

    return _torn(matches, new) | {flow for flow, connection in matches.items() if may_be_a_sibling(flow, connection)}


def _are_alike(names: Iterable[str], others: Iterable[str]) -> bool:
    return sorted(map(plain_name, names)) == sorted(map(plain_name, others))


def _torn(matches: Mapping[Flow, Connection], new: NewJob) -> set[Flow]:
    """The edges of each old task whose input no longer leads to its output."""
    inputs: defaultdict[str, list[Flow]] = defaultdict(list)
    outputs: defaultdict[str, list[Flow]] = defaultdict(list)
    for flow in matches:
        for task, flows in ((flow.receiver, inputs), (flow.sender, outputs)):
            if task and task.is_whole and task.head and not new.has_fixed_id(task.head):
                flows[task.head].append(flow)
    torn = set()
    for head in inputs.keys() & outputs.keys():
        senders = {matches[flow].sender for flow in outputs[head]}
        receivers = {matches[flow].receiver for flow in inputs[head]}
        if any(senders != {each} and not senders <= new.downstream_of([each]) for each in receivers):
            torn |= {*inputs[head], *outputs[head]}
    return torn
