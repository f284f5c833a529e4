"""`spill inspect`: what is in flight, and where."""

import gc
import logging
from dataclasses import replace
from typing import Unpack

from spill.files.locations import Location
from spill.operations.inspect.counting import InputCounter, empty_report
from spill.operations.inspect.report import ChannelReport, Inspection, OperatorReport
from spill.records.keys import check_parallelism
from spill.records.owners import NewOwners
from spill.scan._channel_counts import ChannelCounts
from spill.scan.progress import Meter, Progress
from spill.sources.description import Description
from spill.sources.opening import open_source
from spill.sources.operators import Receiver
from spill.sources.source import Source, warn_of_doubts

log = logging.getLogger("spill")

_MANY_CHANNELS = 200_000


def inspect(
    source: Location,
    *,
    parallelism: int | None = None,
    owners: NewOwners | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Inspection:
    """Count what is in flight, by operator and channel, and add up the rest of each operator's state.

    It needs no type. With types and keys it adds the hottest keys. The keywords from `operator` on say what the
    stored data does not, and `cat`, `verify`, `rescale` and `repair` take them too.

    Args:
        source: A checkpoint, a spill, or a directory of `subtask-N` spills, as a path or a URL. A checkpoint is a
            `chk-N` directory, its `_metadata`, or a job directory, which stands for its newest checkpoint. An
            engine's checkpoint is its `checkpoint-N` directory, or the directory that its `Run` was given.
        parallelism: A new parallelism, to add each subtask's load after a rescale to it.
        owners: The new table of owners for those loads, as `rescale` takes it. Alone, it keeps the parallelism.
        progress: Called now and then with the bytes read so far, and their total.
        **description: The keywords below.
        operator: Only the input of this operator, named by its uid, its name, its id or the start of that, or its
            task's name.
        gates: The records' types and keys: one `Gate` for all gates, or a list or dict of them by gate number.
            They win over what a spill's manifest says.
        job: The job's edges, as the path of a `job.toml` or a list of `Edge`. They win over `gates` and `senders`.
        plan: The job's REST plan, its compiled SQL plan, or both, as paths on this machine. `job` wins over them.
        jar: The job's `Jar`, whose `main` is then run. `job` wins over it.
        gate: Only this input of the operator.
        senders: The senders' parallelism after a rescale, if that changes too.
        path_map: For files that have moved: by the start of a path in the checkpoint, where that is now.
        storage_options: Options for the fsspec file system of each URL, such as credentials.

    Returns:
        The counts. Damage is listed in its `problems`, and not raised.

    Raises:
        MismatchError: A type or key does not fit the records.
    """
    with open_source(source, description) as opened:
        found, channels = _count(opened, parallelism, owners, progress)
    del opened
    if sum(map(len, channels)) > _MANY_CHANNELS:
        gc.collect()  # the source has cycles, and takes about as much memory as the channels' reports will
    for report, counts in zip(found.operators, channels, strict=True):
        report.channels.extend(counts.as_objects(ChannelReport))
    return found


def _count(
    opened: Source, parallelism: int | None, owners: NewOwners | None, progress: Progress | None
) -> tuple[Inspection, list[ChannelCounts]]:
    """The reports of the operators still lack their channels, which come beside them."""
    inputs = opened.inputs
    warn_of_doubts(opened, inputs)
    meter = Meter(progress, lambda: sum(operator_input.channels.size() for operator_input in inputs))
    reports, channels, problems = [], [], []
    for operator_input in inputs:
        receiver = operator_input.receiver
        is_capped = len(inputs) > 1 and owners is None and _exceeds_max(parallelism, receiver)
        if is_capped:
            log.warning("%s has the max parallelism %d, so it has no loads", receiver.label, receiver.max_parallelism)
        counter = InputCounter(operator_input, None if is_capped else parallelism, owners)
        reports.append(counter.count(meter))
        channels.append(counter.channels)
        problems += counter.problems
    meter.finish()
    reports = _with_shares([*reports, *map(empty_report, opened.idle_operators())], opened)
    unpaired = opened.unpaired()
    if unpaired.outputs and (parallelism is not None or owners is not None):
        log.warning("the loads after the rescale leave out the unpaired outputs: give `plan=`, `jar=` or `job=`")
    if unpaired.obstacle:
        problems.append(str(unpaired.obstacle))
    found = Inspection(
        path=opened.path,
        checkpoint_id=opened.checkpoint_id,
        metadata_version=opened.metadata_version,
        operators=reports[: len(inputs)],
        other_operators=reports[len(inputs) :],
        unpaired=list(unpaired.outputs),
        job_template=unpaired.job_template,
        problems=list(dict.fromkeys(problems)),
    )
    return found, channels


def _exceeds_max(parallelism: int | None, receiver: Receiver) -> bool:
    if parallelism is None or not receiver.max_parallelism:
        return False
    return check_parallelism("the new parallelism", parallelism) > receiver.max_parallelism


def _with_shares(reports: list[OperatorReport], source: Source) -> list[OperatorReport]:
    sizes, tasks = source.state_sizes(), source.task_names()
    return [replace(report, sizes=sizes.get(report.id or ""), task=tasks.get(report.id or "")) for report in reports]
