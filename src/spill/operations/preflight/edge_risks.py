"""What Flink would do with one edge's records, as the checkpoint has them."""

from collections.abc import Iterator

from spill.arguments import argument
from spill.flink.graph.jar.messages import Connection
from spill.flink.metadata.model import Operator
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.matching import Fate
from spill.operations.preflight.new_job import ALIGNED, NewJob
from spill.operations.preflight.records import Findings, Owners
from spill.operations.preflight.restorability import ADAPT, Obstacle

_KEEP_THE_EDGE = "Keep the edge with an explicit rebalance() or keyBy(), and keep each operator on its side of it"
_LOST = "Flink loses such records in silence, or refuses the restore"


def without_a_place(job: NewJob, fate: Fate, *, has_plan: bool) -> Obstacle | None:
    """If no edge of the new job is known to take the flow's records."""
    if fate.chain:
        return Obstacle(
            "chained",
            f"operators from both its sides are now in the chain {job.name_of(fate.chain)}. {_LOST}",
            f"{_KEEP_THE_EDGE}. If the edge is still there, give it its new_to in `job=`",
        )
    if fate.is_dropped:
        return Obstacle("dropped", "the job's description says to give its records up", ADAPT)
    if fate.crossing:
        remedy = "Keep it on its side of the edge. If the move does no harm, say so: give the edge its new_to in `job=`"
        return Obstacle("crossed", fate.crossing, remedy)
    if fate.connection is None:
        choices = "; or ".join(map(job.describe, fate.choices[:3])) + ("; or others" if fate.choices[3:] else "")
        reason = (
            f"nothing shows which edge of the new job it is. It may be {choices}"
            if choices
            else "the new job seems to have no such edge"
        )
        remedy = "Fill in the mapping, and give it with `job=`" + (
            "" if has_plan else ". Or give the old job's `plan=`"
        )
        return Obstacle("unknown", reason, remedy)
    if (kind := fate.connection.partitioner) in ALIGNED:
        return Obstacle(
            "aligned", f"it has become a {kind} edge, on which Flink cannot restore records", _KEEP_THE_EDGE
        )
    return None


def misplacements(job: NewJob, flow: Flow, connection: Connection) -> Iterator[Obstacle]:
    head, tail = connection.receiver, job.tail_of(connection.sender)
    if flow.gate and flow.has_input:
        entry, number = flow.gate
        if entry.id != head:
            yield _at_another_operator(job, entry, head, is_input=True)
        elif number != connection.gate:
            reason = f"its input is stored at gate {number}, but it is now {job.describe(connection)}"
            yield Obstacle(
                "gate-number", f"{reason}. Flink goes by the number, and so gives the records to another edge", ADAPT
            )
        elif flow.least_senders > job.old_parallelism(tail) and not flow.has_output:
            yield _too_narrow(job, tail, flow.least_senders)
    if flow.partition and flow.has_output:
        entry, number = flow.partition
        if entry.id != tail:
            yield _at_another_operator(job, entry, tail, is_input=False)
        elif number != connection.partition:
            reason = f"its output is stored at partition {number}, but it is now partition {connection.partition}"
            yield Obstacle(
                "partition-number",
                f"{reason}. Flink goes by the number, and so sends the records down another edge",
                ADAPT,
            )
        elif flow.least_receivers > job.old_parallelism(head) and not flow.has_input:
            yield _too_narrow(job, head, flow.least_receivers)


def _at_another_operator(job: NewJob, entry: Operator, expected: str, *, is_input: bool) -> Obstacle:
    side, end = ("input", "first operator behind") if is_input else ("output", "last operator before")
    stored, now = f"its {side} is stored with {entry}", f"{job.operator_name(expected)} is now the {end} the edge"
    if entry.id in job.members:
        return Obstacle("not-first" if is_input else "not-last", f"{stored}, but {now}. {_LOST}", ADAPT)
    outcome = "Flink skips such state" if job.graph.allows_unclaimed_state else "Flink refuses the restore"
    return Obstacle("operator-gone", f"{stored}, an id that the new job lacks: {now}. {outcome}", ADAPT)


def _too_narrow(job: NewJob, operator: str, least: int) -> Obstacle:
    name, assumed = job.operator_name(operator), job.old_parallelism(operator)
    reason = f"it has channels of {least} subtasks, but Flink takes {name} to have had {assumed}"
    return Obstacle("no-entry", f"{reason}, for lack of an entry that says more: the restore fails", ADAPT)


def unreadable(findings: Findings) -> Obstacle:
    first = ", ".join(argument("drop_at", [address]) for address in findings.addresses)
    return Obstacle(
        "unreadable",
        f"the new job's code fails on them, first with {findings.cause}",
        "Keep the edge's type and serializer as they were, and convert behind the edge"
        + (
            f". Or have `spill repair` drop or replace each, starting with {first}"
            if findings.unreadable < findings.records
            else ""
        ),
    )


def elsewhere(owners: Owners) -> Obstacle:
    what = "key" if owners.connection.partitioner == "hash" else f"{owners.connection.partitioner} partitioner"
    outcome = "Flink fails on them, or processes them there, or loses them in silence on a rescale"
    return Obstacle(
        "key", f"the new job's {what} gives them to another subtask than the one that has them. {outcome}", ADAPT
    )
