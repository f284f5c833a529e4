"""Failing calls, kills, and another process or thread that acts between any two calls."""

import errno
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from unittest.mock import patch

import pytest
from support.faults import descriptors, failing
from support.runs import encoded, job, layout, numbers_in, records_restored, start, take, write_checkpoint
from support.sweeps import strides

from spill import LockedError, Replay, operations
from spill.checkpoints import Run, latest

CALLS = ("open", "write", "fsync", "rename", "mkdir", "unlink", "rmdir", "listdir", "stat")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    def fsync(descriptor):
        """No power is cut here."""

    monkeypatch.setattr(os, "fsync", fsync)


@contextmanager
def before_call(step, action):
    """Run `action` before the disk call of this number. Yields a list that gets its result."""
    numbers, results = count(), []

    def wrap(real):
        def call(*arguments, **options):
            if next(numbers) == step:
                results.append(action())
            return real(*arguments, **options)

        return call

    with patch.multiple(os, **{name: wrap(getattr(os, name)) for name in CALLS}):
        yield results


def each_step(tmp_path, stride=1):
    """A directory in which checkpoint 1 has record 1 in flight, for one step after another."""
    write_checkpoint(tmp_path / "first", job(), {(0, 0, 0): encoded(1)})
    for step in count(0, stride):
        shutil.rmtree(tmp_path / "job", ignore_errors=True)
        yield step, shutil.copytree(tmp_path / "first", tmp_path / "job")


def second_run(directory):
    """Checkpoint 2 has records 1 and 2 in flight."""
    run = Run(directory, job())
    with run.restore("source", 0) as source, run.restore("sink", 0) as sink, Replay(sink.spill) as replay:
        with source.begin(2) as output:
            output.unsent("sink", 0, encoded(2)[9:])
            output.finish()
        with sink.begin(2, replay=replay) as part:
            part.arrived((0, 0), encoded(2)[:9])
            return part.finish()


def assert_usable_and_then_clean(directory, least=1):
    newest = latest(directory).id
    assert newest >= least and not operations.verify(directory).problems
    assert records_restored(directory, job()) == [[(0, 0, n) for n in range(1, newest + 1)]]
    path = write_checkpoint(directory, job(), {})
    assert layout(directory) == [path.parent.name, f"{path.parent.name}/{path.name}"]
    return newest


@strides(23)
def test_a_kill_before_any_call_leaves_a_checkpoint_and_leaks_nothing(tmp_path, stride):
    seen = []
    for step, directory in each_step(tmp_path, stride):
        if not (child := os.fork()):
            try:
                with before_call(step, lambda: os.kill(os.getpid(), signal.SIGKILL)):
                    second_run(directory)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        seen.append(assert_usable_and_then_clean(directory))
        if status != -signal.SIGKILL:
            break
    assert status == 0 and seen == sorted(seen) and seen.count(1) > 50 // stride and seen.count(2) > 10 // stride


@strides(11)
def test_any_failing_call_is_reported_or_harmless(tmp_path, caplog, stride):
    before = descriptors()
    for step, directory in each_step(tmp_path, stride):
        completed = False
        with failing(step, errno.ENOSPC) as failed:
            try:
                completed = second_run(directory)
                assert completed
            except OSError as error:
                assert error.errno == errno.ENOSPC and error.filename
        assert_usable_and_then_clean(directory, least=2 if completed else 1)
        if not failed:
            break
    assert step > 50 and (stride > 1 or "could not be removed" in caplog.text)
    assert descriptors() == before


@strides(17)
def test_an_interrupt_before_any_call_leaves_a_checkpoint(tmp_path, stride):
    def interrupt():
        raise KeyboardInterrupt

    for step, directory in each_step(tmp_path, stride):
        completed = False
        with suppress(KeyboardInterrupt), before_call(step, interrupt):
            completed = second_run(directory)
        assert_usable_and_then_clean(directory)
        if completed:
            break
    assert step > 50


@pytest.mark.long
def test_a_new_run_may_start_before_any_call_of_the_old_one(tmp_path):
    """It gets each checkpoint that the old one reports, and the old one can neither change nor prune what it got."""
    outcomes = set()
    for step, directory in each_step(tmp_path):
        reported = False
        with suppress(LockedError), before_call(step, lambda: Run(directory, job())) as started:  # noqa: B023
            reported = second_run(directory)
        if not started:
            break
        (run,) = started
        try:
            sink = run.restore("sink", 0)
        except LockedError:  # it came so early that it is the older one
            assert reported
            continue
        with sink:
            assert numbers_in(sink) == list(range(1, run.checkpoint_id + 1))
        assert assert_usable_and_then_clean(directory, least=2 if reported else 1) == run.checkpoint_id
        outcomes.add((reported, run.checkpoint_id))
    assert outcomes == {(False, 1), (False, 2), (True, 2)}


