"""The index by channel: the same segments as a pass over all, from few bytes, and never a wrong one."""

import json
import os
import random
import shutil
import struct

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from support.faults import OWNER, descriptors
from support.interrupting import points
from support.spills import by_channel, counting_reads, joined, resign, segments, write
from support.sweeps import strides

from spill import (
    CorruptionError,
    FetchedChannelState,
    Gate,
    Replay,
    Rescale,
    SpillingFanOutHandler,
    UsageError,
)
from spill.store import index_writer
from spill.store._checksum import checksum
from spill.store.manifest import INDEX

BUFFERS = [(n % 2, n % 3, bytes([n]) * (1 + n % 4)) for n in range(150)]
CHANNELS = sorted({(gate, channel) for gate, channel, _ in BUFFERS})


def of(channels, buffers=BUFFERS):
    return [buffer for buffer in buffers if buffer[:2] in channels]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(index_writer, "MAX_CHUNK_ENTRIES", 130)


@pytest.fixture
def directory(tmp_path, small_chunks):
    """A spill whose index has two chunks, the first of two pages."""
    write(tmp_path / "spill", BUFFERS, durable=True, max_file_size=900, **OWNER).close()
    return tmp_path / "spill"


@pytest.mark.parametrize("plainly", [False, True])
def test_the_writers_checksum_is_the_librarys(plainly):
    data = random.Random(0).randbytes(40_000)
    for size in (*range(1, 2200), 32768, 32780):
        assert checksum(data[7 : 7 + size], plainly) == xxhash.xxh3_64_intdigest(data[7 : 7 + size]), size


def test_the_index_is_as_the_manual_describes_it(directory):
    document = json.loads((directory / "manifest.json").read_bytes())
    plain = b"".join((directory / file["name"]).read_bytes() for file in document["files"])
    stored, found = (directory / INDEX).read_bytes(), []
    for end, count, chunk_checksum in document["index"]["chunks"]:
        pages = [stored[at : min(at + 128 * 28, count * 28)] for at in range(0, count * 28, 128 * 28)]
        table = b"".join(page[-28:-12] + xxhash.xxh3_64_digest(page) for page in pages)
        assert stored.startswith(b"".join(pages) + table) and xxhash.xxh3_64_hexdigest(table) == chunk_checksum
        entries = list(struct.iter_unpack(">iiqi8s", b"".join(pages)))
        assert entries == sorted(entries) and max(entry[2] for entry in entries) == end
        found += entries
        stored = stored[count * 28 + len(table) :]
    assert not stored
    pieces = [(gate, channel, plain[end - size : end], digest) for gate, channel, end, size, digest in found]
    assert all(xxhash.xxh3_64_digest(piece) == digest for _, _, piece, digest in pieces)
    assert sorted((gate, channel, piece[12:]) for gate, channel, piece, _ in pieces) == sorted(BUFFERS)


