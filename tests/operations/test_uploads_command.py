"""`spill uploads` on checkpoints that real Flink wrote, and on synthetic ones for what it did not write."""

import json
import shutil

import pytest
from support.command import DATA, ORDERS, files_of, spill
from support.handles import counted, i32, i64
from support.twin.values import blob
from support.upload_states import EXAMPLES, bucket, committer, in_progress, legacy, sink_checkpoint, versioned

from spill import operations
from spill.flink import UploadState

SAMPLES = DATA / "uploads"
STATE = EXAMPLES["both"]
ITEM = bucket(in_progress(legacy(STATE)))


def listed(checkpoint, **options):
    return operations.uploads(checkpoint, offline=True, **options)


def sinks(found):
    return [upload.state.key.split("/")[1] for upload in found.uploads]


@pytest.mark.parametrize("case", ["legacy-2.3", "legacy-1.20", "native-2.3"])
def test_each_upload_in_a_real_checkpoint_is_found(case):
    found = listed(SAMPLES / case)
    assert (found.problems, found.notes) == ([], [])
    assert {(upload.form, upload.bucket) for upload in found.uploads} == {(case.partition("-")[0], "lake")}
    sizes = [(upload.role, upload.state.size + (upload.state.tail_length or 0)) for upload in found.uploads]
    assert list(zip(sinks(found), sizes, strict=True)) == [
        ("compacting", ("pending", 3072)),
        ("large", ("in-progress", 6000 * 1024)),
        ("older", ("pending", 3072)),
        ("rolled", ("pending", 3072)),
        ("small zoë", ("in-progress", 3072)),
        ("waiting", ("pending", 3072)),
    ]
    open_on_s3 = json.loads((SAMPLES / case / "open.json").read_text())
    assert len(open_on_s3) >= 3
    assert open_on_s3.items() <= {(upload.state.key, upload.state.upload_id) for upload in found.uploads}


@pytest.mark.parametrize("case", ["legacy-2.3", "legacy-1.20"])
@pytest.mark.parametrize("uid", ["large", "rolled", "waiting", "compacting"])
def test_a_sinks_uid_covers_its_committer_and_compactor(case, uid):
    found = listed(SAMPLES / case, operator=uid)
    assert sinks(found) == [uid]
    assert "not asked for" in found.notes[0]


def test_an_unknown_operator_is_wrong_usage():
    assert spill("uploads", "--offline", SAMPLES / "legacy-2.3", "--operator", "nothing").status == 2


def test_the_table_has_a_line_for_each_upload(tmp_path):
    assert spill("uploads", "--offline", sink_checkpoint(tmp_path, ITEM)) == (
        0,
        "Status   Role         Form    Parts    Size  Tail  Object\n"
        "unknown  in-progress  legacy      1  5.2 MB  77 B  s3://lake/out/part-0\n"
        "1 upload: 1 unknown\n",
        "",
    )


def test_json_holds_the_whole_state(tmp_path):
    (report,) = spill("uploads", "--offline", "--json", sink_checkpoint(tmp_path, ITEM)).lines
    (upload,) = report["uploads"]
    assert UploadState(**upload.pop("state")) == STATE
    assert upload == {
        "operator": "sink",
        "subtask": 0,
        "role": "in-progress",
        "form": "legacy",
        "bucket": "lake",
        "status": "unknown",
        "reason": "S3 was not asked",
    }


def test_a_key_cannot_steer_the_terminal(tmp_path):
    item = bucket(in_progress(UploadState("a\x1b[2J\nb", "id", (), 0).to_bytes()))
    assert "s3://lake/a\\x1b[2J\\nb\n" in spill("uploads", "--offline", sink_checkpoint(tmp_path, item)).out


def test_a_checkpoint_without_a_file_sink_has_none():
    assert spill("uploads", "--offline", ORDERS) == (0, "No unfinished S3 uploads.\n", "")


@pytest.mark.parametrize(
    ("item", "note"),
    [
        (versioned(1, b"a Kafka producer"), "sink holds state that is not a file sink's"),
        (bucket(in_progress(b"local", "file:/out/part-0")), "sink holds files on file://, not on S3"),
    ],
)
def test_state_that_is_passed_over_is_mentioned(tmp_path, item, note):
    outcome = spill("uploads", "--offline", sink_checkpoint(tmp_path, item))
    assert outcome == (0, "No unfinished S3 uploads.\n", f"spill: {note}\n")


