"""A repair of a gate whose values only the job's code can read."""

from support.command import spill
from support.job_code import CAUSE, POISON, checkpoint_of, use_job_code
from support.repairs import refused, repaired

VALUES = [{"user": "ann", "cents": 5}, POISON, {"user": "bo", "cents": 700}, {"user": "cy", "cents": 900}]


def test_a_condition_is_tried_in_batches_and_passes_over_a_record_that_throws(tmp_path, monkeypatch):
    code, checkpoint = use_job_code(monkeypatch), checkpoint_of(tmp_path / "job", VALUES)
    done = spill("repair", checkpoint, "--drop", "cents>100", "--out", tmp_path / "out")
    assert code.calls == [4, 2]
    assert "the job's code threw on 1 record" in done.err
    assert [line["timestamp"] for line in spill("cat", tmp_path / "out").lines] == [0, 1]


def test_the_log_has_the_lines_of_cat_even_for_a_record_that_throws(tmp_path, monkeypatch):
    use_job_code(monkeypatch)
    checkpoint = checkpoint_of(tmp_path / "job", VALUES)
    lines = spill("cat", "--raw", checkpoint).lines
    assert repaired(checkpoint, tmp_path / "out", "--drop-at", lines[1]["at"], "--drop", "user=bo") == lines[1:3]
    assert lines[1]["error"] == CAUSE


def test_a_field_that_no_record_has_is_wrong_usage(tmp_path, monkeypatch):
    use_job_code(monkeypatch)
    assert "user" in refused(2, checkpoint_of(tmp_path / "job", VALUES), tmp_path / "out", "--drop", "usr=bo")
