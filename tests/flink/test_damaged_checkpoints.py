"""A checkpoint cut at any byte, or with any byte changed, gives a result or a `SpillError`, in little memory."""

import shutil
import tracemalloc
from contextlib import suppress

import pytest
from support import handles
from support.checkpoints import STATE_FILE, Operator, write_checkpoint
from support.command import spill
from support.jobs import AS_TYPED, TYPE, connect
from support.sweeps import strides

from spill import Gate, SpillError, operations
from spill.files import disk

GATE = Gate(TYPE, key=1)


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    monkeypatch.setattr(disk, "sync", lambda path: None)


def small_checkpoint(folder, **form):
    sender, receiver = Operator("a", 1, 4), Operator("b", 1, 4, managed_keyed=handles.key_groups(handles.NONE))
    connect(sender, receiver, records=2)
    return write_checkpoint(folder, [sender, receiver, Operator("c", finished=True)], chunk_size=24, **form)


def damaged(path, stride):
    """Leave each damaged form in the file in turn, and yield whether it is a cut."""
    sound = path.read_bytes()
    for at in range(0, len(sound), stride):
        for rest in (b"", bytes([sound[at] ^ 0x01]) + sound[at + 1 :], bytes([sound[at] ^ 0xFF]) + sound[at + 1 :]):
            path.write_bytes(sound[:at] + rest)
            yield not rest


def records_rescaled(checkpoint, out):
    done = operations.rescale(checkpoint, out, 2, gates=GATE)
    shutil.rmtree(out)
    return sum(share.records for share in done.subtasks)


@pytest.mark.parametrize(
    ("file", "form"),
    [("_metadata", {}), ("_metadata", {"version": 3, "storage": "inline"}), (STATE_FILE, {})],
    ids=["merged handles", "inlined state", "state file"],
)
@strides(23)
def test_no_damage_loses_a_record_in_silence_or_ends_in_a_traceback(file, form, tmp_path, stride):
    checkpoint = small_checkpoint(tmp_path / "job", **form)
    for cut in damaged(checkpoint / file, stride):
        result = operations.verify(checkpoint, gates=GATE)
        assert result.problems or (result.records == 2 and not cut)
        with suppress(SpillError, FileNotFoundError):
            assert b"".join(operations.cat(checkpoint, gates=GATE)).count(b"\n") == 2
        with suppress(SpillError, FileNotFoundError):
            found = operations.inspect(checkpoint, gates=GATE)
            assert found.problems or found.unpaired or found.operators[0].records == 2
        with suppress(SpillError, FileNotFoundError):
            assert records_rescaled(checkpoint, tmp_path / "out") == 2
        assert [path.name for path in tmp_path.iterdir()] == ["job"]


@pytest.mark.parametrize("file", ["_metadata", STATE_FILE])
@strides(11)
def test_no_huge_count_or_length_is_allocated(file, tmp_path, stride):
    path = small_checkpoint(tmp_path) / file
    sound = path.read_bytes()
    assert spill("verify", path.parent, *AS_TYPED).status == 0
    tracemalloc.start()
    try:
        for at in range(0, len(sound), stride):
            path.write_bytes(sound[:at] + b"\x3f" + sound[at + 1 :])
            operations.verify(path.parent, gates=GATE)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
