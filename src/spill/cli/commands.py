"""The commands' arguments. Each calls the operation of its name."""

import sys
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

import click

from spill import operations
from spill.cli import display
from spill.cli.advice import advise_salvage
from spill.cli.describe import describe_command
from spill.cli.flags import with_flags
from spill.cli.options import PARALLELISM, described, parse_new_values
from spill.cli.owners import owners_option
from spill.cli.preflight import preflight_command
from spill.cli.report import show_inspection
from spill.cli.selectors import selecting
from spill.cli.terminal import counted, progress_bar, safe, say
from spill.cli.uploads import uploads
from spill.errors import CorruptionError
from spill.operations.inspect.report import json_pieces
from spill.records.owners import NewOwners
from spill.sources.description import Description


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="channel-spill", prog_name="spill")
def spill() -> None:
    """Read, check, rescale and repair the in-flight data of a stream job's checkpoint.

    A CHECKPOINT is a chk-N directory, its _metadata, a job directory, or a URL of one. It is only ever read.
    """


@spill.command()
@click.argument("source", metavar="CHECKPOINT|DIR")
@click.option("--parallelism", "-p", type=PARALLELISM, required=True, metavar="N", help="The new parallelism.")
@click.option("--out", "-o", required=True, metavar="DIR", help="Where subtask-0 and on go. It must be new or empty.")
@owners_option
@click.option("--senders", type=PARALLELISM, metavar="N", help="The senders' new parallelism, if that changes too.")
@click.option("--compression", type=click.Choice(["zstd"], case_sensitive=False), help="Compress the spills.")
@click.option("--workers", type=PARALLELISM, metavar="N", help="Split the work among N local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the work on the Dask cluster of this scheduler.")
@described
def rescale(
    source: str,
    parallelism: int,
    out: str,
    owners: NewOwners | None,
    senders: int | None,
    compression: str | None,
    workers: int | None,
    scheduler: str | None,
    description: Description,
) -> None:
    """Route each in-flight record to its new subtask's spill."""
    description["senders"] = senders
    with progress_bar("Rescaling") as progress:
        done = operations.rescale(
            source,
            out,
            parallelism,
            owners=owners,
            compression=compression,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            **description,
        )
    display.rescaled(done, out)


@spill.command()
@click.argument("source", metavar="SPILL|CHECKPOINT")
@click.option("--raw", is_flag=True, help="Add each element's bytes, in hex.")
@click.option("--all", "everything", is_flag=True, help="Add watermarks and the other control elements.")
@click.option("--named", is_flag=True, help="Print fields that have names as objects.")
@selecting
@described
def cat(
    source: str,
    raw: bool,
    everything: bool,
    named: bool,
    subtask: tuple[int, ...],
    channel: tuple[int, ...],
    contains: str | None,
    where: tuple[str, ...],
    description: Description,
) -> None:
    """Print one JSON line for each record."""
    lines = operations.cat(
        source,
        raw=raw,
        all=everything,
        named=named,
        subtasks=subtask or None,
        channels=channel or None,
        contains=contains,
        where=where,
        **description,
    )
    with closing(lines):
        for text in lines:
            _write(text)


@spill.command()
@click.argument("source", metavar="SPILL|CHECKPOINT")
@click.option("--out", "-o", required=True, metavar="FILE.parquet", help="The file to write. It must be new.")
@selecting
@described
def export(
    source: str,
    out: str,
    subtask: tuple[int, ...],
    channel: tuple[int, ...],
    contains: str | None,
    where: tuple[str, ...],
    description: Description,
) -> None:
    """Write the records to a Parquet file, with a column for each field."""
    with progress_bar("Exporting") as progress:
        count = operations.export(
            source,
            out,
            subtasks=subtask or None,
            channels=channel or None,
            contains=contains,
            where=where,
            progress=progress,
            **description,
        )
    say(f"Exported {counted(count, 'record')}: {safe(out)}")


