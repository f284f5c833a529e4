"""A drainer passes a full channel by, comes back to it, and says when each has ended."""

import os
import random
import threading
import time
from collections import Counter, defaultdict, deque
from itertools import groupby
from queue import SimpleQueue

import pytest
from support.engines import Engine, Switchboard
from support.faults import descriptors
from support.spills import KINDS_OF_SPILL, counting_reads, forge_index, joined, spill_of_kind, write
from support.sweeps import strides

from spill import CorruptionError, Drainer, FetchedChannelState, Replay, UsageError
from spill.replay import passing
from spill.store import scanned_index
from spill.store.index import ENTRY
from spill.store.manifest import INDEX

CHANNELS = [(0, 0), (0, 1), (1, 0), (1, 1)]
BUFFERS = [(*CHANNELS[n * n % 7 % 4 if n % 5 else 3], bytes([n]) * (1 + n % 7)) for n in range(200)]
IN_FILE_ORDER = [((gate, channel), data) for gate, channel, data in BUFFERS]
EVERYTHING = joined(IN_FILE_ORDER)


@pytest.fixture(params=KINDS_OF_SPILL)
def state(request, scratch):
    with spill_of_kind(request.param, scratch, BUFFERS, max_file_size=1000) as state:
        yield state


@pytest.mark.parametrize("wakes", [False, True])
def test_a_join_reads_one_gate_to_its_end_before_it_touches_the_other(state, wakes):
    engine = Switchboard()
    with Drainer(state, engine, buffer_size=4) as drainer:
        for channel in reversed(CHANNELS):
            assert b"".join(engine.until_replayed(channel, drainer if wakes else None)) == EVERYTHING[channel]
        assert drainer.wait()
    assert engine.replayed == CHANNELS[::-1]


def test_channels_that_have_room_get_the_buffers_in_the_order_of_the_files(state):
    class Roomy(list):
        def wait_for_room(self, channel, timeout):
            return True

        def accept(self, channel, data):
            self.append((channel, data))

    with Drainer(state, got := Roomy(), buffer_size=3) as drainer, Replay(state, buffer_size=3) as replay:
        assert drainer.wait() and got == list(replay)


def test_each_yes_gets_exactly_one_buffer_for_the_channel_that_gave_it(state):
    class Moody:
        def wait_for_room(self, channel, timeout):
            assert not promised and timeout >= 0
            promised.extend([channel] * (dice.random() < 0.4))
            return bool(promised)

        def accept(self, channel, data):
            got.append((channel, data))
            assert promised.pop() == channel

    dice, promised, got = random.Random(0), [], []
    with Drainer(state, Moody(), buffer_size=5) as drainer:
        drainer.wait()
    assert (joined(got), promised) == (EVERYTHING, [])


@pytest.mark.parametrize("seed", range(4))
def test_at_every_step_of_any_order_the_consumed_and_the_checkpoint_make_up_the_input(state, seed):
    dice, engine, consumed = random.Random(seed), Switchboard(capacity=2), []
    with Drainer(state, engine, buffer_size=4) as drainer:
        sources = {channel: engine.until_replayed(channel, drainer if seed % 2 else None) for channel in CHANNELS}
        while sources:
            (channel,) = dice.choices(list(sources), [4**n for n in range(len(sources))])
            if (data := next(sources[channel], None)) is None:
                del sources[channel]
                continue
            consumed.append((channel, data))
            if dice.random() < 0.2:
                with drainer.checkpoint(engine.queued) as rest:
                    assert joined([*consumed, *rest]) == EVERYTHING
    assert joined(consumed) == EVERYTHING


