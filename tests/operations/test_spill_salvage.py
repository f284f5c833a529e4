"""What a salvage keeps of one spill, and what it says of the rest."""

import os
import shutil
import struct
import tracemalloc

import pytest
from support.command import DATA
from support.salvages import (
    GATE,
    INDEX,
    channels_in,
    contents,
    dropped_lines,
    flip,
    interleaved,
    kept_without,
    manifest_of,
    record,
    salvaged,
    segments_of,
    spill_of,
    whole_records,
)

from spill import CorruptionError, Gate, MismatchError, SpillError, UnsupportedError, operations
from spill.files.storage import LocalFiles
from spill.operations.repair.spills import survey

FIRST = "spill-segment-0.bin"
BUFFERS = interleaved(channels=3, records=6, buffer_size=25)
ORIGINAL = channels_in(BUFFERS)
MISFIT = Gate("long").encode(7)
BAD_TAG = record(1)[:4] + b"\x7f" + record(1)[5:]


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def sizes(each):
    return each.kept_bytes, each.lost_bytes, each.uncertain_bytes


def test_an_undamaged_spill_is_copied_with_a_warning(source, out, caplog):
    assert salvaged(spill_of(source, BUFFERS), out) == (ORIGINAL, {})
    assert "found no damage" in caplog.text and dropped_lines(out) == []


def test_a_spill_that_loses_everything_becomes_an_empty_one(source, out):
    (spill_of(source, BUFFERS) / FIRST).unlink()
    kept, report = salvaged(source, out)
    assert kept == {} and {channel: sizes(each) for channel, each in report.items()} == {
        channel: (0, len(data), 0) for channel, data in ORIGINAL.items()
    }
    assert salvaged(out, source.with_name("again")) == ({}, {})


