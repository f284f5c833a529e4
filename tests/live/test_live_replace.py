"""Real Flink delivers a replaced record once, and the job's own serializer writes what our types cannot."""

import json
from collections import Counter

from flink import VERSIONS
from jars import harness_jar, named_by_uid, realistic_jar
from support import twin
from support.command import ORDER_TYPE, spill
from support.graphs import JOBS, records_of
from support.real_jobs import facts_of
from support.repairs import offset_of, repaired

from spill import Gate
from spill.flink.checkpoint import Checkpoint

SAME, WIDER = (2, 3), (3, 5)
JOB = "orders,jar-kryo,jar-serializer,jar-tree"
UIDS = ["totals", "jar-kryo", "jar-serializer", "jar-tree"]
# Kryo writes it. It differs from each of the job's own in every field but "colour" and "self".
SUNDRY = {
    "id": -7,
    "text": "mended \ud800",
    "ratio": 0.3,
    "none": "-Infinity",
    "bytes": "AA==",
    "numbers": [7],
    "price": "1.50",
    "serial": "-1",
    "at": "2024-01-31T12:00:00.000000001Z",
    "local": "2025-02-01T00:00:01",
    "gap": "PT2H",
    "zoned": None,
    "date": "2024-01-31T12:00:00.250Z",
    "colour": "RED",
    "lists": [[1, []], [7, ["x", "y"]]],
    "parts": [{"@class": "JarJobs$Wheel", "weight": 4, "@JarJobs$Part#size": 2, "size": "ß"}],
    "self": {"@cycle": "JarJobs$Sundry"},
}
LEAF = {"id": 1, "tier": "FREE", "tag": "AAA=", "size": None, "marks": [], "children": [], "next": None}
# Of a recursive Avro schema. The job's own have no children, no next, and a long for a size.
TREE = {
    "id": -6,
    "tier": "GOLD",
    "tag": "AQI=",
    "size": 2.5,
    "marks": [["a", 0.5], ["b", 0.25]],
    "children": [LEAF | {"size": 7}, LEAF | {"size": "wide"}],
    "next": LEAF | {"next": LEAF},
}

uid_of = named_by_uid(UIDS)


def replacing(values):
    return [f"--replace={address}={json.dumps(value)}" for address, value in values.items()]


def split_record(checkpoint, lines):
    """One that starts at its receiver, and ends at its sender."""
    with Checkpoint(checkpoint) as opened:
        seams = {channel: handle.payload_size for channel, handle in opened.operator("totals").inputs[0].items()}
    for line in lines:
        if 0 < seams.get((line["subtask"], line["channel"]), 0) - offset_of(line) < 4 + len(line["element"]) // 2:
            return line
    raise AssertionError("no record is split")


def key_of(order):
    return twin.decode_element(ORDER_TYPE, bytes(4) + bytes.fromhex(order["element"]))["value"][1]


def places(lines):
    return Counter((line["subtask"], line["channel"], line["element"]) for line in lines)


def test_flink_delivers_each_new_record_once_and_all_others_as_before(flink, tmp_path, monkeypatch):
    checkpoint = flink.capture(JOB, *SAME, tmp_path / "checkpoints")
    edges = zip(["orders", *(f"{uid}-source" for uid in UIDS[1:])], UIDS, strict=True)
    (tmp_path / "job.toml").write_text("".join(f'[[edge]]\nfrom = "{one}"\nto = "{other}"\n' for one, other in edges))
    before = spill("cat", checkpoint, "--job", tmp_path / "job.toml").lines
    orders, *others = ([line for line in before if uid_of(line["operator"]) == uid] for uid in UIDS)
    sundry, ticket, tree = (lines[0] for lines in others)
    split = split_record(checkpoint, orders)
    first, moved, *_, last = (line for line in orders if line is not split)
    new_orders = {
        first["at"]: [-1, key_of(first), 0.5],
        split["at"]: [-2, key_of(split), 1.5],
        moved["at"]: [-3, key_of(next(line for line in orders if line["subtask"] != moved["subtask"])), 2.5],
        last["at"]: [-4, "far larger than a buffer" * 9000, 3.5],
    }
    values = new_orders | {sundry["at"]: SUNDRY, ticket["at"]: {"id": -5}, tree["at"]: TREE}
    given = values | {tree["at"]: TREE | {"size": {"@double": 2.5}}}
    # From here on the serializer throws on the old ticket, in the restored job too.
    written_id = bytes.fromhex(ticket["element"])[1 + 8 + 2 :]
    monkeypatch.setenv("TICKET_FAULT", f"throws {int(written_id, 36)}")

    log = repaired(checkpoint, tmp_path / "out", *harness_jar(flink.version).options(JOB, *SAME), *replacing(given))
    new = {line["at"]: line["replaced_by"] for line in log}
    assert {address: line["value"] for address, line in new.items()} == values
    assert [line["at"] for line in log if "error" in line] == [ticket["at"]]
    assert new[moved["at"]]["subtask"] != moved["subtask"] and new[split["at"]]["subtask"] == split["subtask"]

    same, wider = flink.restore_all(JOB, [(*SAME, tmp_path / "out"), (*WIDER, tmp_path / "out")])
    expected = [line | new.get(line["at"], {}) for line in before]
    assert places(same.records) == places(expected)
    assert Counter(line["element"] for line in wider.records) == Counter(line["element"] for line in expected)
    for restored, (_, parallelism) in (same, SAME), (wider, WIDER):
        delivered = {line["element"]: line for line in restored.records}
        for old in first, split, moved, last:
            got, value = delivered[new[old["at"]]["element"]], new_orders[old["at"]]
            assert (got["value"], got["timestamp"]) == (value, old["timestamp"])
            assert got["subtask"] == Gate(ORDER_TYPE, key=1).owner(value, parallelism)


def test_a_protobuf_message_is_written_and_routed_by_the_jobs_code(tmp_path):
    case, facts = JOBS / "protobuf", facts_of("protobuf")
    options = realistic_jar(VERSIONS[-1]).options(facts["job"], case, settings=facts["configuration"])
    lines = spill("cat", case / "job").lines
    old, elsewhere = lines[0], lines[-1]
    assert old["subtask"] != elsewhere["subtask"]
    delivered = next(line for line in records_of("protobuf") if line["element"] == elsewhere["element"])
    value = {
        "sequence": 2**40,
        "device_id": delivered["key"],
        "measured_at": 0,
        "health": "OK",
        "position": None,
        "samples": [1, -2, 3],
        "labels": [["site", "Oslo"], ["floor", "2"]],
        "error": None,
        "battery": 0.5,
    }
    (line,) = repaired(case / "job", tmp_path / "out", *options, *replacing({old["at"]: value}))
    assert (line["replaced_by"]["value"], line["replaced_by"]["subtask"]) == (value, elsewhere["subtask"])
    assert line["replaced_by"]["at"] in {each["at"] for each in spill("cat", tmp_path / "out").lines}
