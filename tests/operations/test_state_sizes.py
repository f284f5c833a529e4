"""What `inspect` says that a checkpoint is made of."""

import tracemalloc
from dataclasses import astuple

import pytest
from support import handles
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.plans import DATA

from spill.flink.checkpoint import Checkpoint
from spill.operations import StateSizes, inspect

JOBS = sorted([*DATA.glob("corpus/*/job"), *DATA.glob("jobs/*/job")])
STREAM_HEADER = 4


def all_sizes(checkpoint):
    found = inspect(checkpoint)
    return [operator.sizes for operator in (*found.operators, *found.other_operators)]


def sizes_with(tmp_path, **state):
    (sizes,) = all_sizes(write_checkpoint(tmp_path, [Operator("only", 2, **state)]))
    return sizes


def file(name, size):
    return handles.absolute_file(f"file:/checkpoints/job/shared/{name}", size)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.parent.name)
def test_the_shares_add_up_to_the_files_that_flink_wrote(job):
    with Checkpoint(job) as opened:
        channel_files = {stream.identity for stream in opened.metadata.channel_files}
        metadata_size = len(opened.metadata.data)
    on_disk = sum(path.stat().st_size for path in job.rglob("*") if path.is_file()) - metadata_size
    shares = all_sizes(job)
    assert sum(sizes.total - sizes.inlined for sizes in shares) == on_disk - STREAM_HEADER * len(channel_files)
    assert sum(sizes.inlined for sizes in shares) < metadata_size
    assert all(sum(astuple(sizes)[:5]) == sizes.total for sizes in shares)


def test_each_kind_of_state_is_counted_apart(tmp_path):
    sizes = sizes_with(
        tmp_path,
        output={(0, 0, 0): bytes(13)},
        coordinator=handles.inline("splits", bytes(7)),
        managed_operator=handles.operator_state(handles.inline("offsets", bytes(10))),
        raw_operator=handles.merged_operator_state(handles.file_segment("file:/checkpoints/merged", 5000, 300)),
        managed_keyed=handles.key_groups(handles.inline("heap", bytes(1000))),
        raw_keyed=handles.key_groups(file("timers", 40_000)),
    )
    assert sizes == StateSizes(0, 4 + 13, 42_000, 320, 7, total=42_344, shared=0, inlined=2027)


def test_a_shared_file_that_two_subtasks_name_counts_once(tmp_path):
    keyed = handles.incremental(handles.inline("meta", bytes(5)), [file("a", 1000), file("b", 200)], [file("c", 30)])
    sizes = sizes_with(tmp_path, managed_keyed=keyed)
    assert (sizes.keyed, sizes.shared, sizes.inlined) == (1240, 1200, 10)


def test_of_a_file_of_changes_only_the_own_part_counts(tmp_path):
    changes = [handles.inline_changes([b"abc", b"de"]), handles.file_changes([file("changes", 1_000_000)])]
    sizes = sizes_with(tmp_path, managed_keyed=handles.changelog([handles.key_groups(file("base", 7000))], changes))
    assert (sizes.keyed, sizes.inlined) == (7000 + 2 * (5 + 100), 10)


def test_inlined_state_is_held_once(tmp_path):
    size = 30_000_000
    state = handles.key_groups(handles.inline("heap", bytes(size // 100)))
    checkpoint = write_checkpoint(tmp_path, [Operator("only", 100, managed_keyed=state)])
    tracemalloc.start()
    try:
        (sizes,) = all_sizes(checkpoint)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes.inlined == size
    assert peak < 1.2 * size


def test_the_text_and_the_json_have_the_shares():
    job = DATA / "jobs" / "sql-join" / "job"
    (found,) = spill("inspect", job, "--json").lines
    (join,) = (operator for operator in found["operators"] if operator["name"] == "Join[8]")
    assert list(join["sizes"]) == ["input", "output", "keyed", "operator", "coordinator", "total", "shared", "inlined"]
    table = spill("inspect", job).out.partition("State by operator: ")[2].splitlines()
    assert table[1].split() == ["input", "output", "keyed", "operator", "coordinator", "of"]
    (row,) = (line.split() for line in table if line.endswith("Join[8]"))
    assert row[:5] == [f"{join['sizes']['input'] / 1000:.1f}", "kB", "-", f"{join['sizes']['keyed'] / 1000:.1f}", "kB"]


def test_spills_have_no_shares(tmp_path):
    spills = tmp_path / "out"
    spill("rescale", DATA / "corpus" / "rebalance" / "job", "--partitioner", "rebalance", "-p", 2, "--out", spills)
    assert all_sizes(spills) == [None]
    assert "State by operator" not in spill("inspect", spills).out


def test_a_plan_names_the_tasks_of_a_checkpoint_that_has_no_names():
    case = DATA / "jobs" / "no-uids"
    assert "Keyed Reduce" not in spill("inspect", case / "job").out
    assert "Task Keyed Reduce -> Map\n" in spill("inspect", case / "job", "--plan", case / "rest-plan.json").out
