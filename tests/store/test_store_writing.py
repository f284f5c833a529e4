"""What the verbatim handler puts on the disk."""

import array
import ctypes
import json
import mmap
import os

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from support import twin
from support.spills import by_channel, segments, write
from support.twin.segments import BLOCK_SIZE

from spill import ChannelInfo, FetchedChannelState, Gate, QuotaError, SpillingNoFilteringHandler, UsageError

gates_and_channels = st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 2**31 - 1]))


def assert_written_like_the_twin(directory, buffers, **options):
    expected = twin.write_segments(buffers, **options)
    with write(directory, buffers, **options) as state:
        assert [path.read_bytes() for path in state.files] == expected
        assert segments(state.reader()) == [each for file in expected for each in twin.parse_segments(file)]
        assert state.channels == sorted({(gate, channel) for gate, channel, data in buffers if data})


def test_neighbouring_buffers_of_a_channel_share_a_segment(tmp_path):
    with write(tmp_path, [(0, 1, b"ab"), (0, 1, b"c"), (2, 3, b"d")]):
        assert sorted(os.listdir(tmp_path)) == ["manifest.json", "spill-segment-0.bin"]
        assert (tmp_path / "spill-segment-0.bin").read_bytes() == bytes.fromhex(
            "00000000 00000001 00000003 616263 00000002 00000003 00000001 64"
        )


@given(st.lists(st.tuples(gates_and_channels, st.binary(max_size=30)), max_size=12), st.integers(1, 200))
def test_files_match_the_twin(tmp_path, buffers, max_file_size):
    assert_written_like_the_twin(tmp_path, [(*where, data) for where, data in buffers], max_file_size=max_file_size)


@pytest.mark.parametrize("room", [-1, 0, 1, 11, 12, 13, 14])
@pytest.mark.parametrize("next_channel", [0, 1])
def test_a_block_may_end_anywhere_around_a_header(tmp_path, room, next_channel):
    filling = (bytes(range(251)) * 4200)[: BLOCK_SIZE - 12 - room]
    assert_written_like_the_twin(tmp_path, [(0, 0, filling), (0, next_channel, b"0123456789" * 3), (0, 2, b"z")])


def test_a_buffer_larger_than_a_block_and_a_file_is_cut_into_segments(tmp_path):
    assert_written_like_the_twin(tmp_path, [(0, 0, bytes(range(251)) * 14_000)], max_file_size=BLOCK_SIZE + 1)


def test_a_buffer_too_long_for_a_segments_length_field_is_taken_whole(tmp_path):
    size = 2**31 + 1
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ) as zeros:  # pages that take no memory
        state = write(tmp_path, [(0, 0, zeros)], compression="zstd")
    with state, state.reader() as reader:
        assert sum(segment.length for segment in reader) == size


@pytest.mark.parametrize(("max_file_size", "sizes"), [(16, [16, 13]), (17, [29])])
def test_a_file_rotates_once_it_has_reached_its_size(tmp_path, max_file_size, sizes):
    with write(tmp_path, [(0, 0, b"abcd"), (0, 1, b"e")], max_file_size=max_file_size) as state:
        assert [path.stat().st_size for path in state.files] == sizes


def test_files_rotate_at_64_mib_by_default(tmp_path):
    with write(tmp_path, [(0, 0, bytes(BLOCK_SIZE - 12))] * 64 + [(0, 0, b"x")]) as state:
        assert [path.stat().st_size for path in state.files] == [64 << 20, 13]


@pytest.mark.parametrize("buffers", [[], [(0, 0, b""), (1, 1, b"")]])
def test_an_empty_spill_is_a_manifest_alone(tmp_path, buffers):
    with write(tmp_path, buffers) as state:
        assert os.listdir(tmp_path) == ["manifest.json"]
        assert (state.files, state.channels, segments(state.reader())) == ([], [], [])


def test_the_manifest_checksums_each_block_and_names_the_owner(tmp_path):
    owner = {"subtask": 1, "parallelism": 2, "max_parallelism": 8, "checkpoint_id": 7}
    with write(tmp_path, [(1, 3, b"abc")], gates=[None, Gate("Tuple2<Long, String>", key=1)], **owner) as state:
        manifest = json.loads((tmp_path / "manifest.json").read_bytes())
        checksum = xxhash.xxh3_64_hexdigest(state.files[0].read_bytes())
    assert manifest["files"] == [{"name": "spill-segment-0.bin", "blocks": [[15, 15, checksum]]}]
    assert owner.items() <= manifest.items()
    assert [(gate["gate"], gate["type"], gate["key"]) for gate in manifest["gates"]] == [(1, "tuple<long,string>", "1")]


