"""`cat` on gates that only the job's own code can read."""

import json

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.job_code import CAUSE, POISON, checkpoint_of, job_record, use_job_code
from support.jobs import TYPE, job_file

from spill.records.elements import watermark


@pytest.fixture
def code(monkeypatch):
    return use_job_code(monkeypatch)


@pytest.mark.parametrize("flags", [(), ("--raw",), ("--all",), ("--all", "--raw")])
def test_a_line_is_like_a_native_one(flags, tmp_path, code):
    data = job_record([1], 5) + watermark(6) + job_record([2])
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})])
    native = spill("cat", checkpoint, "--type", "tuple<byte,byte,byte>", *flags).out
    expected = native.replace("[91, 49, 93]", "[1]").replace("[91, 50, 93]", "[2]")
    assert spill("cat", checkpoint, *flags) == (0, expected, "")
    assert expected != native


def test_a_record_that_the_code_throws_on_is_shown_and_counted(tmp_path, code):
    done = spill("cat", checkpoint_of(tmp_path, [{"id": 1}, POISON, {"id": 2}, POISON]))
    assert [line.get("value") for line in done.lines] == [{"id": 1}, None, {"id": 2}, None]
    thrown = done.lines[1]
    assert list(thrown)[4:] == ["timestamp", "error", "text", "element", "at"]
    assert (thrown["error"], thrown["text"]) == (CAUSE, ["poison pill"])
    assert thrown["element"] == job_record(POISON, 1)[4:].hex()
    assert f"threw on 2 records, first at {thrown['at']}" in done.err


@pytest.mark.parametrize(("text", "timestamps"), [("ann", [0]), ("[7, 8]", [1]), ("pill", [2]), ("nobody", [])])
def test_text_is_found_in_the_bytes_or_the_printed_value(text, timestamps, tmp_path, code):
    done = spill("cat", checkpoint_of(tmp_path, [{"user": "ann"}, (7, 8), POISON]), "--contains", text)
    assert [line["timestamp"] for line in done.lines] == timestamps
    assert ("no record holds" in done.err) == (not timestamps)


def test_the_code_gets_bounded_batches_that_span_channels(tmp_path, code):
    held = {(0, 0, channel): b"".join(job_record(100 * channel + n) for n in range(100)) for channel in range(200)}
    lines = spill("cat", write_checkpoint(tmp_path, [Operator("b", input=held)])).lines
    assert [(line["channel"], line["value"]) for line in lines] == [(n // 100, n) for n in range(20_000)]
    assert len(code.calls) == 3
    assert max(code.calls) < 9000


def test_a_native_gate_beside_it_keeps_its_place(tmp_path, code):
    held = {(subtask, 0, 0): job_record(subtask) for subtask in range(2)}
    held |= {(subtask, 1, 0): twin.record(TYPE, (subtask, "a")) for subtask in range(2)}
    checkpoint = write_checkpoint(tmp_path, [Operator("b", 2, input=held)])
    job = job_file(tmp_path, {"to": "b", "gate": 1, "partitioner": "rebalance"})
    assert [line["value"] for line in spill("cat", checkpoint, "--job", job).lines] == [0, [0, "a"], 1, [1, "a"]]


def test_the_records_before_damage_are_printed(tmp_path, code):
    data = job_record(1) + job_record(2) + b"\0\0\0\1\x63"
    done = spill("cat", write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})]))
    assert (done.status, [json.loads(line)["value"] for line in done.out.splitlines()]) == (1, [1, 2])
    assert "offset 12 of the channel: an element has the unknown tag 99" in done.err
