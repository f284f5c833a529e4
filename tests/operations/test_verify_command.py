import os
import shutil

import pytest
from support import handles
from support.checkpoints import STATE_FILE, Operator, write_checkpoint
from support.command import AS_ORDERS, CASES, CORPUS, ORDER_TYPE, ORDERS, expected_of, spill
from support.jobs import AS_TYPED, job_file, one_edge, overwrite

from spill import Gate, SpillError, operations
from spill.flink.metadata.parser import parse_metadata


@pytest.mark.parametrize("case", CASES)
def test_real_checkpoints_are_sound(case):
    result = operations.verify(CORPUS / case / "job", job=CORPUS / case / "job.toml")
    assert (result.problems, result.records) == ([], len(expected_of(case)))


def test_without_a_type_it_says_what_it_did_not_check():
    assert "only the records' framing" in spill("verify", ORDERS).out
    assert spill("verify", ORDERS, *AS_ORDERS).out == "Sound: 6 channels, 2,216 records, 84.8 kB\n"


def test_each_damaged_tag_is_named_by_file_channel_and_offset(tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2])
    state = checkpoint / STATE_FILE
    data = state.read_bytes()
    # Records 0 and 2 share a channel, one on each side of it.
    places = [data.index(b"\0\0\0\x16\0" + (1000 + number).to_bytes(8)) for number in (0, 2, 11)]
    for place in places:
        overwrite(state, place + 4, b"\x09")
    result = operations.verify(checkpoint)
    assert [(problem.file, problem.offset) for problem in result.problems] == [(str(state), at) for at in places]
    done = spill("verify", checkpoint, *AS_TYPED)
    assert done.status == 1
    assert "subtask 0, gate 0, channel 0, offset 52 of the channel: an element has the unknown tag 9" in done.out
    assert done.out.splitlines()[-1].startswith("3 problems in 4 channels, 9 records")


def test_a_damaged_chunk_ends_only_its_own_channel(tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2])
    overwrite(checkpoint / STATE_FILE, 4, b"\x7f")
    result = operations.verify(checkpoint)
    assert [problem.offset for problem in result.problems] == [4]
    assert result.records == 10


@pytest.mark.parametrize("size", [0, 50_000, 84_913, 84_915])
def test_a_state_file_of_another_size_is_named(size, tmp_path):
    (state,) = shutil.copytree(ORDERS, tmp_path / "job").glob("chk-2/e31*")
    os.truncate(state, size)
    problems = operations.verify(tmp_path / "job").problems
    assert {(problem.file, problem.offset) for problem in problems} == {(str(state), min(size, 84_914))}


def test_a_missing_file_is_one_problem(tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2])
    (checkpoint / STATE_FILE).unlink()
    (problem,) = operations.verify(checkpoint).problems
    assert problem.filename == str(checkpoint / STATE_FILE)


def test_metadata_cut_inside_its_properties_is_damaged(tmp_path):
    path = shutil.copytree(ORDERS, tmp_path / "job") / "chk-2" / "_metadata"
    os.truncate(path, path.stat().st_size - 1)
    (problem,) = operations.verify(path).problems
    assert problem.file == str(path)


def test_a_wrong_key_is_explained_without_a_line_for_each_record():
    done = spill("verify", ORDERS, "--type", ORDER_TYPE, "--key", 0)
    assert done.status == 1
    assert done.out.count("would fit key 1") == 1
    assert len(done.out.splitlines()) < 20


@pytest.mark.parametrize("compression", [(), ("--compression", "zstd")])
def test_every_damaged_spill_of_a_set_is_named(compression, tmp_path):
    spill("rescale", ORDERS, *AS_ORDERS, "-p", 4, "-o", tmp_path, *compression)
    assert spill("verify", tmp_path).status == 0
    files = [next(tmp_path.glob(f"subtask-{subtask}/spill-segment-0.*")) for subtask in range(3)]
    overwrite(files[0], 100, b"damage")
    os.truncate(files[1], 100)
    files[2].unlink()
    overwrite(tmp_path / "subtask-3" / "manifest.json", 30, b"damage")
    done = spill("verify", tmp_path)
    assert done.status == 1
    assert all(str(path) in done.out for path in [*files, tmp_path / "subtask-3" / "manifest.json"])


def test_a_set_that_lacks_a_subtask_is_not_sound(tmp_path):
    spill("rescale", ORDERS, *AS_ORDERS, "-p", 3, "-o", tmp_path)
    shutil.rmtree(tmp_path / "subtask-1")
    assert "lacks subtask-1" in str(operations.verify(tmp_path).problems)


@pytest.fixture
def rocksdb(tmp_path):
    return shutil.copytree(CORPUS / "rocksdb" / "job", tmp_path / "job")


def test_a_copy_with_all_its_state_is_sound_and_says_where_flink_will_look(rocksdb):
    done = spill("verify", rocksdb)
    assert done.out.startswith("Sound") and "are here only as a copy" in done.err


