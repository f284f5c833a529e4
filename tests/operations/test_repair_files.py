"""What a repair writes, which files come along, and which must stay."""

import errno
import os
import shlex
import shutil
from pathlib import Path

import pytest
from support import handles
from support.checkpoints import write_checkpoint
from support.command import CORPUS, ORDERS, files_of, spill
from support.jobs import one_edge
from support.repairs import channels_of, outside_the_channel_lists, refused, repaired

from spill.flink.checkpoint import Checkpoint
from spill.operations import repair

DROP = "--drop", "timestamp=1001"


def with_state(job, relative=(), absolute=(), origin=None, **options):
    """Each state file holds its own name. `absolute` ones count from the job folder, which was at `origin`."""
    sender, receiver, _ = one_edge()
    streams = [handles.relative_file(name, len(name)) for name in relative]
    streams += [handles.absolute_file(f"{origin or f'file:{job}'}/{name}", len(name)) for name in absolute]
    receiver.managed_keyed = handles.incremental(handles.NONE, streams)
    checkpoint = write_checkpoint(job, [sender, receiver], **options)
    for folder, names in ((checkpoint, relative), (job, absolute)):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(name)
    return checkpoint


def state_as_flink_finds_it(checkpoint):
    """Flink resolves a relative path beside `_metadata`, and takes an absolute one as it is."""
    with Checkpoint(checkpoint) as opened:
        return [(checkpoint / s.path.removeprefix("file:")).read_bytes() for s in opened.metadata.state_files]


def test_every_relative_reference_resolves_in_the_new_directory(tmp_path):
    names = ["keyed", "below/keyed", "channel-state-1", "dropped.jsonl"]
    checkpoint = with_state(tmp_path / "job", [*names, "channel-state"], storage="inline")
    before, state = files_of(tmp_path / "job"), state_as_flink_finds_it(checkpoint)
    done = spill("repair", checkpoint, *DROP, "--out", out := tmp_path / "far" / "away")
    assert done.status == 0 and "survive" not in done.err
    assert files_of(tmp_path / "job") == before
    assert outside_the_channel_lists(out) == outside_the_channel_lists(checkpoint)
    shutil.rmtree(tmp_path / "job")
    assert state_as_flink_finds_it(out) == state
    assert len(spill("cat", out).lines) == 11


def test_files_named_by_an_absolute_path_stay_and_their_folders_are_listed(tmp_path):
    checkpoint = with_state(job := tmp_path / "job", absolute=["shared/a", "shared/b", "chk-1/c"], storage="segment")
    done = spill("repair", checkpoint, *DROP, "--out", out := tmp_path / "out")
    assert [line.strip() for line in done.err.split("\n") if "file:" in line] == [
        f"file:{job}/chk-1",
        f"file:{job}/shared",
    ]
    assert sorted(os.listdir(out)) == ["_metadata", "channel-state", "dropped.jsonl"]
    shutil.rmtree(job / "taskowned")
    assert state_as_flink_finds_it(out) == state_as_flink_finds_it(checkpoint)
    assert spill("verify", out).status == 0


@pytest.mark.parametrize("options", [[], ["--self-contained"], ["--salvage"], ["--dry-run"]])
@pytest.mark.parametrize("name", ["chk-1/keyed", "shared/sst"])
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 2)], ids=["gone", "cut"])
def test_a_state_file_that_is_gone_or_cut_is_refused(harm, name, options, tmp_path):
    checkpoint = with_state(tmp_path / "job", ["keyed"], ["shared/sst"])
    harm(tmp_path / "job" / name)
    assert name in refused(1, checkpoint, tmp_path / "out", *DROP, *options)


def test_a_copy_of_the_job_folder_does_not_stand_in_for_the_place_where_flink_will_look(tmp_path):
    checkpoint = with_state(tmp_path / "copy", absolute=["shared/sst"], origin=f"file:{tmp_path}/gone")
    message = refused(1, checkpoint, tmp_path / "out", *DROP)
    assert "--self-contained" in message and "--path-map" in message

    mapped = {f"{tmp_path}/gone": tmp_path / "copy"}
    done = repair(checkpoint, tmp_path / "out", drop=[DROP[1]], path_map=mapped)
    assert done.must_survive == [f"file:{tmp_path}/gone/shared"]
    assert outside_the_channel_lists(tmp_path / "out") == outside_the_channel_lists(checkpoint)


def test_a_folder_in_another_store_is_listed_as_unchecked(tmp_path):
    checkpoint = with_state(tmp_path / "copy", absolute=["shared/sst"], origin="hdfs:/job")
    done = spill("repair", checkpoint, *DROP, "--out", tmp_path / "out")
    assert done.status == 0
    assert "hdfs:/job/shared is in another store, so it was not checked" in done.err


