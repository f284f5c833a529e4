"""Records of the everyday types as real Flink wrote them, with the values and the owners that it gave them."""

import json

import pytest
from support.command import DATA
from support.delivered import decoded, framed, lines_of
from support.spills import printed

from spill import Gate
from spill.records.gate import spec_of
from spill.records.keys import owner_of

SAMPLES = {
    f"{path.name.removesuffix('.jsonl.gz')}-{sample['edge']}": sample
    for path in sorted((DATA / "types").iterdir())
    for sample in lines_of(path)
}


@pytest.fixture(params=SAMPLES)
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture
def gate(sample):
    return Gate(sample["type"], sample["key"], key_as=sample["key_as"])


def texts(lines):
    """As text, since 1 == True and 0.0 == -0.0."""
    return [json.dumps(line["value"], sort_keys=True) for line in lines]


def test_each_value_prints_as_flink_read_it(gate, sample):
    lines = printed(gate, [framed(sample["records"])]).split("\n")[:-1]
    assert texts(map(json.loads, lines)) == texts(sample["records"])


def test_each_key_has_the_owner_that_flink_gave_it_in_bytes_and_as_a_value(gate, sample):
    for line, value in zip(sample["records"], decoded(gate, sample["records"]), strict=True):
        stored = bytes.fromhex(line["element"])[1 if line["timestamp"] is None else 9 :]
        group = spec_of(gate).plan.key_group(stored, 128)
        assert {width: owner_of(group, int(width), 128) for width in line["owner"]} == line["owner"]
        assert {width: gate.owner(value, int(width)) for width in line["owner"]} == line["owner"]


def test_the_encoder_writes_the_bytes_that_flink_wrote(gate, sample):
    for line, value in zip(sample["records"], decoded(gate, sample["records"]), strict=True):
        # `toDataStream` leaves out the room that SQL's operators, like the encoder, keep for a null wide column.
        if sample["type"].startswith("sql<bigint,string") and None in (value[10], value[14], value[16]):
            continue
        assert gate.encode(value, line["timestamp"])[4:].hex() == line["element"]
