"""A replay cuts many buffers from a block at once. They and their positions are those of a reader."""

import random

import pytest
from support.handlers import filtering
from support.spills import KINDS_OF_SPILL, spill_of_kind
from support.sweeps import sampled
from support.twin.segments import BLOCK_SIZE, HEADER

from spill import CorruptionError, FetchedChannelState, Gate, Replay

DICE = random.Random(1)
# The first segment ends so that in a bare file the second's header lies across two reads.
SIZES = [BLOCK_SIZE - HEADER.size - 5, 1, 4096, 4097, 3 * BLOCK_SIZE, *(DICE.randrange(1, 30_000) for _ in range(150))]
BUFFERS = [(number % 2, number % 3, DICE.randbytes(size)) for number, size in enumerate(SIZES)]


def as_read(state, size, channels=None):
    with state.reader(channels=channels) as reader:
        for segment in reader:
            while data := segment.read(size):
                reader.commit()
                with reader.snapshot() as snapshot:
                    yield segment.channel, data, snapshot.position


def as_replayed(state, size, **options):
    with Replay(state, buffer_size=size, **options) as replay:
        return [(channel, data, replay.position) for channel, data in replay]


@pytest.mark.parametrize("kind", sampled(KINDS_OF_SPILL, every=3))
@pytest.mark.parametrize(("size", "capacity"), [(4096, 64), (4096, 3), (1000, 5000), (3 << 20, 2), (2**64, 2**64)])
@pytest.mark.parametrize("channels", [None, [(0, 1), (1, 0)]])
def test_buffers_and_positions_are_a_readers(scratch, kind, size, capacity, channels):
    with spill_of_kind(kind, scratch, BUFFERS, max_file_size=5_000_000) as state:
        assert as_replayed(state, size, capacity=capacity, channels=channels) == list(as_read(state, size, channels))


@pytest.mark.parametrize("size", [4096, 100_000, 3 << 20])
def test_a_record_that_spans_blocks(scratch, size):
    gate = Gate("bytes", key="*")
    with filtering(scratch, gate) as handler:
        for _, channel, data in BUFFERS:
            handler.recover((0, channel), gate.encode(data), 0)
        with handler.finish() as state:
            assert as_replayed(state, size) == list(as_read(state, size))


@pytest.mark.parametrize("header", [(-1, 0, 1), (0, -1, 1), (0, 0, 0), (0, 0, -1), (0, 0, 2)])
def test_a_bad_header_is_raised_after_the_buffers_before_it(tmp_path, header):
    (tmp_path / "bare").write_bytes(
        HEADER.pack(0, 0, 2) + b"ab" + HEADER.pack(0, 1, 1) + b"c" + HEADER.pack(*header) + b"d"
    )
    with FetchedChannelState.from_files([tmp_path / "bare"]) as state, Replay(state) as replay:
        assert [next(replay), next(replay)] == [((0, 0), b"ab"), ((0, 1), b"c")]
        with pytest.raises(CorruptionError, match="27"):
            next(replay)
