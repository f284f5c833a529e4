"""The `spill uploads` command."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import click

from spill import operations
from spill.cli.flags import with_flags
from spill.cli.options import operator_option, parse_mapping, path_map_option
from spill.cli.tables import aligned
from spill.cli.terminal import counted, safe, say, size_text


@click.command()
@click.argument("checkpoint")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--offline", is_flag=True, help="List the uploads without asking S3 about them.")
@operator_option
@path_map_option
def uploads(checkpoint: str, as_json: bool, offline: bool, operator: str | None, path_map: tuple[str, ...]) -> None:
    """List a file sink's unfinished S3 uploads, and whether S3 still has them.

    It changes nothing. The exit status is 1 unless S3 has all that a restore needs of them.
    """
    found = operations.uploads(
        checkpoint, operator=operator, offline=offline, path_map=dict(map(parse_mapping, path_map))
    )
    found = replace(
        found,
        problems=[with_flags(problem) for problem in found.problems],
        notes=[with_flags(note) for note in found.notes],
    )
    with suppress(BrokenPipeError):  # the exit status must still tell of problems
        print(found.to_json() if as_json else "\n".join([*_table(found), _summary(found)]), flush=True)
    for line in (*found.notes, *found.problems):
        say(f"spill: {safe(line)}")
    if found.problems:
        raise click.exceptions.Exit(1)


def _table(found: operations.Uploads) -> list[str]:
    """Never wrapped or cut, so that a key can be copied and searched for."""
    if not found.uploads:
        return []
    rows = []
    for upload in found.uploads:
        state = upload.state
        tail = size_text(state.tail_length) if state.tail_length else "-"
        url = safe(f"s3://{upload.bucket or '?'}/{state.key}")
        rows.append((upload.status, upload.role, upload.form, str(len(state.parts)), size_text(state.size), tail, url))
    titles = ("Status", "Role", "Form", "Parts", "Size", "Tail", "Object")
    return [line.rstrip() for line in aligned(titles, rows, left=["Status", "Role", "Form", "Object"])]


def _summary(found: operations.Uploads) -> str:
    if not found.uploads:
        return "No upload was found, but not all state was read." if found.problems else "No unfinished S3 uploads."
    counts = Counter(upload.status for upload in found.uploads)
    by_status = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return f"{counted(len(found.uploads), 'upload')}: {by_status}"
