"""Spills large enough for their blocks to be written by the second thread."""

import os
import random
import subprocess
import sys

import pytest
from support import twin
from support.spills import write

from spill import FetchedChannelState, SpillingNoFilteringHandler, UsageError

DATA = random.Random(1).randbytes(9_000_000)
BUFFERS = [(0, start % 3, DATA[start : start + 700_001]) for start in range(0, len(DATA), 700_001)]


def threads():
    return len(os.listdir("/proc/self/task"))


def test_blocks_land_in_order_across_files(scratch):
    with write(scratch, BUFFERS, max_file_size=2_500_000) as state:
        assert [file.read_bytes() for file in state.files] == twin.write_segments(BUFFERS, max_file_size=2_500_000)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("finish", [True, False])
def test_no_thread_and_no_late_file_outlives_the_handler(scratch, finish):
    before = threads()
    with SpillingNoFilteringHandler(scratch, max_file_size=1) as handler:
        handler.recover((0, 0), DATA)
        assert threads() == before + 1
        if finish:
            handler.finish().close()
    assert not scratch.exists()
    while threads() > before:  # a joined thread leaves /proc a moment later
        os.sched_yield()


def test_a_file_that_vanishes_under_the_thread_fails_the_spill(scratch):
    with SpillingNoFilteringHandler(scratch) as handler:
        handler.recover((0, 0), DATA)
        (scratch / "spill-segment-0.bin").unlink()
        with pytest.raises(FileNotFoundError, match="spill-segment-0"):
            handler.recover((0, 0), DATA)
        with pytest.raises(UsageError, match="it failed"):
            handler.finish()
    assert not scratch.exists()


def test_a_forked_child_exits_without_the_thread_and_leaves_the_files_alone(scratch):
    script = """if True:
        import os, sys, spill
        with spill.SpillingNoFilteringHandler(sys.argv[1], durable=True) as handler:
            handler.recover((0, 0), b"a" * 9_000_000)
            if not (child := os.fork()):
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            handler.finish().close()
    """
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, scratch], check=True)
    with FetchedChannelState.open(scratch) as state, state.reader() as reader:
        assert b"".join(segment.read() for segment in reader) == b"a" * 9_000_000
