"""The command that a repair prints restores what it wrote, and harms nothing."""

import os
import shlex
import subprocess

import pytest
from support import handles
from support.checkpoints import write_checkpoint
from support.command import ORDERS, spill
from support.jobs import one_edge


def line_for(checkpoint, out, *options):
    done = spill("repair", checkpoint, "--salvage", "--out", out, *options)
    assert done.status == 0, done.err
    return done


@pytest.mark.parametrize(
    "name",
    [
        "a b",
        "倉\u3000庫",
        "a\u00a0b",
        "a\u202fb",
        "it's $HOME",
        "a\u200cb",
        "a\nb'\\c",
        "\x1b[2J1",
        os.fsdecode(b"\xe9t\xe9"),
    ],
)
def test_a_shell_reads_the_printed_path_as_the_output(name, tmp_path):
    line = line_for(ORDERS, tmp_path / name).out
    assert "\x1b" not in line and line.count("\n") == 1
    script = f'flink() {{ printf %s "$3"; }}\n{line}'
    assert subprocess.check_output(["bash", "-c", script]) == os.fsencode(tmp_path / name)


@pytest.mark.parametrize("tag", [8, 14])
@pytest.mark.parametrize(("options", "mode"), [((), "LEGACY"), (("--self-contained",), "CLAIM")])
def test_a_changelog_is_claimed_only_where_the_original_shares_no_file(options, mode, tag, tmp_path):
    *operators, _ = one_edge()
    (changes := tmp_path / "job" / "taskowned" / "changes").parent.mkdir(parents=True)
    changes.write_bytes(b"state")
    stream = handles.absolute_file(f"file:{changes}", 5)
    operators[1].managed_keyed = handles.changelog([], [handles.file_changes([stream])], tag)
    done = line_for(write_checkpoint(tmp_path / "job", operators), tmp_path / "out", *options)
    assert shlex.split(done.out)[4:6] == ["-claimMode", mode]
    assert "state changelog" in done.err


def test_a_job_without_a_changelog_is_not_claimed(tmp_path):
    assert shlex.split(line_for(ORDERS, tmp_path / "out").out)[5] == "NO_CLAIM"
