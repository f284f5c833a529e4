"""Which checkpoint counts, what is removed, and that the parts of two runs never meet."""

import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from support.faults import tree_of
from support.runs import (
    GATE,
    encoded,
    finish_a_part,
    job,
    keyed_channels,
    layout,
    numbers_in,
    start,
    take,
    write_checkpoint,
)

from spill import CorruptionError, Gate, LockedError, MismatchError, UsageError
from spill.checkpoints import Operator, Run, latest


def test_a_checkpoint_counts_once_every_subtask_of_every_operator_has_finished(tmp_path):
    assert latest(tmp_path / "absent") is None
    run, *subtasks = start(tmp_path, job(2, 2))
    assert run.checkpoint_id is None
    assert (subtasks[0].states, subtasks[0].markers["undo"], subtasks[0].spill.channels) == ([], [], [])
    assert take(5, *subtasks[1:]) == [False] * 3
    assert latest(tmp_path) is run.latest() is None
    assert take(5, subtasks[0]) == [True]
    assert latest(tmp_path) == run.latest()
    assert (run.latest().id, run.latest().states) == (5, {"sink": [5, 5], "source": [5, 5]})
    assert Run(tmp_path, job()).checkpoint_id == 5


def test_the_subtasks_may_be_in_processes_that_share_only_the_directory(tmp_path):
    run = Run(tmp_path, job(2, 2))
    handles = [run, (tmp_path, run.id)] * 2
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
        completed = list(pool.map(finish_a_part, handles, ["source", "source", "sink", "sink"], [0, 1, 0, 1]))
    assert sorted(completed) == [False, False, False, True]
    assert len({pid for states in latest(tmp_path).states.values() for pid in states}) == 4


def test_joining_takes_the_same_job_and_a_run_that_is_current(tmp_path):
    run = Run(tmp_path, job())
    with pytest.raises(UsageError, match="other operators"):
        Run(tmp_path, job(sinks=2), join=run.id)
    with pytest.raises(UsageError, match="has no run 1-00"):
        Run(tmp_path, job(), join="1-00")
    with pytest.raises(UsageError, match="is the `id` of a Run"):
        Run(tmp_path, job(), join=1)
    with pytest.raises(UsageError, match="for the process that starts"):
        Run(tmp_path, job(), join=run.id, keep=2)
    Run(tmp_path, job())
    with pytest.raises(LockedError, match="run 2 has taken over"):
        Run(tmp_path, job(), join=run.id)


def test_only_the_newest_are_kept_also_across_runs(tmp_path):
    _, *subtasks = start(tmp_path, keep=2)
    for number in (1, 2, 3):
        take(number, *subtasks)
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-2", "run-1/checkpoint-3"]
    start(tmp_path, keep=2)
    _, *subtasks = start(tmp_path, keep=2)
    take(4, *subtasks)
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-3", "run-3", "run-3/checkpoint-4"]
    take(5, *subtasks)
    assert layout(tmp_path) == ["run-3", "run-3/checkpoint-4", "run-3/checkpoint-5"]


def test_an_older_checkpoint_is_restored_only_on_request_and_then_the_newer_no_longer_count(tmp_path):
    _, *subtasks = start(tmp_path, keep=3)
    for number in (1, 2, 3):
        take(number, *subtasks)
    (tmp_path / "run-1/checkpoint-3/checkpoint.json").unlink()
    for call in (lambda: latest(tmp_path), lambda: Run(tmp_path, job())):
        with pytest.raises(CorruptionError, match=r"checkpoint-3/checkpoint\.json, byte 0: .* missing"):
            call()
    with pytest.raises(UsageError, match=r"has no checkpoint 7; it keeps \[1, 2, 3\]"):
        Run(tmp_path, job(), checkpoint_id=7)
    run, *subtasks = start(tmp_path, checkpoint_id=1, keep=3)
    assert (run.checkpoint_id, latest(tmp_path).id, subtasks[0].states) == (1, 1, [1])
    take(2, *subtasks)
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-1", "run-2", "run-2/checkpoint-2"]


def test_a_lost_checkpoint_or_record_of_a_run_is_no_fresh_start(tmp_path):
    write_checkpoint(tmp_path, job(), {})
    record = (tmp_path / "run-1/run.json").rename(tmp_path / "aside")
    with pytest.raises(CorruptionError, match=r"run\.json, byte 0: this file of the run is missing"):
        Run(tmp_path, job())
    record.rename(tmp_path / "run-1/run.json")
    Run(tmp_path, job())
    shutil.rmtree(tmp_path / "run-1")
    with pytest.raises(CorruptionError, match="run-1/checkpoint-1"):
        Run(tmp_path, job())


