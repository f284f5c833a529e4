"""Real Flink reads what the encoder wrote: its serializers read every family of types, and a job restores from it."""

import base64
import json
import subprocess
from itertools import groupby
from operator import itemgetter

import polars as pl
import pyarrow as pa
import pytest
from encoder_cases import CASES, TIMESTAMPS, cases_of, given, printed
from flink import JVM_OPTIONS, VERSIONS, Flink
from support.command import ORDER_TYPE, spill

from spill import Gate
from spill.flink.channels import CheckpointTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.topology import Topology

PARALLELISM, MAX_PARALLELISM = 5, 300
SOURCES = ("objects", "pyarrow", "polars")

each_case = pytest.mark.parametrize(
    ("version", "name", "source"),
    [(version, name, source) for version in VERSIONS for name in cases_of(version) for source in SOURCES],
)


def batches_of(case, source):
    """A case's records in their order, as batches with their options."""
    if source == "objects":
        for kind, run in groupby(zip(case.kinds(), case.samples(), TIMESTAMPS, strict=True), itemgetter(0)):
            _, samples, timestamps = zip(*run, strict=True)
            yield given(list(samples)), {"timestamps": timestamps, "row_kind": kind}
        return
    table = case.table().append_column("_timestamp", pa.array(TIMESTAMPS, pa.int64()))
    if len(set(case.kinds())) > 1:
        table = table.append_column("_row_kind", pa.array(case.kinds()))
    chunked = pa.concat_tables([table.slice(0, 13), table.slice(13)])
    yield chunked if source == "pyarrow" else pl.from_arrow(table), {}


def buffers_of(case, source):
    """The buffer of `encode_batch`, and then that of each subtask."""
    gate = case.gate()
    encoded = [
        [gate.encode_batch(batch, **options), *gate.partition(batch, PARALLELISM, MAX_PARALLELISM, **options)]
        for batch, options in batches_of(case, source)
    ]
    return [b"".join(parts) for parts in zip(*encoded, strict=True)]


def read_by_flink(flink, requests, folder):
    """The answer of `Buffers.java` to each (edge, buffers), from one JVM."""
    asked, answered = folder / "asked.json", folder / "answered.json"
    listed = [{"edge": edge, "buffers": [base64.b64encode(each).decode() for each in data]} for edge, data in requests]
    asked.write_text(json.dumps(listed))
    arguments = map(str, (asked, answered, PARALLELISM, MAX_PARALLELISM))
    subprocess.run(["java", *JVM_OPTIONS, "-cp", flink.classpath, "Buffers", *arguments], check=True, timeout=120)
    return json.loads(answered.read_bytes())


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    buffers = {(name, source): buffers_of(case, source) for name, case in CASES.items() for source in SOURCES}
    answers = {}
    for version in VERSIONS:
        asked = [(name, source) for name in cases_of(version) for source in SOURCES]
        requests = [(name, buffers[name, source]) for name, source in asked]
        read = read_by_flink(Flink(version), requests, tmp_path_factory.mktemp("buffers"))
        answers[version] = dict(zip(asked, read, strict=True))
    return answers


@pytest.fixture
def read(answers, version, name, source):
    answer = answers[version][name, source]
    assert "failure" not in answer, answer["failure"]
    return answer["records"]


def assert_same(got, expected):
    """As text, since 1 == True and 0.0 == -0.0."""
    for number, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        assert json.dumps(ours, sort_keys=True, indent=0) == json.dumps(theirs, sort_keys=True, indent=0), number


@each_case
def test_flink_reads_each_value_timestamp_and_kind_of_a_batch(read, name):
    case = CASES[name]
    expected = zip(printed(case.samples()), TIMESTAMPS, case.kinds(), strict=True)
    assert_same(map(itemgetter("value", "timestamp", "row_kind"), read[0]), expected)


@each_case
def test_each_subtask_gets_in_order_the_records_whose_keys_flink_assigns_to_it(read):
    whole, *subtasks = read
    assert len(subtasks) == PARALLELISM
    for subtask, records in enumerate(subtasks):
        assert records
        assert_same(records, [record for record in whole if record["owner"] == subtask])


def test_from_arrow_picks_the_types_that_flink_was_told():
    case = CASES["frame-by-long"]
    assert case.gate() == case._replace(wrapper="row").gate()


def test_a_wrong_byte_a_byte_too_many_and_a_byte_too_few_are_noticed(flink, tmp_path):
    sound = Gate("long").encode(7)
    assert sound == b"\0\0\0\x09\x01" + (7).to_bytes(8)
    buffers = sound[:-1] + b"\x06", b"\0\0\0\x0a" + sound[4:] + b"\0", b"\0\0\0\x08" + sound[4:-1]
    flipped, longer, shorter = read_by_flink(flink, [("long", [buffer]) for buffer in buffers], tmp_path)
    assert flipped["records"][0][0]["value"] == 6
    assert "1 bytes are left over" in longer["failure"]
    assert "EOFException" in shorter["failure"]


def overwrite(pieces, offset, data):
    """Put `data` at an offset of the channel that `pieces` make up. It may span several of them."""
    for piece in pieces:
        if part := data[: max(len(piece.data) - offset, 0)]:
            with open(piece.file, "r+b") as stream:
                stream.seek(piece.offset + offset)
                stream.write(part)
        offset, data = max(offset - len(piece.data), 0), data[len(part) :]
    assert not data


def test_a_job_restores_from_records_that_the_encoder_wrote(flink, tmp_path):
    """Each record in flight is replaced by one of the same size and key, so the rest of the checkpoint stays true."""
    checkpoint = flink.capture("orders", 2, 3, tmp_path)
    gate = Gate(ORDER_TYPE, 1)
    lines = spill("cat", "--raw", checkpoint, "--type", ORDER_TYPE).lines
    with Checkpoint(checkpoint) as opened:
        totals = opened.operator("totals")
        bundles = list(CheckpointTable(opened, totals, Topology(opened).partitions_feeding(totals)).select())
        pieces = {(bundle.subtask, bundle.channel.channel): list(bundle.located_pieces()) for bundle in bundles}

    expected = []
    for number, line in enumerate(lines):
        value = [-1 - number, line["value"][1], number / 8]
        timestamp = None if line["timestamp"] is None else 1_000_000 + number
        records = pa.table([[field] for field in value], names=["id", "customer", "amount"]) if number % 2 else [value]
        data = gate.encode_batch(records, timestamps=[timestamp])
        assert len(data) == 4 + len(line["element"]) // 2
        overwrite(pieces[line["subtask"], line["channel"]], int(line["at"].split(".")[4]), data)
        expected.append((value, timestamp, gate.owner(value, 5), data[4:].hex()))

    delivered = flink.restore("orders", 2, 5, checkpoint)
    assert expected, "nothing was in flight"
    assert sorted(map(itemgetter("value", "timestamp", "subtask", "element"), delivered)) == sorted(expected)
