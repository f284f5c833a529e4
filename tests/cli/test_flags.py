"""The command names flags where the library names arguments, and leaves users' data as it is."""

import json
import logging
import shlex
from unittest import mock

import pytest
from support import twin
from support.checkpoints import STATE_FILE, Operator, write_checkpoint
from support.command import ORDERS, spill, spill_process
from support.jobs import AS_TYPED, TYPE, one_edge

from spill import SpillError, operations
from spill.arguments import argument
from spill.cli import commands
from spill.cli.flags import _FLAGS, with_flags
from spill.operations.inspect.report import UnpairedOutput

ADVICE = "give `job=`"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("give `job=` or `gates=`", "give --job or --type"),
        ("give `gates=` with a key, or `job=`", "give --type and --key, or --job"),
        ("try `self_contained=True`", "try --self-contained"),
        (argument("partitioner", "rebalance"), "--partitioner rebalance"),
        (argument("drop", ["user=a b"]), "--drop 'user=a b'"),
        (argument("path_map", {"s3://old": "NEW"}), "--path-map s3://old=NEW"),
        (argument("drop", ["0=\x1b[2J"]), r"--drop $'0=\033[2J'"),
    ],
)
def test_an_argument_becomes_its_flag(message, shown):
    assert with_flags(message) == shown


@pytest.mark.parametrize("message", ["job=", "`job`", "`max_bytes=`", "`job=3`", '`drop=["\\x"]`', '`drop=["a"`'])
def test_other_text_stays(message):
    assert with_flags(message) == message


@pytest.mark.parametrize("value", ["", "it's", '"', "\\", "zoë🙂", "`job=`", '"]` `job=`'])
def test_a_value_reaches_the_shell_as_it_was(value):
    assert shlex.split(with_flags(argument("drop", [value]))) == ["--drop", value]


def test_every_flag_is_one_of_the_commands():
    options = [option for command in commands.spill.commands.values() for option in command.params]
    assert set(_FLAGS.values()) <= {flag for option in options for flag in option.opts}


@pytest.mark.parametrize(
    ("error", "shown"), [(SpillError(ADVICE), "give --job"), (OSError(2, ADVICE, "`job=`"), "`job=`: give --job")]
)
def test_errors_their_notes_and_warnings_name_flags(error, shown, monkeypatch):
    def fail(*arguments, **options):
        logging.getLogger("spill").warning("%s", ADVICE)
        error.add_note(ADVICE)
        raise error

    monkeypatch.setattr(operations, "verify", fail)
    assert spill("verify", "x").err == f"warning: give --job\nspill: {shown}\ngive --job\n"


@pytest.mark.parametrize(
    "arguments", [["verify"], ["inspect"], ["inspect", "--json"], ["uploads"], ["uploads", "--json"]], ids=" ".join
)
def test_the_messages_in_a_result_name_flags(arguments, monkeypatch):
    unpaired = [UnpairedOutput("orders", 0, 1, [(0, 0, 1)], ADVICE)]
    results = {
        "verify": operations.Verification(problems=[SpillError(ADVICE)]),
        "inspect": operations.Inspection("x", 1, 6, [], [], unpaired, None, [ADVICE]),
        "uploads": operations.Uploads("x", problems=[ADVICE], notes=[ADVICE]),
    }
    monkeypatch.setattr(operations, arguments[0], mock.Mock(return_value=results[arguments[0]]))
    done = spill(*arguments, "x")
    assert "give --job" in done.out + done.err
    assert ADVICE not in done.out + done.err


def test_a_missing_file_is_reported_with_the_flag_that_finds_it(tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2], storage="absolute", origin="file:/old job")
    (checkpoint / STATE_FILE).unlink()
    assert "with --path-map 'file:/old job=NEW', or" in spill("cat", checkpoint).err


def test_records_keys_and_names_are_printed_as_they_are(tmp_path):
    receiver = Operator("`job=`", input={(0, 0, 0): twin.record(TYPE, (7, ADVICE), 1000)})
    checkpoint = write_checkpoint(tmp_path, [Operator("orders"), receiver])
    assert spill("cat", checkpoint, *AS_TYPED).lines[0]["value"] == [7, ADVICE]
    assert spill("repair", checkpoint, *AS_TYPED, "--drop", "0=7", "--dry-run").lines[0]["value"] == [7, ADVICE]
    (found,) = json.loads(spill("inspect", checkpoint, *AS_TYPED, "--json").out)["operators"]
    assert (found["operator"], found["gates"][0]["hottest_keys"][0]["key"]) == ("`job=`", ADVICE)
    report = spill("inspect", checkpoint, *AS_TYPED).out
    assert "Operator `job=`" in report and f'"{ADVICE}"' in report


@pytest.mark.parametrize("typed", ["`job=`", "`gates=` with a key"])
def test_a_message_quotes_what_the_user_typed_as_it_was(typed):
    assert f"no record holds '{typed}'" in spill_process("cat", ORDERS, "--contains", typed).err
