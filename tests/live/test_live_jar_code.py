"""Records that only the job's own code reads or routes, against what Flink delivers."""

import json
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest
from jars import harness_jar, named_by_uid
from support.command import spill
from support.repairs import repaired

from spill.flink.graph.jar import built_job
from spill.flink.graph.jar.messages import KeyForm, Records
from spill.sources.graphs import jar_specs

OLD, WIDER = (2, 3), (2, 5)
NATIVE = {"java-subclasses": "to", "jar-getter": "user", "jar-selector-class": ["user", "id"]}
# On these records their keys hash as a field does, but not on every record.
SEEMING = ["jar-trimmed", "jar-branch", "jar-utf8", "jar-odd-hash", "jar-cast"]
KEYED = [*NATIVE, *SEEMING, "jar-nested-key", "jar-row", "jar-kryo", "jar-scala", "jar-serializer"]
EDGES = [*KEYED, "jar-keyless", "jar-partitioner"]
JOB = ",".join(EDGES)
# Flink 1.20 aligns an edge with a custom partitioner unless it is told not to, and Flink 2.3 always does.
FORCED = "execution.checkpointing.unaligned.forced=true"


uid_of = named_by_uid(EDGES)


class Run(NamedTuple):
    checkpoint: Path
    delivered: dict
    version: str

    @property
    def options(self):
        return harness_jar(self.version).options(JOB, *OLD, settings=[FORCED])

    def lines(self, edge, widths=OLD):
        lines = [line for line in self.delivered[widths] if line["operator"] == edge]
        assert bool(lines) != (edge == "jar-partitioner" and self.version.startswith("2."))
        return lines

    def spill(self, command, edge, *options):
        return spill(command, self.checkpoint, *self.options, "--operator", edge, *options)


@pytest.fixture(scope="module")
def run(flink, tmp_path_factory):
    storage = tmp_path_factory.mktemp("jar-code")
    captured = flink.capture_and_restore(JOB, [OLD, WIDER], storage, FORCED, "probe.flushes=true")
    return Run(*captured, flink.version)


@pytest.fixture(scope="module")
def printed(run):
    lines = spill("cat", "--raw", run.checkpoint, *run.options).lines
    return [line | {"operator": uid_of(line["operator"])} for line in lines]


def places(lines):
    return Counter((line["subtask"], line["element"]) for line in lines)


def test_only_a_selector_that_does_nothing_but_read_fields_is_replaced(run):
    edges = tomllib.loads(spill("describe", run.checkpoint, *run.options).out)["edge"]
    assert {uid_of(edge["to"]): edge["key"] for edge in edges if "key" in edge} == NATIVE


@pytest.mark.parametrize("edge", EDGES)
def test_a_rescale_routes_as_flink_does(run, edge, tmp_path):
    done = run.spill("rescale", edge, "-p", WIDER[1], "-o", tmp_path / "out")
    assert done.status == 0, done.err
    assert places(spill("cat", "--raw", tmp_path / "out").lines) == places(run.lines(edge, WIDER))


@pytest.mark.parametrize("edge", ["java-subclasses", "jar-getter"])
def test_a_rescale_starts_again_if_its_sample_misled_it(run, edge, tmp_path, monkeypatch):
    """An empty sample shows no subclass, and refutes no wrong key."""
    monkeypatch.setattr(jar_specs, "sample_records", lambda *_: [])
    if edge == "jar-getter":
        described = built_job.BuiltJob.describe
        wrong_key = [KeyForm(["other"], None)]
        monkeypatch.setattr(built_job.BuiltJob, "describe", lambda *call: Records(described(*call).type, wrong_key))
    done = run.spill("rescale", edge, "-p", WIDER[1], "-o", tmp_path / "out")
    assert done.status == 0, done.err
    assert places(spill("cat", "--raw", tmp_path / "out").lines) == places(run.lines(edge, WIDER))


def test_inspect_counts_the_loads_of_a_custom_partitioner(run):
    (operator,) = json.loads(run.spill("inspect", "jar-partitioner", "--parallelism", WIDER[1], "--json").out)[
        "operators"
    ]
    loads = Counter({load["subtask"]: load["records"] for load in operator["after_rescale"]})
    assert loads == Counter(line["subtask"] for line in run.lines("jar-partitioner", WIDER))


def test_all_is_sound_and_printed_once(run, printed):
    assert spill("verify", run.checkpoint, *run.options).out.count("\n") == 1
    assert places(printed) == places(run.delivered[OLD])


def first_value(printed, edge):
    value = dict(next(line["value"] for line in printed if line["operator"] == edge))
    assert isinstance(value.pop("id"), int)
    return value


