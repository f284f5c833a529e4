"""The options with which `cat` and `export` choose records."""

from collections.abc import Callable

import click

_OPTIONS = [
    click.option("--subtask", type=click.IntRange(0), multiple=True, metavar="N", help="Only this receiving subtask."),
    click.option(
        "--channel", type=click.IntRange(0), multiple=True, metavar="N", help="Only from this sending subtask."
    ),
    click.option("--contains", metavar="TEXT", help="Only records that hold this text, number or UUID."),
    click.option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="Only records that match, as in user=ann or 'cents>100'. Repeatable: any one is enough.",
    ),
]


def selecting(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
