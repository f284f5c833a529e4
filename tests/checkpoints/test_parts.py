"""What a subtask hands over comes back in the order of each channel, and what would leave a gap is refused."""

import asyncio
import gc
import os
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy
import pytest
from support.engines import Engine
from support.runs import GATE, encoded, job, layout, numbers_in, records_restored, start, take, write_checkpoint
from support.spills import write

from spill import (
    AsyncDrainer,
    ChannelInfo,
    CorruptionError,
    Decoder,
    Drainer,
    Gate,
    MismatchError,
    Replay,
    SpillingNoFilteringHandler,
    UsageError,
)
from spill.checkpoints import Operator, latest

CHANNEL = (0, 0)
STREAM = encoded(*range(20))
# The first run leaves the first 8 records in flight, and the rest are live in the second.
REPLAYED = len(encoded(*range(8)))
LIVE = STREAM[REPLAYED:]


@pytest.fixture
def second_run(tmp_path):
    write_checkpoint(tmp_path, job(), {(0, *CHANNEL): STREAM[:REPLAYED]})
    _, source, sink = start(tmp_path)
    with source, sink:
        yield source, sink


def next_restore(directory):
    return [number for _, _, number in records_restored(directory, job())[0]]


def processed_by(decoder, buffers):
    return [record.value[0] for buffer in buffers for record in decoder.feed(*buffer)]


@pytest.mark.parametrize("steps", [("receiver", "sender"), ("sender", "receiver")])
@pytest.mark.parametrize("taken", [0, 1, 3, 99])
def test_a_replays_rest_comes_after_the_decoder_and_before_all_that_is_live(tmp_path, second_run, taken, steps):
    source, sink = second_run
    decoder = Decoder([GATE])
    with Replay(sink.spill, buffer_size=31) as replay:
        done = processed_by(decoder, [buffer for _, buffer in zip(range(taken), replay, strict=False)])
        queue = [(CHANNEL, bytearray(LIVE[:30])), (CHANNEL, LIVE[30:61])]
        part = sink.begin(2, replay=replay, decoder=decoder, queued=queue, waiting=[(CHANNEL, LIVE[61:90])])
        queue[0][1][:] = bytes(30)
        processed_by(decoder, replay)  # the engine goes on
    sink.close()
    part.arrived(CHANNEL, LIVE[90:125])
    part.arrived(CHANNEL, memoryview(LIVE)[125:151])
    output = source.begin(2)
    output.unsent("sink", 0, LIVE[151:200])
    output.unsent("sink", 0, LIVE[200:])
    assert [{"receiver": part, "sender": output}[step].finish() for step in steps] == [False, True]
    assert done + next_restore(tmp_path) == list(range(20))


class Inbox:
    def __init__(self, room):
        self.room, self.queue, self.full = room, [], threading.Event()

    def wait_for_room(self, channel, timeout):
        if len(self.queue) < self.room:
            return True
        self.full.set()
        return threading.Event().wait(min(timeout, 0.001))

    def accept(self, channel, data):
        self.queue.append((channel, data))


@pytest.mark.parametrize("room", [3, 99])
def test_a_drainers_rest_comes_after_the_queue_and_before_what_waits(tmp_path, second_run, room):
    source, sink = second_run
    decoder, inbox = Decoder([GATE]), Inbox(room)
    with Drainer(sink.spill, inbox, buffer_size=31, on_end=lambda _: inbox.full.set()) as drainer:
        inbox.full.wait()
        done = processed_by(decoder, inbox.queue[:1])
        assert decoder.held
        handed = {"queued": lambda: inbox.queue[1:], "waiting": lambda: [(CHANNEL, LIVE[:50])]}
        part = sink.begin(2, replay=drainer, decoder=decoder, **handed)
    part.arrived(CHANNEL, LIVE[50:101])
    part.finish()
    with source.begin(2) as output:
        output.unsent("sink", 0, LIVE[101:])
        assert output.finish()
    assert done + next_restore(tmp_path) == list(range(20))


@pytest.mark.parametrize("handed", [{}, {"queued": []}, {"queued": list, "waiting": []}])
def test_a_drainers_queues_cannot_be_read_while_it_delivers(second_run, handed):
    _, sink = second_run
    with Drainer(sink.spill, Inbox(1)) as drainer, pytest.raises(UsageError, match="must be functions"):
        sink.begin(2, replay=drainer, **handed)


