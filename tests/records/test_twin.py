"""The oracle is only worth as much as its agreement with real Flink."""

import gzip
import json
import re
import struct
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import strategies, twin
from support.checkpoints import operator_id
from support.sweeps import sampled

DATA = Path(__file__).parents[1] / "data"
CASES = sorted(path.name for path in (DATA / "corpus").iterdir())


def from_json(type_, value):
    if value is not None and type_.children:
        return tuple(map(from_json, type_.children, value))
    return float(value) if value is not None and type_.name in ("float", "double") else value


def test_key_groups_agree_with_flink():
    _, *rows = (DATA / "keygroups.tsv").read_text(encoding="utf-8").splitlines()
    assert rows
    for row in rows:
        text, value, *numbers = row.split("\t")
        code, max_parallelism, group, parallelism, subtask = map(int, numbers)
        assert twin.hash_code(text, from_json(twin.parse(text), json.loads(value))) == code, row
        assert twin.key_group(code, max_parallelism) == group, row
        assert twin.owner(group, parallelism, max_parallelism) == subtask, row


def gate_of(case, edge):
    """The twin takes only canonical types and keys, and does not find a collection's layout by itself."""
    type_ = re.sub(r"(list|map)<", r"nullable_\1<", edge["type"]) if case == "types-2.3" else edge["type"]
    fields = edge["key"] if isinstance(edge.get("key"), list) else [edge.get("key")]
    key = [tuple(int(step) if step.isdigit() else step for step in str(field).split(".")) for field in fields]
    return twin.Gate(re.sub(r"(\w+)\[]", r"list<\1>", type_), key, edge.get("key_as"), edge.get("partitioner", "hash"))


def receivers(case):
    """Yield each receiving operator's gates, parallelism, max parallelism and expected lines."""
    folder = DATA / "corpus" / case
    edges = tomllib.loads((folder / "job.toml").read_text(encoding="utf-8"))["edge"]
    lines = [json.loads(line) for line in gzip.decompress((folder / "expected.jsonl.gz").read_bytes()).splitlines()]
    assert bool(lines) == (case != "aligned")
    (metadata,) = (path.read_bytes() for path in folder.glob("job/chk-*/_metadata"))
    for uid in sorted({line["operator"] for line in lines}):
        gates = [gate_of(case, edge) for edge in sorted(edges, key=lambda e: e.get("gate", 0)) if edge["to"] == uid]
        identity = bytes.fromhex(uid) if case == "no-uids" else operator_id(uid)
        old, max_parallelism = struct.unpack_from(">ii", metadata, metadata.index(identity) + 16)
        yield gates, old, max_parallelism, [line for line in lines if line["operator"] == uid]


def element_of(line):
    data = bytes.fromhex(line["element"])
    return struct.pack(">i", len(data)) + data


@pytest.mark.parametrize("case", sampled(CASES, every=4))
def test_records_decode_and_encode_as_in_flink(case):
    for gates, _, _, lines in receivers(case):
        for line in lines:
            type_, element = gates[line["gate"]].type, element_of(line)
            (printed,) = twin.json_lines(type_, element, line["gate"], line["channel"], raw=True)
            assert json.loads(printed) == {
                name: field for name, field in line.items() if name not in ("operator", "old_subtask", "owner")
            }
            record = twin.decode_element(type_, element)
            encoded = twin.encode(type_, record["value"], record["row_kind"])
            if case == "sql-types":  # the twin reserves a null's item, as Flink does in a key but not in this row
                assert repr(twin.decode(type_, encoded)) == repr(record["value"])
            else:
                assert encoded == element[13 if element[4] == 0 else 5 :]


@pytest.mark.parametrize("case", sampled(CASES, every=4))
def test_records_go_where_flink_delivered_them(case):
    for gates, old, max_parallelism, lines in receivers(case):
        buffers = [(line["gate"], line["channel"], line["old_subtask"], element_of(line)) for line in lines]
        for new in lines[0]["owner"]:
            expected = [defaultdict(bytes) for _ in range(int(new))]
            for line in lines:
                expected[line["owner"][new]][line["gate"], line["channel"]] += element_of(line)
            assert twin.route(gates, old, int(new), max_parallelism, buffers) == expected


@pytest.mark.parametrize(
    ("type_", "value", "row_kind", "data"),
    [
        ("string", "zoë🙂", 0, "06 7A 6F EB 01 BD B0 03 C2 BC 03"),
        ("row<int,string>", (7, None), 1, "90 00 00 00 07"),
        ("sql<string,int>", ("ada", None), 0, "00000018 0002000000000000 6164610000000083 0000000000000000"),
    ],
)
def test_examples_of_the_format(type_, value, row_kind, data):
    assert twin.encode(type_, value, row_kind) == bytes.fromhex(data)


def test_merged_channels_pass_their_lowest_watermark_once_each_has_one():
    arrivals = [(0, 5), (0, 7), (1, 6), (0, 8), (1, 9)]
    buffers = [(0, 0, old_subtask, twin.watermark(time)) for old_subtask, time in arrivals]
    routed = twin.route([twin.Gate("long", [()])], 2, 1, 128, buffers)
    assert routed == [{(0, 0): b"".join(map(twin.watermark, [6, 6, 8]))}]


def test_merged_channels_are_idle_only_together():
    buffers = [(0, channel, 0, twin.watermark_status(True) + twin.latency_marker(1)) for channel in (0, 2)]
    routed = twin.route([twin.Gate("long", [()], senders=(3, 2))], 1, 1, 128, buffers)
    assert routed == [{(0, 0): twin.watermark_status(False) + twin.watermark_status(True)}]


def test_segments_end_with_their_block_and_files_rotate_between_segments():
    files = twin.write_segments([(0, 0, b"a" * 20), (0, 0, b"b" * 9), (0, 1, b"c" * 30)], 60, block_size=32)
    assert list(map(twin.parse_segments, files)) == [
        [(0, 0, b"a" * 20), (0, 0, b"b" * 9), (0, 1, b"c" * 20)],
        [(0, 1, b"c" * 10)],
    ]


@settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.data())
def test_generated_values_round_trip_print_and_hash(data):
    gate = data.draw(strategies.gates())
    value = data.draw(strategies.keyed_values(gate.type, gate.key))
    assert twin.parse(str(gate.type)) == gate.type
    assert repr(twin.decode(gate.type, twin.encode(gate.type, value))) == repr(value)
    assert json.dumps(twin.json_value(gate.type, value), allow_nan=False)
    assert -(2**31) <= twin.key_hash(gate.type, value, gate.key, gate.key_as) < 2**31
