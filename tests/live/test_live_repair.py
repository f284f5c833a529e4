"""Real Flink restores what `spill repair` writes: the original's records less the dropped ones, and all its state."""

import json
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from flink import FlinkError
from restores import assert_same_records
from support import twin
from support.command import ORDER_TYPE, files_of, spill

from spill.flink.channels import CheckpointTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.topology import Topology

UPSTREAM, PARALLELISM = SAME = 2, 3
STATE_IN_FILES = "state.storage.fs.memory-threshold=0"
BY_ABSOLUTE_PATH = {
    "rocksdb": ("state.backend.type=rocksdb", "state.backend.incremental=true"),
    "file-merging": ("execution.checkpointing.file-merging.enabled=true",),
}


def received_records(checkpoint):
    """The line of each record that starts in a receiver's input, and whether it ends in the sender's output."""
    with Checkpoint(checkpoint) as opened:
        inputs = opened.operator("totals").inputs[0]
        seams = {place: sum(len(piece.data) for piece in opened.pieces(handle)) for place, handle in inputs.items()}
    for line in spill("cat", "--raw", checkpoint, "--type", ORDER_TYPE).lines:
        start, seam = int(line["at"].split(".")[4]), seams.get((line["subtask"], line["channel"]), 0)
        if start < seam:
            yield line, seam < start + 4 + len(line["element"]) // 2


def spanning_records(checkpoint):
    found = [line for line, spans in received_records(checkpoint) if spans]
    assert found
    return found


def repair(checkpoint, out, *options):
    """Return the location in the printed command, and the dropped elements."""
    done = spill("repair", checkpoint, "--out", out, *options)
    assert done.status == 0, done.err
    dropped = {json.loads(line)["element"] for line in (out / "dropped.jsonl").read_bytes().splitlines()}
    return Path(shlex.split(done.out)[3]), dropped


def owner(key, parallelism):
    return twin.owner(twin.key_group(twin.hash_code("string", key), 128), parallelism, 128)


def assert_restored(restored, original, dropped, upstream, parallelism):
    """`original` is Flink's restore of the checkpoint as it was, without a rescale."""
    kept = [line for line in original.records if line["element"] not in dropped]
    assert len(original.records) - len(kept) == len(dropped) > 0
    moved = [
        line | {"subtask": owner(line["value"][1], parallelism), "channel": line["channel"] % upstream} for line in kept
    ]
    assert not restored.failure
    assert_same_records(restored.records, moved, original.records)
    assert original.state
    assert Counter((entry["subtask"], entry["key"], entry["seen"]) for entry in restored.state) == Counter(
        (owner(entry["key"], parallelism), entry["key"], entry["seen"]) for entry in original.state
    )


@pytest.fixture(scope="module")
def on_heap(flink, tmp_path_factory):
    """A checkpoint whose keyed state is in files beside `_metadata`, and Flink's restore of it."""
    checkpoint = flink.capture("orders", *SAME, tmp_path_factory.mktemp("checkpoints"), STATE_IN_FILES)
    with Checkpoint(checkpoint) as opened:
        assert opened.metadata.version == {"1": 4, "2": 6}[flink.version[0]]
        assert opened.metadata.state_files
    return checkpoint, *flink.restore_all("orders", [(*SAME, checkpoint)], "probe.state=true")


def test_a_job_that_fails_on_one_record_at_every_restore_runs_on_after_the_repair(flink, on_heap, tmp_path):
    checkpoint, original = on_heap
    poison = spanning_records(checkpoint)[0]
    repaired, dropped = repair(checkpoint, tmp_path / "out", "--type", ORDER_TYPE, "--drop", f"0={poison['value'][0]}")
    assert dropped == {poison["element"]}

    widths = [SAME, (3, 5)]
    runs = [(*width, location) for location in (checkpoint, repaired) for width in widths]
    restores = flink.restore_all("orders", runs, "probe.state=true", f"probe.poison={poison['element']}")
    assert [restored.failure for restored in restores[:2]] == [f"cannot process {poison['element']}"] * 2
    for restored, width in zip(restores[2:], widths, strict=True):
        assert_restored(restored, original, dropped, *width)


