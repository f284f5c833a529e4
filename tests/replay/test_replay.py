import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from support import twin
from support.engines import drainers
from support.spills import by_channel, fan_out, joined, write

from spill import (
    ChannelInfo,
    ChannelStateFilteringHandler,
    CorruptionError,
    Decoder,
    FetchedChannelState,
    Gate,
    Replay,
    Rescale,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
    UsageError,
    operations,
    read_records,
)

BUFFERS = [(n % 2, n % 3, bytes([n]) * (n % 7 + 1)) for n in range(40)]
GATES = [Gate("tuple<long,string>", key=0)]


EVERYTHING = joined(((gate, channel), data) for gate, channel, data in BUFFERS)


@pytest.fixture
def state(scratch):
    with write(scratch, BUFFERS, max_file_size=100) as state:
        yield state


def wait_until_full(replay):
    queue = replay._queue
    while len(queue.buffers) < queue.capacity and not queue.ended:
        os.sched_yield()


@pytest.mark.parametrize(("buffer_size", "capacity"), [(1, 1), (3, 2), (1000, 64)])
def test_a_replay_gives_each_channel_once_and_in_order(state, buffer_size, capacity):
    with Replay(state, buffer_size=buffer_size, capacity=capacity) as replay:
        buffers = list(replay)
        assert list(replay) == []
    assert joined(buffers) == EVERYTHING
    assert all(type(channel) is ChannelInfo and 0 < len(data) <= buffer_size for channel, data in buffers)


def test_a_slow_consumer_has_at_most_capacity_buffers_read_ahead(state):
    with Replay(state, buffer_size=1, capacity=4) as replay:
        for _ in replay:
            assert len(replay._queue.buffers) <= 4
    with Replay(state, buffer_size=1, capacity=4) as replay:
        wait_until_full(replay)
        assert not replay._drain.join(0.1)
        assert len(replay._queue.buffers) == 4


def test_leaving_early_stops_the_thread_and_releases_the_grant(state, scratch):
    with pytest.raises(ZeroDivisionError), Replay(state, buffer_size=1, capacity=1) as replay:
        state.close()
        next(replay)
        assert scratch.exists()
        raise ZeroDivisionError
    assert not drainers()
    assert not scratch.exists()
    for call in (replay.__next__, replay.checkpoint):
        with pytest.raises(UsageError, match="closed"):
            call()
    replay.close()


def test_damage_reaches_the_consumer_after_the_sound_buffers_and_again(state):
    os.truncate(state.files[2], 5)
    got = []
    with Replay(state) as replay:
        with pytest.raises(CorruptionError, match="spill-segment-2"):
            got.extend(replay)
        with pytest.raises(CorruptionError):
            next(replay)
    sound = [segment for file in state.files[:2] for segment in twin.parse_segments(file.read_bytes())]
    assert [(*channel, data) for channel, data in got] == sound


@pytest.mark.parametrize("option", [{"capacity": 0}, {"buffer_size": 0}, {"capacity": 1.5}, {"start": {"file": 0}}])
def test_a_refused_replay_keeps_no_grant(state, scratch, option):
    with pytest.raises(UsageError):
        Replay(state, **option)
    state.close()
    assert not scratch.exists()


def test_async_for_gives_the_same_and_lets_other_tasks_run(state):
    async def consume():
        turns = []

        async def other():
            while True:
                turns.append(None)
                await asyncio.sleep(0)

        async with Replay(state, buffer_size=1, capacity=1000) as replay:
            wait_until_full(replay)
            task = asyncio.create_task(other())
            buffers = [buffer async for buffer in replay]
        task.cancel()
        return buffers, turns

    buffers, turns = asyncio.run(consume())
    assert joined(buffers) == EVERYTHING
    assert turns


def test_cancelling_a_wait_loses_no_buffer(state):
    async def consume():
        buffers, cancelled = [], 0
        with Replay(state, buffer_size=1, capacity=1) as replay:
            while True:
                attempt = asyncio.ensure_future(anext(replay, None))
                await asyncio.sleep(0)
                if attempt.cancel():
                    cancelled += 1
                    await asyncio.wait([attempt])
                    attempt = asyncio.ensure_future(anext(replay, None))
                if (buffer := await attempt) is None:
                    return buffers, cancelled
                buffers.append(buffer)

    buffers, cancelled = asyncio.run(consume())
    assert joined(buffers) == EVERYTHING
    assert cancelled


