"""Objects that threads share either work, or refuse the second thread and move nothing."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.engines import Stalled
from support.spills import segments, write

from spill import Decoder, FetchedChannelState, Gate, Record, Replay, UsageError

BUFFERS = [(0, n % 2, n.to_bytes(2)) for n in range(1000)]


@pytest.fixture
def state(scratch):
    with write(scratch, BUFFERS) as state:
        yield state


@pytest.mark.parametrize("capacity", [1, 4])
def test_consumers_of_one_replay_share_its_buffers_in_order(state, capacity, eager_switches):
    with Replay(state, capacity=capacity) as replay, ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(lambda _: [data for _, data in replay], range(3)))
    assert all(share == sorted(share) for share in shares)
    assert sorted(data for share in shares for data in share) == [data for *_, data in BUFFERS]


def test_closing_a_replay_wakes_its_consumer(state, monkeypatch):
    with ThreadPoolExecutor(2) as pool, Stalled(monkeypatch) as disk:
        replay = Replay(state)
        disk.reached.wait()
        waiting = pool.submit(next, replay)
        while not replay._queue.ready._wakers:
            time.sleep(0)
        pool.submit(replay.close)
        with pytest.raises(UsageError, match="closed"):
            waiting.result()


def test_a_reader_refuses_a_second_thread_and_loses_nothing(state, monkeypatch):
    with state.reader() as reader, ThreadPoolExecutor(1) as pool, Stalled(monkeypatch) as disk:
        first = pool.submit(next, reader)
        disk.reached.wait()
        with pytest.raises(UsageError, match="one thread at a time"):
            next(reader)
        assert segments(reader.snapshot().reader()) == BUFFERS
        disk.go_on()
        assert first.result().read() == BUFFERS[0][2]
        assert segments(reader) == BUFFERS[1:]


@pytest.fixture
def segment(state, monkeypatch):
    """The first segment, with its body still to be fetched from the disk."""
    monkeypatch.setattr("spill.store.blocks.BLOCK_SIZE", 12)
    with FetchedChannelState.from_files(state.files) as bare, bare.reader() as reader:
        yield next(reader)


@pytest.mark.parametrize("call", [lambda segment: segment.read(1), lambda segment: segment.readinto(bytearray(1))])
def test_a_segment_refuses_a_second_thread(segment, call, monkeypatch):
    with ThreadPoolExecutor(1) as pool, Stalled(monkeypatch) as disk:
        first = pool.submit(segment.read)
        disk.reached.wait()
        with pytest.raises(UsageError, match="one thread at a time"):
            call(segment)
    assert (first.result(), segment.remaining) == (BUFFERS[0][2], 0)


def test_a_read_gives_nothing_once_another_thread_has_closed_its_reader(segment, tmp_path, monkeypatch):
    (tmp_path / "other").write_bytes(b"x" * 100)
    with ThreadPoolExecutor(1) as pool, Stalled(monkeypatch) as disk:
        reading = pool.submit(segment.read)
        disk.reached.wait()
        segment._cursor.close()
        with open(tmp_path / "other"), pytest.raises(UsageError, match="stale"):  # it gets the freed descriptor
            disk.go_on()
            reading.result()


def test_a_checkpoint_refuses_a_second_thread_and_loses_nothing(state, monkeypatch):
    with Replay(state) as replay:
        rest = replay.checkpoint()
    with rest, ThreadPoolExecutor(1) as pool, Stalled(monkeypatch) as disk:
        first = pool.submit(next, rest)
        disk.reached.wait()
        with pytest.raises(UsageError, match="one thread at a time"):
            next(rest)
        disk.go_on()
        assert [(*channel, data) for channel, data in [first.result(), *rest]] == BUFFERS


def test_threads_share_a_gate_and_a_decoder(eager_switches):
    def feed(channel):
        start.wait()
        pieces = [gate.encode((n, {"k": channel})) for n in range(2000)]
        return [
            record for piece in pieces for part in (piece[:7], piece[7:]) for record in decoder.feed((0, channel), part)
        ]

    gate, start = Gate("tuple<long,map<string,int>>"), threading.Barrier(3)
    decoder = Decoder([gate])
    with ThreadPoolExecutor(3) as pool:
        for channel, got in enumerate(pool.map(feed, range(3))):
            assert got == [Record(0, channel, None, (n, {"k": channel})) for n in range(2000)]
