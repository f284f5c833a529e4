import os
import random
import sys
import threading
import time
from contextlib import suppress

import pytest
from support.engines import Engine, Switchboard
from support.spills import KINDS_OF_SPILL, joined, segments, spill_of_kind, write
from support.sweeps import long

from spill import CorruptionError, Drainer, Replay, UsageError, read_batches, read_records

CHANNELS = [(0, 0), (0, 1), (1, 0)]
NUMBERED = [(*CHANNELS[n * n % 3 if n % 4 else 2], bytes(range(6 * n, 6 * n + 6))) for n in range(8)]


EVERYTHING = joined(((gate, channel), data) for gate, channel, data in NUMBERED)


@pytest.fixture
def state(scratch):
    with write(scratch, NUMBERED, max_file_size=50) as state:
        yield state


def test_a_checkpoint_never_waits_on_a_full_channel(state):
    engine = Engine()
    with Drainer(state, engine, buffer_size=2) as drainer:
        assert not drainer.wait(0.1)
        assert engine.queued()
        with drainer.checkpoint(engine.queued, held={(7, 7): b"head"}) as rest:
            assert joined(rest) == EVERYTHING | {(7, 7): b"head"}
    with pytest.raises(UsageError, match="closed before"):
        drainer.wait()


def test_at_every_step_the_consumed_and_the_checkpoint_make_up_the_input(state):
    engine, consumed = Engine(capacity=2), []
    with Drainer(state, engine, buffer_size=2, on_end=engine.end) as drainer:
        for buffer in engine:
            consumed.append(buffer)
            with drainer.checkpoint(engine.queued) as rest:
                assert joined([*consumed, *rest]) == EVERYTHING
        assert drainer.wait()
    assert (joined(consumed), engine.error) == (EVERYTHING, None)


@pytest.mark.parametrize("fail_at", range(16))
def test_a_failed_delivery_surfaces_and_releases_only_its_own_grant(state, scratch, fail_at):
    engine, other = Engine(capacity=100, fail_at=fail_at), state.reader()
    with Drainer(state, engine, buffer_size=3) as drainer:
        state.close()
        with pytest.raises(ConnectionError):
            drainer.wait()
        with drainer.checkpoint(engine.queued) as rest:
            assert joined(rest) == EVERYTHING
    drainer.close()
    assert joined(((gate, channel), body) for gate, channel, body in segments(other)) == EVERYTHING
    assert not scratch.exists()


def test_an_error_that_nobody_asked_for_is_raised_on_close(state):
    with pytest.raises(ConnectionError), Drainer(state, Engine(fail_at=0)) as drainer:
        drainer._drain.join()


def test_damage_reaches_the_engine(state):
    os.truncate(state.files[1], 3)
    engine = Engine()
    with Drainer(state, engine, on_end=engine.end):
        assert list(engine)
    assert isinstance(engine.error, CorruptionError)


def test_a_drainer_can_be_closed_from_its_own_callback(state, scratch):
    made = threading.Event()
    drainer = Drainer(state, Engine(capacity=100), on_end=lambda error: made.wait() and drainer.close())
    made.set()
    state.close()
    assert drainer.wait()
    assert not scratch.exists()


@pytest.fixture
def switching():
    """Lets a test make every thread give way at random lines of the replay and the store."""
    dice = random.Random()

    def trace(frame, event, argument):
        if not frame.f_globals["__name__"].startswith(("spill.replay", "spill.store")):
            return None
        if event == "line" and dice.random() < 0.02:
            time.sleep(0)
        return trace

    interval, tracer = sys.getswitchinterval(), sys.gettrace()
    sys.setswitchinterval(1e-6)
    threading.settrace(trace)
    sys.settrace(trace)
    yield dice
    sys.settrace(tracer)
    threading.settrace(None)
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("seeds", [range(50), long(range(50, 1000)), long(range(1000, 2000))], ids=str)
def test_races_with_checkpoints_lose_repeat_and_reorder_nothing(state, switching, seeds):
    for seed in seeds:
        switching.seed(seed)
        capacity, size = switching.randint(1, 4), switching.randint(4, 6)
        steps = {switching.randrange(1, 9) for _ in range(2)}
        if seed % 2:
            source = consumer = Replay(state, buffer_size=size, capacity=capacity)
            arguments = []
        else:
            consumer = Engine(capacity)
            source = Drainer(state, consumer, buffer_size=size, on_end=consumer.end)
            arguments = [consumer.queued]
        consumed, checkpoints = [], []
        with source:
            for buffer in consumer:
                consumed.append(buffer)
                if len(consumed) in steps:
                    checkpoints.append((consumed[:], source.checkpoint(*arguments)))
        assert joined(consumed) == EVERYTHING, seed
        assert checkpoints
        for before, checkpoint in checkpoints:
            with checkpoint as rest:
                assert joined([*before, *rest]) == EVERYTHING, seed


@pytest.mark.parametrize("kind", KINDS_OF_SPILL)
@pytest.mark.parametrize("seeds", [range(6), long(range(6, 100))], ids=str)
def test_races_of_passing_waking_and_checkpoints_lose_repeat_and_reorder_nothing(scratch, switching, kind, seeds):
    with spill_of_kind(kind, scratch, NUMBERED, max_file_size=50) as state:
        for seed in seeds:
            switching.seed(seed)
            engine, consumed, checkpoints = Switchboard(switching.randint(1, 2)), [], []
            with Drainer(state, engine, buffer_size=switching.randint(4, 6)) as drainer:
                checkpoints.append(([], drainer.checkpoint(engine.queued)))
                for channel in switching.sample(CHANNELS, 3):
                    for data in engine.until_replayed(channel, drainer if seed % 2 else None):
                        consumed.append((channel, data))
                        if switching.random() < 0.3:
                            checkpoints.append((consumed[:], drainer.checkpoint(engine.queued)))
            assert joined(consumed) == EVERYTHING, seed
            for before, checkpoint in checkpoints:
                with checkpoint as rest:
                    assert joined([*before, *rest]) == EVERYTHING, seed


