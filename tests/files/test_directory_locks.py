"""Who may write in a directory, and whose files may be removed."""

import os
import shutil

import pytest
from support.command import files_of
from support.faults import GATE, plant, tree_of
from support.spills import by_channel, segments, write

from spill import (
    FetchedChannelState,
    Rescale,
    SpillError,
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    UsageError,
)

BIG = bytes(3 << 19)
LEFTOVERS = {"spill-segment-0.bin": b"old", "spill-segment-7.bin.zst": b"old", "manifest.json.tmp": b"{"}
FOREIGN = {"notes.txt": b"mine", "spill-segment-0.bin.bak": b"mine", "folder": {"spill-segment-0.bin": b"mine"}}


def fan_out_handler(directory, **options):
    return SpillingFanOutHandler(directory, [GATE], Rescale(1, 2, 16), **options)


def test_a_second_handler_is_refused_and_removes_nothing(tmp_path):
    directory = plant(tmp_path / "spill", FOREIGN)
    with SpillingNoFilteringHandler(directory) as first:
        first.recover((0, 0), BIG)
        with pytest.raises(SpillError, match="is locked"):
            SpillingNoFilteringHandler(directory)
        state = first.finish()
    with pytest.raises(SpillError, match="is locked"):
        SpillingNoFilteringHandler(directory)
    assert by_channel(state) == {(0, 0): BIG}
    assert tree_of(directory) == FOREIGN
    assert by_channel(write(directory, [(0, 0, b"next")])) == {(0, 0): b"next"}


@pytest.mark.parametrize("name", ["subtask-0", "subtask-9"])
def test_a_fan_out_keeps_single_writers_out_until_its_last_spill_is_closed(tmp_path, name):
    with fan_out_handler(tmp_path) as handler:
        with pytest.raises(SpillError, match="is locked"):
            SpillingNoFilteringHandler(tmp_path / name)
        assert tree_of(tmp_path) == {"subtask-0": {}, "subtask-1": {}}
        states = handler.finish()
    states[0].close()
    with pytest.raises(SpillError, match="is locked"):
        SpillingNoFilteringHandler(tmp_path / name)
    states[1].close()
    assert by_channel(write(tmp_path / name, [(0, 0, b"x")])) == {(0, 0): b"x"}


def test_single_writers_share_a_parent_and_keep_a_fan_out_out(tmp_path):
    with write(tmp_path / "subtask-0", [(0, 0, b"a")]) as first, write(tmp_path / "subtask-1", []):
        with pytest.raises(SpillError, match="is locked"):
            fan_out_handler(tmp_path)
        assert segments(first.reader()) == [(0, 0, b"a")]


@pytest.mark.parametrize(
    ("name", "handler"),
    [(".", SpillingNoFilteringHandler), *((name, fan_out_handler) for name in (".", "subtask-1", "subtask-5"))],
)
@pytest.mark.parametrize("damaged", [False, True])
def test_a_durable_spill_is_never_written_over(tmp_path, name, handler, damaged):
    write(tmp_path / name, [(0, 0, b"keep")], durable=True).close()
    if damaged:
        os.truncate(tmp_path / name / "manifest.json", 20)
    before = tree_of(tmp_path)
    with pytest.raises(SpillError, match="a durable spill"):
        handler(tmp_path)
    assert tree_of(tmp_path) == before


def test_a_fan_out_clears_a_dead_writers_files_at_every_level_and_nothing_else(tmp_path):
    left = {"subtask-0": LEFTOVERS, "subtask-1": LEFTOVERS | FOREIGN, "subtask-4": LEFTOVERS}
    directory = plant(tmp_path / "out", left | LEFTOVERS | FOREIGN)
    with fan_out_handler(directory):
        assert tree_of(directory) == {"subtask-0": {}, "subtask-1": FOREIGN} | FOREIGN


@pytest.mark.parametrize("finished", [False, True])
def test_the_owner_of_a_removed_directory_leaves_its_successor_alone(tmp_path, finished):
    directory = tmp_path / "spill"
    with SpillingNoFilteringHandler(directory) as first:
        first.recover((0, 0), BIG)
        state = first.finish() if finished else None
        shutil.rmtree(directory)
        second = write(directory, [(0, 1, b"new")])
        if state:
            state.close()
        else:
            with pytest.raises(FileNotFoundError, match="moved or removed"):
                first.recover((0, 0), BIG)
    assert by_channel(second) == {(0, 1): b"new"}


def test_a_change_of_working_directory_redirects_nothing(tmp_path, monkeypatch):
    other = plant(tmp_path / "other", {"spill": LEFTOVERS})
    monkeypatch.chdir(tmp_path)
    with SpillingNoFilteringHandler("spill") as handler:
        monkeypatch.chdir(other)
        handler.recover((0, 0), b"x")
        assert by_channel(handler.finish()) == {(0, 0): b"x"}
    assert tree_of(tmp_path) == {"other": {"spill": LEFTOVERS}}


def test_a_discard_removes_the_spill_alone_and_frees_its_directory(tmp_path):
    directory = plant(tmp_path / "spill", FOREIGN)
    write(directory, [(0, 0, b"x")], durable=True).close()
    FetchedChannelState.open(directory).discard()
    assert tree_of(directory) == FOREIGN
    assert by_channel(write(directory, [(0, 0, b"y")])) == {(0, 0): b"y"}


def test_a_late_discard_spares_another_spill_in_the_same_place(tmp_path):
    state = write(tmp_path, [(0, 0, b"old")], durable=True)
    FetchedChannelState.open(tmp_path).discard()
    write(tmp_path, [(0, 0, b"new")], durable=True).close()
    state.discard()
    assert by_channel(FetchedChannelState.open(tmp_path)) == {(0, 0): b"new"}


def test_a_repeated_discard_spares_an_equal_spill_in_the_same_place(tmp_path):
    state = write(tmp_path, [(0, 0, b"same")], durable=True)
    state.discard()
    write(tmp_path, [(0, 0, b"same")], durable=True).close()
    state.discard()
    assert by_channel(FetchedChannelState.open(tmp_path)) == {(0, 0): b"same"}


def test_a_refused_discard_removes_nothing_and_hides_no_other_error(tmp_path):
    with write(tmp_path, [(0, 0, b"live")]):
        before, opened = files_of(tmp_path), FetchedChannelState.open(tmp_path)
        with pytest.raises(ZeroDivisionError) as caught, opened.reader():
            opened.discard()
            raise ZeroDivisionError
        assert "is locked" in caught.value.__notes__[0]
        assert files_of(tmp_path) == before


def test_bare_files_cannot_be_discarded(tmp_path):
    with write(tmp_path, [(0, 0, b"x")]) as state, FetchedChannelState.from_files(state.files) as bare:
        with pytest.raises(UsageError, match="never deleted"):
            bare.discard()
        assert segments(bare.reader()) == [(0, 0, b"x")]


def test_a_gate_number_that_no_manifest_can_hold_is_refused(tmp_path):
    with pytest.raises(UsageError):
        write(tmp_path / "spill", [], gates={1 << 31: GATE})
    assert os.listdir(tmp_path) == []