@pytest.mark.parametrize("taken", [1, 2, 77, 340, 10_000])
@pytest.mark.parametrize("channels", [None, CHANNELS[1:3]])
def test_a_saved_position_resumes_and_every_channel_of_it_ends(state, taken, channels):
    with Replay(state, buffer_size=3, channels=channels) as replay:
        before = [buffer for _, buffer in zip(range(taken), replay, strict=False)]
    engine, wanted = Switchboard(), channels or CHANNELS
    with Drainer(state, engine, start=replay.position) as drainer:
        with drainer.checkpoint(engine.queued) as rest:
            assert joined([*before, *rest]) == {channel: EVERYTHING[channel] for channel in wanted}
        for channel in reversed(wanted):
            assert joined(before).get(channel, b"") + b"".join(engine.until_replayed(channel)) == EVERYTHING[channel]
        assert drainer.wait()
    assert sorted(engine.replayed) == wanted


def test_a_full_engine_is_asked_ever_more_seldom_and_a_wake_up_call_is_heard_at_once(scratch, monkeypatch):
    class Counting(Switchboard):
        def wait_for_room(self, channel, timeout):
            timeouts.append(timeout)
            if timeout == passing.POLL_INTERVAL or len(timeouts) > 1000:
                patient.set()
            return super().wait_for_room(channel, timeout)

    timeouts, patient, engine = [], threading.Event(), Counting()
    monkeypatch.setattr(passing, "monotonic", lambda: 1.0)  # so no wait is cut short, and nothing is due by the clock
    monkeypatch.setattr(passing, "POLL_INTERVAL", 2**-5)
    with write(scratch, BUFFERS) as state, Drainer(state, engine) as drainer:
        patient.wait()
        assert len(timeouts) < 200
        monkeypatch.setattr(passing, "POLL_INTERVAL", 3600)
        monkeypatch.setattr(passing, "_LEAST_PATIENCE", 3600)
        for channel in reversed(CHANNELS):
            assert b"".join(engine.until_replayed(channel, drainer)) == EVERYTHING[channel]
    drainer.wake()
    with pytest.raises(UsageError, match="a channel is"):
        drainer.wake("all")


def test_an_engine_that_never_waits_is_not_asked_in_a_busy_loop(scratch):
    class Full:
        def wait_for_room(self, channel, timeout):
            asked[channel] += 1
            return False

        def accept(self, channel, data):
            pytest.fail("there was no room")

    asked, engine = Counter(), Full()
    with write(scratch, BUFFERS) as state, Drainer(state, engine) as drainer:
        began = time.monotonic()
        assert not drainer.wait(0.3)
    assert set(asked) == set(CHANNELS)
    assert asked.total() < 100 + 200 * (time.monotonic() - began)


def test_a_blocked_channel_costs_no_memory_and_no_second_read(scratch, monkeypatch):
    buffers = [(n % 2, 0, n.to_bytes(4) * 8192) for n in range(400)]
    engine = Switchboard()
    with write(scratch, buffers) as state, counting_reads(monkeypatch) as sizes, Drainer(state, engine):
        total = sum(file.stat().st_size for file in state.files)
        assert sum(map(len, engine.until_replayed((1, 0)))) == 200 << 15
        assert sum(sizes) < 0.51 * total
        assert sum(map(len, engine.until_replayed((0, 0)))) == 200 << 15
        assert sum(sizes) < 1.1 * total  # a buffer that a block's end has cut is read in two parts


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_channels_in_long_runs_take_turns_without_reading_their_blocks_again(scratch, monkeypatch, compression):
    noise = random.Random(0).randbytes(3 << 20)
    engine, got = Switchboard(), defaultdict(bytearray)
    with (
        write(scratch, [(0, n, noise) for n in range(3)], compression=compression) as state,
        counting_reads(monkeypatch) as sizes,
        Drainer(state, engine) as drainer,
    ):
        sources = deque((channel, engine.until_replayed(channel, drainer)) for channel in state.channels)
        while sources:
            channel, source = sources.popleft()
            if data := next(source, None):
                got[channel] += data
                sources.append((channel, source))
        assert all(got[channel] == noise for channel in state.channels)
        assert sum(sizes) < 1.5 * 3 * len(noise)


