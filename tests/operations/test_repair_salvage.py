"""`--salvage` keeps a damaged channel up to the damage, and takes nothing else for damage."""

import errno
import os

import pytest
from support import twin
from support.checkpoints import STATE_FILE, Operator, write_checkpoint
from support.command import ORDERS, files_of, spill
from support.handles import i32, i64
from support.jobs import TYPE, connect, job_file, one_edge, overwrite
from support.repairs import channels_of, one_channel, refused, repaired, with_dropped_put_back

from spill import Gate
from spill.operations import repair

SIZE = 26
FIRST = "totals", 0, 0, 0


def six_records_each():
    """The receiver has two records and a half of each channel."""
    return one_edge(records=6, cut=65)[:2]


def damage(sender, receiver, at, data, channel=(0, 0, 0)):
    joined = bytearray(receiver.input[channel] + sender.output[channel[::-1]])
    joined[at : at + len(data)] = data
    cut = len(receiver.input[channel])
    receiver.input[channel], sender.output[channel[::-1]] = bytes(joined[:cut]), bytes(joined[cut:])


@pytest.mark.parametrize(("record", "storage"), [(0, "relative"), (1, "inline"), (2, "segment"), (5, "relative")])
@pytest.mark.parametrize(
    ("at", "data"),
    [(4, b"\x63"), (0, i32(-1)), (0, i32(0)), (0, i32(5000)), (0, i32(23)), (21, b"\x7f")],
    ids=["tag", "negative-length", "zero-length", "long-length", "plausible-length", "value"],
)
def test_a_channel_is_kept_up_to_a_bad_element(at, data, record, storage, tmp_path):
    operators = six_records_each()
    damage(*operators, record * SIZE + at, data)
    checkpoint = write_checkpoint(tmp_path / "job", operators, storage=storage, chunk_size=20, interleave=True)
    dropped = repaired(checkpoint, tmp_path / "out", "--salvage", "--type", TYPE)
    original, kept = channels_of(checkpoint), channels_of(tmp_path / "out")
    assert {FIRST: b""} | kept == original | {FIRST: original[FIRST][: record * SIZE]}
    assert with_dropped_put_back(kept, dropped) == original


def test_verify_names_a_bad_tag_and_salvage_reports_what_it_gives_up(tmp_path):
    operators = six_records_each()
    damage(*operators, SIZE + 4, b"\x63")
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    place = "subtask 0, gate 0, channel 0, offset 26 of the channel: an element has the unknown tag 99"
    assert place in spill("verify", checkpoint).out
    for request in (["--drop", "timestamp=1000"], ["--self-contained"]):
        message = refused(1, checkpoint, tmp_path / "out", *request)
        assert place in message and "--salvage" in message

    done = spill("repair", checkpoint, "--salvage", "--drop", "timestamp=1000", "--out", tmp_path / "out")
    assert "Gave up 130 bytes and kept 26" in done.err and place in done.err
    assert channels_of(tmp_path / "out") == {at: data for at, data in channels_of(checkpoint).items() if at != FIRST}


def test_without_a_type_salvage_warns_that_the_last_record_kept_may_be_the_damaged_one(tmp_path):
    operators = six_records_each()
    damage(*operators, SIZE, i32(23))
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    assert "may be damaged too" in spill("repair", checkpoint, "--salvage", "--dry-run").err
    assert "may be damaged too" not in spill("repair", checkpoint, "--salvage", "--dry-run", "--type", TYPE).err


def test_salvage_says_when_nothing_is_damaged(tmp_path):
    done = spill("repair", ORDERS, "--salvage", "--out", tmp_path / "out")
    assert "no damage" in done.err
    assert channels_of(tmp_path / "out") == channels_of(ORDERS)


@pytest.mark.parametrize("length", [-1, 0, 19, 21, 1 << 30])
def test_the_chunks_from_one_with_a_bad_length_on_are_logged_as_they_are_stored(length, tmp_path):
    _, receiver = operators = six_records_each()
    checkpoint = write_checkpoint(tmp_path / "job", operators, chunk_size=20, interleave=True)
    original, file = channels_of(checkpoint), checkpoint / STATE_FILE
    overwrite(file, file.read_bytes().index(receiver.input[0, 0, 0][40:60]) - 4, i32(length))

    dropped = repaired(checkpoint, tmp_path / "out", "--salvage")
    assert channels_of(tmp_path / "out") == original | {FIRST: original[FIRST][:SIZE]}
    placed = bytes.fromhex("".join(line.get("bytes", "") for line in dropped))
    chunks = {line["file_offset"]: bytes.fromhex(line["stored"]) for line in dropped if "stored" in line}
    assert placed + b"".join(chunk[4:] for chunk in chunks.values()) == original[FIRST][SIZE:]
    assert all(file.read_bytes().startswith(chunk, offset) for offset, chunk in chunks.items())