@pytest.mark.parametrize("links", [True, False])
def test_a_self_contained_repair_outlives_the_original(links, tmp_path, monkeypatch):
    def no_link(*arguments):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    names = ["shared/same", "chk-1/same", "taskowned/merged/same", "elsewhere/same"]
    checkpoint = with_state(job := tmp_path / "job", ["same"], names)
    state, out = state_as_flink_finds_it(checkpoint), tmp_path / "zoë 🙂"
    done = spill("repair", checkpoint, *DROP, "--self-contained", "--path-map", f"{job}={job}", "--out", out)
    assert done.status == 0 and "survive" not in done.err
    assert (out / "shared" / "same").samefile(job / "shared" / "same") == links
    shutil.rmtree(job)
    assert state_as_flink_finds_it(out) == state

    repaired(out, tmp_path / "again", "--self-contained")
    shutil.rmtree(out)
    assert state_as_flink_finds_it(tmp_path / "again") == state


@pytest.mark.parametrize("case", ["rocksdb", "file-merging"])
def test_no_path_of_a_real_self_contained_checkpoint_leads_outside(case, tmp_path):
    repaired(CORPUS / case / "job", out := tmp_path / "out", "--self-contained")
    with Checkpoint(CORPUS / case / "job") as original, Checkpoint(out) as new:
        state = [Path(original.file_of(stream)).read_bytes() for stream in original.metadata.state_files]
        paths = [stream.path for stream in new.metadata.state_files] + [path for path, _ in new.metadata.state_folders]
    assert state_as_flink_finds_it(out) == state
    assert all((path := out / each.removeprefix("file:")).exists() and path.is_relative_to(out) for each in paths)


def test_a_dry_run_prints_the_lines_of_the_real_run_and_writes_nothing(tmp_path):
    checkpoint = with_state(tmp_path / "job", ["keyed"])
    before = sorted(tmp_path.rglob("*"))
    done = spill("repair", checkpoint, *DROP, "--dry-run", "--out", tmp_path / "new" / "out")
    assert sorted(tmp_path.rglob("*")) == before
    assert done.err == "Would drop 1 record (26 B).\n"
    assert done.lines == repaired(checkpoint, tmp_path / "out", *DROP)
    assert "--out" in spill("repair", checkpoint, *DROP).err


@pytest.mark.parametrize(
    ("version", "flag"), [(3, "-restoreMode"), (4, "-restoreMode"), (5, "-claimMode"), (6, "-claimMode")]
)
def test_the_restore_command_names_the_new_checkpoint_and_claims_no_files(version, flag, tmp_path, monkeypatch):
    checkpoint = with_state(tmp_path / "job", version=version)
    monkeypatch.chdir(tmp_path)
    done = spill("repair", checkpoint, *DROP, "--out", "it's new")
    assert shlex.split(done.out) == ["flink", "run", "-s", str(tmp_path / "it's new"), flag, "NO_CLAIM", "JOB.jar"]


@pytest.mark.parametrize(
    ("given", "out"),
    [
        ("job/chk-1", "job/chk-1"),
        ("job/chk-1/_metadata", "job/chk-1/new"),
        ("job/chk-1", "link/new"),
        ("job/chk-1", "job/shared/new"),
        ("job/chk-1", "job/taskowned/new"),
        ("job", "job/chk-2"),
    ],
)
def test_the_output_may_not_lie_in_the_checkpoint(given, out, tmp_path):
    (tmp_path / "link").symlink_to(with_state(tmp_path / "job"))
    before = sorted(tmp_path.rglob("*"))
    done = spill("repair", tmp_path / given, *DROP, "--out", tmp_path / out)
    assert done.status == 2 and "only ever read" in done.err
    assert sorted(tmp_path.rglob("*")) == before


def test_an_output_that_holds_anything_is_left_alone(tmp_path):
    checkpoint = with_state(tmp_path / "job")
    repaired(checkpoint, tmp_path / "out", *DROP)
    before = files_of(tmp_path / "out")
    assert spill("repair", checkpoint, "--drop", "timestamp=1002", "--out", tmp_path / "out").status == 1
    assert files_of(tmp_path / "out") == before


def test_whichever_sync_fails_no_output_appears(tmp_path, monkeypatch):
    checkpoint = with_state(tmp_path / "job", ["keyed"], ["shared/sst"])
    real, calls, failing = os.fsync, [], None

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    repaired(checkpoint, tmp_path / "whole", *DROP, "--self-contained")
    assert len(calls) > len(files_of(tmp_path / "whole"))
    for failing in range(1, len(calls) + 1):  # noqa: B007
        calls.clear()
        assert os.strerror(errno.ENOSPC) in refused(1, checkpoint, tmp_path / "out", *DROP, "--self-contained")


def test_the_output_appears_only_at_the_end(tmp_path):
    seen = set()
    repair(ORDERS, tmp_path / "out", salvage=True, progress=lambda *_: seen.add((tmp_path / "out").exists()))
    assert seen == {False}
    assert channels_of(tmp_path / "out") == channels_of(ORDERS)