def test_without_a_path_of_its_own_an_upload_is_in_the_bucket_of_its_folder(tmp_path):
    item = bucket(in_progress(legacy(STATE), path=None), folder="s3a://pond/out")
    assert [upload.bucket for upload in listed(sink_checkpoint(tmp_path, item)).uploads] == ["pond"]


def test_the_first_versions_of_the_sinks_state_are_read(tmp_path):
    pending = i32(1) + counted([i64(7) + counted([blob(legacy(EXAMPLES["parts"]))])])
    item = bucket(versioned(1, legacy(STATE)), version=1, rest=pending)
    found = listed(sink_checkpoint(tmp_path / "writer", item, name="bucket-states")).uploads
    assert [(each.role, each.state) for each in found] == [("in-progress", STATE), ("pending", EXAMPLES["parts"])]
    checkpoint = sink_checkpoint(
        tmp_path / "committer", committer(legacy(STATE)), name="streaming_committer_raw_states"
    )
    assert [(each.role, each.bucket, each.state) for each in listed(checkpoint).uploads] == [("pending", None, STATE)]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (bucket(in_progress(legacy(STATE)[:-1])), "upload state in the legacy form"),
        (bucket(in_progress(b"local", path=None)), "upload state in the native form"),
        (bucket(in_progress(legacy(STATE)), version=4), "has version 4; this release reads up to 3"),
        (bucket(in_progress(legacy(STATE)), rest=b"\0"), "1 trailing bytes follow a bucket's state"),
    ],
)
def test_an_unreadable_item_is_a_problem_and_hides_no_other(tmp_path, item, cause):
    outcome = spill("uploads", "--offline", sink_checkpoint(tmp_path, item, ITEM))
    assert outcome.status == 1
    assert cause in outcome.err
    assert outcome.out.endswith("1 upload: 1 unknown\n")


def test_an_item_cut_at_any_byte_is_a_problem(tmp_path):
    found = listed(sink_checkpoint(tmp_path, *(ITEM[:size] for size in range(len(ITEM)))))
    assert (found.uploads, len(found.problems)) == ([], len(ITEM))


def test_damage_is_located_in_its_file(tmp_path):
    checkpoint = sink_checkpoint(tmp_path, bucket(in_progress(legacy(STATE) + b"EXTRA")))
    at = (checkpoint / "_metadata").read_bytes().index(b"EXTRA")
    assert f"_metadata, byte {at}: " in listed(checkpoint).problems[0]


def test_state_of_a_newer_version_is_not_taken_for_empty(tmp_path):
    outcome = spill("uploads", "--offline", sink_checkpoint(tmp_path, ITEM, header=i32(7) + b"\0"))
    assert outcome[:2] == (1, "No upload was found, but not all state was read.\n")
    assert "operator state of version 7" in outcome.err


def test_files_in_flight_to_a_compactor_are_a_problem(tmp_path):
    checkpoint = sink_checkpoint(tmp_path, name="remaining_requests_raw_state", input={(0, 0, 0): b"bytes"})
    assert listed(checkpoint).problems == ["sink has files to compact in flight; their uploads are not listed"]


@pytest.fixture
def in_files(tmp_path):
    """A checkpoint with compressed state in files of its own, and the file of one sink."""
    copy = shutil.copytree(SAMPLES / "legacy-1.20" / "chk-1", tmp_path / "chk-1")
    (file,) = (copy / name for name, data in files_of(copy).items() if b"/large" in data)
    return copy, file


def test_only_the_sinks_state_is_read(in_files):
    copy, _ = in_files
    (source,) = (name for name, data in files_of(copy).items() if b"SourceReaderState" in data and name.name[0] != "_")
    (copy / source).unlink()
    found = listed(copy)
    assert (len(found.uploads), found.problems) == (6, [])


def test_a_missing_file_is_a_problem_until_it_is_mapped(in_files, tmp_path):
    copy, file = in_files
    file.rename(tmp_path / "moved")
    outcome = spill("uploads", "--offline", copy)
    assert outcome.status == 1
    assert "could not be read" in outcome.err
    assert spill("uploads", "--offline", copy, "--path-map", f"{file}={tmp_path / 'moved'}").status == 0


def test_damage_to_compressed_state_is_a_problem(in_files):
    copy, file = in_files
    data = file.read_bytes()
    for at in range(data.index(b"sNaPpY") + 6, len(data)):
        file.write_bytes(data[:at] + bytes([data[at] ^ 0x80]) + data[at + 1 :])
        found = listed(copy, operator="large")
        assert (found.uploads, len(found.problems)) == ([], 1), at