def test_a_checkpoint_never_sees_a_channel_halfway_through_its_switch_to_live_data(tmp_path, second_run):
    halfway, looked = threading.Event(), threading.Event()
    waiting = [(CHANNEL, LIVE)]

    class Switching(Inbox):
        def channel_replayed(self, channel):
            self.queue += waiting
            halfway.set()
            assert not looked.wait(0.1)
            waiting.clear()

    source, sink = second_run
    with Drainer(sink.spill, inbox := Switching(99)) as drainer:
        halfway.wait()
        part = sink.begin(2, replay=drainer, queued=lambda: inbox.queue, waiting=lambda: looked.set() or waiting)
    assert [part.finish(), *take(2, source)] == [False, True]
    assert next_restore(tmp_path) == list(range(20))


@pytest.mark.parametrize("moment", range(6))
def test_live_buffers_that_are_let_in_at_the_drainers_end_are_stored_once(tmp_path, second_run, moment):
    replayed, may_move, moved = threading.Event(), threading.Event(), threading.Event()
    inbox, waiting, moments = Inbox(99), [(CHANNEL, LIVE)], count()

    def on_end(_):
        replayed.set()
        may_move.wait(10)
        inbox.queue.append(waiting.pop())
        moved.set()

    def let_it_move():
        if next(moments) == moment:
            may_move.set()
            moved.wait()

    def copy_of(buffers):
        let_it_move()
        yield from list(buffers)
        let_it_move()

    source, sink = second_run
    with Drainer(sink.spill, inbox, on_end=on_end) as drainer:
        replayed.wait()
        part = sink.begin(2, replay=drainer, queued=partial(copy_of, inbox.queue), waiting=partial(copy_of, waiting))
    assert [part.finish(), *take(2, source)] == [False, True]
    assert next_restore(tmp_path) == list(range(20))


@pytest.mark.parametrize("room", [2, 99])
def test_an_async_drainer_gives_its_own_queues(tmp_path, second_run, room):
    source, sink = second_run
    decoder = Decoder([GATE])

    async def consume():
        queue = asyncio.Queue(room)
        async with AsyncDrainer(sink.spill, queue, buffer_size=31) as drainer:
            done = processed_by(decoder, [await queue.get()])
            while queue.qsize() < 2:
                await asyncio.sleep(0)
            with pytest.raises(UsageError, match="reads its own queues"):
                sink.begin(2, replay=drainer, queued=[])
            part = sink.begin(2, replay=drainer, decoder=decoder, waiting=[(CHANNEL, LIVE[:50])])
        part.arrived(CHANNEL, LIVE[50:])
        await asyncio.to_thread(part.finish)
        return done

    done = asyncio.run(consume())
    assert take(2, source) == [True]
    assert done + next_restore(tmp_path) == list(range(20))


def test_replays_by_channel_must_have_each_channel_once(tmp_path):
    write_checkpoint(tmp_path, job(sources=2), {(0, 0, 0): encoded(0, 1), (0, 0, 1): encoded(2, 3)})
    _, *sources, sink = start(tmp_path, job(sources=2))
    take(2, *sources)
    decoders = [Decoder([GATE]), Decoder([GATE])]
    first, second = (Replay(sink.spill, channels=[(0, n)], buffer_size=30) for n in range(2))
    with first, second, Replay(sink.spill) as whole:
        assert processed_by(decoders[1], [next(second)]) == [2]
        with pytest.raises(UsageError, match="0 of the replays have gate 0, channel 0"):
            sink.begin(2, replay=second)
        with pytest.raises(UsageError, match="2 of the replays have gate 0, channel 1"):
            sink.begin(2, replay=[second, whole])
        with pytest.raises(UsageError, match="two of the decoders"):
            sink.begin(2, replay=[second, first], decoder=decoders * 2)
        assert sink.begin(2, replay=[second, first], decoder=decoders).finish()
    assert records_restored(tmp_path, job(sources=2)) == [[(0, 0, 0), (0, 0, 1), (0, 1, 3)]]


@pytest.mark.parametrize("handed", [{}, {"replay": []}])
def test_a_forgotten_replay_is_refused(tmp_path, second_run, handed):
    source, sink = second_run
    with pytest.raises(UsageError, match="has no replay of its spill"):
        sink.begin(2, **handed)
    assert numbers_in(sink) == list(range(8))
    assert [sink.begin(2, replay="done", queued=[(CHANNEL, LIVE)]).finish(), *take(2, source)] == [False, True]
    assert next_restore(tmp_path) == list(range(8, 20))


