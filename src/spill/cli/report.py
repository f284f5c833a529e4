"""`spill inspect` on a terminal. It fits 80 columns."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING

from spill.cli.tables import BarRow, aligned, clipped, largest, show_bars, show_loads
from spill.cli.terminal import console, counted, safe, size_text
from spill.operations import ChannelReport, GateReport, Inspection, OperatorReport, UnpairedOutput

if TYPE_CHECKING:
    from rich.console import Console

_SHORT_ID = 8
_LONGEST_TITLE = 200
_SHORTEST_TITLE = 20
_LONGEST_SENDER = 40
_LONGEST_KEY = 56
# Escaping is slow, and a key may have megabytes. Some characters take no room, so this is far more than is shown.
_MOST_OF_A_KEY = 2000
_PARTS = ("input", "output", "keyed", "operator", "coordinator")
_BYTES = attrgetter("bytes")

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
    tasks = {each.id: each.task for each in (*found.operators, *found.other_operators) if each.id and each.task}
    for operator in found.operators:
        _show_operator(screen, operator, tasks, has_all_subtasks=found.metadata_version is not None)
    for output in found.unpaired:
        _show_unpaired(screen, output)
    if found.job_template:
        screen.print("\nA checkpoint does not store its edges, so a sound one may leave this open.")
        screen.print("To settle it, give --plan or --jar, or fill in this job.toml for --job:\n")
        screen.print(found.job_template.rstrip(), soft_wrap=True)
    if found.other_operators:
        screen.print("\nNo input in flight" if not found.unpaired else "\nOther operators", style="bold")
        _show_other_operators(screen, found.other_operators)
    _show_sizes(screen, [*found.operators, *found.other_operators])


def _headline(found: Inspection) -> str:
    if found.metadata_version:
        return f"Checkpoint {found.checkpoint_id}, metadata version {found.metadata_version}"
    return "Spill" if found.checkpoint_id is None else f"Spill of checkpoint {found.checkpoint_id}"


def _title(operator: OperatorReport) -> str:
    uid = operator.operator if operator.operator != operator.id else None
    name = operator.name if operator.name != uid else None
    if operator.task and not operator.name:
        name = f"in {operator.task}"
    return safe(f"{uid} ({name})" if uid and name else uid or name or "")


def _show_operator(
    screen: "Console", operator: OperatorReport, tasks: dict[str, str], *, has_all_subtasks: bool
) -> None:
    """`tasks` has the names of operators' tasks, by the operator's id."""
    screen.print()
    if operator.id:
        title = _title(operator) or safe(operator.id)
        is_nameless = operator.operator == operator.id and not operator.name
        heading = f"Task {safe(operator.task)}" if is_nameless and operator.task else f"Operator {title}"
        screen.print(clipped(heading, len("Operator ") + _LONGEST_TITLE), style="bold cyan")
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
    for subtask, group in groupby(operator.channels, attrgetter("subtask")):
        channels = list(group)
        sizes[subtask] += sum(map(_BYTES, channels))
        records[subtask] += sum(filter(None, map(attrgetter("records"), channels)))
    # All the load on one subtask is the worst skew, but a lone spill says nothing of the others.
    if len(sizes) > 1 or (sizes and has_all_subtasks and operator.parallelism != 1):
        screen.print()
        subtasks = range(operator.parallelism or max(sizes) + 1)
        show_loads(screen, [(subtask, records[subtask], sizes[subtask]) for subtask in subtasks])
    by_gate: defaultdict[int, list[ChannelReport]] = defaultdict(list)
    for number, group in groupby(operator.channels, attrgetter("gate")):
        by_gate[number] += group
    for gate in operator.gates:
        _show_gate(screen, operator, gate, by_gate[gate.gate], tasks)
    if operator.after_rescale:
        screen.print(f"\nAfter a rescale to {len(operator.after_rescale)}", style="bold")
        show_loads(screen, [(load.subtask, load.records, load.bytes) for load in operator.after_rescale])


def _show_gate(
    screen: "Console", operator: OperatorReport, gate: GateReport, channels: list[ChannelReport], tasks: dict[str, str]
) -> None:
    sender = f", from {clipped(safe(tasks.get(gate.sender, gate.sender)), _LONGEST_SENDER)}" if gate.sender else ""
    partition = f", partition {gate.partition}" if gate.partition else ""
    hash = f", hash {safe(gate.hash)}" if gate.hash not in (None, "flink") else ""
    partitioner = f", {gate.partitioner}" if gate.partitioner in ("forward", "broadcast") else ""
    screen.print(f"\nGate {gate.gate}{sender}{partition}{hash}{partitioner}", style="bold")
    _show_channels(screen, operator, channels)
    if gate.hottest_keys:
        screen.print(f"\nHottest keys of gate {gate.gate}", style="bold")
        rows = []
        for hot in gate.hottest_keys:
            records = f">={hot.records:,}" if hot.undercount else f"{hot.records:,}"
            rows.append(BarRow((clipped(safe(str(hot)[:_MOST_OF_A_KEY]), _LONGEST_KEY), records), hot.records))
        show_bars(screen, ("key", "records"), rows, "keys", left=["key"])


def _show_channels(screen: "Console", operator: OperatorReport, channels: list[ChannelReport]) -> None:
    has_times = operator.oldest is not None
    telling = _telling_slice(operator)
    titles = ["subtask", "channel", "bytes", "records", "marks"]
    if has_times:
        titles += ["oldest", "newest"]
    rows = []
    for channel in largest(channels, _BYTES):
        cells = [str(channel.subtask), str(channel.channel), size_text(channel.bytes)]
        cells += [_count(channel.records), _count(channel.watermarks)]
        if has_times:
            cells += [_short_moment(channel.oldest, telling), _short_moment(channel.newest, telling)]
        rows.append(BarRow(cells, channel.bytes))
    show_bars(screen, titles, rows, "channels", total=len(channels))


def _show_unpaired(screen: "Console", output: UnpairedOutput) -> None:
    screen.print(f"\nNot paired: {size_text(output.bytes)} in {counted(len(output.channels), 'channel')}", style="bold")
    screen.print(safe(output.why))
    shown = largest(output.channels, itemgetter(2))
    rows = [BarRow((str(sender), str(receiver), size_text(size)), size) for sender, receiver, size in shown]
    show_bars(screen, ("sender", "receiver", "bytes"), rows, "channels", total=len(output.channels))


def _show_other_operators(screen: "Console", operators: list[OperatorReport]) -> None:
    title_width = max(_SHORTEST_TITLE, screen.width - 24)
    rows = [((op.id or "")[:_SHORT_ID], str(op.parallelism), clipped(_title(op), title_width)) for op in operators]
    heading, *lines = aligned(("id", "parallelism", "operator"), rows, left=["id", "operator"])
    screen.print(heading.rstrip(), style="bold", soft_wrap=True)
    for line in lines:
        screen.print(line.rstrip(), soft_wrap=True)


def _show_sizes(screen: "Console", operators: list[OperatorReport]) -> None:
    shares = [(operator, sizes) for operator in operators if (sizes := operator.sizes) and sizes.total]
    if not shares:
        return
    shares.sort(key=lambda share: share[1].total, reverse=True)
    total, shared, inlined = (
        sum(getattr(sizes, part) for _, sizes in shares) for part in ("total", "shared", "inlined")
    )
    screen.print(f"\nState by operator: {size_text(total)}", style="bold")
    shown = largest(shares, lambda share: share[1].total)
    rows = [[_size(getattr(sizes, part)) for part in _PARTS] for _, sizes in shown]
    heading, *lines = aligned(_PARTS, rows, left=())
    screen.print(f"{heading}  of", style="bold", soft_wrap=True)
    room = max(_SHORTEST_TITLE, screen.width - len(heading) - 2)
    for line, (operator, _) in zip(lines, shown, strict=True):
        title = _title(operator)
        if operator.operator == operator.id:  # a name need not be unique
            title = f"{(operator.id or '')[:_SHORT_ID]} {title}".rstrip()
        screen.print(f"{line}  {clipped(title, room)}", soft_wrap=True)
    if len(shown) < len(shares):
        screen.print(f"These are the {len(shown)} largest of {len(shares):,} operators.")
    if shared:
        screen.print(f"Incremental checkpoints share {size_text(shared)} of the keyed state.")
    if inlined:
        screen.print(f"{size_text(inlined)} of all state is inlined in _metadata.")


def _size(size: int) -> str:
    return size_text(size) if size else "-"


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