@pytest.mark.parametrize("at", [3, 20, 32_779, 32_780, 70_000])
def test_a_long_segment_is_kept_up_to_its_damaged_piece(source, out, at):
    buffers = interleaved(channels=2, records=2000, buffer_size=80_000, size=60)
    original = channels_in(buffers)
    flip(spill_of(source, buffers) / FIRST, at)
    kept, report = salvaged(source, out)
    start = whole_records(original[0, 0][: max(0, at - 12) // 32768 * 32768])
    assert (kept.get((0, 0), b""), kept[0, 1]) == (start, original[0, 1])
    assert [sizes(each) for each in report.values()] == [(len(start), len(original[0, 0]) - len(start), 0)]


@pytest.mark.parametrize("index", ["anywhere", None])
def test_a_block_that_is_one_piece_is_proved_by_the_manifest(source, out, index):
    data = b"".join(record(number, 100) for number in range(2000))
    flip(spill_of(source, [(0, 0, data)], block_size=50_000, index=index) / FIRST, 149_999)
    kept, report = salvaged(source, out)
    start = whole_records(data[: 2 * (50_000 - 12)])
    assert kept == {(0, 0): start} and sizes(report[0, 0]) == (len(start), len(data) - len(start), 0)


def test_without_an_index_a_block_inside_one_record_costs_only_that_channel(source, out):
    buffers = [(0, 0, record(0)), (0, 1, record(1)), (0, 1, record(2, 900)), (0, 0, record(3)), (0, 1, record(4))]
    spill_of(source, buffers, routed=True, block_size=200, index=None)
    flip(source / FIRST, segments_of(source)[2].start + 500)
    kept, report = salvaged(source, out)
    assert kept == {(0, 0): record(0) + record(3), (0, 1): record(1)}
    assert [sizes(each) for each in report.values()] == [(len(record(1)), len(record(2, 900) + record(4)), 0)]


def test_a_record_that_looks_like_a_segment_continues_no_channel(source, out):
    """Its header is in a damaged piece, and the index of the next block is lost."""
    gate, fake = Gate("tuple<long,bytes>"), struct.pack(">iii", 0, 0, 188) + record(666, 173)
    assert len(fake) == 200
    large = gate.encode((1, bytes(200 - 12 - len(gate.encode((1, b"")))) + fake))
    buffers = [(0, 0, record(0)), (0, 1, large), (0, 0, record(3))]
    spill_of(
        source, buffers, routed=True, gates=[Gate("tuple<long,rest>", key=0)], block_size=200, index="file", chunk=2
    )
    start = segments_of(source)[1].start
    assert (source / FIRST).read_bytes()[start + 200 : start + 400] == fake
    flip(source / FIRST, start)
    os.truncate(source / INDEX, 2 * 28 + 24)
    done = operations.repair(source, out, salvage=True)
    assert contents(out) == {(0, 0): record(0)} and [each.channel for each in done.salvaged] == [0, 1]


def test_a_compressed_block_that_is_cut_still_gives_its_first_pieces(source, out):
    buffers = [(0, channel, GATE.encode((channel, os.urandom(10_000).hex()))) for channel in range(40)]
    path = spill_of(source, buffers, compression="zstd") / f"{FIRST}.zst"
    os.truncate(path, path.stat().st_size - 1)
    kept, report = salvaged(source, out)
    assert 30 < len(kept) < 40 and kept == channels_in(buffers[: len(kept)]) and len(report) == 40 - len(kept)
    assert manifest_of(out)["compression"] == "zstd"


@pytest.mark.parametrize("index", ["file", None])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_extended_and_swapped_files_cost_nothing(source, out, index, compression, caplog):
    spill_of(source, BUFFERS, index=index, compression=compression, max_file_size=111)
    first, second, third, *_ = sorted(source.glob("spill-*"))
    first.rename(out), second.rename(first), out.rename(second)
    third.write_bytes(third.read_bytes() + struct.pack(">iii", 0, 0, len(record(9))) + record(9))
    assert salvaged(source, out) == (ORIGINAL, {})
    assert f"{first}, byte 0: this file has the bytes of {second}" in caplog.text
    assert f"{third}, byte " in caplog.text and "no damage" not in caplog.text


def test_nothing_is_kept_of_another_spills_file_even_with_its_index(source, out, tmp_path):
    other = spill_of(tmp_path / "other", [(0, 0, record(5)), (0, 1, record(6))], index="file")
    spill_of(source, [(0, 0, record(1)), (0, 1, record(2))], index="file")
    for name in (FIRST, INDEX):
        shutil.copy(other / name, source / name)
    kept, report = salvaged(source, out)
    assert kept == {} and len(report) == 2


def test_a_missing_file_costs_only_the_channels_in_it(source, out):
    segments = segments_of(spill_of(source, BUFFERS, max_file_size=60))
    (source / "spill-segment-2.bin").unlink()
    kept, report = salvaged(source, out)
    assert kept == kept_without(ORIGINAL, [each for each in segments if each.file == "spill-segment-2.bin"])
    assert len(report) == 2 and all("is missing" in each.cause for each in report.values())


def test_a_file_that_cannot_be_read_is_no_damage(source, out, monkeypatch):
    def deny(path, *arguments, real=os.open, **options):
        if str(path) == str(source / FIRST):
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments, **options)

    spill_of(source, BUFFERS)
    monkeypatch.setattr(os, "open", deny)
    with pytest.raises(PermissionError, match=FIRST):
        operations.repair(source, out, salvage=True)
    assert os.listdir(source.parent) == ["source"]


class TestDamageInTheIndexToo:
    """Of 8 channels with 64 pieces each, a page of the index lists two."""

    BUFFERS = tuple((0, number % 8, record(number)) for number in range(512))
    ORIGINAL = channels_in(BUFFERS)
    PAGE = 128 * 28

    def salvage(self, source, out, index_at):
        spill_of(source, self.BUFFERS)
        flip(source / FIRST, segments_of(source)[8 * 10 + 7].start + 20)
        flip(source / INDEX, index_at)
        kept, report = salvaged(source, out)
        whole = [channel for (_, channel), data in sorted(kept.items()) if data == self.ORIGINAL[0, channel]]
        assert sorted(whole + [channel for _, channel in report]) == list(range(8))
        return whole, report

    def test_a_damaged_page_costs_only_the_channels_that_it_may_list(self, source, out):
        whole, report = self.salvage(source, out, self.PAGE + 5)
        assert whole == [0, 4, 5, 6]  # the second page may go on with the last channel of the first
        assert (report[0, 7].kept_bytes, report[0, 7].uncertain_bytes) == (10 * len(record(0)), 0)
        assert all(report[0, channel].uncertain_bytes for channel in (1, 2, 3))

    def test_a_damaged_table_is_made_again_from_its_pages(self, source, out):
        assert self.salvage(source, out, 4 * self.PAGE + 5)[0] == list(range(7))


@pytest.mark.parametrize("bad", [MISFIT, BAD_TAG, b"\xff\xff\xff\xff\x01"])
def test_a_bad_element_in_sound_bytes_ends_its_channel(source, out, bad):
    good = record(0) + record(1)
    spill_of(source, [(0, 0, good + bad[:2]), (0, 1, good), (0, 0, bad[2:] + record(2))])
    kept, report = salvaged(source, out)
    assert kept == {(0, 0): good, (0, 1): good}
    assert sizes(report[0, 0]) == (len(good), len(bad + record(2)), 0)
    assert report[0, 0].cause == str(operations.verify(source).problems[0])


def test_a_channel_that_was_written_with_half_a_record_ends_before_it(source, out):
    kept, report = salvaged(spill_of(source, [(0, 0, record(0) + record(1)[:9])]), out)
    assert kept == {(0, 0): record(0)} and "ends inside an element" in report[0, 0].cause


@pytest.mark.parametrize("misfits", [[MISFIT * 3], [MISFIT] * 3])
def test_many_misfits_show_a_wrong_type_and_nothing_is_written(source, out, misfits):
    buffers = [(0, channel, record(0) * 9 + data) for channel, data in enumerate(misfits)]
    with pytest.raises(MismatchError, match="Too many records"):
        operations.repair(spill_of(source, buffers), out, salvage=True)
    assert not out.exists()
    assert operations.repair(source, out, salvage=True, gates=Gate("rest")).salvaged == []
    assert contents(out) == channels_in(buffers) and manifest_of(out)["gates"] == manifest_of(source)["gates"]


def test_a_type_that_fits_half_the_records_is_wrong(source, out):
    with pytest.raises(MismatchError, match="Too many records"):
        operations.repair(spill_of(source, [(0, 0, record(0) + MISFIT)]), out, salvage=True)


def test_a_misfit_under_an_open_layout_is_kept_with_a_warning(source, out, caplog):
    data = Gate("row<long,long>").encode((1, 2)) * 30 + Gate("byte").encode(0)
    spill_of(source, [(0, 0, data)], gates=None)
    assert operations.repair(source, out, salvage=True, gates=Gate("row<long,rest>")).salvaged == []
    assert contents(out) == {(0, 0): data} and "is kept, since the layout is unproved" in caplog.text


def test_an_element_past_the_limit_that_is_all_there_is_no_damage(source, out, monkeypatch):
    monkeypatch.setattr(survey, "MAX_ELEMENT_SIZE", 50)
    large = (60).to_bytes(4) + b"\x7f" + bytes(59)
    spill_of(source, [(0, 0, record(0) + large[:2]), (0, 1, record(1)), (0, 0, large[2:])])
    with pytest.raises(UnsupportedError, match="may be sound"):
        operations.repair(source, out, salvage=True)
    shutil.rmtree(source)
    assert salvaged(spill_of(source, [(0, 0, record(0) + large[:-1])]), out)[0] == {(0, 0): record(0)}


class TestGatesThatNothingDescribes:
    def salvage(self, source, out, first, second, **options):
        spill_of(source, [(0, 0, first), (0, 1, b"other"), (0, 0, second)], gates=None)
        flip(source / FIRST, segments_of(source)[2].start)
        kept, _ = salvaged(source, out, **options)
        assert kept.pop((0, 1)) == b"other"
        return kept.get((0, 0), b"")

    def test_any_bytes_are_kept_up_to_the_damage(self, source, out, caplog):
        assert self.salvage(source, out, b"no element at all", b"lost") == b"no element at all"
        assert "holds no elements" in caplog.text

    @pytest.mark.parametrize("size", [3, 100_000])
    @pytest.mark.parametrize("head", [0, 2, -1])
    def test_elements_end_on_a_whole_one(self, source, out, size, head):
        one = record(1, size)
        assert self.salvage(source, out, one * 2 + one[:head], one[head:]) == one * 2

    def test_a_stated_type_says_that_they_hold_elements(self, source, out):
        spill_of(source, [(0, 0, record(0) + BAD_TAG)], gates=None)
        assert salvaged(source, out) == ({(0, 0): record(0) + BAD_TAG}, {})
        assert salvaged(source, out, gates=GATE)[0] == {(0, 0): record(0)}


def test_a_last_record_that_is_half_an_update_is_warned_of(source, out, caplog):
    gate = Gate("row<long>")
    halves = [gate.encode((1,), row_kind=kind) for kind in ("update_before", "update_after")]
    spill_of(source, [(0, 0, halves[0]), (0, 1, halves[0] + halves[1]), (0, 0, halves[1])], gates=[gate])
    flip(source / FIRST, segments_of(source)[2].start)
    salvaged(source, out)
    assert "update_after at the damage behind the last record kept of subtask 0, gate 0, channel 0" in caplog.text


def test_dropped_jsonl_has_every_byte_that_went(source, out):
    hit = segments_of(spill_of(source, BUFFERS))[4]
    flip(source / FIRST, hit.start)
    kept, _ = salvaged(source, out)
    head, gap, *rest = lines = dropped_lines(out)
    assert {(line["gate"], line["channel"]) for line in lines} == {(0, 1)}
    assert (head["offset"], gap["file"], gap["file_offset"]) == (len(kept[0, 1]), str(source / FIRST), hit.start)
    assert {line["offset"] for line in rest} == {None}
    texts = [head["bytes"], gap["stored"][2 * 12 :], *(line["bytes"] for line in rest)]
    assert kept[0, 1] + bytes.fromhex("".join(texts)) == ORIGINAL[0, 1]


def test_damage_that_appears_between_the_passes_is_never_passed_over(source, out):
    def damage_halfway(done, total):
        if done == total // 2:
            flip(source / FIRST, 200)

    with pytest.raises(SpillError, match="changed while it was read"):
        operations.repair(spill_of(source, BUFFERS, block_size=111), out, salvage=True, progress=damage_halfway)
    assert not out.exists()


def test_a_result_that_does_not_read_back_never_appears(source, out, monkeypatch):
    def garble(descriptor, data, real=os.write):
        return real(descriptor, bytes(data).replace(b"xxx", b"xyx"))

    spill_of(source, BUFFERS)
    monkeypatch.setattr(os, "write", garble)
    with pytest.raises(SpillError, match="does not read back"):
        operations.repair(source, out, salvage=True)
    assert os.listdir(source.parent) == ["source"]


@pytest.mark.parametrize("sample", ["format-1/plain", "format-1/zstd", "index-1/in-file", "index-1/in-manifest"])
def test_the_stored_samples_are_salvaged(source, out, sample):
    original = contents(shutil.copytree(DATA / sample, source))
    last = max(source.glob("spill-*"))
    os.truncate(last, last.stat().st_size - 1)
    with pytest.raises(CorruptionError):
        contents(source)
    done = operations.repair(source, out, salvage=True)
    ends = {(each.gate, each.channel): each.kept_bytes for each in done.salvaged}
    expected = {channel: data[: ends.get(channel)] for channel, data in original.items() if ends.get(channel) != 0}
    assert ends and expected and contents(out) == expected


def test_hundreds_of_channels_take_two_passes_and_little_memory(source, out, monkeypatch):
    """The gate is not described, and each channel starts like an element of 256 MiB."""
    start, sizes_read = (1 << 28).to_bytes(4) + b"\1", []
    spill_of(source, ((0, number % 300, start + bytes(32_000)) for number in range(2100)), gates=None)
    flip(source / FIRST, 5)

    def counting(files, path, at, size, real=LocalFiles.read):
        sizes_read.append(size)
        return real(files, path, at, size)

    monkeypatch.setattr(LocalFiles, "read", counting)
    tracemalloc.start()
    try:
        done = operations.repair(source, out, salvage=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    size = 2100 * 32_000
    assert [each.channel for each in done.salvaged] == [0]
    assert 2 * size < sum(sizes_read) < 2.2 * size and peak < size / 4
