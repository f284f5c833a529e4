"""Any changed byte and any cut, of every file of each kind of spill, and many damages at once."""

import os
import random
import shutil

import pytest
from support.salvages import (
    INDEX,
    block_at,
    channels_in,
    flip,
    interleaved,
    kept_without,
    record,
    salvaged,
    segments_of,
    spill_of,
    whole_records,
)
from support.sweeps import sampled, strides

from spill import CorruptionError, operations

BUFFERS = interleaved(channels=3, records=3, buffer_size=25)
ORIGINAL = channels_in(BUFFERS)
# Two files, the first of two blocks.
SHAPE = {"block_size": 111, "max_file_size": 222}
each_index = pytest.mark.parametrize("index", ["file", "anywhere", None])
each_compression = pytest.mark.parametrize("compression", [None, "zstd"])


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    """Thousands of outputs need not be durable."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def changes(path, stride):
    data = path.read_bytes()
    for at in range(0, len(data), stride):
        flip(path, at)
        yield at
        path.write_bytes(data)


def cuts(path, stride):
    data = path.read_bytes()
    for at in range(0, len(data), stride):
        path.write_bytes(data[:at])
        yield at
    path.write_bytes(data)


def overlapping(segments, name, start, end):
    return [each for each in segments if each.file == name and each.start < end and start < each.end]


def assert_lost_exactly(lost, kept, report):
    assert kept == kept_without(ORIGINAL, lost)
    assert report.keys() == {segment.channel for segment in lost}
    for channel, each in report.items():
        size = len(kept.get(channel, b""))
        assert (each.kept_bytes, each.lost_bytes, each.uncertain_bytes) == (size, len(ORIGINAL[channel]) - size, 0)


@pytest.mark.parametrize("index", ["file", "anywhere"])
@pytest.mark.parametrize("damage", [changes, cuts])
@strides(23)
def test_with_an_index_only_the_channels_that_are_hit_lose_anything(tmp_path, index, damage, stride):
    source = spill_of(tmp_path / "source", BUFFERS, index=index, **SHAPE)
    assert (source / INDEX).exists() == (index == "file")
    segments = segments_of(source)
    for path in source.glob("spill-*"):
        for at in damage(path, stride):
            lost = overlapping(segments, path.name, at, at + 1 if damage is changes else 1000)
            assert_lost_exactly(lost, *salvaged(source, tmp_path / "out"))


@pytest.mark.parametrize("index", ["file", "anywhere"])
@pytest.mark.parametrize("damage", [changes, cuts])
@strides(23)
def test_a_compressed_block_costs_the_segments_that_no_longer_come_out_of_it(tmp_path, index, damage, stride):
    import zstandard

    source = spill_of(tmp_path / "source", BUFFERS, index=index, compression="zstd", **SHAPE)
    segments, costs = segments_of(source), set()
    for path in source.glob("spill-*"):
        sound = path.read_bytes()
        plain = zstandard.ZstdDecompressor().stream_reader(sound, read_across_frames=True).read()
        blocks = [block_at(source, path.name, at) for at in range(len(sound))]
        for at in damage(path, stride):
            start, end = blocks[at]
            frame = bytes(byte for byte, block in zip(path.read_bytes(), blocks, strict=False) if block == blocks[at])
            try:
                found = plain[:start] + zstandard.ZstdDecompressor().decompressobj().decompress(frame)
            except zstandard.ZstdError:
                found = b""
            hit = overlapping(segments, path.name, start, end if damage is changes else 1000)
            lost = [each for each in hit if found[each.start : each.end] != plain[each.start : each.end]]
            assert_lost_exactly(lost, *salvaged(source, tmp_path / "out"))
            costs.add(len(lost))
    assert 3 in costs and (damage is cuts or stride > 1 or 1 in costs)


@each_compression
@pytest.mark.parametrize("damage", [changes, cuts])
@strides(31)
def test_without_an_index_every_channel_ends_at_the_damaged_block_and_none_is_called_whole(
    tmp_path, compression, damage, stride
):
    source = spill_of(tmp_path / "source", BUFFERS, index=None, compression=compression, **SHAPE)
    segments = segments_of(source)
    for path in source.glob("spill-*"):
        for at in damage(path, stride):
            start, end = block_at(source, path.name, at)
            kept, report = salvaged(source, tmp_path / "out")
            assert kept == kept_without(ORIGINAL, [each for each in segments if each[:2] >= (path.name, start)])
            assert report.keys() == ORIGINAL.keys()
            gone = overlapping(segments, path.name, start, end if damage is changes else 1000)
            for channel, each in report.items():
                unseen = sum(segment.end - segment.start - 12 for segment in gone if segment.channel == channel)
                assert each.kept_bytes + each.lost_bytes + unseen == len(ORIGINAL[channel])
                assert each.uncertain_bytes == gone[-1].end - gone[0].start
                assert "no index shows which channels" in each.cause


@each_compression
@pytest.mark.parametrize("damage", [changes, cuts])
@strides(37)
def test_damage_to_the_index_alone_costs_nothing(tmp_path, compression, damage, caplog, stride):
    source = spill_of(tmp_path / "source", BUFFERS, index="file", chunk=5, compression=compression, **SHAPE)
    for _ in damage(source / INDEX, stride):
        caplog.clear()
        (problem,) = operations.verify(source).problems
        assert problem.file == str(source / INDEX) and "The data is sound" in problem.cause
        assert salvaged(source, tmp_path / "out") == (ORIGINAL, {})
        assert INDEX in caplog.text and "no damage" not in caplog.text


@each_index
@pytest.mark.parametrize("damage", [changes, cuts])
@strides(23)
def test_a_damaged_manifest_is_refused(tmp_path, index, damage, stride):
    source = spill_of(tmp_path / "source", BUFFERS, index=index, **SHAPE)
    path = source / "manifest.json"
    text = path.read_bytes().rstrip()
    for at in damage(path, stride):
        if damage is cuts and at == len(text):  # only the end of the line is gone
            continue
        with pytest.raises(CorruptionError, match="the manifest is damaged") as raised:
            operations.repair(source, tmp_path / "out", salvage=True)
        assert "nothing can be salvaged" in raised.value.__notes__[0]
    assert os.listdir(tmp_path) == ["source"]


@pytest.mark.parametrize("seed", sampled(range(150), every=15))
def test_after_many_damages_each_channel_is_a_start_of_itself_and_is_whole_unless_reported(tmp_path, seed):
    chance = random.Random(seed)
    count = chance.choice([1, 2, 5, 60])
    buffers = [
        (0, chance.randrange(count), record(number, chance.choice([0, 5, 40] * 30 + [70_000]))) for number in range(400)
    ]
    shape = {"block_size": chance.choice([500, 40_000, 1 << 20]), "max_file_size": chance.choice([5000, 1 << 20])}
    options = {"index": chance.choice(["file", "file", None]), "compression": chance.choice([None, None, "zstd"])}
    routed = seed % 2 == 1
    source = spill_of(tmp_path / "source", buffers, chunk=chance.choice([7, 300]), routed=routed, **shape, **options)
    original = channels_in(buffers)
    for _ in range(chance.randint(1, 5)):
        files = sorted(source.glob("spill-*")) if chance.random() < 0.6 else list(source.glob(INDEX))
        if not files or not (size := (path := chance.choice(files)).stat().st_size):
            continue
        match chance.randrange(10):
            case 0:
                os.truncate(path, chance.randrange(size))
            case 1:
                path.unlink()
            case 2 if (other := chance.choice(files)) != path:
                shutil.copy(other, path)
            case _:
                flip(path, chance.randrange(size))

    kept, report = salvaged(source, tmp_path / "out")
    for channel, data in original.items():
        start = kept.get(channel, b"")
        assert data.startswith(start) and whole_records(start) == start
        if each := report.get(channel):
            assert each.kept_bytes == len(start)
            lost = len(data) - len(start)
            # If the header of a record of several blocks is lost, so is the place of the next header.
            headers = lost * 12 // shape["block_size"] + 12 if routed else 0
            assert each.lost_bytes - headers <= lost <= each.lost_bytes + each.uncertain_bytes + headers
        else:
            assert start == data
