"""Where the files that a checkpoint names are looked for."""

import os
import re
import shlex
import shutil

import pytest
from support import handles
from support.checkpoints import STATE_FILE, write_checkpoint
from support.command import ORDERS, spill
from support.jobs import TYPE, one_edge, printed

from spill import operations


def written(tmp_path, **form):
    *operators, values = one_edge()
    return write_checkpoint(tmp_path / "job", operators, **form), values


def rename_state(checkpoint, old, new):
    path = checkpoint / "_metadata"
    path.write_bytes(path.read_bytes().replace(handles.utf(old), handles.utf(new)))


def offered_option(message):
    return shlex.split(message.partition("--path-map ")[2])[0].rstrip(",")


def mapped(checkpoint, mapping):
    return printed(checkpoint, "--type", TYPE, "--path-map", mapping)


@pytest.mark.parametrize("origin", ["file:/old/job", "s3a://bucket/x/shared/job", "hdfs://name:8020/chk-7/job"])
@pytest.mark.parametrize("storage", ["absolute", "segment"])
def test_a_copied_job_is_rerooted(storage, origin, tmp_path):
    checkpoint, values = written(tmp_path, storage=storage, origin=origin)
    assert printed(checkpoint) == values


def test_a_checkpoint_directory_may_be_renamed_or_linked(tmp_path):
    checkpoint, values = written(tmp_path, storage="absolute")
    (tmp_path / "latest").symlink_to(checkpoint.rename(tmp_path / "job" / "incident"))
    assert printed(tmp_path / "job" / "incident") == printed(tmp_path / "latest") == values


def test_an_entropy_prefix_is_found_with_the_option_that_the_message_offers(tmp_path):
    checkpoint, values = written(tmp_path, storage="absolute", origin="s3://bucket/4f9a/env=prod/my job")
    elsewhere = tmp_path / "4f9a" / "env=prod" / "my job"
    (elsewhere / "chk-1").mkdir(parents=True)
    (checkpoint / STATE_FILE).rename(elsewhere / "chk-1" / STATE_FILE)
    done = spill("cat", checkpoint)
    assert (done.status, done.out) == (1, "")
    assert mapped(checkpoint, offered_option(done.err).replace("NEW", str(elsewhere))) == values
    assert mapped(checkpoint, f"s3a://bucket/={tmp_path}") == values


def test_an_earlier_jobs_folder_is_read_only_when_it_is_mapped(tmp_path):
    earlier = tmp_path / "earlier"
    checkpoint, values = written(tmp_path, storage="segment", origin=f"file:{earlier}")
    earlier.mkdir()
    (tmp_path / "job" / "taskowned").rename(earlier / "taskowned")
    for command in ("cat", "inspect", "verify"):
        done = spill(command, checkpoint)
        assert done.status == 1
        assert f"--path-map file:{earlier}=NEW" in done.err + done.out
    assert mapped(checkpoint, f"file:{earlier}={earlier}") == values


def test_a_prefix_matches_whole_names_and_the_longest_wins(tmp_path):
    checkpoint, values = written(tmp_path, storage="absolute", origin="s3://b/job")
    (checkpoint / STATE_FILE).rename(tmp_path / STATE_FILE)
    assert "not in its job folder" in spill("cat", checkpoint, "--path-map", f"s3://b/job/chk={tmp_path}").err
    both = ["--path-map", f"s3://b={tmp_path}/none", "--path-map", f"s3://b/job/chk-1={tmp_path}"]
    assert printed(checkpoint, "--type", TYPE, *both) == values
    assert f"{tmp_path}/none/job/chk-1/{STATE_FILE}: --path-map puts" in spill("cat", checkpoint, *both[:2]).err


def test_a_prefix_that_also_covers_the_copy_leaves_its_files_in_place(tmp_path):
    checkpoint, values = written(tmp_path)
    assert mapped(checkpoint, f"{tmp_path}={tmp_path}/job") == values


@pytest.mark.parametrize("path", ["../../outside", "{root}/outside", "", "a\0b"])
def test_a_relative_path_cannot_lead_out(path, tmp_path):
    checkpoint, _ = written(tmp_path)
    (checkpoint / STATE_FILE).rename(tmp_path / "outside")
    rename_state(checkpoint, STATE_FILE, path.format(root=tmp_path))
    done = spill("cat", checkpoint)
    assert (done.status, done.out) == (1, "")
    assert "leads out of the job folder" in done.err


@pytest.mark.parametrize("uri", ["file:/job/shared/../../outside", "file:{root}/outside"])
def test_an_absolute_path_cannot_lead_out(uri, tmp_path):
    checkpoint, _ = written(tmp_path, storage="absolute", origin="file:/job")
    (tmp_path / "job" / "shared").mkdir()
    (checkpoint / STATE_FILE).rename(tmp_path / "outside")
    rename_state(checkpoint, f"file:/job/chk-1/{STATE_FILE}", uri.format(root=tmp_path))
    done = spill("cat", checkpoint)
    assert (done.status, done.out) == (1, "")
    assert "job folder" in done.err


def test_a_link_that_leads_out_is_followed_only_with_the_option_offered(tmp_path):
    checkpoint, values = written(tmp_path)
    (checkpoint / STATE_FILE).symlink_to((checkpoint / STATE_FILE).rename(tmp_path / "outside"))
    done = spill("cat", checkpoint)
    assert (done.status, done.out) == (1, "")
    assert mapped(checkpoint, offered_option(done.err)) == values


def test_a_directory_without_metadata_is_an_incomplete_checkpoint(tmp_path):
    checkpoint, _ = written(tmp_path)
    (checkpoint / "_metadata").unlink()
    for source in (checkpoint, checkpoint.parent):
        assert "no complete checkpoint" in spill("inspect", source).err


def test_a_folder_of_jobs_offers_one(tmp_path):
    (tmp_path / ("ab" * 16)).mkdir()
    assert f"such as {tmp_path}/{'ab' * 16}" in spill("inspect", tmp_path).err


def test_an_empty_newest_metadata_is_passed_over_with_a_warning(tmp_path):
    job = shutil.copytree(ORDERS, tmp_path / "job")
    for name in ("chk-3", "chk-10"):
        (job / name).mkdir()
        (job / name / "_metadata").touch()
    done = spill("inspect", job)
    assert done.out.startswith("Checkpoint 2") and "chk-10/_metadata is empty" in done.err
    assert spill("inspect", job / "chk-3").status == 1


def test_a_cut_newest_metadata_is_an_error_that_names_the_checkpoint_before(tmp_path):
    job = shutil.copytree(ORDERS, tmp_path / "job")
    os.truncate(shutil.copytree(job / "chk-2", job / "chk-3") / "_metadata", 100)
    done = spill("inspect", job)
    assert done.status == 1 and f"The checkpoint before it is {job}/chk-2" in done.err


def test_the_librarys_message_names_its_own_argument(tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2], storage="absolute", origin="file:/old")
    (checkpoint / STATE_FILE).unlink()
    with pytest.raises(FileNotFoundError, match=re.escape('with `path_map={"file:/old": "NEW"}`,')):
        list(operations.cat(checkpoint))
