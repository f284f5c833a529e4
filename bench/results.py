"""The rows of one run, as a table, as JSON and as a chart."""

from dataclasses import dataclass
from typing import NamedTuple


class Timing(NamedTuple):
    """In seconds, each the least of all rounds. `cpu` is None only for a peer that cannot tell it."""

    wall: float
    cpu: float | None = None


@dataclass
class Row:
    work: str
    size: int
    ours: Timing
    beside: str
    theirs: Timing
    must: float | None = None
    goal: float | None = None
    most: float = float("inf")
    # Whether the targets apply to the ratio of CPU times, and not to that of wall times.
    by_cpu: bool = False
    # Whether the chart shows the row even if it has no goal.
    charted: bool = False

    @property
    def wall_ratio(self):
        return self.theirs.wall / self.ours.wall

    @property
    def cpu_ratio(self):
        return None if self.theirs.cpu is None else self.theirs.cpu / self.ours.cpu

    @property
    def ratio(self):
        """The one that the targets apply to."""
        return self.cpu_ratio if self.by_cpu else self.wall_ratio

    @property
    def judged_by(self):
        return "CPU" if self.by_cpu else "wall"

    @property
    def verdict(self):
        if self.must is None:
            return ""
        if self.ratio > self.most:
            return "OVER"
        return "SHORT" if self.ratio < self.must else "goal" if self.goal and self.ratio >= self.goal else "holds"


def as_json(row):
    return {
        "work": row.work,
        "bytes": row.size,
        "seconds": row.ours._asdict(),
        "peer": row.beside,
        "peer_seconds": row.theirs._asdict(),
        "ratio": {"wall": row.wall_ratio, "cpu": row.cpu_ratio},
        "must": row.must,
        "goal": row.goal,
        "judged_by": row.judged_by.lower(),
        "verdict": row.verdict,
    }


def _ratio_text(ratio):
    return "" if ratio is None else f"{ratio:.{3 if ratio < 0.1 else 2}f}"


def _cells(row):
    return {
        "Work": row.work,
        "GB/s": f"{row.size / row.ours.wall / 1e9:.2f}",
        "Wall ms": f"{row.ours.wall * 1e3:.0f}",
        "CPU ms": f"{row.ours.cpu * 1e3:.0f}",
        "Beside": row.beside,
        "Its wall ms": f"{row.theirs.wall * 1e3:.0f}",
        "Its CPU ms": "" if row.theirs.cpu is None else f"{row.theirs.cpu * 1e3:.0f}",
        "By wall": _ratio_text(row.wall_ratio),
        "By CPU": _ratio_text(row.cpu_ratio),
        "Must": f"{row.must:.2g}" if row.must else "",
        "Goal": f"{row.goal:.2g}" if row.goal else "",
        "Judged by": row.judged_by if row.must or row.goal else "",
        "": row.verdict,
    }


def table(rows):
    """Markdown, so that it can be pasted into the docs."""
    cells = [_cells(row) for row in rows]
    lines = [list(cells[0]), *(list(each.values()) for each in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]


def chart(rows, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "spill"})
    rows = [row for row in reversed(rows) if row.goal or row.charted]
    figure = Figure(figsize=(9, 1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.work}\nbeside {row.beside}, by {row.judged_by} time" for row in rows]
    axes.barh(range(len(rows)), [row.ratio for row in rows], tick_label=labels, color="#a6c8e8")
    drawn = [1, *(value for row in rows for value in (row.ratio, row.must, row.goal) if value)]
    left = min(drawn) / 2
    for place, row in enumerate(rows):
        axes.text(left * 1.08, place, f"{row.ratio:.3g}", va="center", weight="bold")
    for label, color, targets in (
        ("must reach", "#b03030", [row.must for row in rows]),
        ("goal", "#207030", [row.goal for row in rows]),
    ):
        places = [place for place, target in enumerate(targets) if target]
        axes.scatter([targets[place] for place in places], places, marker="|", s=300, color=color, label=label)
    axes.set(xscale="log", xlim=(left, max(drawn) * 1.5), ylim=(-0.6, len(rows) - 0.4))
    axes.set_xlabel("times as fast as its peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if str(path).endswith(".svg") else None)
