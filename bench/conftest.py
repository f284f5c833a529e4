import shutil
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from results import Timing, chart, table

# The rows that need Java get Flink and their jars as the live tests do.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "live"))

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--chart", metavar="FILE", action="append", default=[], help="draw the run's ratios")


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, None):
        terminalreporter.section("spill beside its peers")
        terminalreporter.write_line("\n".join(table(rows)))
        for path in config.getoption("chart"):
            chart(rows, path)


@pytest.fixture
def rows(request):
    return request.config.stash.setdefault(ROWS, [])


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

    def beside_self_timed(self, work, peer_round, rounds=8):
        """As `beside`, for a peer in another process: `peer_round()` returns its own `Timing`."""
        ours, theirs = [], []

        def between_rounds():
            self._clear()
            if peer_round:
                theirs.append(peer_round())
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
        wall, cpu = time.perf_counter(), time.process_time()
        work(self._directory)
        return Timing(time.perf_counter() - wall, time.process_time() - cpu)

    def _clear(self):
        shutil.rmtree(self._directory, ignore_errors=True)
        self._directory.mkdir()


@pytest.fixture
def clock(benchmark, tmp_path):
    yield Clock(benchmark, tmp_path / "round")
    shutil.rmtree(tmp_path)
