"""Peak memory of a whole process that rescales, writes or replays, on 200 MB beside 2 GB. Linux only."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import PAIR, checkpoint_of_pairs

SIZES = (200_000_000, 2_000_000_000)
# The peak is read from the inside, because a child's `ru_maxrss` starts at its parent's.
PEAK = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""
COMMAND = "from spill.cli import main; main()"
REPLAY = """
import sys
from spill import FetchedChannelState, Replay
with FetchedChannelState.open(sys.argv[1]) as state, Replay(state) as replay:
    for channel, data in replay:
        pass
"""
# Its arguments are a directory, and how many bytes to write in segments of 200, of 500 channels in turn.
WRITE_CHANNELS = """
import sys
from spill import SpillingNoFilteringHandler
with SpillingNoFilteringHandler(sys.argv[1], durable=True) as handler:
    for number in range(int(sys.argv[2]) // 200):
        handler.recover((0, number % 500), bytes(188))
    handler.finish()
"""
READ_A_CHANNEL = """
import sys
from spill import FetchedChannelState, Replay
with FetchedChannelState.open(sys.argv[1]) as state, Replay(state, channels=[(0, 7)]) as replay:
    assert sum(1 for _ in replay)
"""
DRAIN_PAST_FULL_CHANNELS = """
import sys, threading
from spill import Drainer, FetchedChannelState
class Inputs:
    ended = threading.Event()
    def wait_for_room(self, channel, timeout):
        return channel.channel == 499
    def accept(self, channel, data): ...
    def channel_replayed(self, channel):
        self.ended.set()
with FetchedChannelState.open(sys.argv[1]) as state, Drainer(state, Inputs()):
    Inputs.ended.wait()
"""


def measure(program, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK + program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return int(done.stdout) * 1024 / 1e6, time.perf_counter() - start


def main():
    results = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint, out = checkpoint_of_pairs(Path(scratch, "job"), size), Path(scratch, "out")
            for width in (5, 1000, 1):
                shutil.rmtree(out, ignore_errors=True)
                measured = measure(COMMAND, "rescale", checkpoint, "--type", PAIR, "--key", 1, "-p", width, "-o", out)
                if width > 1:
                    results.setdefault(f"spill rescale to {width:,}", []).append(measured)
            results.setdefault("Replay", []).append(measure(REPLAY, out / "subtask-0"))
        with tempfile.TemporaryDirectory() as scratch:
            for name, program in [
                ("Write 500 channels", WRITE_CHANNELS),
                ("Replay one of them", READ_A_CHANNEL),
                ("Drain one of them", DRAIN_PAST_FULL_CHANNELS),
            ]:
                results.setdefault(name, []).append(measure(program, scratch, size))
    print(f"{'Peak memory':24}{'200 MB':>20}{'2 GB':>20}{'ratio':>8}")
    for name, runs in results.items():
        cells = "".join(f"{f'{peak:.1f} MB in {seconds:.1f} s':>20}" for peak, seconds in runs)
        print(f"{name:24}{cells}{runs[1][0] / runs[0][0]:8.2f}")


if __name__ == "__main__":
    main()
