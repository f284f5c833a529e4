"""The same kind of records in more gates, channels, subtasks, chunks, segments and files."""

import asyncio
from pathlib import Path

from calls import (
    ORDER,
    checkpoint_commands,
    checkpoint_of,
    command,
    engine_calls,
    exhaust,
    flags_of,
    keyed_checkpoint,
    only,
    orders,
    reading_commands,
    spill_calls,
    spill_of,
)
from measuring import Sweep

import spill

sweep = Sweep()
FEW = ORDER.encode_batch(orders(3), timestamps=[6, 7, 8])
FLAGS = flags_of(ORDER)


def all_calls(buffers, gates, **options):
    return engine_calls(buffers, gates) | spill_calls(spill_of(buffers, gates, **options))


@sweep("gates of a checkpoint", 100)
def checkpoint_gates(count):
    return checkpoint_commands(checkpoint_of({(0, gate, 0): FEW for gate in range(count)}, 1), *FLAGS)


@sweep("gates of a spill", 200)
def spill_gates(count):
    return all_calls([((gate, 0), FEW) for gate in range(count)], [ORDER] * count)


@sweep("gates that need a sample", 100, variants={"checkpoint": True, "spill": False})
def sampled_gates(is_checkpoint, count):
    gate = spill.Gate("row<long,list<long>,rest>", key=0)
    data = gate.encode((1, [2], b""), 7)
    if is_checkpoint:
        return reading_commands(checkpoint_of({(0, n, 0): data for n in range(count)}, 1), *flags_of(gate))
    return spill_calls(spill_of([((number, 0), data) for number in range(count)], [gate] * count))


@sweep("gates and max parallelism", 100)
def gates_and_groups(count):
    checkpoint = checkpoint_of({(0, gate, 0): FEW for gate in range(count)}, 1, groups=32 * count)
    return only(reading_commands(checkpoint, *FLAGS), "inspect", "verify", "rescale")


@sweep("gates, of wide types", 20)
def wide_gates(count):
    """No two have a column in common."""
    gates = [spill.Gate(f"row<{','.join(f'c{gate}_{n}:long' for n in range(50))}>", key=0) for gate in range(count)]
    return all_calls([((number, 0), gate.encode([1] * 50, 7)) for number, gate in enumerate(gates)], gates)


@sweep("gates, each with 1 MB", 15, streams=True)
def full_gates(count):
    gate = spill.Gate("tuple<long,bytes>", key=0)
    buffer = gate.encode_batch([(number, bytes(1000)) for number in range(32)])
    directory = spill_of([((number, 0), buffer) for _ in range(32) for number in range(count)], [gate] * count)
    return only(spill_calls(directory), "read_records", "read_batches", "read_arrow", "export")


@sweep("channels of a checkpoint", 1000, variants={"one file": "relative", "inlined": "inline"})
def checkpoint_channels(storage, count):
    channels = {(0, 0, sender): FEW for sender in range(count)}
    return checkpoint_commands(checkpoint_of(channels, 1, count, storage=storage), *FLAGS)


@sweep("channels and fields", 190)
def wide_channels(count):
    """The fields are null, so that the records hardly grow."""
    gate = spill.Gate(f"row<{','.join(['long'] * count)}>", key=0)
    data = gate.encode([1] + [None] * (count - 1), 7)
    checkpoint = checkpoint_of({(0, 0, sender): data for sender in range(count)}, 1, count)
    calls = all_calls([((0, sender), data) for sender in range(count)], [gate])
    return only(calls, "fan-out handler", "read_batches", "read_arrow") | only(
        checkpoint_commands(checkpoint, *flags_of(gate)), "inspect", "verify", "export", "rescale"
    )


@sweep("channels of a spill", 1000)
def spill_channels(count):
    calls = all_calls([((0, sender), FEW) for sender in range(count)], [ORDER])
    directory = Path("subtask-0").absolute()

    def in_turn():
        with spill.FetchedChannelState.open(directory) as state:
            for channel in state.channels:
                with spill.Replay(state, channels=[channel]) as replay:
                    exhaust(replay)

    async def drain():
        with spill.FetchedChannelState.open(directory) as state:
            queues = {channel: asyncio.Queue(1) for channel in state.channels}
            async with spill.AsyncDrainer(state, queues, buffer_size=len(FEW) - 1):
                for queue in reversed(queues.values()):
                    await queue.get()
                    await queue.get()

    return calls | {"Replay of each channel": in_turn, "AsyncDrainer, in turn": lambda: asyncio.run(drain())}


