"""Aligned columns, with or without a bar for each row. No cell is ever wrapped or cut."""

from collections.abc import Callable, Collection, Sequence
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from spill.cli.terminal import bar, size_text

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")

_MOST_ROWS = 24
_GAP = 2
# A table of more columns has narrower gaps, so that it fits a screen.
_MOST_SPACED_COLUMNS = 5
_NARROWEST_BAR = 4
_WIDEST_BAR = 40


class BarRow(NamedTuple):
    cells: Sequence[str]
    value: int


def aligned(titles: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[str], gap: int = _GAP) -> list[str]:
    """The heading and the rows, equally wide. The columns named in `left` are aligned left, and the others right."""
    # Not `rich.table`, which takes a millisecond for each row: there may be thousands of uploads.
    columns = []
    for column in zip(titles, *rows, strict=True):
        width = max(map(_width, column))
        pad = str.ljust if column[0] in left else str.rjust
        columns.append([pad(cell, len(cell) + width - _width(cell)) for cell in column])
    return [(" " * gap).join(cells) for cells in zip(*columns, strict=True)]


def largest(items: Sequence[Item], size: Callable[[Item], int]) -> list[Item]:
    """Those that fit a screen, in their own order."""
    sizes = list(map(size, items))
    return [items[index] for index in sorted(nlargest(_MOST_ROWS, range(len(items)), key=sizes.__getitem__))]


def show_bars(
    screen: "Console",
    titles: Sequence[str],
    rows: Sequence[BarRow],
    noun: str,
    *,
    left: Collection[str] = (),
    total: int | None = None,
) -> None:
    """`total` counts the rows, if some have been left out already."""
    from rich.text import Text

    shown = largest(rows, lambda row: row.value)
    gap = _GAP if len(titles) <= _MOST_SPACED_COLUMNS else 1
    heading, *lines = aligned(titles, [row.cells for row in shown], left, gap)
    room = screen.width - _width(heading) - gap
    bar_width = max(_NARROWEST_BAR, min(_WIDEST_BAR, room))
    most = max((row.value for row in shown), default=0)
    screen.print(heading.rstrip(), style="bold", soft_wrap=True)
    drawn_lines = []
    for line, row in zip(lines, shown, strict=True):
        drawn = Text(line + " " * gap)
        drawn.append(bar(row.value, most, bar_width), "yellow" if row.value == most else "blue")
        drawn.rstrip()
        drawn_lines.append(drawn)
    if drawn_lines:
        screen.print(Text("\n").join(drawn_lines), soft_wrap=True)
    total = total or len(rows)
    if len(shown) < total:
        screen.print(f"These are the {len(shown)} largest of {total:,} {noun}.")


def show_loads(screen: "Console", loads: Sequence[tuple[int, int, int]]) -> None:
    """Takes (subtask, records, bytes)."""
    rows = [BarRow((str(subtask), f"{records:,}", size_text(size)), size) for subtask, records, size in loads]
    show_bars(screen, ("subtask", "records", "bytes"), rows, "subtasks")


def clipped(text: str, width: int) -> str:
    from rich.cells import set_cell_size

    return text if _width(text) <= width else set_cell_size(text, width - len("...")) + "..."


def _width(text: str) -> int:
    if text.isascii():  # so that a plain table does not wait for the import
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
