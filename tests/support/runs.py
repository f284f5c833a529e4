"""A small job with an engine's checkpoints: `source` feeds `sink`."""

import os
from contextlib import ExitStack

from spill import Decoder, Gate, Replay, read_records
from spill.checkpoints import Operator, Run

GATE = Gate("tuple<long,string>", key=0)


def job(sources=1, sinks=1, gate=GATE, **arguments):
    return {"source": Operator(sources), "sink": Operator(sinks, [("source", gate)], **arguments)}


def encoded(*numbers):
    return GATE.encode_batch((number, f"record {number}") for number in numbers)


def numbers_in(subtask):
    return [record.value[0] for record in read_records(subtask.spill)]


def subtasks_of(run, operators):
    """By (operator, index)."""
    return {(name, n): run.restore(name, n) for name, each in operators.items() for n in range(each.parallelism)}


def start(directory, operators=None, **arguments):
    """A run, and then its subtasks, with those of the sources first."""
    operators = operators or job()
    run = Run(directory, operators, **arguments)
    return run, *subtasks_of(run, operators).values()


def take(checkpoint_id, *subtasks):
    """With nothing in flight, and the checkpoint's number as each state. Returns what each `finish` did."""
    return [subtask.begin(checkpoint_id, replay="done", state=checkpoint_id).finish() for subtask in subtasks]


def write_checkpoint(directory, operators, channels, **arguments):
    """Start a run and complete one checkpoint, whose path is returned.

    `channels` has bytes by (subtask of `sink`, gate, sender). The receiver holds about half of them.
    """
    run = Run(directory, operators, **arguments)
    number = (run.checkpoint_id or 0) + 1
    with ExitStack() as stack:
        subtasks = {who: stack.enter_context(each) for who, each in subtasks_of(run, operators).items()}
        parts = {
            who: each.begin(number, replay="done", state=list(who), markers={"tool": who[1]})
            for who, each in subtasks.items()
        }
        for (receiver, gate, sender), data in channels.items():
            middle = len(data) // 2 + 1
            parts["sink", receiver].arrived((gate, sender), data[:middle])
            parts[operators["sink"].inputs[gate][0], sender].unsent("sink", receiver, data[middle:], gate=gate)
        for part in parts.values():
            part.finish()
    return run.latest().path


def keyed_channels(sources, sinks, count, gate=GATE, max_parallelism=128, owners=None):
    """Records 0 to `count`, each from the source `number % sources` to its owner."""
    channels = {}
    for number in range(count):
        value = number, f"record {number}"
        address = gate.owner(value, sinks, max_parallelism, owners=owners), 0, number % sources
        channels[address] = channels.get(address, b"") + gate.encode(value)
    return channels


def restored(directory, operators, **arguments):
    """Start a run, and give what each subtask of `sink` gets: (gate, channel, number)s, states and markers."""
    run, found = Run(directory, operators, **arguments), []
    gates = [gate for _, gate in operators["sink"].inputs]
    for name, operator in operators.items():
        for index in range(operator.parallelism):
            with run.restore(name, index) as subtask, Replay(subtask.spill) as replay:
                decoder = Decoder(gates)
                records = [
                    (*channel, each.value[0]) for channel, data in replay for each in decoder.feed(channel, data)
                ]
                decoder.finish()
                if name == "sink":
                    found.append((records, subtask.states, dict(subtask.markers)))
    return found


def records_restored(directory, operators, **arguments):
    return [records for records, _, _ in restored(directory, operators, **arguments)]


def layout(directory):
    """The directories of runs and checkpoints."""
    paths = [*directory.glob("run-*"), *directory.glob("run-*/*-*")]
    return sorted(str(path.relative_to(directory)) for path in paths)


def finish_a_part(run, operator, index):
    """For a spawned process, which would import pytest with a test module."""
    if isinstance(run, tuple):
        run = Run(run[0], job(2, 2), join=run[1])
    with run.restore(operator, index) as subtask:
        return subtask.begin(1, state=os.getpid()).finish()
