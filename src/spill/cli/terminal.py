"""What reaches a terminal. Names and paths come from users' files, so they are escaped first."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from spill.cli.flags import with_flags
from spill.quoting import is_showable

if TYPE_CHECKING:
    from rich.console import Console

_EIGHTHS = ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")


def safe(text: object) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return "".join(char if is_showable(char) else ascii(char)[1:-1] for char in str(text))


def safe_lines(text: str) -> str:
    return "\n".join(map(safe, text.split("\n")))


def say(text: str) -> None:
    print(safe_lines(text), file=sys.stderr)


def describe(error: Exception) -> str:
    """An error's message, as the command gives it."""
    if isinstance(error, OSError) and error.strerror:
        message = with_flags(str(error.strerror))
        return message if error.filename is None else f"{error.filename}: {message}"
    return "out of memory" if isinstance(error, MemoryError) else with_flags(str(error))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    class Screen(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with a status of its own

    return Screen(stderr=stderr, markup=False, emoji=False, highlight=False)


def bar(value: float, most: float, width: int) -> str:
    eighths = max(round(8 * width * value / most), 1) if value else 0
    whole, rest = divmod(eighths, 8)
    if (sys.stdout.encoding or "").lower().startswith("utf"):
        return "█" * whole + _EIGHTHS[rest]
    return "#" * (whole + 1 if rest else whole)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:  # any more would be rounded to 1000.0
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yields None unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    with progress.Progress(title, *columns, console=console(stderr=True), transient=True) as display:
        task = display.add_task(title, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)