def test_a_checkpoint_whose_queued_returns_nothing_is_refused(tmp_path):
    with write(tmp_path, NUMBERED) as state, Drainer(state, Engine()) as drainer:
        with pytest.raises(UsageError, match="returned None"):
            drainer.checkpoint(lambda: None)
        drainer.checkpoint(list).close()


@pytest.mark.parametrize("call", [Replay, read_records, read_batches, lambda path: Drainer(path, Engine())])
def test_a_path_in_place_of_a_state_is_told_how_to_open_it(call, tmp_path):
    with pytest.raises(UsageError, match=r"FetchedChannelState\.open"):
        call(tmp_path)


def test_a_checkpoint_after_the_drain_has_what_is_held_and_queued_and_needs_no_files(state, scratch):
    engine = Engine(capacity=100)
    with state, Drainer(state, engine) as drainer:
        drainer.wait()
    assert not scratch.exists()
    with drainer.checkpoint(engine.queued, held={(7, 7): b"head"}) as rest:
        assert list(rest) == [((7, 7), b"head"), *engine.queued()]
    with pytest.raises(UsageError, match="closed"):
        next(rest)


def test_a_drainer_that_closes_itself_at_its_end_still_has_a_checkpoint(state):
    engine, made = Engine(capacity=100), threading.Event()
    drainer = Drainer(state, engine, on_end=lambda error: made.wait() and drainer.close())
    made.set()
    drainer.wait()
    assert joined(drainer.checkpoint(engine.queued)) == EVERYTHING


@pytest.mark.parametrize("fails", [False, True])
def test_a_drainer_that_was_closed_early_or_failed_has_no_checkpoint(state, fails):
    engine = Engine(capacity=100, fail_at=2) if fails else Engine()
    with Drainer(state, engine, on_end=engine.end) as drainer, suppress(ConnectionError):
        drainer.wait(None if fails else 0)
    with pytest.raises(UsageError, match="closed before it had delivered everything"):
        drainer.checkpoint(lambda: pytest.fail("the channels were asked for nothing"))


@pytest.mark.parametrize("call", [Drainer.wait, Drainer.close, lambda drainer: drainer.checkpoint(list)])
def test_queued_is_refused_what_would_wait_for_ever(state, call):
    with Drainer(state, Engine()) as drainer, pytest.raises(UsageError, match="from inside"):
        drainer.checkpoint(lambda: call(drainer))


def test_a_drainer_cannot_wait_for_itself(state):
    made = threading.Event()
    with Drainer(state, Engine(capacity=100), on_end=lambda error: made.wait() and drainer.wait()) as drainer:
        made.set()
        with pytest.raises(UsageError, match="from inside"):
            drainer.wait()


async def never_awaited(*arguments):
    return True


@pytest.mark.parametrize("name", ["wait_for_room", "accept", "on_end"])
def test_a_coroutine_function_is_refused_before_anything_is_delivered(state, scratch, name):
    engine = Engine(capacity=100)
    setattr(engine, name.replace("on_end", "end"), never_awaited)
    with pytest.raises(UsageError, match=f"{name} is a coroutine function"):
        Drainer(state, engine, on_end=engine.end)
    state.close()
    assert (engine.deliveries, scratch.exists()) == (0, False)


@pytest.mark.parametrize("name", ["wait_for_room", "accept", "on_end"])
def test_a_callback_that_returns_an_awaitable_stops_the_drainer_and_loses_nothing(state, name):
    engine = Engine(capacity=100)
    setattr(engine, name.replace("on_end", "end"), lambda *arguments: never_awaited())
    with Drainer(state, engine, on_end=engine.end) as drainer:
        with pytest.raises(UsageError, match=f"{name} returned an awaitable"):
            drainer.wait()
        with drainer.checkpoint(engine.queued) as rest:
            assert joined(rest) == EVERYTHING


def test_a_checkpoint_refuses_what_would_have_to_be_awaited_and_keeps_no_grant(state, scratch):
    engine = Engine()
    with state, Drainer(state, engine) as drainer, Replay(state) as replay:
        for call, cause in [
            (lambda: drainer.checkpoint(never_awaited), "queued is a coroutine function"),
            (lambda: drainer.checkpoint(lambda: never_awaited()), "queued returned an awaitable"),
            (lambda: drainer.checkpoint(list, held=never_awaited), "held is a coroutine function"),
            (lambda: replay.checkpoint(never_awaited()), "`held` returned an awaitable"),
        ]:
            with pytest.raises(UsageError, match=cause):
                call()
        with drainer.checkpoint(lambda: (yield from engine.queued())) as rest:
            assert joined(rest) == EVERYTHING
    assert not scratch.exists()


def test_held_and_queued_may_yield_one_buffer_that_they_refill(state):
    def refilled(*contents):
        buffer = bytearray(1)
        for buffer[0] in contents:
            yield (7, 7), buffer

    with Drainer(state, Engine()) as drainer, drainer.checkpoint(lambda: refilled(3, 4), refilled(1, 2)) as rest:
        assert joined(rest)[7, 7] == b"\1\2\3\4"