def test_a_replay_of_another_spill_is_stored_but_does_not_stand_for_the_subtasks_own(tmp_path, second_run):
    source, sink = second_run
    with SpillingNoFilteringHandler(tmp_path / "other", gates=[GATE]) as handler:
        handler.recover(ChannelInfo(*CHANNEL), LIVE)
        other = handler.finish()
    with other, Replay(other) as foreign, Replay(sink.spill) as own:
        with pytest.raises(UsageError, match="has no replay of its spill"):
            sink.begin(2, replay=foreign)
        assert [sink.begin(2, replay=[own, foreign]).finish(), *take(2, source)] == [False, True]
    assert next_restore(tmp_path) == list(range(20))


def test_a_drainer_of_another_spill_or_of_some_channels_is_refused(tmp_path, second_run):
    async def begin(spill, start, cause):
        async with AsyncDrainer(spill, asyncio.Queue(), start=start) as drainer:
            with pytest.raises(UsageError, match=cause):
                sink.begin(2, replay=drainer)
        with Drainer(spill, Engine(), start=start) as drainer, pytest.raises(UsageError, match=cause):
            sink.begin(2, replay=drainer, queued=list)

    _, sink = second_run
    with write(tmp_path / "other", [(*CHANNEL, LIVE)]) as other, Replay(sink.spill, channels=[]) as of_none:
        asyncio.run(begin(other, None, "has no replay of its spill"))
        asyncio.run(begin(sink.spill, of_none.position, "0 of the replays have gate 0"))


def test_a_decoder_of_ones_own_gives_its_held_bytes(tmp_path):
    _, source, sink = start(tmp_path)
    take(1, source)
    assert sink.begin(1, decoder={CHANNEL: STREAM[:9]}, queued=lambda: iter([(CHANNEL, STREAM[9:])])).finish()
    assert next_restore(tmp_path) == list(range(20))


def test_a_finished_and_closed_replay_adds_nothing(tmp_path, second_run):
    source, sink = second_run
    with Replay(sink.spill) as replay:
        list(replay)
    assert [sink.begin(2, replay=replay).finish(), *take(2, source)] == [False, True]
    assert latest(tmp_path).bytes == 0


def test_what_comes_after_a_channels_barrier_is_left_out(tmp_path):
    _, *sources, sink = start(tmp_path, job(sources=2))
    take(1, *sources)
    part = sink.begin(1)
    part.arrived((0, 0), encoded(0))
    assert not part.barrier((0, 0))
    part.arrived((0, 0), encoded(1))
    part.arrived([0, 0], encoded(2))
    part.arrived((0, 1), encoded(3))
    assert part.barrier((0, 1))
    assert part.finish()
    part.arrived((0, 1), encoded(4))
    assert records_restored(tmp_path, job(sources=2)) == [[(0, 0, 0), (0, 1, 3)]]


def test_a_forward_gate_has_one_barrier(tmp_path):
    *_, sink = start(tmp_path, job(2, 2, Gate(GATE.type, partitioner="forward")))
    assert sink.begin(1).barrier((0, 1))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda part: (part.barrier((0, 0)), part.finish()), UsageError, "without the barrier of gate 0, channel 1"),
        (lambda part: (part.barrier((0, 0)), part.barrier((0, 0))), UsageError, "already has the barrier"),
        (lambda part: part.arrived((0, 2), b"x"), UsageError, "subtask 0 of sink has no gate 0 with a channel 2"),
        (lambda part: part.arrived((1, 0), b"x"), UsageError, "has no gate 1"),
        (lambda part: part.arrived("gate", b"x"), UsageError, "a channel is"),
        (lambda part: part.arrived((0, 0), "text"), TypeError, "bytes-like"),
        (lambda part: part.unsent("sink", 0, b"x"), UsageError, "sink does not feed sink"),
        (lambda part: part.unsent("sunk", 0, b"x"), UsageError, "no operator 'sunk', only sink, source"),
        (lambda part: part.unsent("sink", 1, b"x"), UsageError, "must be from 0 to 0"),
        (lambda part: part.close(), None, None),
    ],
)
def test_a_mistake_abandons_the_checkpoint_and_frees_its_disk(tmp_path, mistake, error, message):
    run, first, second, sink = start(tmp_path, job(sources=2))
    take(1, first, second, sink)
    take(2, first)
    late, part = second.begin(2), sink.begin(2)
    if error:
        with pytest.raises(error, match=message):
            mistake(part)
    else:
        mistake(part)
    with pytest.raises(UsageError, match="subtask 0 of sink in checkpoint 2 takes no more calls"):
        part.finish()
    assert not late.finish()
    assert run.latest().id == 1
    assert os.listdir(tmp_path / "run-1/unfinished-2") == ["abandoned"]
    assert take(3, first, second, sink)[-1]
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-3"]