@pytest.mark.parametrize("options", [(), ("--operator", "totals")])
def test_a_copy_of_only_the_channel_state_is_no_problem_but_not_sound(options, rocksdb):
    shutil.rmtree(rocksdb / "shared")
    done = spill("verify", rocksdb, *options)
    assert (done.status, done.out[:10]) == (0, "Not proved")
    assert "16 files of keyed or operator state in file:/checkpoints/rocksdb/" in done.err and "are missing" in done.err


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: os.truncate(path, 3), lambda path: os.truncate(path, 1 << 20)]
)
def test_one_state_file_that_is_missing_or_of_another_size_is_a_problem(harm, rocksdb):
    harm(file := min((rocksdb / "shared").iterdir()))
    done = spill("verify", rocksdb)
    assert done.status == 1 and file.name in done.out and "1 problem" in done.out


@pytest.mark.parametrize("place", ["coordinator", "managed_operator", "raw_operator", "managed_keyed", "raw_keyed"])
def test_the_files_of_every_kind_of_state_are_looked_for(place, tmp_path):
    sender, receiver, _ = one_edge()
    wrap = handles.operator_state if "operator" in place else handles.key_groups if "keyed" in place else bytes
    setattr(receiver, place, wrap(handles.relative_file("state", 5)))
    checkpoint = write_checkpoint(tmp_path, [sender, receiver])
    (doubt,) = operations.verify(checkpoint).doubts
    assert f"{checkpoint}/state" in doubt and "missing" in doubt
    (checkpoint / "state").write_bytes(b"state")
    assert operations.verify(checkpoint).doubts == []


def test_state_in_another_store_is_not_checked_unless_it_is_mapped(tmp_path):
    sender, receiver, _ = one_edge()
    receiver.managed_keyed = handles.key_groups(handles.absolute_file("s3://bucket/job/shared/state", 5))
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver])
    (doubt,) = operations.verify(checkpoint).doubts
    assert "not checked: it is in another store" in doubt
    (tmp_path / "state").write_bytes(b"state")
    assert operations.verify(checkpoint, path_map={"s3://bucket/job/shared": tmp_path}).doubts == []


@pytest.mark.parametrize("version", [3, 4, 6])
def test_bytes_that_flink_does_not_read_are_passed_over_and_kept(version, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", one_edge()[:2], version=version)
    lines, names = spill("cat", checkpoint).lines, b"\7" * 16 + b"\0\0\0\6\0\4name"
    with (checkpoint / "_metadata").open("ab") as file:
        file.write(names)
    assert spill("cat", checkpoint).lines == lines
    done = spill("verify", checkpoint)
    assert done.status == 0 and "26 bytes that Flink does not read" in done.err
    assert spill("repair", checkpoint, "--drop-at", lines[0]["at"], "--out", tmp_path / "out").status == 0
    assert (tmp_path / "out" / "_metadata").read_bytes().endswith(names)


@pytest.mark.parametrize("tail", [b"", b"names"])
def test_an_operator_behind_a_damaged_count_is_not_passed_over(tail, tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2], version=3)
    overwrite(checkpoint / "_metadata", (checkpoint / "_metadata").stat().st_size, tail)
    overwrite(checkpoint / "_metadata", 20, handles.i32(1))
    assert "more operators follow the 1 that are declared" in spill("verify", checkpoint).out


def test_no_lowered_byte_of_version_3_ends_the_parse_before_a_channel(tmp_path):
    held = {(subtask, 0, sender): Gate("long").encode(1) for subtask in range(2) for sender in range(2)}
    operators = [Operator("orders", 2), Operator("totals", 2, input=held)]
    data = (write_checkpoint(tmp_path, operators, version=3) / "_metadata").read_bytes()
    refused = 0
    changes = [(at, value) for at, byte in enumerate(data) for value in range(min(byte, 4))]
    for at, value in changes:
        try:
            metadata = parse_metadata(data[:at] + bytes([value]) + data[at + 1 :], "_metadata")
        except SpillError as error:
            refused += "a count is damaged" in str(error)
        else:
            assert metadata.properties_at == len(data), (at, value)
    assert refused


@pytest.mark.parametrize("tail", [bytes(1000), b"\0\0\0\1" * 250, b"\xff" * 1000])
def test_padding_is_no_hidden_channel(tail, tmp_path):
    data = (write_checkpoint(tmp_path, one_edge()[:2], version=3) / "_metadata").read_bytes()
    assert parse_metadata(data + tail, "_metadata").properties_at == len(data)


def test_a_copy_does_not_hide_what_the_original_lacks_nor_the_reverse(tmp_path):
    sender, receiver, _ = one_edge()
    (shared := tmp_path / "job" / "shared").mkdir(parents=True)
    for name in "ab":
        (shared / name).write_bytes(b"state")
    first, second = (handles.absolute_file(f"file:{shared / name}", 5) for name in "ab")
    receiver.managed_keyed = handles.incremental(first, [second])
    assert spill("verify", write_checkpoint(tmp_path / "job", [sender, receiver])).err == ""
    whole, without = (shutil.copytree(tmp_path / "job", tmp_path / name) for name in ("whole", "without"))
    shutil.rmtree(without / "shared")
    assert "are not in this job folder, and must stay in place" in spill("verify", without).err
    (shared / "b").unlink()
    (problem,) = operations.verify(whole).problems
    assert problem.filename == f"file:{shared}/b"


def test_an_edge_to_a_gate_without_data_is_a_warning_while_another_lacks_one(tmp_path):
    done = spill("verify", ORDERS, "--job", job_file(tmp_path, {"to": "totals", "gate": 1}))
    assert "check the gate's number" in done.err and "Sound" not in done.out
