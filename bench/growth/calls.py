"""The inputs and the calls that most dimensions share."""

import io
import os
import sys
from collections import deque
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

# Imported here, so that no call pays for it.
import numpy.ma  # noqa: F401
import pyarrow.compute
import pyarrow.parquet
from support.checkpoints import Operator, write_checkpoint

import spill
from spill.cli.running import run

pyarrow.array([0])  # its first array imports pandas, if that is installed

ORDER = spill.Gate("tuple<id:long,user:string,amount:double>", key="user")


def orders(count):
    return [(number, f"user-{number}", number / 4) for number in range(count)]


def exhaust(items):
    deque(items, maxlen=0)


def command(*arguments, status=0):
    def call():
        with open(os.devnull, "w") as out, redirect_stdout(out), redirect_stderr(io.StringIO()) as said:
            sys.argv[1:] = map(str, arguments)
            ended = run(sys.argv[1:])
        assert ended == status, said.getvalue()[-250:]

    return call


def only(calls, *names):
    return {name: calls[name] for name in names}


def flags_of(gate):
    return "--type", gate.type, *(("--key", gate.key) if gate.key else ())


def checkpoint_of(channels, parallelism, senders=1, groups=128, **options):
    """`channels` are by subtask, gate and sender."""
    operators = [Operator("source", senders, max(128, senders)), Operator("sink", parallelism, groups, input=channels)]
    return write_checkpoint(Path.cwd(), operators, **options)


def keyed_checkpoint(gate, values, parallelism=2, groups=128, **options):
    parts = gate.partition(values, parallelism, groups, timestamps=[7] * len(values))
    return checkpoint_of({(n, 0, 0): part for n, part in enumerate(parts) if part}, parallelism, 1, groups, **options)


def spill_of(buffers, gates, **options):
    """Of `(channel, buffer)`s, as the only subtask's."""
    whose = {"subtask": 0, "parallelism": 1, "max_parallelism": 128}
    with spill.SpillingNoFilteringHandler("subtask-0", gates=gates, durable=True, **whose, **options) as handler:
        for channel, buffer in buffers:
            handler.recover(channel, buffer)
        handler.finish().close()
    return Path("subtask-0").absolute()


def reading_commands(source, *flags):
    return {
        "inspect": command("inspect", source, *flags),
        "verify": command("verify", source, *flags),
        "cat": command("cat", source, *flags),
        "cat --where": command("cat", source, *flags, "--where", "@timestamp=7"),
        "export": command("export", source, *flags, "--out", "out.parquet"),
        "rescale": command("rescale", source, *flags, "--parallelism", 3, "--out", "out"),
    }


def checkpoint_commands(checkpoint, *flags):
    """Some record must have the timestamp 7."""
    repair = command("repair", checkpoint, *flags, "--drop", "@timestamp=7", "--salvage", "--out", "out")
    return reading_commands(checkpoint, *flags) | {
        "repair": repair,
        "repair --to-input": command("repair", checkpoint, *flags, "--to-input", "--out", "out"),
        "describe": command("describe", checkpoint, *flags),
    }


def spill_calls(directory):
    def with_state(read):
        with spill.FetchedChannelState.open(directory) as state:
            read(state)

    readers = {
        "reader": _read_segments,
        "Replay": _replay,
        "Replay.checkpoint": _checkpoint_replay,
        "Drainer": _drain,
        "read_records": lambda state: exhaust(spill.read_records(state)),
        "read_batches": lambda state: exhaust(spill.read_batches(state)),
        "read_arrow": lambda state: exhaust(spill.read_arrow(state, gate=0)),
    }
    salvage = command("repair", directory, "--salvage", "--out", "out")
    calls = {name: partial(with_state, read) for name, read in readers.items()}
    return calls | reading_commands(directory) | {"repair --salvage": salvage}


def engine_calls(buffers, gates):
    """What an engine does with `(channel, buffer)`s."""

    def handle(handler):
        for channel, buffer in buffers:
            handler.recover(channel, buffer)
        return handler.finish()

    def decode(**options):
        decoder = spill.Decoder(gates, **options)
        exhaust(decoder.feed(*each) for each in buffers)
        decoder.finish()

    return {
        "verbatim handler": lambda: handle(spill.SpillingNoFilteringHandler("out", gates=gates)),
        "fan-out handler": lambda: handle(spill.SpillingFanOutHandler("out", gates, spill.Rescale(1, 3))),
        "Decoder": decode,
        "Decoder, arrow": partial(decode, arrow=True),
    }


def _read_segments(state):
    with state.reader() as reader:
        exhaust(segment.read() for segment in reader)


def _replay(state):
    with spill.Replay(state) as replay:
        exhaust(replay)


def _checkpoint_replay(state):
    with spill.Replay(state) as replay, replay.checkpoint() as rest:
        exhaust(rest)


class _Inbox:
    def wait_for_room(self, channel, timeout):
        return True

    def accept(self, channel, data):
        pass

    def channel_replayed(self, channel):
        pass


def _drain(state):
    with spill.Drainer(state, _Inbox()) as drainer:
        drainer.wait()
