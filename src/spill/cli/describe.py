"""The command `spill describe`."""

import sys

import click

from spill.cli.options import described
from spill.operations.describe import describe
from spill.sources.description import Description


@click.command("describe")
@click.argument("checkpoint", metavar="CHECKPOINT")
@described
def describe_command(checkpoint: str, description: Description) -> None:
    """Print a job.toml of all that is known of the job's edges."""
    # TOML is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write(describe(checkpoint, **description).encode())