def test_damage_reaches_an_async_consumer(state):
    async def consume():
        with Replay(state, capacity=1) as replay:
            return [buffer async for buffer in replay]

    state.files[1].unlink()
    with pytest.raises(CorruptionError, match="spill-segment-1"):
        asyncio.run(consume())


@pytest.mark.parametrize("capacity", [1, 5, 1000])
def test_at_every_step_the_consumed_and_the_checkpoint_make_up_the_input(state, capacity):
    consumed, checkpoints = [], []
    with Replay(state, buffer_size=3, capacity=capacity) as replay:
        while True:
            checkpoints.append((len(consumed), replay.checkpoint()))
            if (buffer := next(replay, None)) is None:
                break
            consumed.append(buffer)
    state.close()
    for count, checkpoint in checkpoints:  # read only now: each holds its own grant
        with checkpoint as rest:
            assert joined([*consumed[:count], *rest]) == EVERYTHING
    assert not state.directory.exists()


def test_a_checkpoint_holds_all_of_a_gate_that_is_still_on_disk(scratch):
    with write(scratch, [(0, 0, b"drained"), (1, 0, b"still" * 100)]) as state:
        replay = Replay(state, buffer_size=7, capacity=1)
    with replay:
        assert next(replay) == ((0, 0), b"drained")
        with replay.checkpoint() as rest:
            assert joined(rest) == {(1, 0): b"still" * 100}


def test_a_replay_that_was_closed_after_its_last_buffer_has_a_checkpoint_and_a_position(state):
    with Replay(state) as replay:
        for _ in BUFFERS:
            next(replay)
    replay.close()
    with Replay(state, start=replay.position) as resumed:
        assert list(resumed) == []
    state.close()
    assert list(resumed.checkpoint()) == []
    assert list(replay.checkpoint({(0, 0): b"head"})) == [((0, 0), b"head")]


def test_a_replay_that_was_closed_with_buffers_read_ahead_has_a_position_but_no_checkpoint(state):
    with Replay(state, capacity=1000) as replay:
        replay._drain.join()
        got = [next(replay) for _ in BUFFERS[1:]]
    replay.close()
    with pytest.raises(UsageError, match="had not handed out everything"):
        replay.checkpoint()
    with Replay(state, start=replay.position) as resumed:
        assert joined([*got, *resumed]) == EVERYTHING


def test_the_checkpoint_of_a_failed_replay_meets_the_damage_too(state):
    os.truncate(state.files[2], 5)
    with Replay(state) as replay:
        with pytest.raises(CorruptionError):
            list(replay)
        with replay.checkpoint() as rest:
            for _ in range(2):
                with pytest.raises(CorruptionError, match="spill-segment-2"):
                    next(rest)
    with pytest.raises(UsageError, match="had not handed out everything"):
        replay.checkpoint()


def test_held_bytes_come_first_and_are_copied(state):
    head = bytearray(b"head")
    with Replay(state) as replay, replay.checkpoint(held={(0, 0): head, (5, 5): b""}) as rest:
        head[:] = b"gone"
        assert joined(rest) == EVERYTHING | {(0, 0): b"head" + EVERYTHING[0, 0]}
    with pytest.raises(UsageError, match="closed"):
        next(rest)


