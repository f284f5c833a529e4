"""`spill inspect` on a terminal. It fits 80 columns."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, TypeVar

from spill.cli.terminal import bar, console, counted, safe, size_text
from spill.operations.inspect.report import GateReport, Inspection, OperatorReport

if TYPE_CHECKING:
    from rich.console import Console

MOST_ROWS = 24
Row = TypeVar("Row")


def show_inspection(found: Inspection) -> None:
    screen = console()
    screen.print(_headline(found), style="bold")
    if not any(operator.channels for operator in found.operators) and not found.unpaired:
        screen.print("Nothing is in flight.")
    for operator in found.operators:
        _show_operator(screen, operator, whole=found.metadata_version is not None)
    for output in found.unpaired:
        screen.print(
            f"\nNot paired: {size_text(output.bytes)} in {counted(len(output.channels), 'channel')}", style="bold"
        )
        screen.print(safe(output.why))
        rows = [((str(sender), str(receiver), size_text(size)), size) for sender, receiver, size in output.channels]
        show_bars(screen, ("sender", "receiver", "bytes"), rows, "channels")
    if found.job_template:
        screen.print("\nTo settle that, fill in this job.toml and pass it with --job:\n")
        screen.print(found.job_template.rstrip(), soft_wrap=True)
    if found.other_operators:
        screen.print("\nNo input in flight" if not found.unpaired else "\nOther operators", style="bold")
        width = max(20, screen.width - 24)
        others = [((op.id or "")[:8], str(op.parallelism), _clip(_title(op), width)) for op in found.other_operators]
        for number, line in enumerate(_aligned(("<id", "parallelism", "<operator"), others, gap=2)):
            screen.print(line.rstrip(), style=None if number else "bold", soft_wrap=True)


def _headline(found: Inspection) -> str:
    if found.metadata_version:
        return f"Checkpoint {found.checkpoint_id}, metadata version {found.metadata_version}"
    return "Spill" if found.checkpoint_id is None else f"Spill of checkpoint {found.checkpoint_id}"


def _title(operator: OperatorReport) -> str:
    uid = operator.operator if operator.operator != operator.id else None
    name = operator.name if operator.name != uid else None
    return safe(f"{uid} ({name})" if uid and name else uid or name or "")


def _show_operator(screen: "Console", operator: OperatorReport, *, whole: bool) -> None:
    screen.print()
    if operator.id:
        screen.print(f"Operator {_clip(_title(operator) or safe(operator.id), 200)}", style="bold cyan")
    facts = [f"id {safe(operator.id)[:8]}"] if operator.id and _title(operator) else []
    if operator.parallelism:
        facts.append(f"parallelism {operator.parallelism}, max {operator.max_parallelism or 'not known'}")
    counts = counted(operator.records, "record"), counted(operator.watermarks, "watermark")
    facts.append(", ".join([size_text(operator.bytes), *counts]))
    screen.print(("; " if len("; ".join(facts)) <= screen.width else "\n").join(facts))
    if operator.oldest is not None and operator.newest is not None:
        screen.print(f"timestamps from {_moment(operator.oldest)} to {_moment(operator.newest)} UTC")

    sizes, records = Counter[int](), Counter[int]()
    for channel in operator.channels:
        sizes[channel.subtask] += channel.bytes
        records[channel.subtask] += channel.records or 0
    # All the load on one subtask is the worst skew, but a lone spill says nothing of the others.
    if len(sizes) > 1 or (sizes and whole and operator.parallelism != 1):
        screen.print()
        subtasks = range(operator.parallelism or max(sizes) + 1)
        show_loads(screen, [(subtask, records[subtask], sizes[subtask]) for subtask in subtasks])
    for gate in operator.gates:
        _show_gate(screen, operator, gate)
    if operator.after_rescale:
        screen.print(f"\nAfter a rescale to {len(operator.after_rescale)}", style="bold")
        show_loads(screen, [(load.subtask, load.records, load.bytes) for load in operator.after_rescale])


def _show_gate(screen: "Console", operator: OperatorReport, gate: GateReport) -> None:
    sender = f", from {_clip(safe(gate.sender), 40)}" if gate.sender else ""
    screen.print(f"\nGate {gate.gate}{sender}{f', partition {gate.partition}' if gate.partition else ''}", style="bold")
    clock = _clock(operator)
    channels = [
        (
            (str(c.subtask), str(c.channel), size_text(c.bytes), _count(c.records), _count(c.watermarks))
            + ((clock(c.oldest), clock(c.newest)) if operator.oldest is not None else ()),
            c.bytes,
        )
        for c in largest([c for c in operator.channels if c.gate == gate.gate], lambda channel: channel.bytes)
    ]
    titles = ["subtask", "channel", "bytes", "records", "marks"]
    titles += ["oldest", "newest"] if operator.oldest is not None else []
    show_bars(screen, titles, channels, "channels", sum(c.gate == gate.gate for c in operator.channels))
    if gate.hottest_keys:
        screen.print(f"\nHottest keys of gate {gate.gate}", style="bold")
        rows = [
            ((_clip(safe(hot), 56), f"{'>=' if hot.undercount else ''}{hot.records:,}"), hot.records)
            for hot in gate.hottest_keys
        ]
        show_bars(screen, ("<key", "records"), rows, "keys")


def show_loads(screen: "Console", loads: Sequence[tuple[int, int, int]]) -> None:
    """Takes (subtask, records, bytes)."""
    rows = [((str(subtask), f"{records:,}", size_text(size)), size) for subtask, records, size in loads]
    show_bars(screen, ("subtask", "records", "bytes"), rows, "subtasks")


def largest(rows: Sequence[Row], size: Callable[[Row], int]) -> list[Row]:
    """The rows that fit a screen, in their own order."""
    kept = sorted(range(len(rows)), key=lambda index: -size(rows[index]))[:MOST_ROWS]
    return [rows[index] for index in sorted(kept)]


def show_bars(
    screen: "Console", titles: Sequence[str], rows: Sequence[tuple[Sequence[str], int]], noun: str, total: int = 0
) -> None:
    from rich.cells import cell_len
    from rich.text import Text

    shown = largest(rows, lambda row: row[1])
    gap = 1 if len(titles) > 5 else 2
    head, *lines = _aligned(titles, [cells for cells, _ in shown], gap)
    room = max(4, min(40, screen.width - cell_len(head) - gap))
    most = max((value for _, value in shown), default=0)
    screen.print(head.rstrip(), style="bold", soft_wrap=True)
    for line, (_, value) in zip(lines, shown, strict=True):
        drawn = Text.assemble(line, " " * gap, (bar(value, most, room), "yellow" if value == most else "blue"))
        drawn.rstrip()
        screen.print(drawn, soft_wrap=True)
    if len(shown) < max(total, len(rows)):
        screen.print(f"These are the {len(shown)} largest of {max(total, len(rows)):,} {noun}.")


def _aligned(titles: Sequence[str], rows: Sequence[Sequence[str]], gap: int) -> list[str]:
    """The heading and the rows, equally wide. A column whose title starts with `<` is aligned left."""
    from rich.cells import cell_len

    table = [[title.lstrip("<") for title in titles], *rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def padded(cell: str, title: str, width: int) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if title.startswith("<") else padding + cell

    return [(" " * gap).join(map(padded, cells, titles, widths)) for cells in table]


def _clip(text: str, width: int) -> str:
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3)}..."


def _count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def _moment(milliseconds: int) -> str:
    try:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return str(milliseconds)
    return moment.isoformat(" ", "milliseconds").removesuffix("+00:00")


def _clock(operator: OperatorReport) -> Callable[[int | None], str]:
    """Shows the twelve characters of a moment that tell this operator's timestamps apart."""
    oldest, newest = _moment(operator.oldest or 0), _moment(operator.newest or 0)
    part = slice(11, 23) if oldest[:10] == newest[:10] else slice(5, 16) if oldest[:4] == newest[:4] else slice(10)
    return lambda time: "-" if time is None else text[part] if " " in (text := _moment(time)) else f"{time:.2e}"
