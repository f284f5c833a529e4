"""The operations as a program meets them: their messages, their errors, their arguments and what they return."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support.command import CORPUS, ORDER_TYPE, ORDERS, files_of, spill

import spill as package
from spill import (
    Gate,
    MismatchError,
    NoMatchError,
    SequentialChannelStateReader,
    SpillError,
    UsageError,
    operations,
)
from spill.flink import Edge

GATE = Gate(ORDER_TYPE, key=1)
PIPELINE = CORPUS / "pipeline" / "job"
NO_ADDRESS = "8eee.0.0.0.1.000000"
FLAG = re.compile(r"(?<![\w-])--(?!add-opens|allowNonRestoredState)[a-z]{3}")  # those are Java's and Flink's


def test_no_text_outside_the_command_holds_a_flag():
    root = Path(package.__file__).parent
    found = [
        f"{path.relative_to(root)}: {line.strip()}"
        for path in root.rglob("*.py")
        for line in path.read_text().splitlines()
        if path.parent.name != "cli" and FLAG.search(re.sub(r"`spill [^`]*`", "", line))
    ]
    assert found == []


@pytest.mark.parametrize(
    ("call", "in_library", "arguments", "in_command"),
    [
        (
            lambda out: operations.rescale(ORDERS, out, 5),
            "give `gates=` with a key, or `job=`, or the job's `jar=`.",
            ["rescale", ORDERS, "-p", 5],
            "give --type and --key, or --job, or the job's --jar.",
        ),
        (
            lambda out: operations.rescale(CORPUS / "rebalance" / "job", out, 5),
            'of its own: `partitioner="rebalance"`.',
            ["rescale", CORPUS / "rebalance" / "job", "-p", 5],
            "of its own: --partitioner rebalance.",
        ),
        (
            lambda out: operations.rescale(PIPELINE, out, 5),
            "choose one with `operator=`",
            ["rescale", PIPELINE, "-p", 5],
            "choose one with --operator",
        ),
        (
            lambda out: operations.repair(ORDERS, out),
            "`drop=`, `drop_at=`, `replace=`, `salvage=True`, `adapt=True`, `to_input=True` or `self_contained=True`",
            ["repair", ORDERS],
            "--drop, --drop-at, --replace, --salvage, --adapt, --to-input or --self-contained",
        ),
        (
            lambda out: operations.repair(ORDERS, out, drop=["timestamp=-5"], drop_at=[NO_ADDRESS]),
            f'no record matches `drop=["timestamp=-5"]`, or `drop_at=["{NO_ADDRESS}"]`',
            ["repair", ORDERS, "--drop", "timestamp=-5", "--drop-at", NO_ADDRESS],
            f"no record matches --drop timestamp=-5, or --drop-at {NO_ADDRESS}",
        ),
    ],
)
def test_the_library_names_arguments_and_the_command_flags(call, in_library, arguments, in_command, tmp_path):
    with pytest.raises(SpillError) as caught:
        call(tmp_path / "out")
    assert in_library in str(caught.value) and not FLAG.search(str(caught.value))
    assert in_command in spill(*arguments, "-o", tmp_path / "out").err


def test_a_warning_names_arguments_too(caplog):
    assert list(operations.cat(ORDERS, channels=[7])) == []
    assert caplog.messages[-1].endswith("for that `subtasks=` and `channels=`")
    assert "for that --subtask and --channel" in spill("cat", ORDERS, "--channel", 7).err


@pytest.mark.parametrize("asked", [{"drop": ["1=nobody"]}, {"drop_at": [NO_ADDRESS]}, {"predicate": lambda _: False}])
def test_a_request_that_matches_nothing_has_its_own_error(asked, tmp_path):
    with pytest.raises(NoMatchError, match="nothing was written"):
        operations.repair(ORDERS, tmp_path / "out", gates=GATE, **asked)
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_key_is_always_a_plain_mismatch_error(tmp_path):
    wrong = Gate(ORDER_TYPE, key=0)
    errors = operations.verify(ORDERS, gates=wrong).problems
    assert len(errors) > 1
    for call in (
        lambda: operations.inspect(ORDERS, gates=wrong),
        lambda: operations.rescale(ORDERS, tmp_path / "out", 5, gates=wrong),
        lambda: SequentialChannelStateReader(ORDERS, 0, gates=wrong).read_input_data(tmp_path / "spill"),
    ):
        with pytest.raises(MismatchError, match="would fit key 1") as caught:
            call()
        errors.append(caught.value)
    for error in errors:
        assert (type(error), vars(error), str(pickle.loads(pickle.dumps(error)))) == (MismatchError, {}, str(error))


@pytest.mark.parametrize("integer", [np.int8, np.uint8, np.int64])
def test_numpy_integers_give_what_plain_ones_do(integer, tmp_path):
    def run(number, out):
        edge = Edge(partition=number(0), gate=number(0), type=ORDER_TYPE, key=number(1), senders=number(1))
        reader = SequentialChannelStateReader(ORDERS, number(4), parallelism=number(100), edges=[edge])
        reader.read_input_data(out / "restored", durable=True).close()
        return [
            repr(edge),
            repr(operations.rescale(ORDERS, out / "all", number(5), workers=number(1), senders=number(1), gates=GATE)),
            operations.inspect(ORDERS, parallelism=number(100), job=[edge]).to_json(),
            b"".join(operations.cat(ORDERS, subtasks=[number(1)], channels=[number(0)])),
            files_of(out),
        ]

    assert run(integer, tmp_path / "numpy") == run(int, tmp_path / "plain")


def test_subtasks_and_channels_may_be_arrays():
    expected = b"".join(operations.cat(ORDERS, subtasks=[0, 1], channels=[0]))
    assert b"".join(operations.cat(ORDERS, subtasks=np.arange(2), channels=np.arange(1))) == expected != b""
    with pytest.raises(UsageError, match="there is no subtask 9: "):
        list(operations.cat(ORDERS, subtasks=np.arange(10)))


def test_a_range_of_channels_may_have_any_length():
    assert b"".join(operations.cat(ORDERS, channels=range(1, 2**60))) == b"".join(operations.cat(ORDERS, channels=[1]))


@pytest.mark.parametrize("subtasks", [range(2**60 + 1), range(2**60, 0, -1)])
def test_a_long_range_of_subtasks_is_refused_by_its_highest(subtasks):
    with pytest.raises(UsageError, match=f"there is no subtask {2**60}: the parallelism is 3"):
        list(operations.cat(ORDERS, subtasks=subtasks))


@pytest.mark.parametrize("name", ["subtasks", "channels"])
@pytest.mark.parametrize("given", ["1", "", ["1"], [(0, 1)], [None]])
def test_subtasks_and_channels_that_are_no_numbers_are_refused(name, given):
    with pytest.raises(UsageError, match=f"`{name}=` takes a collection of numbers"):
        list(operations.cat(ORDERS, **{name: given}))


@pytest.mark.parametrize("number", [True, 1.0, np.float64(1), np.int64(-1), 1 << 31])
def test_an_edge_takes_no_other_number(number):
    with pytest.raises(UsageError, match="gate is a whole number from 0 on"):
        Edge(gate=number)


def test_a_hot_key_prints_as_it_stands_in_the_json():
    found = operations.inspect(ORDERS, gates=GATE)
    in_json = json.loads(found.to_json())["operators"][0]["gates"][0]["hottest_keys"]
    keys = found.operators[0].gates[0].hottest_keys
    assert [json.loads(str(key)) for key in keys] == [key.key for key in keys] == [key["key"] for key in in_json]
    assert all(isinstance(key, operations.HotKey) for key in keys)


@pytest.mark.parametrize("name", ["cat", "inspect", "repair", "rescale", "uploads", "verify"])
def test_an_operations_name_is_its_function_and_not_its_module(name):
    assert callable(getattr(operations, name))


def test_the_reader_of_one_subtask_names_its_own_argument(tmp_path):
    with pytest.raises(UsageError, match=r"give `gates=` with a key, or `edges=load_job\(path\)`"):
        SequentialChannelStateReader(ORDERS, 0, parallelism=5).read_input_data(tmp_path)
