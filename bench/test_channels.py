"""Replay channel by channel: what the index gains and costs, and the drainers under back pressure."""

import asyncio
import threading
from collections import defaultdict, deque
from functools import cache, partial
from random import Random
from unittest.mock import patch

import pytest
from results import Row

from spill import AsyncDrainer, ChannelInfo, Drainer, Replay, SpillingNoFilteringHandler
from spill.store import writer

SIZE = 256 << 20
CHANNELS = [ChannelInfo(gate, channel) for channel in range(250) for gate in range(2)]


@cache
def noise():
    return memoryview(Random(0).randbytes(64 << 20) * 4)


def interleaved(buffer_size, size=SIZE):
    starts = range(0, size, buffer_size)
    return [(CHANNELS[n % len(CHANNELS)], noise()[at : at + buffer_size]) for n, at in enumerate(starts)]


def write(buffers, directory):
    with SpillingNoFilteringHandler(directory / "spill") as handler:
        for channel, data in buffers:
            handler.recover(channel, data)
        return handler.finish()


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    with write(interleaved(32 << 10), tmp_path_factory.mktemp("channels")) as state:
        yield state


def read(state, channels=None):
    with state.reader(channels=channels) as reader:
        return sum(len(segment.read()) for segment in reader)


def test_channels_in_turn(state, clock, rows):
    def in_turn(_):
        assert sum(read(state, [channel]) for channel in CHANNELS) == SIZE

    ours, theirs = clock.beside(in_turn, lambda _: read(state))
    rows.append(Row("Read 500 channels in turn", SIZE, ours, "one pass over all", theirs, 1 / 5, 1 / 2))


class NoIndex:
    files = ()

    def __init__(self, directory, block_size): ...

    def add_block(self, block): ...

    def finish(self):
        return sorted(CHANNELS), None


@pytest.mark.parametrize(("name", "buffer_size", "must"), [("32 KiB", 32 << 10, 1 / 1.1), ("2 KiB", 2 << 10, None)])
def test_writing_the_index(name, buffer_size, must, clock, rows):
    def without_index(directory):
        with patch.object(writer, "IndexWriter", NoIndex):
            return write(buffers, directory)

    buffers = interleaved(buffer_size)
    ours, theirs = clock.beside(partial(write, buffers), without_index, rounds=20)
    rows.append(Row(f"Write 500 channels, {name} buffers", SIZE, ours, "the same without the index", theirs, must))


class Inputs:
    """A queue of 4 buffers for each channel."""

    def __init__(self):
        self.queues, self.replayed, self.changed = defaultdict(deque), set(), threading.Condition()

    def wait_for_room(self, channel, timeout):
        with self.changed:
            return self.changed.wait_for(lambda: len(self.queues[channel]) < 4, timeout)

    def accept(self, channel, data):
        with self.changed:
            self.queues[channel].append(data)
            self.changed.notify_all()

    def channel_replayed(self, channel):
        with self.changed:
            self.replayed.add(channel)
            self.changed.notify_all()

    def take(self, channel):
        with self.changed:
            self.changed.wait_for(lambda: self.queues[channel] or channel in self.replayed)
            self.changed.notify_all()
            return self.queues[channel].popleft() if self.queues[channel] else None


def drain_in_turn(state, wakes):
    inputs, total = Inputs(), 0
    with Drainer(state, inputs) as drainer:
        for channel in reversed(CHANNELS):
            while data := inputs.take(channel):
                total += len(data)
                if wakes:
                    drainer.wake(channel)
    return total


async def drain_in_turn_async(state):
    async def end(channel):
        await drainer.wait(channel)
        await queues[channel].put((channel, None))

    queues, total = {channel: asyncio.Queue(4) for channel in CHANNELS}, 0
    async with AsyncDrainer(state, queues) as drainer, asyncio.TaskGroup() as tasks:
        for channel in reversed(CHANNELS):
            tasks.create_task(end(channel))
            while data := (await queues[channel].get())[1]:
                total += len(data)
    return total


@pytest.mark.parametrize(
    ("work", "drain"),
    [
        ("Drain 500 channels in turn, polled", partial(drain_in_turn, wakes=False)),
        ("Drain 500 channels in turn, woken", partial(drain_in_turn, wakes=True)),
        ("Drain 500 channels in turn, asyncio", lambda state: asyncio.run(drain_in_turn_async(state))),
    ],
    ids=["polled", "woken", "asyncio"],
)
def test_a_consumer_that_reads_the_last_channel_first(work, drain, state, clock, rows):
    def replay(_):
        with Replay(state) as buffers:
            assert sum(len(data) for _, data in buffers) == SIZE

    def run(_):
        assert drain(state) == SIZE

    ours, theirs = clock.beside(run, replay, rounds=4)
    rows.append(Row(work, SIZE, ours, "Replay, in the files' order", theirs))
