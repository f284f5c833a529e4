"""`make bench`. Nothing fails for being slow: the assertions only check that both sides did the same work."""

import os
import resource
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from results import Timing, as_json, chart, table

# The rows that need Java get Flink and their jars as the live tests do.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "live"))

# Polars reads this when it is imported.
os.environ["POLARS_MAX_THREADS"] = "1"

ROWS = pytest.StashKey[list]()
LEFT_OUT = pytest.StashKey[list]()
MISSING_JAVA_TOOLS = [tool for tool in ("java", "javac", "mvn") if not shutil.which(tool)]
WHY_LEFT_OUT = f"a JDK 17 and Maven are needed, and the PATH has no {', '.join(MISSING_JAVA_TOOLS)}"


def pytest_addoption(parser):
    parser.addoption("--chart", metavar="FILE", action="append", default=[], help="draw the run's ratios")


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, None):
        terminalreporter.section("spill beside its peers")
        terminalreporter.write_line("\n".join(table(rows)))
        for path in config.getoption("chart"):
            chart(rows, path)
    if left_out := config.stash.get(LEFT_OUT, None):
        terminalreporter.write_line(f"\nThese rows are left out, because {WHY_LEFT_OUT}:")
        terminalreporter.write_line("\n".join(f"- {work}" for work in left_out))


@pytest.fixture
def rows(request, benchmark):
    """What a test adds to this list goes into the table, and into its entry in pytest-benchmark's JSON."""
    added = []
    yield added
    request.config.stash.setdefault(ROWS, []).extend(added)
    benchmark.extra_info["rows"] = [as_json(row) for row in added]


@pytest.fixture
def needs_java(request):
    """A function of the names of a test's rows. Without Java it skips the test, and they are listed under the table."""

    def skip_without_java(*works):
        if MISSING_JAVA_TOOLS:
            request.config.stash.setdefault(LEFT_OUT, []).extend(works)
            pytest.skip(WHY_LEFT_OUT)

    return skip_without_java


def _cpu_time():
    """Of all this process's threads, and of the children that have ended, such as the JVM of a job's jar."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _best(timings):
    return Timing(*map(min, zip(*timings, strict=True)))


class Clock:
    """Times `work(directory)`, which is new each round. What it leaves there is removed outside the timing."""

    def __init__(self, benchmark, directory):
        self._benchmark = benchmark
        self._directory = directory

    def ours(self, work, rounds=8):
        return self.beside(work, None, rounds)[0]

    def beside(self, work, peer, rounds=8):
        """The best of ours and of the peer's. They take turns, so that a busy spell of the machine hits both."""
        return self.beside_self_timed(work, peer and partial(self._time, peer), rounds)

    def beside_self_timed(self, work, peer_round, rounds=8, warm=False):
        """As `beside`, for a peer in another process: `peer_round()` returns its own `Timing`.

        With `warm`, each of our rounds follows one that is not timed. During a long round of the peer, a virtual
        machine gives its free memory back to the host, and the next writes to the page cache wait for that to return.
        """
        ours, theirs = [], []

        def between_rounds():
            self._clear()
            if peer_round:
                theirs.append(peer_round())
                self._clear()
            if warm:
                work(self._directory)
                self._clear()

        self._benchmark.pedantic(lambda: ours.append(self._time(work)), setup=between_rounds, rounds=rounds)
        self._clear()
        return _best(ours), _best(theirs) if peer_round else None

    def apart(self, work, rounds):
        """For a further time, since a test can have only one benchmark."""
        timings = []
        for _ in range(rounds):
            timings.append(self._time(work))
            self._clear()
        return _best(timings)

    def _time(self, work):
        wall, cpu = time.perf_counter(), _cpu_time()
        work(self._directory)
        return Timing(time.perf_counter() - wall, _cpu_time() - cpu)

    def _clear(self):
        shutil.rmtree(self._directory, ignore_errors=True)
        self._directory.mkdir()


@pytest.fixture
def clock(benchmark, tmp_path):
    yield Clock(benchmark, tmp_path / "round")
    shutil.rmtree(tmp_path)
