"""`rescale` on an engine's own spills, and on its own output."""

import shutil

import pytest
from support import twin
from support.command import files_of, spill
from support.spills import by_channel, native, write

from spill import FetchedChannelState, Gate, SpillError, UsageError, operations

GROUPS = 32
TWINS = [twin.Gate("tuple<long,string>", [(1,)]), twin.Gate("long", partitioner="rebalance")]
GATES = [native(gate) for gate in TWINS]


def write_set(directory, parallelism=3, **changes):
    """Spill in buffers that end inside records, and return those as the twin takes them."""
    values = [(n, f"user-{n % 41}") for n in range(300)]
    everything = []
    for subtask in range(parallelism):
        owned = [GATES[0].encode(v, v[0]) for v in values if GATES[0].owner(v, parallelism, GROUPS) == subtask]
        streams = {(0, 0): owned[::2], (0, 2): owned[1::2], (1, 0): [GATES[1].encode(n + subtask) for n in range(9)]}
        buffers = [
            (*channel, b"".join(records)[at : at + 50])
            for at in range(0, 4000, 50)
            for channel, records in streams.items()
        ]
        owner = {"gates": GATES, "parallelism": parallelism, "max_parallelism": GROUPS, "checkpoint_id": 7} | changes
        write(directory / f"subtask-{subtask}", buffers, subtask=subtask, durable=True, **owner).close()
        everything += [(gate, channel, subtask, buffer) for gate, channel, buffer in buffers]
    return everything


def read_set(directory, parallelism):
    return [by_channel(FetchedChannelState.open(directory / f"subtask-{n}")) for n in range(parallelism)]


def by_command(source, out, parallelism):
    outcome = spill("rescale", source, "--parallelism", parallelism, "--out", out)
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("rescale", [operations.rescale, by_command])
@pytest.mark.parametrize(("middle", "last"), [(5, 2), (1, 4), (3, 3)])
def test_an_engines_spills_and_then_the_output_are_routed_as_the_twin_does(tmp_path, rescale, middle, last):
    buffers = write_set(tmp_path / "engine", compression="zstd" if middle == 5 else None)
    before = files_of(tmp_path / "engine")
    rescale(tmp_path / "engine", tmp_path / "middle", middle)
    expected = twin.route(TWINS, 3, middle, GROUPS, buffers)
    assert read_set(tmp_path / "middle", middle) == expected
    rescale(tmp_path / "middle", tmp_path / "last", last)
    buffers = [(*channel, n, data) for n, channels in enumerate(expected) for channel, data in channels.items()]
    assert read_set(tmp_path / "last", last) == twin.route(TWINS, middle, last, GROUPS, buffers)
    assert files_of(tmp_path / "engine") == before


def assert_refused(tmp_path, source, said):
    before = set(tmp_path.iterdir())
    with pytest.raises(SpillError, match=said):
        operations.rescale(source, tmp_path / "out", 4)
    outcome = spill("rescale", source, "--parallelism", 4, "--out", tmp_path / "out")
    assert (outcome.status, said in outcome.err) == (1, True)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("lost", "said"),
    [
        ("subtask-0", "lacks subtask-0"),
        ("subtask-2", "lacks subtask-2"),
        ("subtask-1/manifest.json", "unfinished"),
        ("subtask-2/spill-segment-0.bin", "missing"),
    ],
)
def test_an_incomplete_set_is_refused(tmp_path, lost, said):
    write_set(tmp_path / "set")
    (tmp_path / "set" / lost).rename(tmp_path / "lost")
    assert_refused(tmp_path, tmp_path / "set", said)


@pytest.mark.parametrize(
    "other",
    [
        {"checkpoint_id": 8},
        {"checkpoint_id": None},
        {"operator": "other"},
        {"parallelism": 2},
        {"max_parallelism": 64},
        {"gates": [Gate("tuple<long,string>", 0), GATES[1]]},
    ],
)
def test_a_mixed_set_is_refused(tmp_path, other):
    write_set(tmp_path / "set")
    write_set(tmp_path / "other", **other)
    shutil.rmtree(tmp_path / "set/subtask-1")
    (tmp_path / "other/subtask-1").rename(tmp_path / "set/subtask-1")
    assert_refused(tmp_path, tmp_path / "set", "mixes")


def test_a_spill_under_another_subtasks_name_is_refused(tmp_path):
    write_set(tmp_path / "set")
    shutil.copytree(tmp_path / "set/subtask-0", tmp_path / "set/subtask-1", dirs_exist_ok=True)
    assert_refused(tmp_path, tmp_path / "set", "holds the spill of subtask 0")


def test_the_outputs_of_two_runs_cannot_be_mixed(tmp_path):
    for parallelism in (2, 3):
        write_set(tmp_path / f"engine-{parallelism}", parallelism)
        operations.rescale(tmp_path / f"engine-{parallelism}", tmp_path / f"from-{parallelism}", 2)
    shutil.copytree(tmp_path / "from-2/subtask-1", tmp_path / "from-3/subtask-1", dirs_exist_ok=True)
    assert_refused(tmp_path, tmp_path / "from-3", "not the one that rescale.json lists")


def test_one_subtask_of_several_is_no_input(tmp_path):
    write_set(tmp_path / "set")
    with pytest.raises(UsageError, match="one subtask's spill"):
        operations.rescale(tmp_path / "set/subtask-0", tmp_path / "out", 2)
