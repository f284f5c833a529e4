"""Real checkpoints, against what Flink itself delivered from them."""

import shutil

import pytest
from support.command import (
    AS_ORDERS,
    CASES,
    CORPUS,
    ORDER_TYPE,
    ORDERS,
    assert_as_flink_delivered,
    expected_of,
    files_of,
    spill,
)
from support.spills import by_channel
from support.sweeps import sampled

from spill import FetchedChannelState, Gate, MismatchError, SequentialChannelStateReader, UsageError


@pytest.mark.parametrize("case", sampled(CASES, every=3))
def test_each_subtask_gets_what_flink_delivered(case, tmp_path):
    expected = expected_of(case)
    for operator in sorted({line["operator"] for line in expected}) or [None]:
        for width in map(int, expected[0]["owner"] if expected else ["2"]):
            out = tmp_path / f"{operator}-{width}"
            choice = ["--operator", operator] if operator else []
            job = ["--job", CORPUS / case / "job.toml"]
            done = spill("rescale", CORPUS / case / "job", *job, *choice, "--parallelism", width, "--out", out)
            assert done.status == 0, done.err
            assert_as_flink_delivered(out, width, [line for line in expected if line["operator"] == operator])


@pytest.mark.parametrize("case", CASES)
def test_senders_are_paired_with_receivers_without_a_job_file(case):
    def place(line):
        return line["gate"], line["channel"], line.get("subtask", line.get("old_subtask")), line["element"]

    assert sorted(map(place, spill("cat", CORPUS / case / "job").lines)) == sorted(map(place, expected_of(case)))


def test_a_checkpoint_is_found_by_its_directory_its_metadata_its_job_or_a_url(tmp_path):
    job = shutil.copytree(ORDERS, tmp_path / "a copy")
    (job / "chk-10").mkdir()  # newer, but incomplete
    shutil.copytree(CORPUS / "version-5" / "job" / "chk-1", job / "chk-1")
    outputs = []
    for number, source in enumerate([job, job / "chk-2", job / "chk-2" / "_metadata", job.as_uri(), f"file:{job}/"]):
        assert spill("rescale", source, *AS_ORDERS, "-p", 5, "--out", tmp_path / str(number)).status == 0
        outputs.append(files_of(tmp_path / str(number)))
    assert outputs == outputs[:1] * 5
    assert_as_flink_delivered(tmp_path / "0", 5, expected_of("orders"))


@pytest.mark.parametrize("parallelism", [1, 3, 5])
def test_one_subtask_restores_what_the_fan_out_gives_it(parallelism, tmp_path):
    spill("rescale", ORDERS, *AS_ORDERS, "-p", parallelism, "--out", tmp_path / "all")
    for subtask in range(parallelism):
        reader = SequentialChannelStateReader(ORDERS, subtask, parallelism=parallelism, gates=Gate(ORDER_TYPE, key=1))
        restored = by_channel(reader.read_input_data(tmp_path / "one"))
        assert restored == by_channel(FetchedChannelState.open(tmp_path / "all" / f"subtask-{subtask}"))
        assert restored
        assert not (tmp_path / "one").exists()


def test_a_restore_without_a_rescale_needs_no_type(tmp_path):
    restored = by_channel(SequentialChannelStateReader(ORDERS, 1).read_input_data(tmp_path))
    held = [line for line in expected_of("orders") if line["old_subtask"] == 1]
    assert all(bytes.fromhex(line["element"]) in restored[0, line["channel"]] for line in held)
    assert held


def test_a_restore_with_nothing_in_flight_gives_none(tmp_path):
    assert SequentialChannelStateReader(CORPUS / "aligned" / "job", 0).read_input_data(tmp_path / "out") is None
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"parallelism": 5}, UsageError),
        ({"parallelism": 129, "gates": Gate(ORDER_TYPE, key=1)}, UsageError),
        ({"parallelism": 5, "gates": [Gate(ORDER_TYPE, key=0)]}, MismatchError),
        ({"gates": Gate("tuple<long,long>")}, MismatchError),
    ],
)
def test_a_restore_that_cannot_be_right_leaves_nothing(arguments, error, tmp_path):
    with pytest.raises(error):
        SequentialChannelStateReader(ORDERS, 0, **arguments).read_input_data(tmp_path / "out")
    assert not (tmp_path / "out").exists()