def test_checkpoints_overlap_and_complete_out_of_order(tmp_path):
    run, source, sink = start(tmp_path, keep=2)
    take(1, source)  # the sink never begins this one
    take(2, source)
    slow = sink.begin(2, queued=[((0, 0), encoded(1))])
    take(3, source, sink)
    early = source.begin(4)
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-3", "run-1/unfinished-2", "run-1/unfinished-4"]
    assert slow.finish()
    assert run.latest().id == latest(tmp_path).id == 3
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-2", "run-1/checkpoint-3", "run-1/unfinished-4"]
    assert [early.finish(), *take(4, sink)] == [False, True]
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-3", "run-1/checkpoint-4"]


def test_a_subtask_begins_each_number_once_and_only_above_the_restored_one(tmp_path):
    write_checkpoint(tmp_path, job(), {})
    _, source, _ = start(tmp_path)
    with pytest.raises(UsageError, match="subtask 0 of source is past checkpoint 1, so it cannot begin 1"):
        source.begin(1)
    source.begin(3).close()
    for number in (2, 3):
        with pytest.raises(UsageError, match="is past checkpoint 3"):
            source.begin(number)


def test_a_subtask_cannot_start_over_while_the_others_go_on(tmp_path):
    run, _, sink = start(tmp_path)
    sink.close()
    with pytest.raises(UsageError, match="subtask 0 of sink was already restored"):
        pickle.loads(pickle.dumps(run)).restore("sink", 0)


def test_an_earlier_attempt_at_the_same_number_adds_nothing(tmp_path):
    _, old_source, old_sink = start(tmp_path)
    old_source.begin(1, state="old").finish()
    old_part = old_sink.begin(1, state="old")
    run, source, sink = start(tmp_path)
    assert layout(tmp_path) == ["run-2"]
    assert not sink.begin(1, state="new").finish()
    with pytest.raises(LockedError, match=r"run 2 has taken over .*, so run 1 must stop"):
        old_part.finish()
    assert run.latest() is None
    assert source.begin(1, state="new").finish()
    assert run.latest().states == {"sink": ["new"], "source": ["new"]}


def test_a_replaced_run_can_do_nothing(tmp_path):
    old = Run(tmp_path, job())
    source = old.restore("source", 0)
    Run(tmp_path, job())
    for call in (old.latest, lambda: old.restore("sink", 0), lambda: source.begin(1)):
        with pytest.raises(LockedError, match="run 2 has taken over"):
            call()
    assert layout(tmp_path) == ["run-2"]


def test_a_run_in_a_directory_that_was_wiped_is_another_run(tmp_path):
    _, old_source, _ = start(tmp_path / "job")
    shutil.rmtree(tmp_path / "job")
    _, source, sink = start(tmp_path / "job")
    part = source.begin(1)
    with pytest.raises(LockedError, match="another run's by now"):
        old_source.begin(1)
    assert [part.finish(), *take(1, sink)] == [False, True]


def test_a_part_that_is_copied_from_another_run_is_refused(tmp_path):
    take(1, start(tmp_path / "other")[1])
    _, _, sink = start(tmp_path / "job")
    part = sink.begin(1)
    shutil.copy(tmp_path / "other/run-1/unfinished-1/part-1-0.bin", tmp_path / "job/run-1/unfinished-1")
    with pytest.raises(CorruptionError, match="the part was written by"):
        part.finish()
    assert latest(tmp_path / "job") is None


def test_the_restored_checkpoint_stays_until_the_last_subtask_has_restored(tmp_path):
    write_checkpoint(tmp_path, job(), keyed_channels(1, 1, 9))
    run = Run(tmp_path, job())
    source = run.restore("source", 0)
    take(2, source)
    take(3, source)
    sink = run.restore("sink", 0)
    take(3, sink)
    assert layout(tmp_path) == ["run-2", "run-2/checkpoint-3"]
    assert numbers_in(sink) == list(range(9))


