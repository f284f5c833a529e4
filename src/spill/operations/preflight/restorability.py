"""What stops a whole restore, or makes it discard all data in flight, whatever the edges hold."""

from collections.abc import Iterator
from typing import NamedTuple

from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, has_bytes, highest_receiver, inputs_of
from spill.flink.graph.job_graph import JobGraph
from spill.flink.metadata.model import Operator
from spill.flink.state_files import StateFile, check_state_files
from spill.operations.preflight.counterparts import plain_name
from spill.operations.preflight.new_job import ALIGNED, NewJob
from spill.operations.preflight.report import Cause

ADAPT = "Run `spill repair` with `adapt=True` and this jar"
_ALLOW_UNCLAIMED = "execution.state-recovery.ignore-unclaimed-state"


class Obstacle(NamedTuple):
    cause: Cause
    reason: str
    remedy: str


def obstacles_in_job(job: NewJob, checkpoint_id: int) -> Iterator[Obstacle]:
    if job.graph.ignored_checkpoint == checkpoint_id:
        option = "execution.state-recovery.without-channel-state.checkpoint-id"
        yield Obstacle(
            "ignored",
            f"the job is set to discard the data in flight of checkpoint {checkpoint_id}",
            f"Take out the option {option}",
        )
    for entry in job.entries.values():
        if entry.id not in job.members and entry.has_other_state and not job.graph.allows_unclaimed_state:
            yield Obstacle(
                "unclaimed-state",
                f"the new job has no operator with the id of {entry}, which has {_state_of(entry)}: "
                "Flink refuses the restore",
                f"If the operator is still there, give it {_old_identity(entry)}. To give that state up, restore with "
                f"--allowNonRestoredState, and say so here with the option {_ALLOW_UNCLAIMED}=true",
            )
    for task in job.tasks:
        yield from _max_parallelism(job, task)
        yield from _finished(job, task)
    yield from _empty_handles(job)


def notes_on_state(job: NewJob, plan: JobGraph | None) -> Iterator[str]:
    """`plan` is the old job's. Before Flink 2 only that has names."""
    planned = {task.id: task.operator_names[0] for task in plan.tasks if task.operator_names} if plan else {}
    names = {member.name for member in job.members.values()}  # a plan may have a description in a name's place
    for entry in job.entries.values():
        member, name = job.members.get(entry.id), entry.name or planned.get(entry.id)
        if not entry.has_other_state or job.has_fixed_id(entry.id):
            continue
        if member is None and job.graph.allows_unclaimed_state:
            yield f"The restore gives up the {_state_of(entry)} of {entry}."
        elif member and name and plain_name(name) != plain_name(member.name) and (entry.name or name in names):
            yield f"The {_state_of(entry)} of {name!r:.80} goes to {member.name!r:.80}, which now has its id."


def _state_of(entry: Operator) -> str:
    return "keyed state" if entry.has_keyed_state else "operator state"


def _old_identity(entry: Operator) -> str:
    return f"the uid {entry.uid!r:.200}" if entry.uid else f'its old uid, or setUidHash("{entry.id}")'


def _max_parallelism(job: NewJob, task: str) -> Iterator[Obstacle]:
    vertex, entries, name = job.tasks[task], job.entries_of(task), job.name_of(task)
    stored = {entry.max_parallelism for entry in entries}
    if vertex.max_parallelism and (others := stored - {vertex.max_parallelism}):
        reason = f"{name} has the max parallelism {vertex.max_parallelism}, but {min(others)} in the checkpoint"
        yield Obstacle("max-parallelism", f"{reason}: Flink refuses the restore", f"Set it back to {min(others)}")
    elif not any(entry.channel_spans for entry in entries):  # then Flink does not look
        return
    elif vertex.parallelism > min(stored):
        reason = f"{name} has {vertex.parallelism} subtasks, but the max parallelism {min(stored)} in the checkpoint"
        yield Obstacle(
            "max-parallelism", f"{reason}: Flink refuses the restore", f"Restore at {min(stored)} at the most"
        )
    elif len(stored) > 1:
        reason = f"{name} chains operators whose max parallelisms were {min(stored)} and {max(stored)}, and gets either"
        yield Obstacle("max-parallelism", reason, "Keep them apart, as with startNewChain()")
    elif (
        len(entries) < len(vertex.members) and not vertex.max_parallelism and job.derived_key_groups(task) not in stored
    ):
        reason = (
            f"{name} has a new operator, for which Flink derives the max parallelism {job.derived_key_groups(task)}. "
            f"The task gets either that or the checkpoint's {min(stored)}"
        )
        yield Obstacle("max-parallelism", reason, f"Set it to {min(stored)}")


