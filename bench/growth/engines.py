"""An engine's own checkpoints, with more parts, operators, channels, chunks and history."""

import shutil
from pathlib import Path

from calls import ORDER, only, orders, reading_commands
from measuring import Sweep

from spill.checkpoints import Operator, Run, latest

sweep = Sweep()
FEW = ORDER.encode_batch(orders(3), timestamps=[6, 7, 8])


def take(directory, job, *, buffers=(), numbers=(1,), state=None, keep=1):
    """The buffers arrive at the first subtask of the operator "sink"."""
    run = Run(directory, job, keep=keep)
    subtasks = {(name, index): run.restore(name, index) for name in job for index in range(job[name].parallelism)}
    for number in numbers:
        for place, subtask in subtasks.items():
            part = subtask.begin(number, state=state, replay="done")
            for channel, buffer in buffers if place == ("sink", 0) else ():
                part.arrived(channel, buffer)
            part.finish()
    for subtask in subtasks.values():
        subtask.close()


def calls_on(job, **options):
    take(directory := Path("checkpoints").absolute(), job, **options)

    def restore():
        run = Run(shutil.copytree(directory, "copy"), job)
        for name in ("source", "sink"):
            run.restore(name, 0).close()

    return {
        "take a checkpoint": lambda: take("new", job, **options),
        "restore a subtask": restore,
        "latest": lambda: latest(directory),
        **only(reading_commands(directory), "inspect", "verify", "cat", "rescale"),
    }


def job_of(senders=1, gates=1):
    return {"source": Operator(senders, max_parallelism=1024), "sink": Operator(1, [("source", ORDER)] * gates)}


@sweep("parts of an engine", 50)
def parts(count):
    return calls_on(job_of(count), buffers=[((0, sender), FEW) for sender in range(count)], state={"offset": 1})


@sweep("receivers of an engine", 50)
def receivers(count):
    """With output for each, and a barrier on each channel."""
    job = {"source": Operator(1), "sink": Operator(count, [("source", ORDER)], max_parallelism=1024)}
    outputs = ORDER.partition(orders(10 * count), count, 1024)

    def send():
        run = Run("checkpoints", job)
        with run.restore("source", 0) as source, source.begin(1) as part:
            for receiver, data in enumerate(outputs):
                part.unsent("sink", receiver, data)
            part.finish()
        for index in range(count):
            with run.restore("sink", index) as sink, sink.begin(1) as part:
                part.barrier((0, 0))
                part.finish()

    return {"take a checkpoint": send}


@sweep("operators of an engine", 40)
def operators(count):
    job = job_of() | {f"map-{number}": Operator(1, [("source", ORDER)]) for number in range(count)}
    return calls_on(job, buffers=[((0, 0), FEW)])


@sweep("gates of an engine", 100)
def gates(count):
    return calls_on(job_of(gates=count), buffers=[((gate, 0), FEW) for gate in range(count)])


@sweep("buffers of an engine", 20_000)
def buffers(count):
    return calls_on(job_of(2), buffers=[((0, number % 2), FEW) for number in range(count)])


@sweep("state of an engine", 100_000)
def state(count):
    return calls_on(job_of(), buffers=[((0, 0), FEW)], state={"offsets": list(range(count))})


@sweep("checkpoints of an engine", 30, variants={"all kept": 10_000, "one kept": 1})
def checkpoints(keep, count):
    return calls_on(job_of(), buffers=[((0, 0), FEW)], numbers=range(1, count + 1), keep=keep)


@sweep("runs of an engine", 30)
def runs(count):
    def restart():
        for number in range(1, count + 1):
            take("checkpoints", job_of(), numbers=[number], keep=3)

    return {"restart and checkpoint": restart}
