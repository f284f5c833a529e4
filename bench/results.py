"""The rows of one run, as a table and as a chart."""

from dataclasses import dataclass
from typing import NamedTuple


class Timing(NamedTuple):
    """The least of all rounds. `cpu` counts all of this process's threads, and is None for another process."""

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
    # Whether the ratio is of both sides' CPU times, and not of their wall times.
    by_cpu: bool = False

    @property
    def ratio(self):
        return self.their_time / (self.ours.cpu if self.by_cpu else self.ours.wall)

    @property
    def their_time(self):
        return self.theirs.cpu if self.by_cpu else self.theirs.wall

    @property
    def verdict(self):
        if self.must is None:
            return ""
        if self.ratio > self.most:
            return "OVER"
        return "SHORT" if self.ratio < self.must else "goal" if self.goal and self.ratio >= self.goal else "holds"


def table(rows):
    """Markdown, so that it can be pasted into the docs."""
    lines = [("Work", "GB/s", "Wall ms", "CPU ms", "Beside", "Its ms", "Ratio", "By CPU", "Must", "Goal", "")]
    for row in rows:
        ours = (f"{row.size / row.ours.wall / 1e9:.2f}", f"{row.ours.wall * 1e3:.0f}", f"{row.ours.cpu * 1e3:.0f}")
        ratios = (f"{ratio:.{3 if ratio < 0.1 else 2}f}" for ratio in (row.ratio, row.their_time / row.ours.cpu))
        targets = (f"{target:.2g}" if target else "" for target in (row.must, row.goal))
        lines.append((row.work, *ours, row.beside, f"{row.their_time * 1e3:.0f}", *ratios, *targets, row.verdict))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]


def chart(rows, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "spill"})
    rows = [row for row in reversed(rows) if row.goal]
    figure = Figure(figsize=(9, 5.8), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    bars = axes.barh([f"{row.work}\nbeside {row.beside}" for row in rows], [row.ratio for row in rows], color="#a6c8e8")
    for bar, row in zip(bars, rows, strict=True):
        axes.text(0.108, bar.get_center()[1], f"{row.ratio:.3g}", va="center", weight="bold")
    axes.scatter([row.must for row in rows], places, marker="|", s=300, color="#b03030", label="must reach")
    axes.scatter([row.goal for row in rows], places, marker="|", s=300, color="#207030", label="goal")
    axes.set(xscale="log", xlim=(0.1, 200), xlabel="times as fast as its peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if str(path).endswith(".svg") else None)
