"""`spill preflight`: whether a job that restores a checkpoint will get every record in flight."""

from typing import Unpack

from spill.errors import UsageError
from spill.files.locations import Location, absolute
from spill.files.storage import Storage
from spill.operations.preflight.comparison import DAMAGE_REMEDY, compare
from spill.operations.preflight.reading import reader_of
from spill.operations.preflight.report import Preflight, Risk
from spill.operations.preflight.restorability import Obstacle, notes_on_state, obstacles_in_files, obstacles_in_job
from spill.records.keys import check_parallelism
from spill.scan.progress import Meter, Progress
from spill.sources.checkpoint.checks import check_channel_state
from spill.sources.description import Description, open_statement
from spill.sources.engine.finding import find_engine_checkpoint
from spill.sources.findings import Findings, collect_problem
from spill.sources.spills.directories import holds_spills

_NOT_CHECKED = (
    "Keyed state's own compatibility with the new job is not checked, nor that of operator state.",
    "A change of the code that leaves the graph as it was, and the records readable, is not seen.",
)
_WITHOUT_A_PLAN = "Without the old job's plan, an operator that has moved across an edge is seldom seen."


def preflight(
    checkpoint: Location,
    *,
    parallelism: int | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Preflight:
    """Say whether a job that restores a Flink checkpoint will get every record in flight, at the right input.

    It changes nothing. What it cannot establish is a risk with the cause "unknown", and does not pass.

    Args:
        checkpoint: A `chk-N` directory, its `_metadata`, a job directory, or a URL of one.
        parallelism: The default parallelism of the restore, as `flink run -p` gives it. Without it, that is the jar's
            setting `parallelism.default`, or else the checkpoint's own.
        progress: Called now and then with the bytes read so far, and their total.
        **description: `jar` is the job that will restore, and is required. `plan` and `job` describe the job that
            wrote the checkpoint. For `path_map` and `storage_options`, see `inspect`.

    Returns:
        The verdict, and each risk with its count of records, its cause and its remedy.
    """
    if parallelism is not None:
        parallelism = check_parallelism("parallelism", parallelism)
    path = absolute(checkpoint)
    with open_statement(description) as statement, Storage(description.get("storage_options")) as storage:
        if statement.gates is not None:
            raise UsageError("one type does not describe a whole job: state the old types in `job=`")
        if find_engine_checkpoint(storage, path) or holds_spills(storage, path):
            raise UsageError(f"{path} is no checkpoint of Flink's, and Flink can restore no other")
        comparison = compare(storage, path, statement, parallelism)
        job, stored = comparison.job, comparison.source.checkpoint
        meter = Meter(progress, lambda: sum(fate.flow.size for fate in comparison.fates))
        counts, edge_risks = comparison.edge_risks(reader_of(stored, meter))
        obstacles = [*obstacles_in_job(job, stored.metadata.checkpoint_id), *obstacles_in_files(stored)]
        risks = [risk for each in edge_risks.values() for risk in each]
        causes = {risk.cause for risk in risks} | {obstacle.cause for obstacle in obstacles}
        if not causes & {"damaged", "missing-file"}:
            findings = Findings()
            with collect_problem(findings.problems):
                check_channel_state(comparison.source.topology, findings, damage_found=False)
            obstacles += [Obstacle("damaged", str(problem), DAMAGE_REMEDY) for problem in findings.problems[:1]]
        meter.finish()

    total = sum(counts.values())
    risks += [Risk(cause, None, total, reason, remedy) for cause, reason, remedy in obstacles]
    at_risk = sum(min(counts[flow], sum(risk.records for risk in each)) for flow, each in edge_risks.items() if flow)
    unsettled = [fate for fate in comparison.fates if fate.is_open]
    not_checked = _NOT_CHECKED if comparison.has_plan else (*_NOT_CHECKED, _WITHOUT_A_PLAN)
    return Preflight(
        passed=not risks,
        records=total,
        records_at_risk=total if obstacles else at_risk,
        parallelism=job.built.parallelism,
        flink_version=job.graph.flink_version,
        risks=risks,
        not_checked=[*not_checked, *notes_on_state(job, comparison.source.topology.graph)],
        mapping=comparison.mapping(unsettled) if unsettled else None,
    )
