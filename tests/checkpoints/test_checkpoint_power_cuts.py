"""After a power cut at any step, the newest checkpoint is whole, and is no older than one that was reported."""

import os
import shutil

import pytest
from support.faults import Journal, plant, tree_of
from support.runs import encoded, job, layout, restored, start, take, write_checkpoint
from support.sweeps import long

from spill import SpillError, operations
from spill.checkpoints import Run, latest


class Story:
    """A journal, with what its steps so far have promised: the least checkpoint and run, and who was restored."""

    def __init__(self, root):
        self.journal = Journal(root)
        self.directory = root / "jobs" / "out"
        self.promises = []
        self._verdicts = {}

    def promise(self, kept):
        self.promises.append((len(self.journal.steps), kept))

    def start(self):
        run = Run(self.directory, job())
        name = f"run-{run.id.partition('-')[0]}"
        # Or a zombie's checkpoint could count again.
        self.promise(lambda runs, _: any(each >= name and "run.json" in runs[each] for each in runs))
        subtasks = []
        for operator, mark in (("source", "1-0.restored"), ("sink", "0-0.restored")):
            subtasks.append(run.restore(operator, 0))
            self.promise(lambda runs, _, mark=mark: max(runs) > name or mark in runs[name].get("subtasks", ()))
        return run, *subtasks

    def checkpoint(self, number, source, sink):
        with source.begin(number) as output:
            output.unsent("sink", 0, encoded(number)[9:])
            output.finish()
        assert sink.begin(number, replay="done", queued=[((0, 0), encoded(number)[:9])], state=number).finish()
        self.promise(lambda _, newest: newest >= number)

    def trees(self, without=()):
        for end in range(len(self.journal.steps), self.journal.first - 1, -1):
            for tree in self.journal.crashes(end, without):
                yield end, tree.get("jobs", {}).get("out", {})

    def holds(self, scratch, without=()):
        for end, runs in self.trees(without):
            newest = self._newest(scratch, runs)
            if newest is None or not all(kept(runs, newest) for since, kept in self.promises if since <= end):
                return False
        return True

    def _newest(self, scratch, runs):
        """0 for none, and None if it or any other directory with the name of a complete checkpoint is damaged."""
        key = repr({name: visible(run) for name, run in runs.items()})
        if key not in self._verdicts:
            shutil.rmtree(scratch, ignore_errors=True)
            plant(scratch, runs)
            try:
                is_sound = not any(operations.verify(path).problems for path in scratch.glob("run-*/checkpoint-*"))
                self._verdicts[key] = getattr(latest(scratch), "id", 0) if is_sound else None
            except SpillError:
                self._verdicts[key] = None
        return self._verdicts[key]


def visible(run):
    return {name: content for name, content in run.items() if name.startswith(("checkpoint-", "run.json"))}


@pytest.fixture
def story(tmp_path):
    story = Story(plant(tmp_path / "root", {}))
    with story.journal.recording():
        _, source, sink = story.start()
        story.checkpoint(1, source, sink)
        story.checkpoint(2, source, sink)
        take(3, source)
        _, source, sink = story.start()
        story.checkpoint(3, source, sink)
    assert next(story.journal.crashes(len(story.journal.steps))) == tree_of(tmp_path / "root"), "a change was missed"
    return story


def syncs(journal):
    return [n for n, step in enumerate(journal.steps) if step.change is None and n >= journal.first]


def test_a_power_cut_at_any_step_keeps_every_promise(story, tmp_path):
    assert story.holds(tmp_path / "scratch")


@pytest.mark.parametrize("stride", [59, long(3)])
def test_the_next_run_restores_what_a_power_cut_leaves_and_clears_the_rest(story, tmp_path, monkeypatch, stride):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    different = list({repr(runs): runs for _, runs in story.trees()}.values())
    for runs in different[::stride]:  # neighbours differ little, and each takes two runs
        shutil.rmtree(tmp_path / "scratch", ignore_errors=True)
        directory = plant(tmp_path / "scratch", runs)
        number = getattr(latest(directory), "id", None)
        assert restored(directory, job()) == [([(0, 0, number)], [number], {}) if number else ([], [], {})]
        path = write_checkpoint(directory, job(), {})
        assert layout(directory) == [path.parent.name, f"{path.parent.name}/{path.name}"]


def test_no_sync_of_a_first_run_can_be_left_out(tmp_path):
    story = Story(plant(tmp_path / "root", {}))
    with story.journal.recording():
        _, source, sink = story.start()
        story.checkpoint(1, source, sink)
        story.checkpoint(2, source, sink)
    journal = story.journal
    assert story.holds(tmp_path / "scratch")
    spare = [journal.paths[journal.steps[n].node] for n in syncs(journal) if story.holds(tmp_path / "scratch", {n})]
    assert len(syncs(journal)) > 15 and not spare


@pytest.mark.parametrize("witness", ["latest", "next run"])
def test_a_checkpoint_whose_last_subtask_died_before_its_sync_is_synced_by_whoever_relies_on_it(
    tmp_path, monkeypatch, witness
):
    def die_after(source, target, real=os.rename):
        real(source, target)
        if str(target).endswith("checkpoint-1"):
            raise SystemExit

    monkeypatch.setattr(os, "rename", die_after)
    story = Story(plant(tmp_path / "root", {}))
    journal = story.journal
    with journal.recording():
        run, source, sink = start(story.directory)
        with pytest.raises(SystemExit):
            take(1, source, sink)
        source_of, target_of = story.directory / "run-1/unfinished-1", story.directory / "run-1/checkpoint-1"
        journal._record("rename", source_of, target_of)
        before = len(journal.steps)
        assert (run.latest().id if witness == "latest" else Run(story.directory, job()).checkpoint_id) == 1
        story.promise(lambda _, newest: newest == 1)
    assert story.holds(tmp_path / "scratch")
    assert not story.holds(tmp_path / "scratch", {next(n for n in syncs(journal) if n >= before)})