def test_the_next_run_removes_the_spills_of_a_restore(tmp_path):
    write_checkpoint(tmp_path, job(), keyed_channels(1, 1, 9))
    _, _, sink = start(tmp_path)
    assert all(file.exists() for file in sink.spill.files) and sink.spill.files
    Run(tmp_path, job())
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-1", "run-3"]
    assert sorted(os.listdir(tmp_path / "run-1")) == ["checkpoint-1", "run.json"]


def test_nothing_that_is_not_ours_is_deleted(tmp_path):
    root, outside = tmp_path / "job", tmp_path / "outside"
    _, source, sink = start(root)
    take(1, source, sink)
    take(2, source)
    shutil.copytree(root / "run-1", outside)
    foreign = ["notes", "run-0/run.json", "run-0/checkpoint-1/index.bin", "run-01/run.json", "chk-1/_metadata"]
    foreign += [f"run-1/{name}" for name in ("a", "checkpoint-1/b", "unfinished-2/part-x.bin", "subtasks/0-0/c")]
    for name in foreign:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")
    (root / "run-1/unfinished-9").symlink_to(outside / "unfinished-2")
    (root / "run-1/subtasks/7-7").symlink_to(outside / "subtasks/0-0")
    before = tree_of(outside)

    _, *subtasks = start(root)
    take(3, *subtasks)
    left = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file() and "run-2" not in path.parts}
    assert left == {
        name.replace("1/checkpoint-1", "1/discarded-1").replace("unfinished", "discarded") for name in foreign
    }
    assert tree_of(outside) == before


def test_a_start_that_is_refused_leaves_the_running_job_alone(tmp_path):
    run, source, sink = start(tmp_path)
    take(1, source, sink)
    with pytest.raises(MismatchError, match="operator sink: the job lacks this operator"):
        Run(tmp_path, {"source": Operator(1)})
    assert take(2, source, sink)[-1] and run.latest().id == 2


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ({}, "dict from name to Operator"),
        ({"": Operator(1)}, "dict from name to Operator"),
        ({"a": 2}, "dict from name to Operator"),
        ({"a": Operator(0)}, "operator a: parallelism"),
        ({"a": Operator(9, max_parallelism=8)}, "operator a: parallelism"),
        ({"a": Operator(1, [GATE])}, "a pair of the sender's name and a Gate"),
        ({"a": Operator(1, {"a": GATE})}, r"a list of \(sender, Gate\)"),
        ({"a": Operator(1, [("b", GATE)])}, "its sender 'b' is no operator"),
        (job(gate=Gate("long", senders=(1, 2))), "leave `senders=` out"),
        (job(1, 2, Gate("long", partitioner="forward")), "source must have 2 subtasks too"),
        (job(owners=[0, 0]), "has 2 key groups"),
    ],
)
def test_a_bad_job_is_refused_before_anything_is_written(tmp_path, operators, message):
    with pytest.raises(UsageError, match=message):
        Run(tmp_path / "job", operators)
    assert not os.listdir(tmp_path)


def test_the_directory_is_a_local_one(tmp_path):
    (tmp_path / "file").touch()
    for place, message in (("s3://bucket/job", "not a URL"), (tmp_path / "file", "is no directory")):
        with pytest.raises(UsageError, match=message):
            latest(place)


@pytest.mark.parametrize("below", ["run-1", "run-1/checkpoint-1", "run-2"])
def test_a_piece_of_a_jobs_directory_is_not_taken_for_a_new_job(tmp_path, below):
    take(1, *start(tmp_path)[1:])
    Run(tmp_path, job())
    for call in (latest, lambda path: Run(path, job())):
        with pytest.raises(UsageError, match="is not a job's directory"):
            call(tmp_path / below)
    assert not (tmp_path / below / "run-1").exists()


@pytest.mark.parametrize("damage", [os.unlink, lambda file: file.write_bytes(file.read_bytes()[:-2])])
def test_a_checkpoint_can_be_restored_by_its_number_though_the_record_of_its_run_is_damaged(tmp_path, damage):
    take(1, *start(tmp_path, keep=3)[1:])
    take(2, *start(tmp_path, keep=3)[1:])
    damage(tmp_path / "run-2/run.json")
    for unproved in (None, 1, 3):
        with pytest.raises(CorruptionError, match=r"run-2/run\.json"):
            Run(tmp_path, job(), checkpoint_id=unproved)
    _, source, sink = start(tmp_path, checkpoint_id=2)
    assert source.states == sink.states == [2] == [latest(tmp_path).id]
    assert take(3, source, sink)[-1] and start(tmp_path)[1].states == [3]