@pytest.mark.parametrize("wrong_offset", [1 << 40, 395], ids=["outside", "inside-a-later-chunk"])
def test_no_record_is_joined_across_a_chunk_whose_offset_is_damaged(wrong_offset, tmp_path):
    sender, receiver, _ = one_edge(records=6, cut=6 * SIZE)
    # Chunks of one record's size that start inside records: any two of them join into something plausible.
    data = receiver.input[0, 0, 0]
    receiver.input[0, 0, 0] = [data[:15], *(data[at : at + SIZE] for at in range(15, len(data), SIZE))]
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver], chunk_size=SIZE, interleave=True)
    original, metadata = channels_of(checkpoint), checkpoint / "_metadata"
    third = (checkpoint / STATE_FILE).read_bytes().index(data[41:67]) - 4
    overwrite(metadata, metadata.read_bytes().index(i64(third)), i64(wrong_offset))

    repaired(checkpoint, tmp_path / "out", "--salvage", "--type", TYPE)
    kept = channels_of(tmp_path / "out")
    assert kept[FIRST] == data[:SIZE]
    assert all(original[place].startswith(held) for place, held in kept.items())


def test_a_cut_file_keeps_every_whole_record_before_the_cut(tmp_path):
    elements = [twin.record(TYPE, (number, "four"), number) for number in range(3)]
    joined = b"".join(elements)
    operators = [
        Operator("totals", input={(0, 0, 0): joined[:40]}),
        Operator("orders", output={(0, 0, 0): joined[40:]}),
    ]
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    for size in reversed(range(12 + len(joined))):
        os.truncate(checkpoint / STATE_FILE, size)
        there = max(0, min(size - 8, 40)) + max(0, size - 52)
        dropped = repaired(checkpoint, out := tmp_path / str(size), "--salvage")
        kept = channels_of(out)
        assert kept.get(FIRST, b"") == joined[: there - there % SIZE]
        assert with_dropped_put_back(kept, [line for line in dropped if "bytes" in line])[FIRST] == joined[:there]