@spill.command()
@click.argument("source", metavar="SPILL|CHECKPOINT")
@click.option("--parallelism", "-p", type=PARALLELISM, metavar="N", help="Show the load after a rescale to N.")
@owners_option
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@described
def inspect(
    source: str, parallelism: int | None, owners: NewOwners | None, as_json: bool, description: Description
) -> None:
    """Show what is in flight, by operator and channel. It needs no type."""
    with progress_bar("Reading") as progress:
        found = operations.inspect(source, parallelism=parallelism, owners=owners, progress=progress, **description)
    found = replace(
        found,
        problems=[with_flags(problem) for problem in found.problems],
        unpaired=[replace(output, why=with_flags(output.why)) for output in found.unpaired],
    )
    with suppress(BrokenPipeError):  # the exit status must still tell of problems
        if as_json:
            sys.stdout.writelines(json_pieces(found))
            print(flush=True)
        else:
            show_inspection(found)
    for problem in found.problems:
        say(f"spill: {problem}")
    advise_salvage(found.problems)
    if found.problems:
        raise click.exceptions.Exit(1)


@spill.command()
@click.argument("source", metavar="SPILL|CHECKPOINT")
@described
def verify(source: str, description: Description) -> None:
    """Walk every byte in flight, and name each damaged place."""
    with progress_bar("Verifying") as progress:
        result = operations.verify(source, progress=progress, **description)
    with suppress(BrokenPipeError):
        display.verified(result)
    advise_salvage(str(problem) for problem in result.problems if isinstance(problem, CorruptionError))
    if result.problems:
        raise click.exceptions.Exit(1)


@spill.command()
@click.argument("checkpoint", metavar="SPILL|CHECKPOINT")
@click.option("--out", "-o", metavar="DIR", help="Where the result goes. It must be new or empty.")
@click.option(
    "--drop", multiple=True, metavar="CONDITION", help="Drop the records that match, as in user=ann. Repeatable."
)
@click.option("--drop-at", multiple=True, metavar="ADDRESS", help='Drop the record with this "at". Repeatable.')
@click.option("--replace", "new_values", multiple=True, metavar="ADDRESS=JSON", help="Give it this value. Repeatable.")
@click.option("--salvage", is_flag=True, help="Keep a damaged channel's whole records up to the damage.")
@click.option("--self-contained", is_flag=True, help="Also bring along the files that absolute paths name.")
@click.option("--adapt", is_flag=True, help="Move the records to where the changed job of --jar expects them.")
@click.option("--to-input", is_flag=True, help="Move the senders' bytes to their receivers, to rescale twin edges.")
@click.option("--dry-run", is_flag=True, help="Print what would go, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@described
def repair(
    checkpoint: str,
    out: str | None,
    drop: tuple[str, ...],
    drop_at: tuple[str, ...],
    new_values: tuple[str, ...],
    salvage: bool,
    self_contained: bool,
    adapt: bool,
    to_input: bool,
    dry_run: bool,
    as_json: bool,
    description: Description,
) -> None:
    """Write a new checkpoint with in-flight records dropped, mended or moved, or salvage a spill."""
    with nullcontext() if dry_run else progress_bar("Repairing") as progress:
        done = operations.repair(
            checkpoint,
            out,
            drop=drop,
            drop_at=drop_at,
            replace=parse_new_values(new_values),
            salvage=salvage,
            self_contained=self_contained,
            adapt=adapt,
            to_input=to_input,
            dry_run=dry_run,
            on_dropped=_write if dry_run and not as_json else None,
            progress=progress,
            **description,
        )
    if as_json:
        display.repaired_as_json(done)
    else:
        display.repaired(done, None if dry_run else out)


spill.add_command(describe_command)
spill.add_command(preflight_command)
spill.add_command(uploads)


def _write(lines: bytes) -> None:
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()  # so that an error comes after the records before it
