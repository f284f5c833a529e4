"""After a power cut at any step, a durable spill is absent, unfinished or whole. Once it is finished, it is whole."""

import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from support import faults
from support.faults import OWNER, RECORDS, WRITERS, Journal, plant, tree_of, write_rescaled, write_single
from support.spills import by_channel, write

from spill import CorruptionError, FetchedChannelState

OUT = ("jobs", "out")
RECORD_IN_A_CHILD = """if True:
    import ctypes, pathlib, pickle, sys
    from support import faults

    writer, root, out = sys.argv[1:]
    journal = faults.WatchingJournal(pathlib.Path(root))
    with journal.recording():
        getattr(faults, writer)(pathlib.Path(out))
    assert ctypes.c_int.in_dll(ctypes.CDLL(None), "delayed_writes").value, "no second thread wrote"
    pickle.dump(journal, sys.stdout.buffer)
"""


@pytest.fixture
def root(tmp_path):
    return plant(tmp_path / "root", {})


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "source", RECORDS, durable=True, **OWNER).close()
    return tmp_path / "source"


@pytest.fixture
def slow_threads(tmp_path, monkeypatch):
    """In child processes, the native writer thread lags behind."""
    library, source = tmp_path / "slow_threads.so", Path(faults.__file__).with_name("slow_threads.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library), prepend=" ")


def record(root, action):
    journal = Journal(root)
    with journal.recording():
        action(root.joinpath(*OUT))
    return journal


def output_in(tree):
    return tree.get("jobs", {}).get("out")


def is_sound(found, whole):
    """Whether each spill is whole or has no manifest. The output of a rescale is whole or absent."""
    if found is None or found == whole:
        return True
    if "rescale.json" in whole:
        return False
    if "manifest.json" in whole:
        return "manifest.json" not in found
    return all(is_sound(spill, whole[name]) for name, spill in found.items())


def keeps_its_promise(journal, whole, without=()):
    last = len(journal.steps)
    return all(
        output_in(tree) == whole if end == last else is_sound(output_in(tree), whole)
        for end in range(last, journal.first - 1, -1)
        for tree in journal.crashes(end, without)
    )


def syncs(journal):
    return [n for n, step in enumerate(journal.steps) if step.change is None and n >= journal.first]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_power_cut_leaves_all_or_nothing(root, source, writer):
    journal = record(root, lambda out: writer(out, source))
    assert next(journal.crashes(len(journal.steps))) == tree_of(root), "the journal missed a change"
    assert keeps_its_promise(journal, output_in(tree_of(root)))


@pytest.mark.skipif(sys.platform != "linux", reason="preloads a library")
@pytest.mark.parametrize("writer", [faults.write_large_single, faults.write_large_fan_out])
def test_a_power_cut_leaves_all_or_nothing_of_what_the_native_thread_writes(root, tmp_path, writer, slow_threads):
    with faults.python(RECORD_IN_A_CHILD, writer.__name__, root, root.joinpath(*OUT)) as child:
        recorded, _ = child.communicate()
    assert child.returncode == 0
    journal = pickle.loads(recorded)
    writer(tmp_path / "whole")
    missed_nothing = next(journal.crashes(len(journal.steps))) == tree_of(root)  # too large for pytest to print
    assert missed_nothing
    assert keeps_its_promise(journal, tree_of(tmp_path / "whole"))


@pytest.mark.parametrize("writer", WRITERS[:3])
def test_no_sync_of_a_handler_can_be_left_out(root, writer):
    journal = record(root, writer)
    whole = output_in(tree_of(root))
    spare = [journal.paths[journal.steps[n].node] for n in syncs(journal) if keeps_its_promise(journal, whole, {n})]
    assert syncs(journal) and not spare


def test_a_rescale_needs_a_sync_of_each_file_and_directory_of_its_output(root, source):
    journal = record(root, lambda out: write_rescaled(out, source))
    whole = output_in(tree_of(root))
    assert keeps_its_promise(journal, whole)
    for path in (root, *root.rglob("*")):
        its_own = {n for n in syncs(journal) if journal.paths[journal.steps[n].node] == path}
        assert not keeps_its_promise(journal, whole, its_own), path


@pytest.mark.parametrize("writer", WRITERS)
def test_parents_that_someone_else_made_are_synced_too(root, source, writer):
    def action(out):
        out.mkdir(parents=True)
        writer(out, source)

    journal = record(root, action)
    assert all(tree == tree_of(root) for tree in journal.crashes(len(journal.steps)))


def test_what_a_power_cut_leaves_reads_whole_or_is_cleared_by_a_retry(root, tmp_path):
    journal = record(root, write_single)
    expected = by_channel(FetchedChannelState.open(root.joinpath(*OUT)))
    outputs = (output_in(tree) for end in range(len(journal.steps) + 1) for tree in journal.crashes(end))
    for number, tree in enumerate({repr(tree): tree for tree in outputs if tree is not None}.values()):
        directory = plant(tmp_path / str(number), tree)
        if "manifest.json" in tree:
            assert by_channel(FetchedChannelState.open(directory)) == expected
        else:
            with pytest.raises(CorruptionError, match="unfinished"):
                FetchedChannelState.open(directory)
            assert by_channel(write(directory, RECORDS)) == expected
            assert tree_of(directory) == {}


def test_a_power_cut_during_a_discard_leaves_no_manifest_without_its_files(root):
    write_single(root.joinpath(*OUT))
    whole = output_in(tree_of(root))
    journal = record(root, lambda out: FetchedChannelState.open(out).discard())
    for end in range(journal.first, len(journal.steps) + 1):
        assert all(is_sound(output_in(tree), whole) for tree in journal.crashes(end))
    assert not any("manifest.json" in output_in(tree) for tree in journal.crashes(len(journal.steps)))


@pytest.mark.parametrize("writer", [write_single, write_rescaled])
def test_a_power_cut_while_a_late_failure_is_undone_leaves_all_or_nothing(tmp_path, root, source, writer, monkeypatch):
    def fail_on_the_root(descriptor, real=os.fsync):
        if os.path.samestat(os.fstat(descriptor), root.stat()) and any(root.glob("jobs/out/*.json")):
            raise OSError(errno.EIO, "Input/output error")
        real(descriptor)

    def action(out):
        with pytest.raises(OSError, match="Input/output"):
            writer(out, source)

    writer(tmp_path / "whole", source)
    whole = tree_of(tmp_path / "whole")
    root.joinpath(*OUT).parent.mkdir()
    monkeypatch.setattr(os, "fsync", fail_on_the_root)
    journal = record(root, action)
    found = [output_in(tree) for end in range(len(journal.steps) + 1) for tree in journal.crashes(end)]
    assert whole in found and all(is_sound(output, whole) for output in found)
    assert tree_of(root) == {"jobs": {}}