def test_kryos_values_print_as_the_native_ones_do(printed):
    value = first_value(printed, "jar-kryo")
    assert value.pop("zoned").endswith("[Europe/Oslo]")  # Flink 1's Kryo itself loses the offset's text
    assert value == {
        "text": 'a"\x1b\u202e\x7f🙂',
        "ratio": 0.1,
        "none": "NaN",
        "bytes": "Af4=",
        "numbers": [1, 2],
        "price": "1000",
        "serial": str(2**70),
        "at": "1970-01-01T00:00:01.000000005Z",
        "local": "2024-01-31T12:00:00",
        "gap": "PT-1M-30.25S",
        "date": "1970-01-01T00:00:00.250Z",
        "colour": "RED",
        "lists": [[7, ["x"]]],
        "parts": [
            {"weight": 3, "size": 1},
            {"@class": "JarJobs$Wheel", "weight": 3, "@JarJobs$Part#size": 1, "size": "é"},
        ],
        "self": {"@cycle": "JarJobs$Sundry"},
    }


def test_scalas_values_print_as_javas_do(printed):
    expected = {"some": "x", "none": None, "pair": ["a", 1], "list": ["b"], "map": [["k", 2]]}
    assert first_value(printed, "jar-scala") == expected


def test_a_row_has_its_names_and_its_indexes_as_on_the_native_path(run, printed):
    number, part = next(line["value"] for line in printed if line["operator"] == "jar-row")
    (found,) = run.spill("cat", "jar-row", "--named", "--where", f"0,part.weight={number},3").lines
    assert found["value"] == {"id": number, "part": part}


def test_no_character_that_a_terminal_obeys_is_printed(run):
    assert run.spill("cat", "jar-kryo").out.replace("\n", "").isprintable()


@pytest.fixture
def poison(printed):
    return [line for line in printed if line["operator"] == "jar-serializer"][7]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("throws", "java.io.IOException: bad ticket"),
        ("sulks", "java.io.IOException: bad ticket"),
        ("exits", "the job's code ended the JVM with the exit status 9"),
        ("hangs", "the job's code did not return in 3 seconds"),
    ],
)
def test_a_record_that_the_code_fails_on_is_shown_as_such(run, printed, poison, fault, error, monkeypatch):
    monkeypatch.setenv("TICKET_FAULT", f"{fault} {poison['value']['id']}")
    monkeypatch.setattr(built_job, "_RECORD_PATIENCE", 3)
    lines = run.spill("cat", "jar-serializer", "--raw").lines
    (failed,) = (line for line in lines if "error" in line)
    assert failed["error"].startswith(error) and failed["at"] == poison["at"]
    others = [line for line in printed if line["operator"] == "jar-serializer" and line is not poison]
    assert [line for line in lines if line is not failed] == others


def test_such_a_record_is_named_by_each_command_and_can_be_dropped(flink, run, poison, tmp_path, monkeypatch):
    monkeypatch.setenv("TICKET_FAULT", f"throws {poison['value']['id']}")
    for command in ["verify"], ["rescale", "-p", 5, "-o", tmp_path / "five"]:
        done = run.spill(command[0], "jar-serializer", *command[1:])
        assert done.status == 1
        assert f"bad ticket {poison['value']['id']}. Its address is {poison['at']}" in done.out + done.err
    assert not (tmp_path / "five").exists()
    assert run.spill("export", "jar-serializer", "-o", tmp_path / "all.parquet").status == 0
    assert [row["_at"] for row in pq.read_table(tmp_path / "all.parquet").to_pylist() if row["_error"]] == [
        poison["at"]
    ]

    repaired(run.checkpoint, tmp_path / "out", *run.options, "--operator", "jar-serializer", "--drop-at", poison["at"])
    monkeypatch.delenv("TICKET_FAULT")
    restored = flink.restore(JOB, *OLD, tmp_path / "out", FORCED)
    assert places(restored) + places([poison]) == places(run.delivered[OLD])


def test_the_default_parallelism_is_found(flink, tmp_path):
    """Most operators have the source's parallelism, so the first guess chains them wrongly."""
    job = "jar-default-parallelism"
    checkpoint = flink.capture(job, *OLD, tmp_path, "probe.flushes=true")
    options = harness_jar(flink.version).options(job, *OLD)
    done = spill("cat", checkpoint, *options)
    assert done.err == "" and {tuple(line["value"]) for line in done.lines} == {("id", "other", "user")}
    stated = spill("cat", checkpoint, *options, "-D", f"parallelism.default={OLD[0]}")
    assert stated.status == 1 and "builds another job" in stated.err
