"""Compressed spills large enough for a second thread to help."""

import _thread
import gc
import os
import random
import subprocess
import sys
from itertools import count

import pytest
import zstandard
from support import twin
from support.handlers import LONGS
from support.interrupting import points
from support.spills import by_channel, fan_out, joined, write
from support.sweeps import strides

from spill import FetchedChannelState, Rescale, SpillingNoFilteringHandler, UsageError
from spill.store import compression

DATA = bytes(random.Random(1).choices(b"abcd", k=900_000)) * 10
BUFFERS = [(0, start % 3, DATA[start : start + 700_001]) for start in range(0, len(DATA), 700_001)]


def compressors():
    return sum(frame.f_code.co_filename == compression.__file__ for frame in sys._current_frames().values())


def wait_for_compressors(count):
    while compressors() != count:
        os.sched_yield()


def unpacked(file):
    return zstandard.ZstdDecompressor().stream_reader(file.read_bytes(), read_across_frames=True).read()


def test_frames_land_in_order_across_files(scratch, eager_switches):
    with write(scratch, BUFFERS, max_file_size=2_500_000, compression="zstd") as state:
        assert list(map(unpacked, state.files)) == twin.write_segments(BUFFERS, max_file_size=2_500_000)
        assert by_channel(state) == joined(((gate, channel), data) for gate, channel, data in BUFFERS)


@pytest.mark.parametrize("subtasks", [3, 100])
def test_each_frame_of_a_fan_out_goes_to_its_own_spill(scratch, subtasks):
    buffers = [(0, channel, 0, LONGS.encode_batch(range(400_000))) for channel in range(2)]
    rescale = Rescale(1, subtasks)
    assert fan_out(scratch, [LONGS], rescale, buffers, compression="zstd") == fan_out(
        scratch, [LONGS], rescale, buffers
    )


@pytest.mark.parametrize("end", ["finish", "close", "drop"])
def test_neither_the_thread_nor_a_file_outlives_the_handler(scratch, end):
    wait_for_compressors(0)
    handler = SpillingNoFilteringHandler(scratch, compression="zstd")
    handler.recover((0, 0), DATA)
    wait_for_compressors(1)
    if end == "finish":
        handler.finish().close()
    elif end == "close":
        handler.close()
    else:
        del handler
        gc.collect()
    wait_for_compressors(0)
    assert not scratch.exists()


def test_the_caller_compresses_alone_if_no_thread_can_start(scratch, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    assert by_channel(write(scratch, [(0, 0, DATA)], compression="zstd")) == {(0, 0): DATA}


@pytest.mark.parametrize("failing", [1, 2, 8])
def test_a_block_that_cannot_be_compressed_fails_the_spill(scratch, monkeypatch, failing):
    numbers = count()

    def compress(plain):
        if next(numbers) == failing:
            raise MemoryError
        return zstandard.compress(plain, 1)

    monkeypatch.setattr(compression, "_compressors", lambda: lambda: compress)
    with SpillingNoFilteringHandler(scratch, compression="zstd") as handler:
        with pytest.raises(MemoryError):
            [handler.recover((0, 0), DATA), handler.finish()]
        with pytest.raises(UsageError, match="it failed"):
            handler.finish()
    assert not scratch.exists()


@strides(7)
def test_an_interrupt_leaves_all_or_nothing(scratch, stride):
    data = bytes(6 << 20)
    for point in points(37 * stride):
        with SpillingNoFilteringHandler(scratch, compression="zstd") as handler:
            if not point.run(handler.recover, (0, 0), data)[0] and (state := point.run(handler.finish)[1]):
                assert by_channel(state) == {(0, 0): data}
        assert not scratch.exists()
    wait_for_compressors(0)


@pytest.mark.parametrize(("early", "late"), [(9, 0), (0, 9), (9, 9)])
def test_an_owner_can_write_and_finish_while_the_interpreter_shuts_down(tmp_path, early, late):
    script = """if True:
        import os, sys, spill

        class Owner:
            def __del__(self):
                self.handler.recover((0, 0), self.late)
                self.handler.finish().close()

        owner = Owner()
        owner.handler = spill.SpillingNoFilteringHandler(sys.argv[1], durable=True, compression="zstd")
        early, owner.late = (os.urandom(int(size) << 20).hex().encode() for size in sys.argv[2:])
        owner.handler.recover((0, 0), early)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path, str(early), str(late)], check=True, timeout=120)
    assert len(by_channel(FetchedChannelState.open(tmp_path))[0, 0]) == (early + late) << 21


def test_a_block_that_the_thread_will_never_finish_is_compressed_again_at_shutdown(monkeypatch):
    queue, frames = compression.CompressionQueue(depth=3), []
    monkeypatch.setattr(_thread, "start_new_thread", lambda *_: None)
    queue.append(bytearray(DATA), len(DATA), lambda _, frame: frames.append(frame))
    queue._offered.get()._taken.acquire()
    monkeypatch.setattr(sys, "is_finalizing", lambda: True)
    queue.drain()
    assert list(map(zstandard.decompress, frames)) == [DATA]


def test_a_forked_child_exits_without_the_thread_and_leaves_the_files_alone(scratch):
    script = """if True:
        import os, sys, spill
        with spill.SpillingNoFilteringHandler(sys.argv[1], durable=True, compression="zstd") as handler:
            handler.recover((0, 0), b"a" * 9_000_000)
            if not (child := os.fork()):
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            handler.finish().close()
    """
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, scratch], check=True)
    assert by_channel(FetchedChannelState.open(scratch)) == {(0, 0): b"a" * 9_000_000}