def test_a_dropped_part_abandons_its_checkpoint(tmp_path, caplog):
    _, source, sink = start(tmp_path)
    sink.begin(1)
    gc.collect()
    assert "subtask 0 of sink in checkpoint 1 was dropped before finish()" in caplog.text
    assert take(1, source) == [False]
    assert os.listdir(tmp_path / "run-1/unfinished-1") == ["abandoned"]


def test_a_sender_of_two_gates_names_the_gate(tmp_path):
    operators = {"source": Operator(1), "sink": Operator(1, [("source", GATE), ("source", GATE)])}
    _, source, _ = start(tmp_path, operators)
    with pytest.raises(UsageError, match=r"feeds the gates \[0, 1\] of sink"):
        source.begin(1).unsent("sink", 0, encoded(1))
    with pytest.raises(UsageError, match="does not feed gate 2 of sink"):
        source.begin(2).unsent("sink", 0, encoded(1), gate=2)


@pytest.mark.parametrize(
    ("received", "unsent", "error", "message"),
    [
        (
            STREAM[:30],
            b"",
            CorruptionError,
            "checkpoint 2 is abandoned: subtask 0 of sink, gate 0, channel 0, offset 22",
        ),
        (STREAM[:30], STREAM[30:-1], CorruptionError, "ends"),
        (b"", STREAM[30:], CorruptionError, "handed over once"),
        (STREAM[5:], b"", CorruptionError, "handed over once"),
        (Gate("long").encode(1), b"", MismatchError, "offset 0 of the channel"),
        (STREAM, Gate("long").encode(1), MismatchError, f"offset {len(STREAM)} of the channel"),
    ],
    ids=range(6),
)
def test_a_channel_of_no_whole_records_never_replaces_a_sound_checkpoint(tmp_path, received, unsent, error, message):
    run, source, sink = start(tmp_path)
    take(1, source, sink)
    with source.begin(2) as output:
        output.unsent("sink", 0, unsent)
        output.finish()
    with pytest.raises(error, match=message):
        sink.begin(2, queued=[(CHANNEL, received)]).finish()
    assert run.latest().id == 1
    assert not list(tmp_path.glob("run-1/unfinished-2/part-*"))


@pytest.mark.parametrize("side", ["arrived", "unsent"])
@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ((STREAM, encoded(1) + Gate("long").encode(1)), "channel 1, offset 22 "),
        ((STREAM[:30], STREAM[30:]), "channel [01], offset"),
    ],
    ids=["after a sound one", "one does not complete another"],
)
def test_each_channel_is_checked_on_its_own(tmp_path, side, channels, message):
    run, *sources, sink = start(tmp_path, job(sources=2))
    parts = [subtask.begin(1) for subtask in (*sources, sink)]
    for number, data in enumerate(channels):
        parts[2].arrived((0, number), data) if side == "arrived" else parts[number].unsent("sink", 0, data)
    with pytest.raises((CorruptionError, MismatchError), match=message):
        for part in parts:
            part.finish()
    assert run.latest() is None


@pytest.mark.parametrize("side", ["arrived", "unsent"])
def test_a_record_on_its_way_to_the_wrong_subtask_is_refused(tmp_path, side):
    stray = next(n for n in range(9) if GATE.owner((n, ""), 2) == 1)
    run, source, sink, other = start(tmp_path, job(sinks=2))
    parts = source.begin(1), sink.begin(1), other.begin(1)
    parts[1].arrived(CHANNEL, encoded(stray)) if side == "arrived" else parts[0].unsent("sink", 0, encoded(stray))
    with pytest.raises(MismatchError, match="key group"):
        for part in parts:
            part.finish()
    assert run.latest() is None


@pytest.mark.parametrize(
    "state",
    [None, b"", b"\xff{", 0, "", "zoë \ud800", 2**80, [1.5, None, True, float("inf")], {"a": {"1": []}}, Counter("ab")],
    ids=ascii,
)
def test_a_state_comes_back_as_it_was(tmp_path, state):
    run, source, sink = start(tmp_path)
    source.begin(1, state=state).finish()
    take(1, sink)
    assert run.latest().states["source"] == [state] == start(tmp_path)[1].states


