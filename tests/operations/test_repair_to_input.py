"""`spill repair --to-input`: every channel keeps its bytes, and all are at its receiver."""

import pytest
from support.command import CASES, CORPUS, spill
from support.edited_jobs import Feed, Jars, Job, step
from support.repairs import channels_of, refused, repaired, sides_of

from spill.flink.checkpoint import Checkpoint


def twins(receivers):
    feeds = Feed("shop", "hash", "first", input=1), Feed("shop", "rebalance", "second", input=2)
    return Job(step("shop"), step("join", *feeds, parallelism=receivers))


@pytest.mark.parametrize("case", CASES)
def test_a_real_checkpoint_gives_the_same_records_at_the_same_addresses(case, tmp_path):
    checkpoint, job = CORPUS / case / "job", ("--job", CORPUS / case / "job.toml")
    repaired(checkpoint, tmp_path / "out", "--to-input", "--self-contained", *job)
    assert spill("cat", "--all", tmp_path / "out", *job).lines == spill("cat", "--all", checkpoint, *job).lines
    with Checkpoint(tmp_path / "out") as opened:
        assert not any(operator.outputs for operator in opened.operators)


def test_it_prints_what_moved_and_the_two_costs(tmp_path):
    done = spill("repair", twins(2).write_checkpoint(tmp_path / "job"), "--to-input", "--out", tmp_path / "out")
    assert "bytes go from partition 1 of shop to gate 1 of join." in done.err
    assert "completes no checkpoint until" in done.err and "no longer refuses a job that has a new first" in done.err


@pytest.mark.parametrize("adapts", [False, True])
@pytest.mark.parametrize("cuts", [{}, {"first": "idle"}, {"first": "flushed"}, {"first": "watermarks"}])
def test_it_cures_twin_edges_also_where_the_first_holds_nothing(cuts, adapts, tmp_path, monkeypatch):
    checkpoint = twins(2).write_checkpoint(tmp_path / "job", cuts=cuts)
    jar, plan = Jars(monkeypatch).add(twins(5)), ("--plan", twins(2).write_plan(tmp_path / "plan.json"))
    assert spill("preflight", checkpoint, *jar, *plan).status == 1
    repaired(checkpoint, tmp_path / "out", "--to-input", *plan, *(("--adapt", *jar) if adapts else ()))
    assert twins(5).restore(tmp_path / "out") == twins(2).restore(checkpoint)
    assert {gate for _, gate, _ in sides_of(tmp_path / "out", "join")[0]} == {0, 1}
    assert spill("preflight", tmp_path / "out", *jar, *plan).status == 0
    repaired(tmp_path / "out", tmp_path / "later", "--drop-at", spill("cat", tmp_path / "out").lines[-1]["at"])
    assert {gate for _, gate, _ in sides_of(tmp_path / "later", "join")[0]} == {0, 1}


def test_a_subtask_without_an_entry_gets_one(tmp_path):
    old = Job(step("shop"), step("totals", Feed("shop", "hash", "orders"), state={"absent_subtasks": (0,)}))
    checkpoint = old.write_checkpoint(tmp_path / "job", cuts={"orders": "output"})
    repaired(checkpoint, tmp_path / "out", "--to-input")
    assert channels_of(tmp_path / "out") == channels_of(checkpoint)
    assert {subtask for subtask, *_ in sides_of(tmp_path / "out", "totals")[0]} == {0, 1}


def test_one_gate_can_be_chosen(tmp_path):
    repaired(twins(2).write_checkpoint(tmp_path / "job"), tmp_path / "out", "--to-input", "--gate", 1)
    assert {partition for _, partition, _ in sides_of(tmp_path / "out", "shop")[1]} == {0}


def test_an_output_that_is_not_paired_needs_an_answer(tmp_path):
    checkpoint = twins(2).write_checkpoint(tmp_path / "job", cuts={"first": "output", "second": "output"})
    assert "does not settle which sender feeds" in refused(1, checkpoint, tmp_path / "out", "--to-input")


@pytest.mark.parametrize(("cuts", "warns"), [({}, True), ({"first": "idle"}, True), ({"second": "input"}, False)])
def test_another_repair_warns_of_twin_edges_with_output(cuts, warns, tmp_path):
    checkpoint = twins(2).write_checkpoint(tmp_path / "job", cuts=cuts)
    options = "--self-contained", "--dry-run", "--plan", twins(2).write_plan(tmp_path / "plan.json")
    assert ("gates 0 and 1 of join are fed by one task" in spill("repair", checkpoint, *options).err) == warns
    assert "fed by one task" not in spill("repair", checkpoint, *options, "--to-input").err
