"""`spill inspect` on a terminal. It fits 80 columns."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from spill.cli.tables import BarRow, aligned, clipped, largest, show_bars, show_loads
from spill.cli.terminal import console, counted, safe, size_text
from spill.operations import ChannelReport, GateReport, Inspection, OperatorReport, UnpairedOutput

if TYPE_CHECKING:
    from rich.console import Console

_SHORT_ID = 8
_LONGEST_TITLE = 200
_LONGEST_SENDER = 40
_LONGEST_KEY = 56

# Of a moment such as "2023-11-14 22:13:20.624".
_YEAR = slice(0, 4)
_DATE = slice(0, 10)
_MONTH_TO_MINUTE = slice(5, 16)
_TIME_OF_DAY = slice(11, 23)


def show_inspection(found: Inspection) -> None:
    screen = console()
    screen.print(_headline(found), style="bold")
    if not any(operator.channels for operator in found.operators) and not found.unpaired:
        screen.print("Nothing is in flight.")
    for operator in found.operators:
        _show_operator(screen, operator, has_all_subtasks=found.metadata_version is not None)
    for output in found.unpaired:
        _show_unpaired(screen, output)
    if found.job_template:
        screen.print("\nTo settle that, fill in this job.toml and pass it with --job:\n")
        screen.print(found.job_template.rstrip(), soft_wrap=True)
    if found.other_operators:
        screen.print("\nNo input in flight" if not found.unpaired else "\nOther operators", style="bold")
        _show_other_operators(screen, found.other_operators)


def _headline(found: Inspection) -> str:
    if found.metadata_version:
        return f"Checkpoint {found.checkpoint_id}, metadata version {found.metadata_version}"
    return "Spill" if found.checkpoint_id is None else f"Spill of checkpoint {found.checkpoint_id}"


def _title(operator: OperatorReport) -> str:
    uid = operator.operator if operator.operator != operator.id else None
    name = operator.name if operator.name != uid else None
    return safe(f"{uid} ({name})" if uid and name else uid or name or "")


def _show_operator(screen: "Console", operator: OperatorReport, *, has_all_subtasks: bool) -> None:
    screen.print()
    if operator.id:
        screen.print(f"Operator {clipped(_title(operator) or safe(operator.id), _LONGEST_TITLE)}", style="bold cyan")
    facts = [f"id {safe(operator.id)[:_SHORT_ID]}"] if operator.id and _title(operator) else []
    if operator.parallelism:
        facts.append(f"parallelism {operator.parallelism}, max {operator.max_parallelism or 'not known'}")
    if operator.owners is not None:
        facts.append("key groups owned by a table")
    counts = counted(operator.records, "record"), counted(operator.watermarks, "watermark")
    facts.append(", ".join([size_text(operator.bytes), *counts]))
    one_line = "; ".join(facts)
    screen.print(one_line if len(one_line) <= screen.width else "\n".join(facts))
    if operator.oldest is not None and operator.newest is not None:
        screen.print(f"timestamps from {_moment(operator.oldest)} to {_moment(operator.newest)} UTC")

    sizes, records = Counter[int](), Counter[int]()
    for channel in operator.channels:
        sizes[channel.subtask] += channel.bytes
        records[channel.subtask] += channel.records or 0
    # All the load on one subtask is the worst skew, but a lone spill says nothing of the others.
    if len(sizes) > 1 or (sizes and has_all_subtasks and operator.parallelism != 1):
        screen.print()
        subtasks = range(operator.parallelism or max(sizes) + 1)
        show_loads(screen, [(subtask, records[subtask], sizes[subtask]) for subtask in subtasks])
    for gate in operator.gates:
        _show_gate(screen, operator, gate)
    if operator.after_rescale:
        screen.print(f"\nAfter a rescale to {len(operator.after_rescale)}", style="bold")
        show_loads(screen, [(load.subtask, load.records, load.bytes) for load in operator.after_rescale])


def _show_gate(screen: "Console", operator: OperatorReport, gate: GateReport) -> None:
    sender = f", from {clipped(safe(gate.sender), _LONGEST_SENDER)}" if gate.sender else ""
    partition = f", partition {gate.partition}" if gate.partition else ""
    hash = f", hash {safe(gate.hash)}" if gate.hash not in (None, "flink") else ""
    partitioner = f", {gate.partitioner}" if gate.partitioner in ("forward", "broadcast") else ""
    screen.print(f"\nGate {gate.gate}{sender}{partition}{hash}{partitioner}", style="bold")
    _show_channels(screen, operator, [channel for channel in operator.channels if channel.gate == gate.gate])
    if gate.hottest_keys:
        screen.print(f"\nHottest keys of gate {gate.gate}", style="bold")
        rows = []
        for hot in gate.hottest_keys:
            records = f">={hot.records:,}" if hot.undercount else f"{hot.records:,}"
            rows.append(BarRow((clipped(safe(hot), _LONGEST_KEY), records), hot.records))
        show_bars(screen, ("key", "records"), rows, "keys", left=["key"])


def _show_channels(screen: "Console", operator: OperatorReport, channels: list[ChannelReport]) -> None:
    has_times = operator.oldest is not None
    telling = _telling_slice(operator)
    titles = ["subtask", "channel", "bytes", "records", "marks"]
    if has_times:
        titles += ["oldest", "newest"]
    rows = []
    for channel in largest(channels, lambda channel: channel.bytes):
        cells = [str(channel.subtask), str(channel.channel), size_text(channel.bytes)]
        cells += [_count(channel.records), _count(channel.watermarks)]
        if has_times:
            cells += [_short_moment(channel.oldest, telling), _short_moment(channel.newest, telling)]
        rows.append(BarRow(cells, channel.bytes))
    show_bars(screen, titles, rows, "channels", total=len(channels))


def _show_unpaired(screen: "Console", output: UnpairedOutput) -> None:
    screen.print(f"\nNot paired: {size_text(output.bytes)} in {counted(len(output.channels), 'channel')}", style="bold")
    screen.print(safe(output.why))
    rows = [BarRow((str(sender), str(receiver), size_text(size)), size) for sender, receiver, size in output.channels]
    show_bars(screen, ("sender", "receiver", "bytes"), rows, "channels")


def _show_other_operators(screen: "Console", operators: list[OperatorReport]) -> None:
    title_width = max(20, screen.width - 24)
    rows = [((op.id or "")[:_SHORT_ID], str(op.parallelism), clipped(_title(op), title_width)) for op in operators]
    heading, *lines = aligned(("id", "parallelism", "operator"), rows, left=["id", "operator"])
    screen.print(heading.rstrip(), style="bold", soft_wrap=True)
    for line in lines:
        screen.print(line.rstrip(), soft_wrap=True)


def _count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def _moment(milliseconds: int) -> str:
    try:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return str(milliseconds)
    return moment.isoformat(" ", "milliseconds").removesuffix("+00:00")


def _telling_slice(operator: OperatorReport) -> slice:
    """The characters of a moment that tell this operator's timestamps apart."""
    oldest, newest = _moment(operator.oldest or 0), _moment(operator.newest or 0)
    if oldest[_DATE] == newest[_DATE]:
        return _TIME_OF_DAY
    return _MONTH_TO_MINUTE if oldest[_YEAR] == newest[_YEAR] else _DATE


def _short_moment(milliseconds: int | None, telling: slice) -> str:
    if milliseconds is None:
        return "-"
    text = _moment(milliseconds)
    is_a_date = " " in text
    return text[telling] if is_a_date else f"{milliseconds:.2e}"