def test_a_checkpoint_inside_a_record_at_any_byte_is_restored_and_rescaled_again(tmp_path):
    values = [(n, "é" * n) for n in range(6)]
    buffers = [(0, n % 2, GATES[0].encode(value, n)) for n, value in enumerate(values)]
    decoder, seen = Decoder(GATES), []
    with write(tmp_path / "first", buffers) as state, Replay(state, buffer_size=1) as replay:
        for step, (channel, data) in enumerate(replay):
            seen += [record.value for record in decoder.feed(channel, data)]
            owner = {"subtask": 0, "parallelism": 1, "max_parallelism": 128}
            with (
                SpillingNoFilteringHandler(tmp_path / "saved" / "subtask-0", gates=GATES, **owner) as handler,
                replay.checkpoint(held=decoder.held) as rest,
            ):
                for buffer in rest:
                    handler.recover(*buffer)
                saved = handler.finish()
            with saved:
                if step % 16:  # the whole operation syncs, so most steps route in place
                    pieces = [(*channel, 0, data) for channel, data in by_channel(saved).items()]
                    routed = fan_out(tmp_path / "routed", GATES, Rescale(1, 2), pieces)
                    left = [[r for item in each.items() for r in Decoder(GATES).feed(*item)] for each in routed]
                else:
                    operations.rescale(tmp_path / "saved", tmp_path / f"{step}", 2)
                    left = [
                        list(read_records(FetchedChannelState.open(tmp_path / f"{step}/subtask-{n}"))) for n in (0, 1)
                    ]
            assert sorted(seen + [record.value for records in left for record in records]) == values
            assert all(GATES[0].owner(record.value, 2) == n for n in (0, 1) for record in left[n])


def test_a_record_larger_than_a_file_survives_a_checkpoint_and_a_resume(scratch):
    value = (1, "x" * 3_000_000)
    keep = ChannelStateFilteringHandler(GATES, Rescale(1, 1), 0)
    with SpillingWithFilteringHandler(scratch, keep, max_file_size=1000) as handler:
        handler.recover((0, 0), GATES[0].encode(value) * 2)
        state = handler.finish()
    with state, Replay(state, buffer_size=700_001) as replay:
        decoder, seen = Decoder(GATES), []
        for buffer in replay:
            seen += decoder.feed(*buffer)
            with replay.checkpoint(decoder.held) as rest, Replay(state, start=replay.position) as resumed:
                for buffers in (rest, [*decoder.held.items(), *resumed]):
                    again = Decoder(GATES)
                    assert [r.value for r in seen + [r for b in buffers for r in again.feed(*b)]] == [value] * 2


def test_a_thousand_buffers_pass_a_filter_and_a_one_buffer_channel(scratch):
    keep = ChannelStateFilteringHandler(GATES, Rescale(1, 2), 1)
    values = [(n, "record") for n in range(1000)]
    with SpillingWithFilteringHandler(scratch, keep) as handler:
        for value in values:
            handler.recover((0, 0), GATES[0].encode(value))
        state = handler.finish()
    decoder = Decoder(GATES)
    with state, Replay(state, buffer_size=16, capacity=1) as replay:
        got = [record.value for buffer in replay for record in decoder.feed(*buffer)]
    assert got == [value for value in values if GATES[0].owner(value, 2) == 1]


KILLED_CONSUMER = """
import json, os, signal, sys
from spill import FetchedChannelState, Replay
state = FetchedChannelState.open(sys.argv[1])
if sys.argv[2] == "replay":
    replay = Replay(state, buffer_size=3)
    got, position = [next(replay) for _ in range(25)], replay.position
    next(replay)
else:
    reader = state.reader()
    got = [((segment := next(reader)).channel, segment.read(3 if n == 20 else -1)) for n in range(21)]
    segment.commit()
    segment.read()
    position = reader.snapshot().position
print(json.dumps([[(channel, data.hex()) for channel, data in got], position]), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("way", ["replay", "snapshot"])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_durable_spill_resumes_after_its_consumer_is_killed(scratch, way, compression):
    write(scratch, BUFFERS, durable=True, max_file_size=100, compression=compression).close()
    killed = subprocess.run([sys.executable, "-c", KILLED_CONSUMER, scratch, way], stdout=subprocess.PIPE)
    assert killed.returncode == -signal.SIGKILL
    got, position = json.loads(killed.stdout)
    with FetchedChannelState.open(scratch) as state, Replay(state, start=position) as replay:
        assert replay.position == position
        assert joined([*((tuple(channel), bytes.fromhex(data)) for channel, data in got), *replay]) == EVERYTHING


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_gets_an_error_rather_than_waiting_for_ever(state):
    with Replay(state, buffer_size=1, capacity=1) as replay:
        if not (child := os.fork()):
            try:
                with pytest.raises(UsageError, match="forked"):
                    next(replay)
                replay.close()
                state.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert joined(replay) == EVERYTHING
    assert all(file.exists() for file in state.files)