def _finished(job: NewJob, task: str) -> Iterator[Obstacle]:
    states = {_progress(job.entries.get(id)) for id in job.tasks[task].operators}
    name = job.name_of(task)
    if len(states) > 1:
        remedy = (
            ADAPT if len(set(map(_progress, job.entries_of(task)))) == 1 else "Keep them apart, as with startNewChain()"
        )
        yield Obstacle(
            "finished", f"{name} chains operators that had finished with others: Flink refuses the restore", remedy
        )
    elif (own := states.pop()) != "running":
        for connection in job.inputs[task]:
            is_pointwise = connection.partitioner in ("forward", "rescale")
            allowed = ("finished", "partly") if own == "partly" and is_pointwise else ("finished",)
            if _progress(next(iter(job.entries_of(connection.sender)), None)) not in allowed:
                reason = f"{name} had finished, and now follows {job.name_of(connection.sender)}, which had not"
                yield Obstacle(
                    "finished", f"{reason}: Flink refuses the restore", "Add nothing before a task that has finished"
                )


def _progress(entry: Operator | None) -> str:
    if entry and entry.finished:
        return "finished"
    return "partly" if entry and entry.finished_subtasks else "running"


def _empty_handles(job: NewJob) -> Iterator[Obstacle]:
    """A sender that had flushed all it had still stores handles, and Flink checks those as it does any."""
    for entry in job.entries.values():
        ends = [(End(entry, number), False) for number in entry.outputs if not has_bytes(End(entry, number))]
        ends += [(End(entry, n), True) for n in entry.inputs if not inputs_of(End(entry, n)).table.payload_size]
        for end, is_input in ends:
            if _stops_flink(job, end, is_input=is_input):
                place = f"{'gate' if is_input else 'partition'} {end.number} of {entry}"
                cause: Cause = "gate-number" if is_input else "partition-number"
                if entry.id not in job.members:
                    cause = "operator-gone"
                yield Obstacle(
                    cause,
                    f"{place} holds no records, but has handles that fit no edge of the new job: the restore fails",
                    ADAPT,
                )


def _stops_flink(job: NewJob, end: End, *, is_input: bool) -> bool:
    if (task := job.task_of.get(end.operator.id)) is None:
        return not job.graph.allows_unclaimed_state
    edges = job.inputs[task] if is_input else job.outputs[task]
    if end.operator.id != (task if is_input else job.tail_of(task)):
        # Flink looks for handles out of place only if it finds some in place, at this task or across one of its edges.
        heads = [task] if is_input else [edge.receiver for edge in edges]
        tails = [job.tail_of(each) for each in ([edge.sender for edge in edges] if is_input else [task])]
        return any(job.entries[id].inputs for id in heads if id in job.entries) or any(
            job.entries[id].outputs for id in tails if id in job.entries
        )
    own = [edge for edge in edges if end.number == (edge.gate if is_input else edge.partition)]
    if not own or own[0].partitioner in ALIGNED:
        return True
    return not is_input and highest_receiver(end) >= job.old_parallelism(own[0].receiver)


def obstacles_in_files(checkpoint: Checkpoint) -> Iterator[Obstacle]:
    files = check_state_files(checkpoint, checkpoint.metadata.channel_files)
    if missing := [file for file in files if file.status == "missing"]:
        remedy = (
            "Bring it back, or restore an older checkpoint. If only this machine sees it elsewhere, give `path_map=`"
        )
        yield Obstacle("missing-file", f"{_named(missing)} missing", remedy)
    if copies := [file for file in files if file.status == "copy"]:
        remedy = "Run `spill repair` with `self_contained=True`. If the cluster does see that path, give `path_map=`"
        yield Obstacle("missing-file", f"{_named(copies)} here only as a copy, which Flink does not look for", remedy)
    if damaged := [file for file in files if file.status == "damaged"]:
        yield Obstacle(
            "damaged", f"{_named(damaged)} of the wrong size", "Bring back a whole copy, or restore an older checkpoint"
        )
    if unchecked := [file for file in files if file.status == "unchecked"]:
        yield Obstacle(
            "unknown", f"{_named(unchecked)} not checked: {unchecked[0].cause}", "Make it readable from here"
        )


def _named(files: list[StateFile]) -> str:
    return (
        f"the state file {files[0].path} is"
        if len(files) == 1
        else f"{len(files):,} state files, such as {files[0].path}, are"
    )