NUMBERS = st.sampled_from([0, 1, 2, 255, 256, 70_000, 2**31 - 1])
SIZES = st.sampled_from([1, 2, 50, 32767, 32768, 32769, 70_000, (1 << 20) - 12, 1_100_000])


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2**31 - 1]), NUMBERS, SIZES), max_size=12),
    st.sampled_from([None, "zstd"]),
    st.sampled_from([1, 100_000, 64 << 20]),
    st.sampled_from([1, 3, 1 << 14]),
    st.randoms(use_true_random=False),
)
def test_some_channels_read_and_resume_as_in_a_pass_over_all(tmp_path_factory, sizes, compression, file, chunk, dice):
    noise = random.Random(0).randbytes(1_200_000)
    buffers = [(gate, channel, noise[n : n + size]) for n, (gate, channel, size) in enumerate(sizes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_writer, "MAX_CHUNK_ENTRIES", chunk)
        state = write(tmp_path_factory.mktemp("spill"), buffers, compression=compression, max_file_size=file)
    with state:
        everything = segments(state.reader())
        wanted = {(5, 5), *(channel for channel in state.channels if dice.random() < 0.5)}
        assert not buffers or state._spill.channel_index.is_usable()
        assert segments(state.reader(channels=wanted)) == of(wanted, everything)
        # A position of a reader of all channels serves a reader of some.
        with Replay(state, buffer_size=dice.choice([20_000, 32768, 1 << 20])) as replay:
            taken = [buffer for _, buffer in zip(range(dice.randrange(6)), replay, strict=False)]
            with Replay(state, start=replay.position, channels=wanted) as rest:
                got = joined([*(each for each in taken if each[0] in wanted), *rest])
        assert got == joined(((gate, channel), data) for gate, channel, data in of(wanted, buffers))


def test_records_larger_than_a_block_are_read_by_channel(scratch):
    gate = Gate("tuple<long,bytes>", key=0)
    records = [
        gate.encode((n, random.Random(n).randbytes(size))) for n, size in enumerate([3 << 20, 9, 2 << 20, 9] * 2)
    ]
    with SpillingFanOutHandler(scratch, [gate], Rescale(1, 1)) as handler:
        for n, record in enumerate(records):
            handler.recover((0, n % 3), record)
        (state,) = handler.finish().values()
    with state:
        for channel in range(3):
            assert b"".join(body for *_, body in segments(state.reader(channels=[(0, channel)]))) == b"".join(
                records[channel::3]
            )


def test_channels_in_turn_read_each_byte_once(scratch, monkeypatch):
    buffers = [(0, n % 100, n.to_bytes(4) * 8192) for n in range(300)]
    with write(scratch, buffers) as state, counting_reads(monkeypatch) as sizes:
        for channel in state.channels:
            bodies = [body for *_, body in segments(state.reader(channels=[channel]))]
            assert b"".join(bodies) == b"".join(data for *_, data in of({channel}, buffers))
        assert sum(sizes) == sum(file.stat().st_size for file in state.files)


def test_with_zstd_only_the_blocks_that_hold_the_channel_are_read(scratch, monkeypatch):
    buffers = [(0, 0, bytes(2_500_000)), (0, 1, b"rare"), (0, 0, bytes(3 << 20)), (0, 1, b"again")]
    with write(scratch, buffers, compression="zstd") as state, counting_reads(monkeypatch) as sizes:
        assert segments(state.reader(channels=[(0, 1)])) == buffers[1::2]
        assert (len(sizes), len(state._spill.files[0].blocks.checksums)) == (2, 6)


def read_in_turn(state):
    """The channels that are damaged, each with the file that was named. All gave only true data."""
    damaged = {}
    for channel in CHANNELS:
        found = []
        try:
            with state.reader(channels=[channel]) as reader:
                found.extend((*segment.channel, segment.read()) for segment in reader)
        except CorruptionError as error:
            damaged[channel] = error.file
        assert found == of({channel})[: len(found) if channel in damaged else None]
    return damaged


def test_a_changed_byte_of_a_segment_costs_only_its_channel(directory):
    owners = iter([(gate, channel) for gate, channel, data in BUFFERS for _ in range(12 + len(data))])
    with FetchedChannelState.open(directory) as state:
        for path in state.files:
            with path.open("r+b", buffering=0) as file:
                for at, (byte, owner) in enumerate(zip(path.read_bytes(), owners, strict=False)):
                    if at % 5 == 0:  # which reaches each byte of a header, over the segments
                        os.pwrite(file.fileno(), bytes([byte ^ 1 << at % 8]), at)
                        assert read_in_turn(state) == {owner: str(path)}
                        os.pwrite(file.fileno(), bytes([byte]), at)


def damages_of(path):
    """Changes each byte of a file, cuts it at each, and extends it."""
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for at, byte in enumerate(content):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << at % 8]), at)
            yield at
            os.pwrite(file.fileno(), bytes([byte]), at)
    path.write_bytes(content + b"\0")
    yield len(content)
    for size in reversed(range(len(content))):
        os.truncate(path, size)
        yield size


@pytest.mark.long
def test_any_changed_byte_and_any_cut_of_the_index_is_found_and_costs_no_data(directory, caplog):
    for at in damages_of(directory / INDEX):
        with FetchedChannelState.open(directory) as state:
            with pytest.raises(CorruptionError) as caught:
                state._spill.channel_index.check()
            assert caught.value.file == str(directory / INDEX)
            if at % 40 == 0:
                caplog.clear()
                assert read_in_turn(state) == {}
                assert [INDEX in message for message in caplog.messages] == [True]


@pytest.mark.long
def test_an_index_that_changes_after_it_was_checked_gives_true_data_or_an_error(directory):
    with FetchedChannelState.open(directory) as state:
        assert read_in_turn(state) == {}
        named = {file for at in damages_of(directory / INDEX) if at % 13 == 0 for file in read_in_turn(state).values()}
    assert named == {str(directory / INDEX)}


