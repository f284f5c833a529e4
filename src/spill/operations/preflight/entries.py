"""The entries that a checkpoint must gain, so that Flink rescales each edge from the parallelisms that it had."""

from collections import defaultdict
from collections.abc import Iterable

from spill.flink.metadata.model import Operator
from spill.operations.preflight.matching import Fate
from spill.operations.preflight.new_job import NewJob


def missing_entries(job: NewJob, fates: Iterable[Fate]) -> list[Operator]:
    """For the operators of each task that has records in flight, or that had finished.

    One takes after the others of its chain, or else after the operator that held those records.
    """
    models: defaultdict[str, list[Operator]] = defaultdict(list)
    widths: defaultdict[str, int] = defaultdict(int)
    for flow, connection, *_ in fates:
        if connection:
            ends = (
                (flow.gate, connection.receiver, flow.least_receivers),
                (flow.partition, connection.sender, flow.least_senders),
            )
            for end, task, least in ends:
                models[task] += [end.operator] if end else []
                widths[task] = max(widths[task], least)
    added = []
    for task, vertex in job.tasks.items():
        own = job.entries_of(task)
        if task not in widths and not any(entry.finished or entry.finished_subtasks for entry in own):
            continue
        model = max(models[task] or own, key=lambda entry: entry.parallelism, default=None)
        # An entry under a generated id may be a stranger's, so the holder of the records knows better.
        parallelism = max(model.parallelism if model else 1, widths[task])
        groups = job.max_parallelism(task) or (model.max_parallelism if model else job.key_groups(task))
        marked = next(iter(own), None)
        finished = {subtask for subtask in marked.finished_subtasks if subtask < parallelism} if marked else set()
        for member in vertex.members:
            if member.id not in job.entries:
                uid, is_finished = job.uids.get(member.id, ""), bool(marked and marked.finished)
                added.append(
                    Operator(
                        member.id,
                        member.name,
                        uid,
                        min(parallelism, groups),
                        groups,
                        is_finished,
                        finished_subtasks=finished,
                    )
                )
    return added
