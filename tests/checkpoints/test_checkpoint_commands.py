"""The commands open an engine's checkpoint, or the directory of them, with nothing stated."""

import json
import shutil

import fsspec
import pyarrow
import pytest
from support.command import ORDERS, files_of, spill
from support.runs import GATE, encoded, job, keyed_channels, start, take, write_checkpoint

from spill import Gate, operations, read_arrow
from spill.checkpoints import Operator


@pytest.fixture
def root(tmp_path):
    write_checkpoint(tmp_path / "job", job(), {})
    write_checkpoint(tmp_path / "job", job(2, 3), keyed_channels(2, 3, 50), keep=2)
    _, source, *_ = start(tmp_path / "job", job(2, 3))
    take(3, source)
    return tmp_path / "job"


@pytest.mark.parametrize("below", ["", "run-2/checkpoint-2"])
def test_cat_joins_the_records_that_are_cut_between_the_two_sides(root, below):
    before = files_of(root)
    lines = spill("cat", root / below).lines
    assert sorted(lines, key=lambda line: line["value"]) == [
        {
            "operator": "sink",
            "subtask": GATE.owner((n, ""), 3),
            "gate": 0,
            "channel": n % 2,
            "timestamp": None,
            "value": [n, f"record {n}"],
        }
        for n in range(50)
    ]
    assert spill("cat", root / below, "--subtask", 1, "--channel", 0).lines == [
        line for line in lines if (line["subtask"], line["channel"]) == (1, 0)
    ]
    assert files_of(root) == before