@sweep("damaged channels", 300, variants={"checkpoint": True, "spill": False})
def damaged_channels(is_checkpoint, count):
    if is_checkpoint:
        source = checkpoint_of({(0, 0, sender): FEW[:-1] for sender in range(count)}, 1, count)
    else:
        source = spill_of([((0, sender), FEW[:-1]) for sender in range(count)], [ORDER])
    return {
        "inspect": command("inspect", source, status=1),
        "verify": command("verify", source, status=1),
        "repair --salvage": command("repair", source, "--salvage", "--out", "out"),
    }


@sweep("subtasks of a checkpoint", 300)
def checkpoint_subtasks(count):
    checkpoint = keyed_checkpoint(ORDER, orders(5 * count), count, 4096)

    def restore():
        spill.SequentialChannelStateReader(checkpoint, subtask=0, parallelism=1, gates=[ORDER]).read_input_data("out")

    return checkpoint_commands(checkpoint, *FLAGS) | {"SequentialChannel...Reader": restore}


@sweep("subtasks of spills", 50)
def spill_subtasks(count):
    checkpoint = keyed_checkpoint(ORDER, orders(5 * count), 1, 4096)
    spill.operations.rescale(checkpoint, spills := Path("spills").absolute(), count, gates=ORDER)
    return reading_commands(spills) | {"read_arrow": lambda: exhaust(spill.read_arrow(spills))}


@sweep("new subtasks", 100)
def new_subtasks(count):
    values = orders(5 * count)
    checkpoint = keyed_checkpoint(ORDER, values, 2, 4096)
    return {
        "Gate.partition": lambda: ORDER.partition(values, count, 4096),
        "inspect --parallelism": command("inspect", checkpoint, *FLAGS, "--parallelism", count),
        "rescale": command("rescale", checkpoint, *FLAGS, "--parallelism", count, "--out", "out"),
    }


@sweep("max parallelism", 3200)
def max_parallelism(groups):
    """With 100 subtasks, for each of which nothing may cost all the key groups."""
    values, table = orders(1000), [group % 100 for group in range(groups)]
    checkpoint = keyed_checkpoint(ORDER, values, 100, groups)
    spill.operations.rescale(checkpoint, spills := Path("spills").absolute(), 100, gates=ORDER, owners=table)
    return checkpoint_commands(checkpoint, *FLAGS) | {
        "Gate.partition, table": lambda: ORDER.partition(values, 100, groups, owners=table),
        "rescale, table": lambda: spill.operations.rescale(spills, "out", 100, owners=table[::-1]),
        "inspect, table": command("inspect", spills),
    }


@sweep("chunks", 10_000)
def chunks(count):
    data = FEW + ORDER.encode_batch(orders(count // 4))
    return checkpoint_commands(checkpoint_of({(0, 0, 0): data}, 1, chunk_size=len(data) // count), *FLAGS)


@sweep("segments", 5000)
def segments(count):
    return all_calls([((0, number % 2), FEW) for number in range(count)], [ORDER])


@sweep("spill files", 100)
def spill_files(count):
    return spill_calls(spill_of([((0, number % 2), FEW * 10) for number in range(count)], [ORDER], max_file_size=1000))


@sweep("damaged spill files", 50)
def damaged_files(count):
    directory = spill_of([((0, number), FEW * 10) for number in range(count)], [ORDER], max_file_size=1000)
    for path in directory.glob("spill-segment-*"):
        path.write_bytes(path.read_bytes()[:-1] + b"!")
    return {
        "verify": command("verify", directory, status=1),
        "repair --salvage": command("repair", directory, "--salvage", "--out", "out"),
    }


@sweep("watermarks", 20_000, streams=True)
def watermarks(count):
    data = FEW + b"".join(map(ORDER.encode_watermark, range(count)))
    checkpoint = checkpoint_of({(0, 0, sender): data for sender in range(2)}, 1, 2)
    return checkpoint_commands(checkpoint, *FLAGS) | {
        "cat --all": command("cat", checkpoint, *FLAGS, "--all"),
        "rescale --senders": command("rescale", checkpoint, *FLAGS, "-p", 3, "--senders", 1, "--out", "out"),
    }


@sweep("channels whose watermarks merge", 1000)
def merging_channels(count):
    gate = spill.Gate("long", key="*", senders=(count, 1))
    buffers = [((0, sender), gate.encode_watermark(time)) for time in range(10) for sender in range(count)]
    return only(engine_calls(buffers, [gate]), "fan-out handler")
