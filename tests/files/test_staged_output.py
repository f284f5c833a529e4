"""The output of `spill rescale` appears whole or not at all, however the process ends."""

import os
import signal
import subprocess

import pytest
from support.command import AS_ORDERS, ORDERS, files_of, spill
from support.faults import python

# The real command, which waits for a line of input after its first call of one function.
PAUSING = """if True:
    import os, sys
    from spill.cli import main

    name = sys.argv.pop(1)
    real = getattr(os, name)

    def pause(*arguments):
        setattr(os, name, real)
        result = real(*arguments)
        print(flush=True)
        sys.stdin.readline()
        return result

    setattr(os, name, pause)
    main()
"""


def arguments(out):
    return "rescale", ORDERS, *AS_ORDERS, "--parallelism", 3, "--out", out


def paused_after(call, out):
    process = python(PAUSING, call, *arguments(out), stderr=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "\n"
    assert [name.startswith(".out.unfinished-") for name in os.listdir(out.parent)] == [True]
    return process


@pytest.mark.parametrize(
    ("number", "call"),
    [(signal.SIGINT, "mkdir"), (signal.SIGINT, "write"), (signal.SIGTERM, "write"), (signal.SIGTERM, "rename")],
)
def test_a_signal_leaves_no_output_and_no_staging_directory(tmp_path, number, call):
    with paused_after(call, tmp_path / "out") as process:
        process.send_signal(number)
        said = process.communicate()[1]
    assert (process.returncode, said) == (128 + number, "spill: stopped\n")
    assert os.listdir(tmp_path) == []


def test_the_next_run_clears_what_a_killed_one_left(tmp_path):
    with paused_after("rename", tmp_path / "out") as process:
        process.kill()
    assert files_of(tmp_path) and not (tmp_path / "out").exists()
    assert spill(*arguments(tmp_path / "out")).status == 0
    assert os.listdir(tmp_path) == ["out"]


def test_of_two_runs_the_first_to_finish_wins_and_neither_harms_the_other(tmp_path):
    with paused_after("write", tmp_path / "out") as process:
        assert spill(*arguments(tmp_path / "out")).status == 0
        written = files_of(tmp_path / "out")
        said = process.communicate("\n")[1]
    assert (process.returncode, "written by someone else" in said) == (1, True)
    assert (os.listdir(tmp_path), files_of(tmp_path / "out")) == (["out"], written)


def test_a_private_output_directory_stays_private(tmp_path):
    (tmp_path / "out").mkdir(0o700)
    assert spill(*arguments(tmp_path / "out")).status == 0
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


def test_the_output_may_have_the_longest_name(tmp_path):
    assert spill(*arguments(tmp_path / ("倉" * 85))).status == 0


def test_the_working_directory_is_not_swapped_away_under_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = spill(*arguments("."))
    assert (outcome.status, "is the working directory" in outcome.err) == (1, True)