def test_inspect_shows_both_sides_of_each_channel_and_the_other_operators(root):
    found = operations.inspect(root, parallelism=5)
    (sink,), (source,) = found.operators, found.other_operators
    assert (found.checkpoint_id, found.path, found.problems) == (2, str(root / "run-2/checkpoint-2"), [])
    assert (sink.operator, sink.parallelism, sink.records, source.operator) == ("sink", 3, 50, "source")
    assert (sink.gates[0].sender, sink.gates[0].type, sink.gates[0].key) == ("source", GATE.type, "0")
    assert [(each.bytes, each.unsent_bytes) for each in sink.channels] == [
        (len(data), len(data) - len(data) // 2 - 1) for _, data in sorted(keyed_channels(2, 3, 50).items())
    ]
    owners = [GATE.owner((n, ""), 5) for n in range(50)]
    assert [load.records for load in sink.after_rescale] == [owners.count(subtask) for subtask in range(5)]
    shown = spill("inspect", root)
    assert (shown.status, shown.err) == (0, "")
    assert shown.out.startswith("Checkpoint 2,") and "Gate 0, from source" in shown.out
    assert json.loads(spill("inspect", root, "--json").out)["checkpoint_id"] == 2


def test_verify_reads_the_operators_that_were_not_chosen_too(root):
    assert "Sound" in spill("verify", root).out
    file = root / "run-2/checkpoint-2/part-0-1.bin"
    file.write_bytes(file.read_bytes().replace(b"record", b"Record", 1))
    for flags in ([], ["--operator", "source"]):
        outcome = spill("verify", root, *flags)
        assert outcome.status == 1 and f"{file}, byte 12:" in outcome.out + outcome.err
    assert spill("cat", root).status == spill("inspect", root).status == 1


@pytest.mark.parametrize("flags", [[], ["--workers", 2]])
def test_rescale_writes_spills_of_it(root, tmp_path, flags):
    assert spill("rescale", root, "-p", 5, "--senders", 1, "--out", tmp_path / "out", *flags).status == 0
    lines = spill("cat", tmp_path / "out").lines
    found = sorted((line["value"][0], line["subtask"], line["channel"]) for line in lines)
    assert found == [(n, GATE.owner((n, ""), 5), 0) for n in range(50)]


def test_it_is_read_as_arrow_also_from_a_copy_at_a_url(root, monkeypatch):
    assert sorted(pyarrow.table(read_arrow(root))["f0"].to_pylist()) == list(range(50))
    memory = fsspec.filesystem("memory")
    memory.put(str(root), "/engine-job", recursive=True)
    try:
        assert operations.verify("memory://engine-job").records == 50
    finally:
        memory.rm("/engine-job", recursive=True)


def test_a_table_of_owners_and_an_own_hash_need_not_be_stated(tmp_path):
    gate, owners = Gate(GATE.type, key=0, hash="kafka"), [1, 0, 1, 0]
    write_checkpoint(
        tmp_path, job(1, 2, gate, max_parallelism=4, owners=owners), keyed_channels(1, 2, 20, gate, 4, owners)
    )
    (sink,) = operations.inspect(tmp_path).operators
    assert (sink.owners, sink.gates[0].hash, sink.records) == (owners, "kafka", 20)
    assert "its manifest has the hash kafka" in spill("verify", tmp_path, "--type", GATE.type, "--key", 0).err


def test_among_several_operators_one_is_chosen_by_name(tmp_path):
    _, source, sink, last = start(tmp_path / "job", {**job(), "last": Operator(1, [("sink", GATE)])})
    take(1, source, last)
    with sink.begin(1, queued=[((0, 0), encoded(1))]) as part:
        part.unsent("last", 0, encoded(2))
        part.finish()
    lines = spill("cat", tmp_path / "job").lines
    assert [(line["operator"], line["value"][0]) for line in lines] == [("last", 2), ("sink", 1)]
    assert spill("cat", tmp_path / "job", "--operator", "sink").lines == lines[1:]
    assert "has no operator 'sin', only last, sink, source" in spill("cat", tmp_path / "job", "--operator", "sin").err
    assert "choose one with" in spill("rescale", tmp_path / "job", "-p", 2, "--out", tmp_path / "out").err


@pytest.mark.parametrize(
    ("below", "message"),
    [
        ("run-3/unfinished-3", "is no complete checkpoint"),
        ("run-2", "is one run of a job"),
        ("run-2/checkpoint-2/checkpoint.json", "is one file of a checkpoint"),
        ("run-2/checkpoint-2/index.bin", "is one file of a checkpoint"),
        ("run-2/run.json", "describes one run of a job"),
    ],
)
def test_another_place_in_the_directory_is_explained(root, below, message):
    outcome = spill("inspect", root / below)
    assert outcome.status and message in outcome.err


def test_a_job_without_a_complete_checkpoint_says_so(tmp_path):
    start(tmp_path)
    assert "has no complete checkpoint yet" in spill("inspect", tmp_path).err


def test_an_unfinished_checkpoint_names_the_subtasks_that_it_waits_for(tmp_path):
    _, *sources, sink = start(tmp_path, job(sources=7))
    take(1, sink)
    assert "subtask 3 of source, subtask 4 of source, and 2 more" in spill("inspect", tmp_path).err
    take(1, *sources[:2], *sources[3:])
    assert spill("inspect", tmp_path).err.endswith("yet: checkpoint 1 waits for subtask 2 of source\n")
    assert spill("inspect", tmp_path / "run-1/unfinished-1").err.endswith("it waits for subtask 2 of source\n")
    sources[2].begin(1).close()
    assert "it was abandoned" in spill("inspect", tmp_path / "run-1/unfinished-1").err


def test_it_is_never_taken_for_flinks_or_the_other_way_round(root, tmp_path):
    flink = shutil.copytree(ORDERS, tmp_path / "flink")
    operations.rescale(root, tmp_path / "spills", 2)
    for other, records in ((flink, 2216), (tmp_path / "spills", 50)):
        (other / "run-1").mkdir()
        for name in ("run-1/run.json", "checkpoint.json"):
            (other / name).write_text("{}")
        assert operations.inspect(other).operators[0].records == records
    renamed = shutil.copytree(root / "run-2/checkpoint-2", tmp_path / "chk-2")
    assert operations.inspect(renamed).operators[0].records == 50
    shutil.copytree(ORDERS, root, dirs_exist_ok=True)
    assert "beside Flink's" in spill("inspect", root).err