def test_the_old_run_may_complete_a_checkpoint_before_any_call_of_the_new_one(tmp_path):
    outcomes = set()
    for step in count():
        directory = tmp_path / str(step)
        _, source, sink = start(directory)
        take(1, source, sink)
        take(2, source)
        part = sink.begin(2, state=2)

        def finish(part=part):
            with suppress(LockedError):
                return part.finish()

        with before_call(step, finish) as reported:
            run = Run(directory, job())
        if not reported:
            break
        with run.restore("sink", 0) as sink:
            assert sink.states == [run.checkpoint_id] == [latest(directory).id]
        outcomes.add((reported[0], run.checkpoint_id))
    assert outcomes == {(True, 2), (None, 1)}


def test_the_last_two_subtasks_may_finish_in_any_interleaving(tmp_path):
    for step in count():
        run, source, sink = start(tmp_path / str(step))
        take(1, source, sink)
        first, second = source.begin(2, state=2), sink.begin(2, state=2)
        with before_call(step, second.finish) as other:
            own = first.finish()
        if not other:
            break
        assert own != other[0]
        assert run.latest().states == {"source": [2], "sink": [2]}
        assert layout(tmp_path / str(step)) == ["run-1", "run-1/checkpoint-2"]
    assert step > 5


def test_a_later_checkpoint_may_complete_before_any_call_of_an_earlier_one(tmp_path):
    for step in count():
        run, source, sink = start(tmp_path / str(step), keep=2)
        take(1, source)
        earlier = sink.begin(1)
        with before_call(step, lambda: take(2, source, sink)) as later:  # noqa: B023
            assert earlier.finish()
        if not later:
            break
        assert run.latest().id == 2
        assert layout(tmp_path / str(step)) == ["run-1", "run-1/checkpoint-1", "run-1/checkpoint-2"]


@pytest.mark.parametrize("read", [lambda run, directory: run.latest(), lambda run, directory: latest(directory)])
@pytest.mark.parametrize("restart", [False, True])
def test_a_checkpoint_may_be_pruned_before_any_call_that_reads_it(tmp_path, read, restart):
    for step in count():
        directory = tmp_path / str(step)
        run, *subtasks = start(directory)
        take(1, *subtasks)
        with before_call(step, lambda: take(2, *(start(directory)[1:] if restart else subtasks))) as pruned:  # noqa: B023
            try:
                found = read(run, directory)
                assert found.states == {"source": [found.id], "sink": [found.id]}
            except LockedError:
                assert restart
        if not pruned:
            break
    assert step > 5


def test_threads_share_a_part(tmp_path, eager_switches, monkeypatch):
    monkeypatch.setattr("spill.checkpoints.part_file.GATHERED", 100)
    _, *sources, sink = start(tmp_path, job(sources=3))
    take(1, *sources)
    part, data, ready = sink.begin(1), encoded(*range(300)), threading.Barrier(3)

    def receive(channel):
        ready.wait()
        for at in range(0, len(data), 7):
            part.arrived((0, channel), data[at : at + 7])
        return part.barrier((0, channel)) and part.finish()

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(receive, range(3))) == [False, False, True]
    assert records_restored(tmp_path, job(sources=3)) == [[(0, channel, n) for channel in range(3) for n in range(300)]]


def test_subtasks_race_through_overlapping_checkpoints_while_one_polls(tmp_path, eager_switches, caplog):
    run, *subtasks = start(tmp_path, job(2, 2))
    with ThreadPoolExecutor(4) as pool:
        racing = [pool.submit(lambda each=each: [take(n, each)[0] for n in range(1, 41)]) for each in subtasks]
        seen = []
        while not all(each.done() for each in racing):
            if found := latest(tmp_path):
                assert found.states == {"source": [found.id] * 2, "sink": [found.id] * 2}
                seen.append(found.id)
    assert [sum(column) for column in zip(*(each.result() for each in racing), strict=True)] == [1] * 40
    assert seen == sorted(seen) and run.latest().id == 40
    assert layout(tmp_path) == ["run-1", "run-1/checkpoint-40"] and not caplog.text