def test_small_buffers_in_the_order_of_the_files_are_read_many_at_a_time(scratch, monkeypatch):
    buffers, engine = [(0, n % 7, n.to_bytes(4) * 25) for n in range(3000)], Engine(capacity=3000)
    with write(scratch, buffers) as state, counting_reads(monkeypatch) as sizes, Drainer(state, engine) as drainer:
        assert drainer.wait()
    assert joined(engine.queued()) == joined(((gate, channel), data) for gate, channel, data in buffers)
    assert len(sizes) < 10 and sum(sizes) < 1.01 * 3000 * 112


def test_an_error_in_channel_replayed_stops_the_drainer_and_repeats_nothing(state):
    engine = Engine(capacity=1000)
    engine.channel_replayed = lambda channel: 1 / 0
    with Drainer(state, engine) as drainer:
        with pytest.raises(ZeroDivisionError):
            drainer.wait()
        with drainer.checkpoint(engine.queued) as rest:
            assert joined(rest) == EVERYTHING


def test_a_coroutine_function_for_channel_replayed_is_refused(state):
    async def never_awaited(channel): ...

    engine = Engine()
    engine.channel_replayed = never_awaited
    with pytest.raises(UsageError, match="channel_replayed is a coroutine function"):
        Drainer(state, engine)


def drained(directory):
    """What a drainer delivers, the channels that it ends, and the error. With the checkpoint, nothing is missing."""
    engine = Switchboard(capacity=1000)
    try:
        with FetchedChannelState.open(directory) as state, Drainer(state, engine) as drainer:
            try:
                drainer.wait()
            finally:
                with drainer.checkpoint(list) as rest:
                    assert not list(rest)  # it must raise, unless all was delivered
    except CorruptionError as error:
        return joined(engine.queued()), engine.replayed, error
    return joined(engine.queued()), engine.replayed, None


@pytest.mark.parametrize("kind", ["plain", "zstd", "unindexed"])
@strides(7)
def test_any_changed_byte_and_any_cut_gives_true_data_and_ends_only_whole_channels(scratch, kind, stride):
    buffers = BUFFERS[:12]
    everything = joined(IN_FILE_ORDER[:12])
    spill_of_kind(kind, scratch, buffers, max_file_size=60).close()
    for path in scratch.glob("spill-segment-*"):
        content = path.read_bytes()
        places = range(0, len(content), stride)
        changed = (content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :] for at in places)
        for damaged in (*changed, *(content[:size] for size in places)):
            path.write_bytes(damaged)
            got, replayed, error = drained(scratch)
            assert error.file == str(path)
            assert all(everything[channel].startswith(data) for channel, data in got.items())
            assert all(got[channel] == everything[channel] for channel in replayed)
        path.write_bytes(content)
    assert drained(scratch)[::2] == (everything, None)


@pytest.mark.parametrize("size", [0, 100, -1])
def test_a_damaged_index_is_made_anew(scratch, size):
    write(scratch, BUFFERS, durable=True).close()
    os.truncate(scratch / INDEX, size % (scratch / INDEX).stat().st_size)
    got, replayed, error = drained(scratch)
    assert (got, sorted(replayed), error) == (EVERYTHING, CHANNELS, None)


def test_a_large_temporary_index_goes_to_a_file_that_ends_with_the_drain(scratch, monkeypatch):
    monkeypatch.setattr(scanned_index, "_MOST_IN_MEMORY", 100)
    monkeypatch.setattr(scanned_index, "MAX_CHUNK_ENTRIES", 16)
    before, engine = descriptors(), Switchboard()
    with spill_of_kind("unindexed", scratch, BUFFERS) as state, Drainer(state, engine) as drainer:
        for channel in reversed(CHANNELS):
            assert b"".join(engine.until_replayed(channel)) == EVERYTHING[channel]
        assert drainer.wait() and descriptors() == before


