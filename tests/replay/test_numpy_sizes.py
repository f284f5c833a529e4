"""NumPy's integers count as integers in reading a spill, and never reach a position."""

import json

import numpy as np
import pytest
from support.engines import Engine
from support.spills import joined, segments, write

from spill import Drainer, Replay

pytestmark = pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int64, np.uint64])
DATA = bytes(range(250)) * 2


@pytest.fixture
def state(scratch):
    with write(scratch, [(0, 0, DATA), (0, 1, DATA)]) as state:
        yield state


def test_a_readers_channels_and_read_sizes(state, kind):
    with state.reader(channels=[(kind(0), kind(1))]) as reader:
        segment = next(reader)
        assert segment.read(kind(100)) + segment.read(kind(100)) == DATA[:200]
        assert type(segment.remaining) is int
        segment.commit()
        with reader.snapshot() as snapshot:
            saved = json.dumps(snapshot.position)
    assert segments(state.reader(start=json.loads(saved))) == [(0, 1, DATA[200:])]


def test_a_replays_sizes_and_held_channels(state, kind):
    with Replay(state, buffer_size=kind(100), capacity=kind(2)) as replay:
        assert next(replay) == ((0, 0), DATA[:100])
        saved = json.dumps(replay.position)
        with replay.checkpoint({(kind(0), kind(0)): DATA[:100]}) as rest:
            buffers = list(rest)
    assert joined(buffers) == {(0, 0): DATA, (0, 1): DATA}
    assert {type(number) for channel, _ in buffers for number in channel} == {int}
    assert segments(state.reader(start=json.loads(saved))) == [(0, 0, DATA[100:]), (0, 1, DATA)]


def test_a_drainers_buffer_size_and_timeout(state, kind):
    engine = Engine()
    with Drainer(state, engine, buffer_size=kind(100), on_end=engine.end) as drainer:
        assert not drainer.wait(kind(0))
        buffers = list(engine)
        assert drainer.wait(kind(100))
    assert joined(buffers) == {(0, 0): DATA, (0, 1): DATA}
    assert {len(data) for _, data in buffers} == {100}
