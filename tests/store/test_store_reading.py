"""The reader, its commits, snapshots and saved positions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twin
from support.spills import by_channel, segments, write

from spill import ChannelInfo, FetchedChannelState, UnsupportedError, UsageError

BUFFERS = [(0, 0, b"abcdef"), (0, 1, b"gh"), (1, 0, b"ijk"), (0, 0, b"l")]


@pytest.fixture
def state(tmp_path):
    with write(tmp_path / "spill", BUFFERS, max_file_size=30) as state:
        yield state


@pytest.fixture
def reader(state):
    with state.reader() as reader:
        yield reader


def position_of(reader):
    with reader.snapshot() as snapshot:
        return json.loads(json.dumps(snapshot.position))


def test_a_body_can_be_read_in_parts(reader):
    segment, target = next(reader), bytearray(9)
    assert (segment.channel, segment.length) == (ChannelInfo(gate=0, channel=0), 6)
    assert (segment.read(0), segment.read(2), segment.readinto(bytearray())) == (b"", b"ab", 0)
    assert (segment.readinto(np.zeros(1, np.uint16)), segment.remaining) == (2, 2)
    assert (segment.readinto(target), target[:3]) == (2, b"ef\0")
    assert (segment.read(), segment.read(5), segment.readinto(target)) == (b"", b"", 0)


@pytest.mark.parametrize("size", [1.0, float("nan")])
def test_a_size_that_is_no_integer_reads_nothing(reader, size):
    segment = next(reader)
    with pytest.raises(TypeError):
        segment.read(size)
    assert segment.read() == b"abcdef"


def test_an_untouched_body_can_be_passed_over(reader):
    assert [segment.length for segment in reader] == [6, 2, 3, 1]
    assert list(reader) == []


def test_moving_on_from_a_half_read_body_is_refused_and_loses_nothing(reader):
    segment = next(reader)
    segment.read(2)
    with pytest.raises(UsageError, match="gate 0, channel 0 is half read: 4 bytes remain"):
        next(reader)
    assert segment.read() == b"cdef"
    assert segments(reader) == BUFFERS[1:]


@pytest.mark.parametrize("move", [next, list, lambda reader: reader.close()])
@pytest.mark.parametrize("use", [lambda s: s.read(), lambda s: s.readinto(bytearray(1)), lambda s: s.commit()])
def test_a_stale_segment_is_refused(reader, move, use):
    segment = next(reader)
    move(reader)
    with pytest.raises(UsageError, match="stale"):
        use(segment)


@pytest.mark.parametrize("use", [next, lambda reader: reader.commit(), lambda reader: reader.snapshot()])
def test_a_closed_reader_is_refused(reader, use):
    reader.close()
    with pytest.raises(UsageError, match="closed"):
        use(reader)


def test_a_snapshot_ignores_what_was_read_but_not_committed(reader):
    next(reader).read()
    assert segments(reader.snapshot().reader()) == BUFFERS


def test_a_snapshot_inside_a_body_stays_put_while_the_reader_goes_on(reader):
    segment = next(reader)
    segment.read(4)
    segment.commit()
    snapshot = reader.snapshot()
    segment.read()
    segment.commit()
    with snapshot.reader() as rest:
        assert next(rest).length == 2
        rest.commit()
        assert segments(rest.snapshot().reader()) == [(0, 0, b"ef"), *BUFFERS[1:]]


@pytest.mark.parametrize("use", [lambda snapshot: snapshot.reader().close(), lambda snapshot: snapshot.close()])
def test_a_snapshot_gives_no_reader_once_read_or_closed(reader, use):
    snapshot = reader.snapshot()
    use(snapshot)
    with pytest.raises(UsageError, match="already read or closed"):
        snapshot.reader()


@given(st.lists(st.tuples(st.just(0), st.integers(0, 2), st.binary(max_size=9)), max_size=8), st.data())
def test_every_commit_resumes_with_exactly_the_unread_bytes(tmp_path, buffers, data):
    def flat(bodies):
        return [(channel, byte) for _, channel, body in bodies for byte in body]

    read = []
    with write(tmp_path, buffers, max_file_size=data.draw(st.integers(1, 60))) as state, state.reader() as reader:
        for segment in reader:
            while segment.remaining:
                read.append((*segment.channel, segment.read(data.draw(st.integers(1, 9)))))
                segment.commit()
                assert flat(read + segments(reader.snapshot().reader())) == flat(buffers)
                assert flat(read + segments(state.reader(start=position_of(reader)))) == flat(buffers)
    assert flat(read) == flat(buffers)


def test_a_reader_of_some_channels_skips_the_others_and_so_do_its_resume_points(state):
    assert segments(state.reader(channels=[])) == []
    with state.reader(channels=[ChannelInfo(0, 0), (1, 0), (9, 9)]) as reader:
        next(reader).read(5)
        reader.commit()
        position = position_of(reader)
        assert segments(reader.snapshot().reader()) == [(0, 0, b"f"), *BUFFERS[2:]]
    assert segments(state.reader(start=position)) == [(0, 0, b"f"), *BUFFERS[2:]]
    assert segments(state.reader(start=position, channels=[(1, 0)])) == [BUFFERS[2]]
    with pytest.raises(UsageError, match="other channels"):
        state.reader(start=position, channels=[(0, 1)])


def test_one_channel_is_no_collection_of_channels(state):
    with pytest.raises(UsageError, match="collection of ChannelInfo"):
        state.reader(channels=ChannelInfo(0, 0))


def test_a_position_from_another_spill_is_refused(reader, tmp_path):
    with write(tmp_path / "other", BUFFERS[1:]) as other, pytest.raises(UsageError, match="another spill"):
        other.reader(start=position_of(reader))


def test_a_changed_position_is_refused(state, reader):
    with pytest.raises(UsageError, match="changed"):
        state.reader(start=position_of(reader) | {"offset": 18})
    with pytest.raises(UnsupportedError, match="version 2"):
        state.reader(start=position_of(reader) | {"version": 2})


@pytest.mark.parametrize("position", [{}, {"version": 1}, "text", 0, [1]])
def test_what_is_no_position_is_refused(state, position):
    with pytest.raises(UsageError, match="is no position"):
        state.reader(start=position)


def test_bare_files_are_read_in_the_given_order_and_never_deleted(tmp_path):
    paths = [tmp_path / "b", tmp_path / "a"]
    for path, content in zip(paths, twin.write_segments(BUFFERS, 30), strict=True):
        path.write_bytes(content)
    state = FetchedChannelState.from_files(paths)
    assert state.channels == [(0, 0), (0, 1), (1, 0)]
    with pytest.raises(UsageError, match="never deleted"):
        state.discard()
    assert by_channel(state) == {(0, 0): b"abcdefl", (0, 1): b"gh", (1, 0): b"ijk"}
    assert all(path.exists() for path in paths)
