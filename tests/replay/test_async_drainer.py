import asyncio
import gc
import os
import random
import threading
from collections import defaultdict
from functools import wraps

import pytest
from support.engines import Stalled
from support.faults import descriptors
from support.spills import KINDS_OF_SPILL, joined, spill_of_kind, write

from spill import AsyncDrainer, CorruptionError, Replay, UsageError

CHANNELS = [(0, 0), (0, 1), (1, 0)]
BUFFERS = [(*CHANNELS[n * n % 3 if n % 4 else 2], bytes([n]) * (1 + n % 7)) for n in range(200)]
EVERYTHING = joined(((gate, channel), data) for gate, channel, data in BUFFERS)


@pytest.fixture(params=KINDS_OF_SPILL)
def state(request, scratch):
    with spill_of_kind(request.param, scratch, BUFFERS, max_file_size=1000) as state:
        yield state


@pytest.fixture
def plain(scratch):
    with write(scratch, BUFFERS, max_file_size=1000) as state:
        yield state


def on_a_loop(test):
    @wraps(test)
    def run(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return run


def queues_of(capacity=1):
    return {channel: asyncio.Queue(capacity) for channel in CHANNELS}


async def take(queue, size):
    got = []
    while size > 0:
        got.append(await queue.get())
        size -= len(got[-1][1])
    return got


@on_a_loop
async def test_a_join_reads_one_channel_to_its_end_and_then_its_live_data(state):
    async def send_live(channel):
        await drainer.wait(channel)
        await queues[channel].put((channel, b"live"))

    queues = queues_of() | {(7, 7): asyncio.Queue(1)}
    async with AsyncDrainer(state, queues, buffer_size=4) as drainer, asyncio.TaskGroup() as senders:
        for channel in queues:
            senders.create_task(send_live(channel))
        for channel in reversed(queues):
            expected = EVERYTHING.get(channel, b"") + b"live"
            assert joined(await take(queues[channel], len(expected))) == {channel: expected}
        await drainer.wait()


@on_a_loop
async def test_one_queue_gets_the_buffers_in_the_order_of_the_files(state):
    async with AsyncDrainer(state, queue := asyncio.Queue(3), buffer_size=3):
        got = await take(queue, sum(map(len, EVERYTHING.values())))
    with Replay(state, buffer_size=3) as replay:
        assert got == list(replay)


@pytest.mark.parametrize("seed", range(3))
@on_a_loop
async def test_at_every_step_the_consumed_and_the_checkpoint_make_up_the_input(state, seed):
    dice, consumed = random.Random(seed), []
    shared = asyncio.Queue(2)
    queues = {(0, 0): shared, (0, 1): shared, (1, 0): asyncio.Queue(1)}
    async with AsyncDrainer(state, queues, buffer_size=4) as drainer:
        while joined(consumed) != EVERYTHING:
            queue = dice.choice(list(queues.values()))
            if dice.random() < 0.1:
                with drainer.checkpoint(held={(7, 7): b"head"}) as rest:
                    assert joined([*consumed, *rest]) == EVERYTHING | {(7, 7): b"head"}
            if queue.empty():
                await asyncio.sleep(0)
            else:
                consumed.append(queue.get_nowait())


@on_a_loop
async def test_a_saved_position_resumes_into_queues_that_are_made_on_demand(state):
    with Replay(state, buffer_size=3, channels=CHANNELS[1:]) as replay:
        before = [next(replay) for _ in range(50)]
    queues = defaultdict(asyncio.Queue)
    async with AsyncDrainer(state, queues, start=replay.position) as drainer:
        await drainer.wait()
    assert joined([*before, *drainer.checkpoint()]) == {channel: EVERYTHING[channel] for channel in CHANNELS[1:]}


@on_a_loop
async def test_the_loop_goes_on_while_the_disk_is_slow_and_a_close_does_not_wait_for_it(plain, scratch, monkeypatch):
    before, queues = descriptors(), queues_of()
    with Stalled(monkeypatch) as disk:
        drainer = AsyncDrainer(plain, queues)
        await asyncio.to_thread(disk.reached.wait)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(drainer.wait(), 0.01)
        with drainer.checkpoint() as rest:
            assert joined(rest) == EVERYTHING
        drainer.close()
        plain.close()
        assert not scratch.exists()
    for thread in threading.enumerate():
        if thread.name.startswith("spill-drainer"):
            await asyncio.to_thread(thread.join)
    assert all(queue.empty() for queue in queues.values()) and len(descriptors()) < len(before)  # the lock went too
    with pytest.raises(UsageError, match="closed before"):
        await drainer.wait()
    with pytest.raises(UsageError, match="closed before"):
        drainer.checkpoint()


@on_a_loop
async def test_nothing_is_put_after_a_close_though_a_queue_had_just_made_room(plain):
    async with AsyncDrainer(plain, queue := asyncio.Queue(1)):
        await queue.get()
        await queue.get()
    for _ in range(5):
        await asyncio.sleep(0)
    assert queue.empty()


@on_a_loop
async def test_damage_comes_after_the_sound_buffers_and_ends_no_channel(state, caplog):
    os.truncate(state.files[1], 3)
    async with AsyncDrainer(state, queue := asyncio.Queue()) as drainer:
        for channel in (None, *CHANNELS):
            with pytest.raises(CorruptionError, match=state.files[1].name):
                await drainer.wait(channel)
        with pytest.raises(CorruptionError), drainer.checkpoint() as rest:
            list(rest)
    got = [queue.get_nowait() for _ in range(queue.qsize())]
    assert got and all(EVERYTHING[channel].startswith(data) for channel, data in joined(got).items())
    assert "has failed" not in caplog.text


@on_a_loop
async def test_an_error_that_nobody_waits_for_is_logged_at_once_and_raised_on_close(plain, caplog):
    plain.files[0].unlink()
    with pytest.raises(CorruptionError, match="missing"):
        async with AsyncDrainer(plain, asyncio.Queue()):
            while "a drainer has failed" not in caplog.text:
                await asyncio.sleep(0)


@on_a_loop
async def test_a_queue_with_other_items_needs_queued(plain):
    queues = queues_of(1000)
    async with AsyncDrainer(plain, queues) as drainer:
        await drainer.wait()
    queues[0, 0].put_nowait("end")
    with pytest.raises(UsageError, match=r"'end', which is no .* `queued=`"):
        drainer.checkpoint()
    assert list(drainer.checkpoint(queued=lambda: [((0, 0), b"mine")])) == [((0, 0), b"mine")]


@on_a_loop
async def test_slips_are_refused_and_keep_no_grant(plain, scratch):
    for queues, cause in [
        ({(0, 0): asyncio.Queue()}, "gate 0, channel 1, but `queues` has no queue"),
        (asyncio.LifoQueue(), "first in, first out"),
        (dict.fromkeys(CHANNELS, asyncio.PriorityQueue()), "first in, first out"),
        ([asyncio.Queue()], "needs asyncio.Queues"),
    ]:
        with pytest.raises(UsageError, match=cause):
            AsyncDrainer(plain, queues)
    with pytest.raises(UsageError, match="running event loop"):
        await asyncio.to_thread(AsyncDrainer, plain, asyncio.Queue())
    async with AsyncDrainer(plain, asyncio.Queue()) as drainer:
        with pytest.raises(UsageError, match="on the thread of its event loop"):
            await asyncio.to_thread(drainer.checkpoint)
    plain.close()
    assert not scratch.exists()


def test_a_drainer_that_is_dropped_or_outlived_by_its_loop_lets_go_of_the_spill(plain, scratch):
    async def start(capacity):
        AsyncDrainer(plain, queue := asyncio.Queue(capacity))
        gc.collect()
        return await take(queue, sum(map(len, EVERYTHING.values())) if capacity > 1 else 1)

    assert joined(asyncio.run(start(5))) == EVERYTHING
    asyncio.run(start(1))
    plain.close()
    for thread in threading.enumerate():
        if thread.name.startswith("spill-drainer"):
            thread.join()
    gc.collect()
    assert not scratch.exists()


@on_a_loop
async def test_the_end_of_a_channel_wakes_only_those_who_wait_for_it(scratch, monkeypatch):
    def has_replayed(drainer, channel, real=AsyncDrainer._has_replayed):
        looks.append(channel)
        return real(drainer, channel)

    looks, queues = [], {(0, n): asyncio.Queue(1) for n in range(100)}
    monkeypatch.setattr(AsyncDrainer, "_has_replayed", has_replayed)
    with write(scratch, [(*channel, b"ab") for channel in queues]) as state:
        async with AsyncDrainer(state, queues, buffer_size=1) as drainer:
            waiters = {channel: asyncio.create_task(drainer.wait(channel)) for channel in queues}
            for channel, queue in queues.items():
                assert joined(await take(queue, 2)) == {channel: b"ab"}
                await waiters[channel]
    assert len(looks) < 4 * len(queues)


@on_a_loop
async def test_an_error_is_logged_if_the_only_task_that_waited_is_cancelled_before_it_hears(scratch, caplog):
    with write(scratch, [(0, 0, b"whole"), (0, 1, b"lost")], max_file_size=1) as state:
        state.files[1].unlink()
        drainer = AsyncDrainer(state, asyncio.Queue())
        waiter = asyncio.create_task(drainer.wait((0, 1)))
        await drainer.wait((0, 0))
        waiter.cancel()
        await asyncio.wait([waiter])
        assert caplog.text.count("a drainer has failed") == 1
        with pytest.raises(CorruptionError):
            drainer.close()


@on_a_loop
async def test_an_unseen_error_of_a_queue_does_not_replace_a_cancellation(plain, caplog):
    class Broken(asyncio.Queue):
        def put_nowait(self, item):
            raise RuntimeError("the queue broke")

    with pytest.raises(asyncio.CancelledError) as caught:
        async with AsyncDrainer(plain, Broken()):
            while "a drainer has failed" not in caplog.text:
                await asyncio.sleep(0)
            raise asyncio.CancelledError
    assert "the queue broke" in caught.value.__notes__[0]


@on_a_loop
async def test_a_drainer_that_can_get_no_thread_tells_those_who_wait(plain, monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)  # as when the main thread has ended
    async with asyncio.timeout(60), AsyncDrainer(plain, asyncio.Queue()) as drainer:
        with pytest.raises(RuntimeError, match="interpreter shutdown"):
            await drainer.wait()