@pytest.mark.parametrize("type_", ["tuple<long,long>", "tuple<long,string,int>", "long", "sql<bigint>"])
@pytest.mark.parametrize("records", [1, 6])
def test_a_wrong_type_is_not_taken_for_damage(type_, records, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", one_edge(records=records, cut=9)[:2])
    assert "check the type" in refused(1, checkpoint, tmp_path / "out", "--salvage", "--type", type_)


def test_a_type_that_is_wrong_only_in_a_rare_field_is_not_taken_for_damage(tmp_path):
    data = b"".join(twin.record("row<long,long>", (number, 5 if number == 1 else None)) for number in range(20))
    receiver = Operator("totals", 4, input={(subtask, 0, 0): data for subtask in range(4)})
    checkpoint = write_checkpoint(tmp_path / "job", [Operator("orders"), receiver])
    assert "check the type" in refused(1, checkpoint, tmp_path / "out", "--salvage", "--type", "row<long,int>")


def test_a_wrong_key_is_not_taken_for_damage(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", six_records_each())
    assert repaired(checkpoint, tmp_path / "out", "--salvage", "--type", TYPE, "--key", "0") == []


@pytest.mark.parametrize("storage", ["relative", "absolute", "segment"])
def test_a_missing_file_is_an_error(storage, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", six_records_each(), storage=storage)
    (file,) = (tmp_path / "job").rglob(f"{STATE_FILE}*")
    file.unlink()
    assert file.name in refused(1, checkpoint, tmp_path / "out", "--salvage")


@pytest.mark.parametrize(("call", "code"), [("open", errno.EACCES), ("pread", errno.EIO)])
def test_a_file_that_cannot_be_read_is_an_error(call, code, tmp_path, monkeypatch):
    checkpoint = write_checkpoint(tmp_path / "job", six_records_each())
    real, state = getattr(os, call), os.stat(checkpoint / STATE_FILE)

    def failing(file, *arguments, **options):
        if (isinstance(file, int) or os.path.exists(file)) and os.path.samestat(os.stat(file), state):
            raise OSError(code, os.strerror(code))
        return real(file, *arguments, **options)

    monkeypatch.setattr(os, call, failing)
    assert f"{STATE_FILE}: {os.strerror(code)}" in refused(1, checkpoint, tmp_path / "out", "--salvage")


@pytest.mark.parametrize("kind", ["tag", "chunk"])
def test_damage_in_an_output_that_is_not_paired_is_never_passed_as_sound(kind, tmp_path):
    left, right, join = Operator("left", 2), Operator("right", 2), Operator("join", 2)
    connect(left, join)
    connect(right, join, gate=1, first=100)
    checkpoint = write_checkpoint(tmp_path / "job", [left, right, join])
    job = job_file(tmp_path, {"from": "left", "to": "join"}, {"from": "right", "to": "join", "gate": 1})
    lines, file = spill("cat", checkpoint, "--job", job).lines, checkpoint / STATE_FILE
    start = file.read_bytes().index(left.output[0, 0, 0])
    overwrite(file, start + (22 + 4 if kind == "tag" else -4), b"\x63")

    assert "job.toml" in refused(1, checkpoint, tmp_path / "out", "--salvage")
    assert "job.toml" in spill("repair", checkpoint, "--salvage", "--dry-run").err
    assert "--salvage" in refused(1, checkpoint, tmp_path / "out", "--drop-at", lines[0]["at"])
    repaired(checkpoint, tmp_path / "out", "--salvage", "--job", job)
    lost = lines[2:3] if kind == "tag" else lines[1:3]
    assert spill("cat", tmp_path / "out", "--job", job).lines == [line for line in lines if line not in lost]


def test_the_library_reports_each_salvaged_channel(tmp_path):
    elements = [twin.record(TYPE, (number, "four"), number) for number in range(3)]
    checkpoint = one_channel(tmp_path / "job", [*elements, b"\0\0"])
    before = files_of(checkpoint)
    (channel,) = repair(checkpoint, tmp_path / "out", salvage=True, gates=Gate(TYPE)).salvaged
    assert (channel.operator, channel.subtask, channel.gate, channel.channel) == FIRST
    assert (channel.kept_bytes, channel.lost_bytes) == (3 * SIZE, 2)
    assert files_of(checkpoint) == before


NAMED_SUBCLASS = b"\4\0\x09shop.Gift\2\0" + bytes(8) + b"\0\1"
REGISTERED_SUBCLASS = b"\x08\1\2\0" + bytes(8) + b"\0\1"


@pytest.mark.parametrize("subclass", [NAMED_SUBCLASS, REGISTERED_SUBCLASS])
@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize(
    ("type_", "value", "before"),
    [
        ("pojo<id:long>", {"id": 1}, b""),
        ("tuple<int,pojo<id:long>>", (1, {"id": 1}), i32(1)),
        ("list<pojo<id:long>>", [{"id": 1}], i32(1)),
    ],
)
def test_a_subclass_is_never_damage(type_, value, before, count, subclass, tmp_path):
    sound = [twin.record(type_, value), *[twin.record("rest", before + subclass)] * count, twin.record(type_, value)]
    checkpoint = one_channel(tmp_path / "job", [*sound, b"\xff" * 5])
    repaired(checkpoint, tmp_path / "out", "--salvage", "--type", type_)
    assert channels_of(tmp_path / "out") == {FIRST: b"".join(sound)}
    for command in ("verify", "inspect"):
        done = spill(command, tmp_path / "out", "--type", type_)
        assert done.status == 0 and f"{count} of the records" in done.err and "Sound" not in done.out


def test_a_flag_that_only_looks_like_a_subclass_is_damage(tmp_path):
    sound = [twin.record("pojo<id:long>", {"id": number}) for number in range(3)]
    checkpoint = one_channel(tmp_path / "job", [*sound, twin.record("rest", b"\4\0" + bytes(8)), *sound])
    repaired(checkpoint, tmp_path / "out", "--salvage", "--type", "pojo<id:long>")
    assert channels_of(tmp_path / "out") == {FIRST: b"".join(sound)}


def test_what_follows_a_null_in_the_place_of_rest_is_no_damage(tmp_path):
    values = [({"a": 1, "b": 2}, 3)] * 5 + [(None, 3), ({"a": 1, "b": 2}, 3)]
    checkpoint = one_channel(tmp_path / "job", [twin.record("tuple<pojo<a:int,b:int>,int>", each) for each in values])
    assert repaired(checkpoint, tmp_path / "out", "--salvage", "--type", "tuple<pojo<a:int,b:rest(1)>>") == []


def test_an_element_past_the_limit_that_is_all_there_is_no_damage(tmp_path):
    size, first = (1 << 30) + 1, twin.record(TYPE, (1, "a"))
    chunks = [first + i32(size) + b"\1", bytes(1000)]
    checkpoint = write_checkpoint(tmp_path / "job", [Operator("orders"), Operator("totals", input={(0, 0, 0): chunks})])
    # The last chunk grows into a hole in the file.
    state, metadata, more = checkpoint / STATE_FILE, checkpoint / "_metadata", size - 1001
    length = state.stat().st_size
    overwrite(state, length - 1004, i32(1000 + more))
    os.truncate(state, length + more)
    data = metadata.read_bytes().replace(i64(length), i64(length + more))
    metadata.write_bytes(data.replace(i64(length - 4), i64(length - 4 + more)))
    assert "past the limit" in refused(1, checkpoint, tmp_path / "out", "--salvage")


def test_a_condition_passes_a_subclass_over_and_says_so(tmp_path):
    elements = [twin.record("pojo<id:long>", {"id": number}) for number in range(3)]
    elements.insert(1, twin.record("rest", NAMED_SUBCLASS))
    done = spill("repair", one_channel(tmp_path, elements), "--type", "pojo<id:long>", "--drop", "id=2", "--dry-run")
    assert [line["value"] for line in done.lines] == [{"id": 2}]
    assert "1 of the records" in done.err and "--drop-at can" in done.err
