"""`tests/data/checkpoints-1` opens in every later release, and is what `docs/checkpoints.md` says it is."""

import json
import shutil
import struct

import pytest
import xxhash
from support.command import DATA

from spill import Gate, operations, read_records
from spill.checkpoints import Operator, Run, latest

SAMPLE = DATA / "checkpoints-1"
ORDERS = Gate("tuple<user:string,cents:long>", key="user", hash="kafka")
RULES = Gate("string", partitioner="broadcast")
JOB = {
    "orders": Operator(2),
    "rules": Operator(1),
    "totals": Operator(2, [("orders", ORDERS), ("rules", RULES)], max_parallelism=6, owners=[1, 0, 0, 1, 0, 1]),
}
IN_EVERY_STAGE = [("lee", 1), ("eve", 2), ("joe", 3), ("ann", 4)]


def test_the_sample_is_sound():
    found, checkpoint = operations.verify(SAMPLE), latest(SAMPLE)
    assert (found.records, found.problems, found.doubts) == (7, [], [])
    assert (checkpoint.id, checkpoint.bytes) == (8, 126)
    assert checkpoint.states == {
        "orders": [b"\x00\xff0", b"\x00\xff1"],
        "rules": [None],
        "totals": [{"ann": 100}, {"bob": 101}],
    }
    assert checkpoint.markers == {"orders": {}, "rules": {}, "totals": {"undo": [{"offset": 0}, {"offset": 1}]}}


@pytest.mark.parametrize(
    ("checkpoint_id", "expected"),
    [(None, [[*IN_EVERY_STAGE, "free tea"], [("bob", 5), "free tea"]]), (7, [IN_EVERY_STAGE[:2], []])],
)
def test_the_sample_is_restored(tmp_path, checkpoint_id, expected):
    run = Run(shutil.copytree(SAMPLE, tmp_path / "job"), JOB, checkpoint_id=checkpoint_id)
    for index, values in enumerate(expected):
        with run.restore("totals", index) as subtask:
            assert [record.value for record in read_records(subtask.spill)] == values


def test_a_channel_can_be_read_without_this_package():
    def extent(name, offset, size, checksum):
        data = (SAMPLE / "run-2/checkpoint-8" / name).read_bytes()[offset : offset + size]
        assert xxhash.xxh3_64_intdigest(data) == checksum
        return data

    text = (SAMPLE / "run-2/checkpoint-8/checkpoint.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["checksum"] == xxhash.xxh3_64_hexdigest(text.partition(b",")[2])
    table = extent("index.bin", *manifest["contents"][2]["parts"][0]["input"])
    rows = sorted(row for row in struct.iter_unpack(">IIIIBQIQ", table) if row[:4] == (2, 0, 0, 1))
    assert [row[4] for row in rows] == [0, 1, 2, 3]
    chunks = [extent("part-0-1.bin" if row[4] == 3 else "part-2-0.bin", *row[5:]) for row in rows]
    assert b"".join(chunks) == ORDERS.encode_batch(IN_EVERY_STAGE)