def test_a_read_that_fails_once_leaves_a_whole_checkpoint(state, monkeypatch):
    def read(*arguments, real=os.preadv):
        if next(calls) == 2:
            raise OSError(5, "Input/output error")
        return real(*arguments)

    calls, engine = iter(range(10**6)), Switchboard(capacity=1000)
    monkeypatch.setattr(os, "preadv", read)
    with Drainer(state, engine) as drainer:
        with pytest.raises(OSError, match="Input/output"):
            drainer.wait()
        with drainer.checkpoint(engine.queued) as rest:
            assert joined(rest) == EVERYTHING
    assert not engine.replayed


def test_an_index_that_gives_one_segment_to_two_channels_is_reported(scratch):
    write(scratch, [(0, 0, b"first"), (0, 1, b"other")], durable=True).close()
    forge_index(scratch, lambda page: page[: ENTRY.size + 8] + page[8 : ENTRY.size])
    with (
        FetchedChannelState.open(scratch) as state,
        Drainer(state, engine := Switchboard()) as drainer,
        pytest.raises(CorruptionError, match="gives this segment to gate 0, channel 1"),
    ):
        drainer.wait()
    assert (engine.queued(), engine.replayed) == ([((0, 0), b"first")], [(0, 0)])


class Inbox:
    """One place for all channels."""

    def __init__(self):
        self.room, self.buffers, self.asked = threading.Semaphore(), SimpleQueue(), 0

    def wait_for_room(self, channel, timeout):
        self.asked += 1
        return self.room.acquire(timeout=timeout)

    def accept(self, channel, data):
        self.buffers.put((channel, data))


def test_a_wake_up_call_for_a_channel_that_has_ended_serves_those_that_share_its_room(scratch, monkeypatch):
    monkeypatch.setattr(passing, "_LEAST_PATIENCE", 3600)
    monkeypatch.setattr(passing, "POLL_INTERVAL", 3600)
    engine, got = Inbox(), []
    engine.wait_for_room = lambda channel, timeout: engine.room.acquire(blocking=False)
    with write(scratch, [(0, n, b"only") for n in range(50)]) as state:
        drainer = Drainer(state, engine)
        for _ in range(50):
            got.append(engine.buffers.get(timeout=60)[0])
            engine.room.release()
            drainer.wake(got[-1])
        assert drainer.wait() and sorted(got) == list(state.channels)
        drainer.close()


@pytest.fixture
def clock(monkeypatch):
    """The drainer's time, which moves only when a test moves it."""
    now = [1.0]
    monkeypatch.setattr(passing, "monotonic", lambda: now[0])
    return now


def test_waking_all_channels_for_each_buffer_does_not_ask_them_all_while_the_first_flows(scratch, clock):
    class Waking(Inbox):
        def wait_for_room(self, channel, timeout):
            started.wait()
            self.asked += 1
            drainer.wake()
            # A channel has room once those ahead of it are served, and it has been refused.
            is_ready = channel in refused and channel.channel == self.buffers.qsize()
            if channel.channel == self.buffers.qsize():
                refused.add(channel)
            return is_ready

    engine, started, refused = Waking(), threading.Event(), set()
    with write(scratch, [(0, n, b"only") for n in range(300)]) as state, Drainer(state, engine) as drainer:
        started.set()
        assert drainer.wait()
    assert engine.buffers.qsize() == 300 and engine.asked < 10 * 300


def test_a_first_channel_that_keeps_up_is_not_left_for_dearer_ones_after_each_buffer(scratch, clock):
    class Quick:
        """A channel has room again after the shortest wait, and a buffer from another block takes a millisecond."""

        def wait_for_room(self, channel, timeout):
            if channel != got[-1]:
                return True
            clock[0] += min(timeout, 0.00006)
            return timeout >= 0.00006

        def accept(self, channel, data):
            clock[0] += 0.001 * (channel != got[-1])
            got.append(channel)

    got = [None]
    with (
        write(scratch, [(0, n, bytes(200)) for n in range(5)]) as state,
        Drainer(state, Quick(), buffer_size=1) as drainer,
    ):
        assert drainer.wait()
    assert Counter(got[1:]) == dict.fromkeys(state.channels, 200)
    assert len(list(groupby(got))) < 100
