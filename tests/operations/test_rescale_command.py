import json
import os
import pty
import shutil
import subprocess

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CORPUS, ORDER_TYPE, ORDERS, SPILL, expected_of, files_of, spill, spill_process

RECORD = twin.record("tuple<long,long>", (1, 1))


def refused(tmp_path, source, *arguments):
    """Run a rescale that must fail, leave nothing and change nothing."""
    before = files_of(tmp_path), sorted(tmp_path.iterdir())
    done = spill("rescale", source, "--parallelism", 5, "--out", tmp_path / "new" / "out", *arguments)
    assert (files_of(tmp_path), sorted(tmp_path.iterdir())) == before
    assert done.out == ""
    return done


def test_the_summary_counts_who_got_what(tmp_path):
    done = spill_process("rescale", ORDERS, *AS_ORDERS, "--parallelism", 5, "--out", tmp_path / "out")
    assert (done.status, done.out) == (0, "")
    assert "2,216 records from 3 subtasks to 5" in done.err
    shares = json.loads((tmp_path / "out" / "rescale.json").read_text())["subtasks"]
    owners = [line["owner"]["5"] for line in expected_of("orders")]
    assert [share["records"] for share in shares] == [owners.count(subtask) for subtask in range(5)]
    assert sorted(os.listdir(tmp_path / "out")) == ["rescale.json", *(f"subtask-{n}" for n in range(5))]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    command = [*SPILL, "rescale", ORDERS, *AS_ORDERS, "-p", "2", "-o", tmp_path / "out"]
    subprocess.run(command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert "Rescaling" in shown


def test_a_wrong_key_is_refused_with_the_field_that_fits(tmp_path):
    done = refused(tmp_path, ORDERS, "--type", ORDER_TYPE, "--key", 0)
    assert done.status == 1
    assert "key group" in done.err
    assert "would fit key 1." in done.err


def test_pyflinks_key_is_suggested_with_its_form(tmp_path):
    done = refused(tmp_path, CORPUS / "pyflink-pickled" / "job", "--type", "row<bytes,bytes>", "--key", 0)
    assert "would fit key 0 with key_as row" in done.err


def test_an_edge_that_no_key_explains_is_refused(tmp_path):
    done = refused(tmp_path, CORPUS / "rebalance" / "job", *AS_ORDERS)
    assert done.status == 1
    assert "custom partitioner" in done.err


def test_a_wrong_type_is_refused_with_the_file_and_the_place(tmp_path):
    done = refused(tmp_path, ORDERS, "--type", "tuple<long,long>", "--key", 1)
    assert done.status == 1
    assert "e31b4eab-3a23-44ee-88b8-2cfa305652ad, byte " in done.err
    assert "subtask 0, gate 0, channel 0" in done.err
    assert "tuple<long,long> does not fit" in done.err


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (bytes.fromhex("ffffffff01"), "declares -1 bytes"),
        (bytes.fromhex("7fffffff01"), "declares 2147483647 bytes"),
        (bytes.fromhex("0000000109"), "unknown tag 9"),
        (RECORD[:-1], "ends inside an element"),
    ],
)
def test_a_bad_element_is_named_by_its_byte_in_the_file(bad, cause, tmp_path):
    operators = [Operator("a"), Operator("b", input={(0, 0, 0): RECORD + bad})]
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    done = refused(tmp_path, checkpoint, "--type", "tuple<long,long>", "--key", 1)
    assert done.status == 1
    assert f"channel-state, byte {8 + len(RECORD)}: operator b, subtask 0, gate 0, channel 0" in done.err
    assert cause in done.err


def test_a_cut_state_file_is_refused(tmp_path):
    job = shutil.copytree(ORDERS, tmp_path / "job")
    (state,) = job.glob("chk-2/e31*")
    os.truncate(state, 50_000)
    done = refused(tmp_path, job, *AS_ORDERS)
    assert done.status == 1
    assert f"{state}, byte 50000" in done.err


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(100)])
def test_a_foreign_file_is_refused(content, tmp_path):
    (tmp_path / "_metadata").write_bytes(content)
    done = refused(tmp_path, tmp_path / "_metadata", *AS_ORDERS)
    assert done.status == 1
    assert "_metadata, byte 0" in done.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "--type and --key"),
        (["--key", 1], "needs --type"),
        (["--type", ORDER_TYPE], "needs a key"),
        (["--type", "tuple<lnog>", "--key", 0], "did you mean 'long'"),
        (["--type", ORDER_TYPE, "--key", 3], "no field '3'"),
        ([*AS_ORDERS, "--job", "job.toml"], "either --job"),
        ([*AS_ORDERS, "--operator", "total"], "did you mean 'totals'"),
        ([*AS_ORDERS, "--parallelism", 129], "from 1 to 128"),
        ([*AS_ORDERS, "--parallelism", 0], "--parallelism"),
        ([*AS_ORDERS, "--senders", 129], "max parallelism is 128"),
        ([*AS_ORDERS, "--path-map", "x"], "OLD=NEW"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, said, tmp_path):
    done = refused(tmp_path, ORDERS, *arguments)
    assert done.status == 2
    assert said in done.err


def test_several_operators_need_a_choice(tmp_path):
    done = refused(tmp_path, CORPUS / "pipeline" / "job", "--job", CORPUS / "pipeline" / "job.toml")
    assert done.status == 2
    assert "--operator: enrich, totals" in done.err


def test_an_output_that_holds_anything_is_left_alone(tmp_path):
    (tmp_path / "mine").write_text("keep")
    done = spill("rescale", ORDERS, *AS_ORDERS, "-p", 2, "--out", tmp_path)
    assert done.status == 1
    assert os.listdir(tmp_path) == ["mine"]


def test_an_empty_output_directory_is_used(tmp_path):
    assert spill("rescale", ORDERS, *AS_ORDERS, "-p", 2, "--out", tmp_path).status == 0
    assert (tmp_path / "rescale.json").exists()


def test_the_output_cannot_lie_in_the_checkpoint(tmp_path):
    job = shutil.copytree(ORDERS, tmp_path / "job")
    assert spill("rescale", job, *AS_ORDERS, "-p", 2, "--out", job / "chk-2" / "out").status == 2
    assert files_of(job) == files_of(ORDERS)


def test_a_missing_checkpoint_is_a_message_and_no_traceback(tmp_path):
    done = spill_process("cat", tmp_path / "no\x1b[31mne")
    assert done.status == 1
    assert done.err == f"spill: {tmp_path}/no\\x1b[31mne: No such file or directory\n"


def test_nothing_in_flight_gives_empty_spills_without_any_description(tmp_path):
    assert spill("rescale", CORPUS / "aligned" / "job", "-p", 2, "--out", tmp_path / "out").status == 0
    assert [os.listdir(tmp_path / "out" / f"subtask-{n}") for n in range(2)] == [["manifest.json"]] * 2
