"""Spills of each format version must stay readable. Never write `data/format-*` or `data/index-1` anew."""

import json
from pathlib import Path

import pytest
from support.command import DATA, files_of
from support.owned_spills import IN_PAIRS, ROUND_ROBIN, VALUES, placed, shares_in, write_shares
from support.spills import segments, write

from spill import Decoder, FetchedChannelState, Gate, MismatchError, Record, Watermark, operations, read_records

SAMPLES = Path(__file__).parents[1] / "data" / "format-1"
GATES = [Gate("tuple<long,string,double>", key=1), Gate("string", partitioner="rebalance", senders=(3, 3))]
OWNER = {"subtask": 2, "parallelism": 5, "max_parallelism": 128, "checkpoint_id": 7, "operator": "totals"}
SEGMENTS = [
    (0, 1, bytes.fromhex("0000001e 00 0000018bcfe56800 0000000000000007 047a")),
    (1, 2, bytes.fromhex("00000004 01 036869")),
    (0, 1, bytes.fromhex("6feb01 4004000000000000 00000009 02 0000018bcfe56801")),
]
INDEXED = {
    "in-manifest": SEGMENTS,
    "in-file": [*((n % 2, n % 3, bytes([n])) for n in range(150)), (0, 7, b"long" * 300)],
}


@pytest.mark.parametrize("name", ["plain", "zstd"])
def test_a_stored_spill_opens_whole(name):
    with FetchedChannelState.open(SAMPLES / name) as state:
        assert (state.channels, len(state.files)) == ([(0, 1), (1, 2)], 2)
        stored = segments(state.reader())
    assert stored == SEGMENTS
    decoder = Decoder(GATES, watermarks=True)
    assert [found for gate, channel, body in stored for found in decoder.feed((gate, channel), body)] == [
        Record(1, 2, None, "hi"),
        Record(0, 1, 1700000000000, (7, "zoë", 2.5)),
        Watermark(0, 1, 1700000000001),
    ]


def test_a_stored_position_resumes_inside_its_body():
    position = json.loads((SAMPLES / "position.json").read_bytes())
    with FetchedChannelState.open(SAMPLES / "plain") as state:
        assert segments(state.reader(start=position)) == [(1, 2, SEGMENTS[1][2][3:]), SEGMENTS[2]]


def without_index(directory):
    """The files below a directory, less what the index adds to them."""
    files = files_of(directory)
    for path in [path for path in files if path.suffix == ".json"]:
        files[path] = document = json.loads(files[path])
        for fields in (document, *document.get("subtasks", ())):
            for name in ("index", "checksum", "spill"):
                fields.pop(name, None)
    return files


def test_the_same_input_still_gives_the_stored_bytes(tmp_path):
    write(tmp_path, SEGMENTS, gates=GATES, durable=True, max_file_size=40, **OWNER).close()
    assert without_index(tmp_path) == without_index(SAMPLES / "plain")


@pytest.mark.parametrize(("name", "buffers"), INDEXED.items())
def test_a_stored_index_is_used_and_the_same_input_still_gives_it(tmp_path, name, buffers):
    with FetchedChannelState.open(DATA / "index-1" / name) as state:
        state._spill.channel_index.check()
        for channel in state.channels:
            assert segments(state.reader(channels=[channel])) == [each for each in buffers if each[:2] == channel]
    write(tmp_path, buffers, durable=True, max_file_size=2000).close()
    assert files_of(tmp_path) == files_of(DATA / "index-1" / name)


def test_a_stored_rescale_is_read_and_rescaled_again(tmp_path):
    done = operations.rescale(DATA / "format-1" / "rescaled", tmp_path / "out", 1)
    with FetchedChannelState.open(tmp_path / "out" / "subtask-0") as state:
        assert sorted(record.value for record in read_records(state)) == [(n, f"key {n}") for n in range(4)]
    assert (done.checkpoint_id, done.old_parallelism) == (7, 2)


def test_a_stored_spill_still_says_that_it_has_a_key_without_a_name(tmp_path):
    with FetchedChannelState.open(SAMPLES / "unnamed-key" / "subtask-0") as state:
        assert sorted(record.value for record in read_records(state)) == [(n, f"key {n}") for n in range(4)]
    with pytest.raises(MismatchError, match="its manifest says that it has a key"):
        operations.rescale(SAMPLES / "unnamed-key", tmp_path / "out", 3, gates=Gate("rest", partitioner="rebalance"))


def test_a_stored_rescale_of_version_2_keeps_its_hash_its_table_and_its_broadcast(tmp_path):
    assert not operations.verify(DATA / "format-2" / "rescaled").problems
    operations.rescale(DATA / "format-2" / "rescaled", tmp_path / "out", 3, owners=IN_PAIRS)
    assert shares_in(tmp_path / "out") == placed(3, IN_PAIRS, VALUES[:12])
    assert shares_in(tmp_path / "out", gate=1) == [[0], [1], [2]]


def test_the_same_input_still_gives_the_stored_bytes_of_version_2(tmp_path):
    shares, beside = placed(3, values=VALUES[:12]), Gate("long", partitioner="broadcast")
    operations.rescale(write_shares(tmp_path / "in", shares, beside=beside), tmp_path / "out", 3, owners=ROUND_ROBIN)
    assert without_index(tmp_path / "out") == without_index(DATA / "format-2" / "rescaled")


def test_a_stored_spill_of_version_2_keeps_its_identity_hash_and_its_forward_edge():
    (report,) = operations.inspect(DATA / "format-2" / "identity", parallelism=1).operators
    assert [(gate.hash, gate.partitioner) for gate in report.gates] == [("identity", "hash"), (None, "forward")]
    assert shares_in(DATA / "format-2" / "identity") == [[(3, "ada"), (11, "zoë")]]