def test_a_salvaged_checkpoint_and_one_with_only_unsent_records_are_restored(flink, on_heap, tmp_path):
    checkpoint, original = on_heap
    damaged = shutil.copytree(checkpoint, tmp_path / "damaged")
    with Checkpoint(damaged) as opened:
        totals = opened.operator("totals")
        bundle = next(CheckpointTable(opened, totals, Topology(opened).partitions_feeding(totals)).select())
        lines = spill("cat", damaged, "--subtask", bundle.subtask, "--channel", bundle.channel.channel).lines
        given_up = {line["element"] for line in lines[5:]}
        file, tag_at = bundle.locate(bundle.channel, int(lines[5]["at"].split(".")[4]) + 4)
    with open(file, "r+b") as stream:
        stream.seek(tag_at)
        stream.write(b"\x63")
    assert spill("repair", damaged, "--salvage", "--out", tmp_path / "salvaged").status == 0
    options = [f"--drop-at={line['at']}" for line, _ in received_records(checkpoint)]
    unsent_only, dropped = repair(checkpoint, tmp_path / "unsent", *options)

    runs = [(*SAME, tmp_path / "salvaged"), (2, 5, unsent_only)]
    salvaged, wider = flink.restore_all("orders", runs, "probe.state=true")
    assert_restored(salvaged, original, given_up, *SAME)
    assert_restored(wider, original, dropped, 2, 5)


@pytest.mark.parametrize("kind", BY_ABSOLUTE_PATH)
def test_state_by_absolute_path_is_restored_in_place_and_from_a_self_contained_copy(flink, kind, tmp_path):
    settings = STATE_IN_FILES, *BY_ABSOLUTE_PATH[kind]
    checkpoint = flink.capture("orders", *SAME, tmp_path / "checkpoints", *settings)
    before = files_of(checkpoint.parent)
    options = [f"--drop-at={line['at']}" for line in spanning_records(checkpoint)]
    in_place, dropped = repair(checkpoint, tmp_path / "in-place", *options)
    contained, _ = repair(checkpoint, tmp_path / "self\u3000contained\u00a0 copy", *options, "--self-contained")
    assert files_of(contained).keys() > files_of(in_place).keys()

    runs = [(*SAME, checkpoint), (*SAME, in_place), (2, 5, in_place)]
    original, same, wider = flink.restore_all("orders", runs, *settings, "probe.state=true")
    assert_restored(same, original, dropped, *SAME)
    assert_restored(wider, original, dropped, 2, 5)
    assert files_of(checkpoint.parent) == before

    shutil.rmtree(tmp_path / "checkpoints")
    runs = [(*SAME, contained), (1, 2, contained)]
    same, narrower = flink.restore_all("orders", runs, *settings, "probe.state=true")
    assert_restored(same, original, dropped, *SAME)
    assert_restored(narrower, original, dropped, 1, 2)


def test_a_changelog_job_goes_on_checkpointing_in_the_printed_mode_and_the_original_survives(flink, tmp_path):
    changelog = (
        "state.changelog.enabled=true",
        "state.changelog.storage=filesystem",
        f"state.changelog.dstl.dfs.base-path=file://{tmp_path}/checkpoints/changes",
    )
    checkpoint = flink.capture("orders", *SAME, tmp_path / "checkpoints", STATE_IN_FILES, *changelog)
    before = files_of(tmp_path / "checkpoints")
    option = f"--drop-at={spanning_records(checkpoint)[0]['at']}"
    (original,) = flink.restore_all("orders", [(*SAME, checkpoint)], *changelog, "probe.state=true")

    def restore_and_checkpoint(location, mode):
        settings = "execution.checkpointing.checkpoints-after-tasks-finish.enabled=true", "probe.state=true"
        claim = f"execution.state-recovery.claim-mode={mode}"
        return flink.restore_all("orders", [(*SAME, location)], *changelog, *settings, claim)[0]

    outside_the_job = f"--path-map={tmp_path}/checkpoints/changes={tmp_path}/checkpoints/changes"
    for mode, options in (("LEGACY", []), ("CLAIM", ["--self-contained", outside_the_job])):
        done = spill("repair", checkpoint, option, *options, "--out", out := tmp_path / mode)
        assert shlex.split(done.out)[5:6] == [mode], done.err
        dropped = {json.loads((out / "dropped.jsonl").read_text())["element"]}
        if mode == "LEGACY":
            with pytest.raises(FlinkError, match="does not support enforcing a full snapshot"):
                restore_and_checkpoint(out, "NO_CLAIM")
        assert_restored(restore_and_checkpoint(out, mode), original, dropped, *SAME)
        assert before.items() <= files_of(tmp_path / "checkpoints").items()
