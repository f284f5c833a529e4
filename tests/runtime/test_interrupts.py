"""An interrupt at any instruction loses nothing, repeats nothing, and leaves no lock held."""

import asyncio
import gc
import inspect
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from queue import SimpleQueue

import pytest
from support.engines import Engine, Stalled, drainers
from support.faults import descriptors
from support.handlers import HANDLERS, LONGS, values_in
from support.interrupting import Interrupt, points, signals
from support.spills import joined, segments, write
from support.sweeps import long, strides

from spill import (
    Decoder,
    Drainer,
    FetchedChannelState,
    Gate,
    QuotaError,
    Replay,
    UsageError,
    read_batches,
    read_records,
)
from spill.replay import reading

BUFFERS = [((0, 0), b"abc"), ((0, 1), b"de"), ((0, 0), b"f")]
PIECES = [((0, 0), b"ab"), ((0, 0), b"c"), *BUFFERS[1:]]
# A signal handler that calls `spill` may raise one of its errors.
KINDS = [Interrupt, QuotaError]


@pytest.fixture
def state(scratch):
    with write(scratch, [(*channel, data) for channel, data in BUFFERS], max_file_size=20) as state:
        yield state


def on_another_thread(call):
    """A lock that the interrupted thread still holds would let that thread in again, but no other."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


@pytest.mark.parametrize("capacity", [1, 64])
@strides(7)
def test_a_replay_goes_on_resumes_and_checkpoints_after_an_interrupt(state, capacity, stride):
    for point in points(stride):
        with Replay(state, buffer_size=2, capacity=capacity) as replay:
            got = []
            while (outcome := point.run(next, replay, None))[1]:
                got.append(outcome[1])
            with Replay(state, buffer_size=2, start=replay.position) as resumed, replay.checkpoint() as rest:
                assert [*got, *resumed] == [*got, *rest] == [*got, *replay] == PIECES


def test_an_interrupted_wait_for_a_buffer_leaves_the_replay_whole(state, monkeypatch):
    for point in points():
        with Stalled(monkeypatch) as disk, Replay(state, buffer_size=2) as replay:
            disk.go_on_when(lambda replay=replay: replay._queue.ready._wakers)
            first = point.repeat(next, replay)
            assert [first, *on_another_thread(partial(list, replay))] == PIECES


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_async_replay_goes_on_after_an_interrupt(state):
    for point in points():
        with Replay(state, buffer_size=2) as replay:
            replay._drain.join()  # so that no step has to wait, and none needs a loop
            got = []
            while len(got) < len(PIECES):
                try:
                    assert point.run(anext(replay).send, None)[0]
                except StopIteration as done:
                    got.append(done.value)
            assert [*got, *replay] == PIECES


def test_timeouts_take_no_buffer_and_leave_no_waiter(state, monkeypatch):
    async def consume(replay, disk):
        for timeout in (0, 0.001, 0.001):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(replay), timeout)
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(timeout):
                    await anext(replay)
        assert not replay._queue.ready._wakers
        disk.go_on()
        got = []
        for timeout in cycle((0, 1e-6, 1e-4, 1)):
            with suppress(TimeoutError):
                if (buffer := await asyncio.wait_for(anext(replay, None), timeout)) is None:
                    return got
                got.append(buffer)

    with Stalled(monkeypatch) as disk, Replay(state, buffer_size=2, capacity=1) as replay:
        assert asyncio.run(consume(replay, disk)) == PIECES


def test_real_signals_cost_a_replay_its_checkpoint_and_a_decoder_no_record(scratch):
    values = list(range(3000))
    with write(scratch, [(0, 0, b"".join(map(LONGS.encode, values)))]) as state:
        interrupts = 0
        while interrupts < 50:
            with Replay(state, buffer_size=10, capacity=4) as replay, replay.checkpoint() as rest:
                for source in (replay, rest):
                    decoder, got, buffer, done = Decoder([LONGS]), [], None, False
                    with signals(__file__) as raised:
                        while not done:
                            with suppress(Interrupt):
                                if buffer:
                                    got += decoder.feed(*buffer)
                                    buffer = None
                                for buffer in source:
                                    got += decoder.feed(*buffer)
                                    buffer = None
                                done = True
                    assert [record.value for record in got] == values
                    interrupts += len(raised)


@pytest.mark.parametrize("wanted", [3, long(30)])
def test_a_for_loop_loses_nothing_to_a_signal_in_its_own_lines_either(scratch, wanted):
    def interrupt(number, frame):
        if not done:
            raise Interrupt

    data = bytes(range(256)) * 20
    before, interrupts = signal.signal(signal.SIGPROF, interrupt), 0
    with write(scratch, [(0, 0, data)]) as state:
        while interrupts < wanted:
            got, done = bytearray(), False
            with Replay(state, buffer_size=1, capacity=len(data)) as replay:
                while not done:
                    try:
                        signal.setitimer(signal.ITIMER_PROF, 1e-4)
                        for _, piece in replay:
                            got += piece
                        signal.setitimer(signal.ITIMER_PROF, 0)
                        done = True
                    except Interrupt:
                        interrupts += 1
            assert got == data
    signal.signal(signal.SIGPROF, before)


@pytest.mark.parametrize("kind", KINDS)
@strides(23)
def test_a_checkpoint_is_read_whole_after_an_interrupt(state, kind, stride):
    for point in points(stride, kind=kind):
        with Replay(state, buffer_size=2) as replay, replay.checkpoint({(7, 7): b"head"}) as rest:
            assert list(iter(partial(point.repeat, next, rest, None), None)) == [((7, 7), b"head"), *PIECES]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("into", "bare"), [(False, False), (True, True)])
@strides(23)
def test_a_readers_interrupted_call_has_moved_nothing(state, into, bare, kind, monkeypatch, stride):
    monkeypatch.setattr("spill.store.blocks.BLOCK_SIZE", 13)  # a bare file's bodies then straddle two reads
    source = FetchedChannelState.from_files(state.files) if bare else state
    gc.collect()
    before = descriptors()
    for point in points(stride, kind=kind):
        with source.reader() as reader:
            got, target = [], bytearray(2)
            while segment := point.repeat(next, reader, None):
                while segment.remaining:
                    data = target[: point.repeat(segment.readinto, target)] if into else point.repeat(segment.read, 2)
                    got.append((segment.channel, bytes(data)))
                    point.repeat(segment.commit)
            assert got == PIECES
            assert segments(reader.snapshot().reader()) == []
    assert descriptors() == before


@pytest.mark.parametrize("way", ["replay", "drainer"])
@strides(17)
def test_an_interrupted_checkpoint_stops_no_delivery_and_keeps_no_grant(state, scratch, way, stride):
    for point in points(stride):
        engine = Engine()
        if way == "replay":
            source = consumer = Replay(state, buffer_size=2, capacity=1)
            take = source.checkpoint
        else:
            source, consumer = Drainer(state, engine, buffer_size=2, on_end=engine.end), engine
            take = partial(source.checkpoint, engine.queued_unlocked)
        with source:
            with point.repeat(take) as rest:
                assert joined(rest) == joined(BUFFERS)
            on_another_thread(take).close()
            assert joined(consumer) == joined(BUFFERS)
    gc.collect()
    state.close()
    assert not scratch.exists()


def test_a_signal_during_wait_does_not_make_a_running_drainer_look_ended(state):
    def interrupt(number, frame):
        if frame.f_code.co_filename != __file__ and not raised:
            raised.append(None)
            raise Interrupt

    def keep_signalling():
        while not stop.wait(0.005):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    engine, raised, stop = Engine(), [None], threading.Event()
    before = signal.signal(signal.SIGUSR1, interrupt)
    with Drainer(state, engine, buffer_size=2, on_end=engine.end) as drainer, ThreadPoolExecutor(1) as pool:
        pool.submit(keep_signalling)
        try:
            with pytest.raises(Interrupt):
                drainer.wait(raised.clear())
        finally:
            stop.set()
        assert not drainer.wait(0)
        assert joined(engine) == joined(BUFFERS)
        assert drainer.wait()
    signal.signal(signal.SIGUSR1, before)


def test_an_interrupted_wait_can_be_repeated(state):
    for point in points():
        engine = Engine()
        with Drainer(state, engine, buffer_size=2, on_end=engine.end) as drainer:
            assert point.repeat(drainer.wait, 0) is False
            assert joined(engine) == joined(BUFFERS)
            assert point.repeat(drainer.wait) is True


@pytest.mark.parametrize("way", [partial(Replay, capacity=1), lambda state: Drainer(state, Engine(100))])
@strides(7)
def test_an_interrupted_close_can_be_repeated(state, scratch, way, stride):
    for point in points(stride):
        source = way(state)
        point.repeat(source.close)
        assert on_another_thread(lambda: len(segments(state.reader()))) == len(BUFFERS)
    assert not drainers()
    state.close()
    assert not scratch.exists()


def test_an_interrupted_feed_takes_nothing():
    data = b"".join(map(LONGS.encode, range(4)))
    pieces = [data[:3], data[3:10], data[10:11], data[11:30], data[30:]]
    for point in points():
        decoder = Decoder([LONGS])
        got = [record.value for piece in pieces for record in point.repeat(decoder.feed, (0, 0), piece)]
        assert (got, decoder.held) == ([0, 1, 2, 3], {})
        decoder.finish()


@pytest.mark.parametrize("go_on", [lambda d: d.held, Decoder.finish, lambda d: d.feed((0, 0), LONGS.encode(2))])
def test_a_decoder_misses_an_interrupted_buffer_that_is_not_fed_again(monkeypatch, go_on):
    def interrupt(*arguments):
        raise Interrupt

    decoder = Decoder([LONGS])
    with monkeypatch.context() as patches, pytest.raises(Interrupt):
        patches.setattr("spill.records.decoder.ValueStream", interrupt)
        decoder.feed((0, 0), LONGS.encode(1))
    with pytest.raises(UsageError, match=r"channel 0 .* whose feed\(\) was interrupted"):
        go_on(decoder)


@pytest.mark.parametrize("read", [read_records, read_batches])
def test_interrupted_records_never_come_to_a_clean_early_end(scratch, read):
    with write(scratch, [(0, n, LONGS.encode(n)) for n in range(2)], gates=[LONGS]) as state:
        list(read(state))  # imports are not under test
        for point in points(stride=13):
            items = read(state)
            while (outcome := point.run(next, items, None))[1] is not None:
                pass
            if outcome[0]:
                with pytest.raises(UsageError, match="cannot go on after its Interrupt"):
                    next(items)


@pytest.mark.parametrize("read", [read_records, read_batches])
def test_a_signals_error_does_not_wait_behind_the_records_that_are_ready(scratch, read, monkeypatch):
    def feed_bundle(*arguments, real=reading.feed_bundle):
        next(real(*arguments))
        raise TimeoutError
        yield

    monkeypatch.setattr(reading, "feed_bundle", feed_bundle)
    with write(scratch, [(0, 0, LONGS.encode(1))], gates=[LONGS]) as state, pytest.raises(TimeoutError):
        next(read(state))


@pytest.mark.parametrize("read", [read_records, read_batches])
def test_guarded_records_still_pass_for_a_generator(scratch, read):
    with write(scratch, [(0, 0, LONGS.encode(1))], gates=[LONGS]) as state:
        items = read(state)
        assert inspect.isgenerator(items) and weakref.ref(items)() is items
        assert items.send(None) and inspect.getgeneratorstate(items) == "GEN_SUSPENDED"
        items.close()
        assert list(items) == []


@pytest.mark.parametrize("make", HANDLERS)
def test_an_interrupt_that_takes_the_result_of_finish_leaves_no_files(scratch, make):
    def guarded(*arguments, **options):
        type(handler)._guarded(handler, *arguments, **options)
        raise Interrupt

    with make(scratch) as handler:
        handler.recover((0, 0), LONGS.encode(1))
        handler._guarded = guarded
        with pytest.raises(Interrupt):
            handler.finish()
        assert not scratch.exists()


@pytest.mark.parametrize("make", HANDLERS)
@pytest.mark.parametrize("stride", [53, long(3)])
def test_an_interrupted_recover_ends_the_handler(scratch, make, stride):
    # With files of one byte, a change of channel writes a block.
    buffers = [((0, n), LONGS.encode(n)) for n in range(2)]
    for point in points(stride):
        with make(scratch, max_file_size=1) as handler:
            for buffer in [*buffers, *buffers]:
                if point.run(handler.recover, *buffer)[0]:
                    with pytest.raises(UsageError, match=r"it failed.*\(Interrupt\)"):
                        handler.finish()
                    assert not scratch.exists()
                    break
            else:
                assert values_in(handler.finish()) == [0, 0, 1, 1]


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("make", HANDLERS)
@strides(11)
def test_an_interrupted_finish_leaves_all_or_nothing(tmp_path, make, durable, monkeypatch, stride):
    monkeypatch.setattr(os, "fsync", os.fstat)
    for number, point in enumerate(points(stride * (37 if durable else 23))):
        directory = tmp_path / str(number)
        with make(directory, durable=durable) as handler:
            handler.recover((0, 0), LONGS.encode(1))
            interrupted, result = point.run(handler.finish)
            if interrupted:
                with suppress(UsageError):
                    result = handler.finish()
        if result is None and durable:
            whole = [FetchedChannelState.open(path.parent) for path in directory.rglob("manifest.json")]
            result = dict(enumerate(whole)) or None
        if result is None:
            assert not directory.exists()
        else:
            assert values_in(result) == [1]


@pytest.mark.parametrize("make", HANDLERS)
def test_a_handlers_interrupted_close_can_be_repeated(scratch, make):
    for point in points(stride=7):
        handler = make(scratch, max_file_size=1)
        for channel in range(2):
            handler.recover((0, channel), LONGS.encode(1))
        point.repeat(handler.close)
        assert not scratch.exists()


def test_an_interrupt_in_a_gates_first_use_stops_no_other_thread():
    def first_use(gate):
        return Decoder([gate]).feed((0, 0), record)

    record = Gate("long").encode(7)
    for point in points():
        point.run(first_use, Gate("long"))
    got = SimpleQueue()
    threading.Thread(target=lambda: got.put(first_use(Gate("long"))), daemon=True).start()
    assert [each.value for each in got.get(timeout=60)] == [7]
