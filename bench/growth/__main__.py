"""Takes each dimension of each command and library call to ten times its size, and marks what outgrows its job.

Run it as `python bench/growth [WORD ...] [--call WORD]`. Linux only.
"""

import argparse
import logging
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import engines
import jobs
import layouts
import records
import selections
import tools
from measuring import FACTOR, MOST_SECONDS, measure

# Linear work takes ten times as long, and quadratic work a hundred times.
_MOST_RATIO = 2 * FACTOR
# A call that streams may take this many times the memory.
_MOST_STREAMING_RATIO = 2
# Less than these is noise, and counts as these in a ratio.
_LEAST_SECONDS, _LEAST_MB = 0.01, 5
# Batches, buffers and an export's row group may fill up to this.
_BUFFERS_MB = 150


def row(dimension, call, small, large):
    """The table's line, and whether it is marked."""
    head = f"{call:28}{dimension.name:36}{dimension.size:>10,}{FACTOR * dimension.size:>11,}"
    if failure := small.failure or large.failure:
        return f"{head}  <-- {failure}", True
    time = large.seconds / max(small.seconds, _LEAST_SECONDS)
    memory = max(large.mb, _LEAST_MB) / max(small.mb, _LEAST_MB)
    is_held = dimension.streams and memory > _MOST_STREAMING_RATIO and large.mb > _BUFFERS_MB
    marks = ["time"] * (time > _MOST_RATIO) + ["memory"] * (memory > _MOST_RATIO or is_held)
    figures = f"{large.seconds:8.2f}{time:7.1f}{large.mb:8.0f}{memory:7.1f}"
    return head + figures + (f"  <-- {' and '.join(marks)}" if marks else ""), bool(marks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the dimensions whose name has one of these")
    parser.add_argument("--call", default="", metavar="WORD", help="only the calls whose name has this")
    options = parser.parse_args()
    logging.getLogger("spill").addHandler(logging.NullHandler())
    print(f"CPU seconds and added peak MB are those of the larger size. A call is stopped after {MOST_SECONDS} s.")
    print(f"{'Call':28}{'Dimension':36}{'From':>10}{'To':>11}{'CPU s':>8}{'ratio':>7}{'MB':>8}{'ratio':>7}", flush=True)
    marked = []
    for module in (records, layouts, selections, jobs, engines, tools):
        for dimension in module.sweep.dimensions:
            if any(word in dimension.name for word in options.words or [""]):
                for call, small, large in measure(dimension, options.call):
                    line, is_marked = row(dimension, call, small, large)
                    marked.append(is_marked)
                    print(line, flush=True)
    print(f"{sum(marked)} of {len(marked)} are marked.")


if __name__ == "__main__":
    main()