def test_a_copy_of_the_files_and_the_manifest_is_read_without_the_index(directory, tmp_path, caplog):
    (tmp_path / "copy").mkdir()
    with FetchedChannelState.open(directory) as state:
        for path in (*state.files, directory / "manifest.json"):
            shutil.copy(path, tmp_path / "copy")
    with FetchedChannelState.open(tmp_path / "copy") as state:
        assert read_in_turn(state) == {}
    assert "the index is not used" in caplog.text


def test_the_index_of_another_spill_is_not_used(directory, tmp_path):
    other = [(gate, (channel + 1) % 3, data) for gate, channel, data in BUFFERS]
    write(tmp_path / "other", other, durable=True, max_file_size=900).close()
    shutil.copy(tmp_path / "other" / INDEX, directory)
    with FetchedChannelState.open(directory) as state:
        assert read_in_turn(state) == {}


def test_an_index_of_a_later_version_is_passed_over(directory, caplog):
    resign(directory, lambda document: document.update(index={"version": 2}))
    with FetchedChannelState.open(directory) as state:
        assert (read_in_turn(state), caplog.text) == ({}, "")


@pytest.mark.parametrize(
    "fields",
    [
        {"chunks": []},
        {"chunks": [[9, 1 << 40, "0"]]},
        {"chunks": [[9, 0, "0"]]},
        {"chunks": [[9, 1, "0"], [9, 1, "0"]]},
        {"chunks": [[9, 1, "no"]]},
        {"content": "?"},
    ],
)
def test_a_manifest_with_a_true_checksum_and_an_impossible_index_is_refused(directory, fields):
    resign(directory, lambda document: document["index"].update(fields))
    with pytest.raises(CorruptionError, match="the manifest is damaged"):
        FetchedChannelState.open(directory)


def test_the_index_goes_with_its_spill_and_with_a_dead_writer(directory, scratch):
    shutil.copytree(directory, dead := directory.with_name("dead"))
    (dead / "manifest.json").rename(dead / "manifest.json.tmp")
    FetchedChannelState.open(directory).discard()
    assert by_channel(write(dead, [(0, 0, b"new")])) == {(0, 0): b"new"}
    assert os.listdir(directory) == os.listdir(dead) == []


def test_a_reader_of_one_channel_holds_one_descriptor(directory):
    before = descriptors()
    with FetchedChannelState.open(directory) as state, state.reader(channels=[(0, 0)]) as reader:
        next(reader).read()
        assert len(descriptors()) == len(before) + 1


@strides(23)
def test_a_reader_of_one_channel_goes_on_after_an_interrupt(scratch, monkeypatch, stride):
    monkeypatch.setattr(index_writer, "MAX_CHUNK_ENTRIES", 2)
    write(scratch, BUFFERS[:7], durable=True, max_file_size=40).close()
    for point in points(stride):
        with FetchedChannelState.open(scratch) as state, state.reader(channels=[(0, 0)]) as reader:
            found = []
            while segment := point.repeat(next, reader, None):
                found.append((*segment.channel, point.repeat(segment.read)))
            assert found == of({(0, 0)}, BUFFERS[:7])


def test_a_replay_of_some_channels_keeps_to_them_in_its_position_and_its_checkpoint(directory):
    wanted = [(0, 1), (1, 2)]
    expected = [((gate, channel), data) for gate, channel, data in of(wanted)]
    with FetchedChannelState.open(directory) as state, Replay(state, channels=iter(wanted)) as replay:
        taken = [next(replay) for _ in range(9)]
        with Replay(state, start=replay.position) as resumed, replay.checkpoint() as rest:
            assert [*taken, *resumed] == [*taken, *rest] == expected
        with pytest.raises(UsageError, match="other channels"):
            Replay(state, start=replay.position, channels=[(0, 0)])
        assert [*taken, *replay] == expected


@pytest.mark.parametrize("channel", [("0", "1"), "01", (0, None), (0, 0.5)])
def test_what_is_no_channel_is_refused_and_not_taken_for_an_empty_one(directory, channel):
    with FetchedChannelState.open(directory) as state, pytest.raises(UsageError, match="collection of ChannelInfo"):
        Replay(state, channels=[(0, 0), channel])


def test_a_channel_may_be_any_two_whole_numbers(directory):
    with FetchedChannelState.open(directory) as state:
        assert segments(state.reader(channels=[(0.0, 1.0), (0, -1)])) == of({(0, 1)})


def test_an_index_that_cannot_be_read_costs_no_data(directory, caplog):
    (directory / INDEX).unlink()
    (directory / INDEX).mkdir()
    with FetchedChannelState.open(directory) as state:
        assert read_in_turn(state) == {}
    assert "the index is not used" in caplog.text