def test_nan_and_numpys_integers_are_json_enough(tmp_path):
    run, source, sink = start(tmp_path)
    source.begin(numpy.int64(1), state={"n": numpy.int32(7), "mean": float("nan")}).finish()
    take(1, sink)
    assert repr(run.latest().states["source"]) == "[{'n': 7, 'mean': nan}]"


@pytest.mark.parametrize(
    ("handed", "message"),
    [
        ({"state": {"a": [{60: 1}]}}, r"state\['a'\]\[0\] has the key 60, which JSON would change"),
        ({"state": {1: "a", "1": "b"}}, "has the key 1"),
        ({"state": {"a": (1, 2)}}, r"state\['a'\] is \(1, 2\), which JSON would give back as \[1, 2\]"),
        ({"state": [float("nan"), ()]}, r"state\[1\] is \(\)"),
        ({"state": "\ud83d\ude00"}, "which JSON would give back"),
        ({"state": {"a": b"bytes"}}, "is not JSON: it holds b'bytes'"),
        ({"state": {1, 2}}, "of the type set"),
        ({"markers": {"undo": {0: 5}}}, r"markers\['undo'\] has the key 0"),
        ({"markers": [{"tool": "undo"}]}, "is a dict from a name"),
        ({"replay": [(CHANNEL, b"x")]}, "is a Replay"),
        ({"decoder": b"held"}, "is a Decoder"),
        ({"queued": lambda: None}, r"queued\(\) returned None"),
    ],
    ids=range(12),
)
def test_what_would_not_come_back_is_refused_before_anything_begins(tmp_path, handed, message):
    _, source, sink = start(tmp_path)
    with pytest.raises(UsageError, match=message):
        sink.begin(1, **handed)
    assert take(1, source, sink) == [False, True]


def test_a_failed_decoder_has_no_checkpoint(tmp_path):
    _, _, sink = start(tmp_path)
    decoder = Decoder([GATE])
    with pytest.raises(CorruptionError):
        decoder.feed(CHANNEL, b"\xff" * 9)
    with pytest.raises(CorruptionError):
        sink.begin(1, decoder=decoder)


def test_a_large_replay_is_copied_only_at_the_finish_and_memory_stays_flat(tmp_path):
    buffer = GATE.encode((1, "x" * 30_000))
    _, *sources, sink = start(tmp_path, job(sources=20))
    take(1, *sources)
    tracemalloc.start()
    try:
        part = sink.begin(1)
        for number in range(2000):
            part.arrived((0, number % 20), buffer)
        assert part.finish()

        _, *sources, sink = start(tmp_path, job(sources=20))
        take(2, *sources)
        with sink, Replay(sink.spill) as replay:
            part = sink.begin(2, replay=replay)
        assert next(tmp_path.glob("run-2/unfinished-2/*.tmp")).stat().st_size < 100
        assert part.finish()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 24 << 20 < latest(tmp_path).bytes / 2
    assert not (tmp_path / "run-2/subtasks/0-0").exists()
    with start(tmp_path, job(sources=20))[-1] as sink:
        assert numbers_in(sink) == [1] * 2000


def test_a_record_may_be_larger_than_a_chunk(tmp_path):
    value = 7, "x" * 5_000_000
    write_checkpoint(tmp_path, job(), {(0, *CHANNEL): GATE.encode(value)})
    assert next_restore(tmp_path) == [7]


def test_the_engine_goes_on_while_a_part_finishes_on_another_thread(tmp_path, monkeypatch):
    _, source, sink = start(tmp_path)
    take(1, source)
    part = sink.begin(1)
    part.barrier(CHANNEL)
    syncing, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (syncing.set(), go_on.wait()))
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(part.finish)
        syncing.wait()
        part.arrived(CHANNEL, encoded(1))
        later = sink.begin(2)
        go_on.set()
        assert finishing.result()
    later.close()


def test_a_forked_child_can_neither_use_nor_abandon_its_parents_part(tmp_path):
    _, source, sink = start(tmp_path)
    part = sink.begin(1, queued=[(CHANNEL, encoded(1))])
    if not (child := os.fork()):
        refused = 0
        for call in (part.finish, lambda: source.begin(1)):
            try:
                call()
            except UsageError as error:
                refused += "forked child" in str(error)
        part.close()
        del part, call
        gc.collect()
        os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert [*take(1, source), part.finish()] == [False, True]
    assert next_restore(tmp_path) == [1]
