"""How the time of an engine's checkpoint and of its restore grows with the bytes, and with the parallelism."""

import resource
import tempfile
from contextlib import contextmanager
from statistics import median
from time import perf_counter

from spill import Gate, Replay
from spill.checkpoints import Operator, Run

GATE = Gate("tuple<long,string>", key=0)
GROUPS = 1024
SIZE = 512 << 20


def job(sources, sinks):
    return {
        "source": Operator(sources, max_parallelism=GROUPS),
        "sink": Operator(sinks, [("source", GATE)], max_parallelism=GROUPS),
    }


def records(count):
    return [(number, "x" * 50) for number in range(count)]


@contextmanager
def timed(times, name):
    start = perf_counter()
    yield
    times.setdefault(name, []).append(perf_counter() - start)


def show(title, times):
    print(f"{title}:", ", ".join(f"{name} {1000 * median(seconds):,.1f} ms" for name, seconds in times.items()))


def finish_sources(run, count, checkpoint_id, times, outputs=()):
    for index in range(count):
        with run.restore("source", index) as source, timed(times, "a sender's part"):
            part = source.begin(checkpoint_id)
            for receiver, data in enumerate(outputs):
                part.unsent("sink", receiver, data)
            part.finish()


def one_large_subtask(directory, times):
    buffer = GATE.encode_batch(records(512))
    finish_sources(run := Run(directory, job(8, 1)), 8, 1, {})
    with run.restore("sink", 0) as sink, sink.begin(1) as part:
        with timed(times, "all arrivals"):
            for number in range(SIZE // len(buffer)):
                part.arrived((0, number % 8), buffer)
        with timed(times, "finish"):
            part.finish()
    finish_sources(run := Run(directory, job(8, 1)), 8, 2, {})
    with timed(times, "restore"):
        sink = run.restore("sink", 0)
    with sink, Replay(sink.spill) as replay:
        with timed(times, "begin in the replay"):
            part = sink.begin(2, replay=replay)
        with timed(times, "finish in the replay"):
            part.finish()


def all_to_all(directory, parallelism, times):
    """Each sender has about 8 records for each receiver."""
    run = Run(directory, job(parallelism, parallelism))
    finish_sources(run, parallelism, 1, times, GATE.partition(records(8 * parallelism), parallelism, GROUPS))
    for index in range(parallelism):
        with run.restore("sink", index) as sink, timed(times if index == parallelism - 1 else {}, "the last part"):
            sink.begin(1, state={"index": index}).finish()
    run = Run(directory, job(parallelism, parallelism + 1))
    for index in range(1, 6):
        with timed(times, "a restore at one subtask more"):
            run.restore("sink", index).close()


def measure(title, work, *arguments):
    times = {}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as directory:
            work(directory, *arguments, times)
    show(title, times)


if __name__ == "__main__":
    measure(f"{SIZE >> 20} MiB in 8 channels", one_large_subtask)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
    for parallelism in (8, 32, 128, 512):
        measure(f"{parallelism} senders and receivers", all_to_all, parallelism)