def mapped(data):
    memory = mmap.mmap(-1, len(data))
    memory.write(data)
    return memory


@pytest.mark.parametrize(
    "wrap",
    [
        bytearray,
        memoryview,
        mapped,
        lambda data: memoryview(b"<" + data + b">")[1:-1],
        lambda data: array.array("i", data),
        lambda data: np.frombuffer(data, np.uint16).reshape(2, 2),
        lambda data: (ctypes.c_char * 8).from_buffer_copy(data),
    ],
)
def test_any_contiguous_bytes_like_object_is_a_buffer(tmp_path, wrap):
    assert by_channel(write(tmp_path, [(0, 0, wrap(b"abcdefgh"))])) == {(0, 0): b"abcdefgh"}


def test_the_caller_may_reuse_its_buffer_and_its_channel(tmp_path):
    channel, buffer = [0, 0], bytearray(b"ab")
    with SpillingNoFilteringHandler(tmp_path) as handler:
        handler.recover(channel, buffer)
        channel[1], buffer[:] = np.int64(1), b"longer"
        handler.recover(channel, buffer)
        assert by_channel(handler.finish()) == {(0, 0): b"ab", (0, 1): b"longer"}


@pytest.mark.parametrize(
    ("buffer", "error"), [("a", TypeError), (3, TypeError), (memoryview(b"abc")[::2], BufferError)]
)
def test_what_is_no_contiguous_buffer_is_refused(tmp_path, buffer, error):
    with pytest.raises(error):
        write(tmp_path, [(0, 0, buffer)])


@pytest.mark.parametrize("channel", [(-1, 0), (0, -1), (2**31, 0), (0, 2**64), (0.0, 1), (0,), 3, None, "01"])
def test_what_is_no_channel_is_refused(tmp_path, channel):
    with SpillingNoFilteringHandler(tmp_path) as handler, pytest.raises(UsageError, match="a channel is ChannelInfo"):
        handler.recover(channel, b"a")


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip"},
        {"max_file_size": 0},
        {"max_bytes": -1},
        {"max_bytes": 1.5},
        {"subtask": 2, "parallelism": 2},
        {"parallelism": 9, "max_parallelism": 8},
        {"checkpoint_id": "7"},
        {"gates": Gate("long")},
    ],
)
def test_a_bad_option_is_refused_before_anything_is_made(tmp_path, options):
    with pytest.raises(UsageError):
        SpillingNoFilteringHandler(tmp_path / "spill", **options)
    assert not os.listdir(tmp_path)


def test_max_bytes_may_be_reached_but_not_passed(tmp_path):
    assert by_channel(write(tmp_path, [(0, 0, b"ab"), (0, 0, b"c")], max_bytes=3)) == {(0, 0): b"abc"}
    with pytest.raises(QuotaError, match="max_bytes=3"):
        write(tmp_path, [(0, 0, b"ab"), (0, 0, b"cd")], max_bytes=3)


def test_two_old_subtasks_cannot_be_spilled_verbatim(tmp_path):
    with SpillingNoFilteringHandler(tmp_path) as handler:
        handler.recover(ChannelInfo(0, 0), b"a", old_subtask=0)
        with pytest.raises(UsageError, match="several old subtasks"):
            handler.recover(ChannelInfo(0, 0), b"b", old_subtask=1)


def test_leaving_without_finish_removes_what_was_written(tmp_path):
    with SpillingNoFilteringHandler(tmp_path / "spill") as handler:
        handler.recover(ChannelInfo(0, 0), bytes(2 * BLOCK_SIZE))
        assert sorted(os.listdir(tmp_path / "spill")) == ["manifest.json.tmp", "spill-segment-0.bin"]
    assert not os.listdir(tmp_path)
    with pytest.raises(UsageError, match="it is closed"):
        handler.finish()


def test_a_finished_handler_takes_no_more_calls_and_leaves_its_spill_alone(tmp_path):
    with SpillingNoFilteringHandler(tmp_path) as handler:
        handler.recover(ChannelInfo(0, 0), b"a")
        state = handler.finish()
        with pytest.raises(UsageError, match="it has finished"):
            handler.recover(ChannelInfo(0, 0), b"b")
        with pytest.raises(UsageError, match="it has finished"):
            handler.finish()
    assert by_channel(state) == {(0, 0): b"a"}


def test_a_state_cannot_be_constructed_directly():
    with pytest.raises(UsageError, match="open"):
        FetchedChannelState()
