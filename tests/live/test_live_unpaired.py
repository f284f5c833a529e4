"""Real Flink restores a checkpoint from whose unpaired outputs `spill repair` has dropped records."""

import json
from collections import Counter

from support.command import ORDER_TYPE, spill
from support.repairs import repaired

from spill.flink.checkpoint import Checkpoint

WIDTHS = 2, 3
JOB = "".join(f'[[edge]]\nfrom = "{uid}"\nto = "totals"\ngate = {gate}\n' for gate, uid in enumerate(["shop", "app"]))


def cut_records(checkpoint, job):
    """The line of each record that starts at the receiver and ends at the sender."""
    with Checkpoint(checkpoint) as opened:
        seams = {
            (subtask, gate, channel): sum(len(piece.data) for piece in opened.pieces(handle))
            for gate, handles in opened.operator("totals").inputs.items()
            for (subtask, channel), handle in handles.items()
        }
    for line in spill("cat", "--raw", checkpoint, "--job", job).lines:
        start, seam = int(line["at"].split(".")[4]), seams.get((line["subtask"], line["gate"], line["channel"]), 0)
        if start < seam < start + 4 + len(line["element"]) // 2:
            yield line


def test_records_of_unpaired_outputs_are_read_and_dropped(flink, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(JOB)
    captured = flink.capture("union", *WIDTHS, tmp_path / "checkpoints", "probe.flushes=true")
    # Without its cut records, every output starts on a boundary, and nothing shows which gate it feeds.
    cut = list(cut_records(captured, job))
    checkpoint = captured
    if cut:
        checkpoint = tmp_path / "open"
        repaired(captured, checkpoint, "--job", job, *(f"--drop-at={line['at']}" for line in cut))
    assert len(json.loads(spill("inspect", "--json", checkpoint).out)["unpaired"]) == 2
    assert spill("verify", checkpoint, "--type", ORDER_TYPE).out.startswith("Sound")

    lines = spill("cat", "--raw", checkpoint, "--type", ORDER_TYPE).lines
    alone = sorted((line for line in lines if line["operator"] is None), key=lambda line: line["sender"])
    first, middle, last = alone[0], alone[len(alone) // 2], alone[-1]
    options = "--drop-at", first["at"], "--drop-at", last["at"], "--drop", f"0={middle['value'][0]}"
    dropped = repaired(checkpoint, tmp_path / "out", "--type", ORDER_TYPE, *options)
    assert all(line in dropped for line in (first, middle, last))

    runs = [(*WIDTHS, checkpoint), (*WIDTHS, tmp_path / "out"), (3, 5, tmp_path / "out")]
    before, *after = (Counter(line["element"] for line in each.records) for each in flink.restore_all("union", runs))
    assert before == Counter(line["element"] for line in lines)
    assert after == [before - Counter(line["element"] for line in dropped)] * 2
