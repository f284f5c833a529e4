"""The command `spill preflight`."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import groupby

import click

from spill.cli.flags import with_flags
from spill.cli.options import PARALLELISM, described
from spill.cli.terminal import counted, progress_bar, safe, safe_lines
from spill.operations.preflight.operation import preflight
from spill.operations.preflight.report import Preflight
from spill.sources.description import Description

_FOR_ONE_GATE = ("operator", "gate_number", "type_", "key", "key_as", "hash", "partitioner")


@click.command("preflight")
@click.argument("checkpoint", metavar="CHECKPOINT")
@click.option("--parallelism", "-p", type=PARALLELISM, metavar="N", help="As for flink run. Default: the checkpoint's.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
@described
def preflight_command(checkpoint: str, parallelism: int | None, as_json: bool, description: Description) -> None:
    """Say whether a changed job will get every in-flight record.

    --jar is the job that will restore. --plan and --job describe the one that wrote the checkpoint.
    """
    with progress_bar("Checking") as progress:
        found = preflight(checkpoint, parallelism=parallelism, progress=progress, **description)
    risks = [replace(risk, reason=with_flags(risk.reason), remedy=with_flags(risk.remedy)) for risk in found.risks]
    found = replace(found, risks=risks)
    with suppress(BrokenPipeError):  # the exit status must still give the verdict
        print(json.dumps(asdict(found)) if as_json else safe_lines(_text(found)), flush=True)
    if not found.passed:
        raise click.exceptions.Exit(1)


# These describe a part of a job, and the operation says so if one is given.
for _option in preflight_command.params:
    if isinstance(_option, click.Option) and _option.name in _FOR_ONE_GATE:
        _option.hidden = True


def _text(found: Preflight) -> str:
    lines = []
    for edge, risks in groupby(found.risks, key=lambda risk: risk.edge):
        lines.append(safe(edge or "The whole restore"))
        for risk in risks:
            lines.append(f"  {counted(risk.records, 'record')} at risk ({risk.cause}): {safe(risk.reason)}.")
            lines.append(f"  Remedy: {safe(risk.remedy)}.")
        lines.append("")
    if found.mapping:
        lines += ["The mapping, for --job:", "", found.mapping]
    records, restore = (
        counted(found.records, "record"),
        f"Flink {safe(found.flink_version)} at parallelism {found.parallelism}",
    )
    if found.passed:
        lines.append(f"Passed: {restore} will deliver all that is in flight, {records}.")
    else:
        lines.append(f"Not passed: with {restore}, {found.records_at_risk:,} of {records} in flight are at risk.")
    return "\n".join([*lines, *map(safe, found.not_checked)])
