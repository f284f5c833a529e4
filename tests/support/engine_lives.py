"""Runs `examples/engine.py` again and again, and kills it at points that its own progress decides.

It is a program, so that each life is a fork that has all its imports. It prints a line of JSON for each life. The
example is not changed: it gets a `Replay` that looks on, and that holds it up by giving it empty buffers.
"""

import itertools
import json
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

from spill import Replay
from spill.checkpoint_files import channels
from spill.checkpoint_files.chunks import Stage
from spill.checkpoint_files.reader import StoredCheckpoint
from spill.checkpoints import latest
from spill.files.storage import Storage
from support.manual import ROOT

sys.path.insert(0, str(ROOT / "examples"))
import engine

KILLS = 20
# More than the lives that are killed can get through.
BATCHES = 200
MOST_BUFFERS_IN_A_LIFE = 30
SECONDS_OF_A_LIFE_THAT_HANGS = 200


def kill(report, where):
    """All the processes of this life, which has a process group of its own."""
    os.write(report, json.dumps({"killed": where}).encode() + b"\n")
    os.killpg(0, signal.SIGKILL)


def watched_replay(directory, report, buffers, checkpoints):
    """Lets a subtask process so many buffers. It kills once so many more checkpoints are complete, unless None."""
    first = latest(directory).id if latest(directory) else 0

    class Watched(Replay):
        processed = 0

        def __next__(self):
            if self.processed < buffers:
                return super().__next__()
            if checkpoints is not None and (newest := latest(directory)) and newest.id >= first + checkpoints:
                with self.checkpoint() as rest:
                    kill(report, "in a replay" if next(rest, None) else "among live buffers")
            time.sleep(0.002)
            return (0, 0), b""

    class Counting(engine.Decoder):
        def feed(self, channel, data):
            Watched.processed += bool(data)
            return super().feed(channel, data)

    engine.Replay, engine.Decoder = Watched, Counting


def kill_at_disk_call(report, number):
    """In whichever process gets that far first."""
    calls = itertools.count()

    def wrap(real):
        def call(*arguments):
            if next(calls) == number:
                kill(report, f"before {real.__name__}")
            return real(*arguments)

        return call

    for name in ("fsync", "rename", "unlink", "mkdir", "rmdir"):
        setattr(os, name, wrap(getattr(os, name)))


def reorder(stages):
    """Takes the library's order within a channel away, and puts this one in its place."""
    rank = {Stage[name]: place for place, name in enumerate(stages)}
    channels.sorted = lambda chunks: sorted(chunks, key=lambda chunk: chunk._replace(stage=rank[chunk.stage]))


def live(number, options, report, dice):
    signal.alarm(SECONDS_OF_A_LIFE_THAT_HANGS)
    if number < KILLS:
        kind = ["live", "replay", "disk", "replay", "disk"][number % 5]
        buffers = 2 if kind == "replay" else dice.randint(10, MOST_BUFFERS_IN_A_LIFE)
        watched_replay(options.directory, report, buffers, None if kind == "disk" else 3)
        if kind == "disk":
            kill_at_disk_call(report, dice.randrange(90))
    os.write(report, json.dumps({"totals": engine.run_job(options)}).encode() + b"\n")


def ends_inside_an_element(data):
    at = 0
    while at + 4 <= len(data):
        at += 4 + int.from_bytes(data[at : at + 4])
    return at != len(data)


def what_is_restored(directory):
    """Its parallelism, and how many of its channels hold each of the things that are hard to get right."""
    found = {"parallelism": None, "cut_between_sides": 0, "in_every_stage": 0}
    if not (checkpoint := latest(directory)):
        return found
    found["parallelism"] = [len(checkpoint.states[name]) for name in ("orders", "totals")]
    with Storage() as storage:
        stored = StoredCheckpoint(storage, str(checkpoint.path))
        for subtask in range(found["parallelism"][1]):
            for bundle in stored.bundles(stored.numbers["totals"], subtask):
                received = b"".join(bundle.read(chunk) for chunk in bundle.chunks if chunk.stage != Stage.UNSENT)
                found["cut_between_sides"] += ends_inside_an_element(received)
                found["in_every_stage"] += {chunk.stage for chunk in bundle.chunks} == set(Stage)
    return found


def main(directory, *stages):
    if stages:
        reorder(stages)
    for number in range(KILLS + 1):
        dice = random.Random(number)
        parallelism = [dice.randint(1, 3), dice.randint(1, 4)]
        flags = "--sources {} --totals {} --batches {} --interval 0".format(*parallelism, BATCHES)
        life = {"parallelism": parallelism, "restored": what_is_restored(directory)}
        reading, report = os.pipe()
        if not (child := os.fork()):
            try:
                os.setsid()
                live(number, engine.parse([directory, *flags.split()]), report, dice)
            except BaseException:
                traceback.print_exc()
            finally:
                os.killpg(os.getpid(), signal.SIGKILL)
        os.close(report)
        with open(reading) as lines:  # it ends when the life's last process does
            life |= json.loads([*lines, "{}"][0])
        os.waitpid(child, 0)
        print(json.dumps(life), flush=True)
        if "killed" not in life:
            return


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()), *sys.argv[2:])
