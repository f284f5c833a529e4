"""Small channels are read many at a time, and give what each gives when it is read alone."""

import tracemalloc
from contextlib import suppress
from itertools import product
from random import Random

import pytest
from support import handles
from support.checkpoints import STATE_FILE, Operator, write_checkpoint
from support.sweeps import sampled, strides

from spill import Gate, SpillError, operations
from spill.files.storage import LocalFiles
from spill.flink.channels import CheckpointTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End
from spill.flink.packs import chunks_by_channel

GATE = Gate("tuple<long,long>", key=0)
FORMS = [
    {"version": 6, "storage": "relative"},
    {"version": 6, "storage": "inline"},
    {"version": 6, "storage": "absolute", "merged": False},
    {"version": 3, "storage": "segment", "interleave": True},
    {"version": 5, "storage": "by_subtask"},
]


def all_to_all(folder, parallelism, data_of, gates=1, **form):
    """Each channel is cut at some place, or lies on one side alone. The handles are in no order."""
    random = Random(0)
    sender, receiver = Operator("a", parallelism, 1024), Operator("b", parallelism, 1024)
    places = list(product(range(parallelism), range(gates), range(parallelism)))
    joined = {place: data_of(*place) for place in places}
    for subtask, gate, channel in random.sample(places, len(places)):
        data = joined[subtask, gate, channel]
        cut = random.choice([0, len(data), random.randrange(len(data))])
        receiver.input[subtask, gate, channel], sender.output[channel, gate, subtask] = data[:cut], data[cut:]
    return write_checkpoint(folder, [sender, receiver], **form), joined


def table_of(opened):
    sender, receiver = opened.operators
    return CheckpointTable(opened, receiver, {number: End(sender, number) for number in sender.outputs})


def noise(size):
    return lambda *place: Random(str(place)).randbytes(size)


@pytest.mark.parametrize("form", sampled(FORMS, every=5), ids=str)
@pytest.mark.parametrize(
    ("parallelism", "size", "chunk_size"),
    [(5, 40, 7), (130, 6, 100), (7, 60_000, 9000), (3, 150_000, 50_000), (4, 10_000, 1)],
    ids=["few", "more than a pack's channels", "more than its bytes", "some too large", "more than its chunks"],
)
def test_each_channel_comes_once_whole_and_in_order(parallelism, size, chunk_size, form, tmp_path):
    checkpoint, joined = all_to_all(tmp_path, parallelism, noise(size), gates=2, chunk_size=chunk_size, **form)
    with Checkpoint(checkpoint) as opened:
        found = [((each.subtask, *each.channel), b"".join(each.payloads())) for each in table_of(opened).bundles()]
    assert found == list(joined.items())


def test_channels_may_be_read_in_any_order_and_again(tmp_path):
    checkpoint, joined = all_to_all(tmp_path, 12, noise(60_000))
    with Checkpoint(checkpoint) as opened:
        bundles = list(table_of(opened).select())
        for bundle in Random(0).choices(bundles, k=300):
            assert b"".join(bundle.payloads()) == joined[bundle.subtask, *bundle.channel]


def outcome(pieces):
    try:
        return list(pieces)
    except (SpillError, OSError) as error:
        return str(error)


@pytest.mark.parametrize("form", FORMS, ids=str)
@strides(19)
def test_no_damage_is_packed_that_reading_alone_would_report(form, tmp_path, stride):
    all_to_all(tmp_path, 2, noise(9), chunk_size=4, **form)
    for path in [*tmp_path.rglob("_metadata"), *tmp_path.rglob(f"{STATE_FILE}*")]:
        sound = path.read_bytes()
        for at, flipped in product(range(0, len(sound), stride), (None, 0x01, 0x08, 0xFF)):
            path.write_bytes(sound[:at] + (bytes([sound[at] ^ flipped]) + sound[at + 1 :] if flipped else b""))
            with suppress(SpillError), Checkpoint(tmp_path) as opened:
                for operator in opened.operators:
                    for side in (*operator.inputs.values(), *operator.outputs.values()):
                        for channel, chunks in chunks_by_channel(opened, side):
                            assert outcome(chunks) == outcome(piece.data for piece in opened.pieces(side[channel]))
        path.write_bytes(sound)


def test_offsets_past_four_gigabytes_are_told_from_those_before(tmp_path):
    far = (1 << 32) + 4
    receiver = Operator("b", input={(0, 0, 0): b"near", (0, 0, 1): b"far!"})
    checkpoint = write_checkpoint(tmp_path, [Operator("a"), receiver])
    data = (checkpoint / "_metadata").read_bytes().replace(handles.longs([12]), handles.longs([far]))
    data = data.replace(handles.relative_file(STATE_FILE, 20), handles.relative_file(STATE_FILE, far + 8))
    (checkpoint / "_metadata").write_bytes(data)
    with (checkpoint / STATE_FILE).open("r+b") as file:
        file.seek(far)
        file.write(handles.i32(4) + b"FAR!")
    with Checkpoint(checkpoint) as opened:
        assert [b"".join(bundle.payloads()) for bundle in table_of(opened).bundles()] == [b"near", b"FAR!"]


def test_a_channel_that_comes_twice_is_refused_at_its_second_place(tmp_path):
    receiver = Operator("b", input={(0, 0, peer): b"x" for peer in (7, 3, 9)})
    path = write_checkpoint(tmp_path, [receiver]) / "_metadata"
    data = path.read_bytes()
    at = data.index(handles.i32(0) + handles.i32(9) + handles.i64(5))
    path.write_bytes(data[: at + 4] + handles.i32(7) + data[at + 8 :])
    with pytest.raises(SpillError, match=rf"byte {at}: channel \(0, 7\) of subtask 0 comes twice"):
        Checkpoint(path)


def records_of(parallelism):
    keys = {GATE.owner((key, 0), parallelism, 1024): key for key in range(50 * parallelism)}
    return lambda subtask, gate, channel: b"".join(GATE.encode((keys[subtask], n), channel + n) for n in range(3))


def test_a_wide_checkpoint_takes_few_reads_and_no_object_for_each_handle(tmp_path, monkeypatch):
    checkpoint, joined = all_to_all(tmp_path, 150, records_of(150), chunk_size=40)
    reads, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda *arguments: reads.append(1) or read(*arguments))
    tracemalloc.start()
    try:
        result = operations.verify(checkpoint, gates=GATE)
        assert tracemalloc.get_traced_memory()[1] < 500 * len(joined)
    finally:
        tracemalloc.stop()
    assert (result.channels, result.records, result.problems) == (len(joined), 3 * len(joined), [])
    assert len(reads) < 100


def test_a_damaged_channel_among_packed_ones_is_counted_once_and_alone(tmp_path):
    sound = records_of(4)
    size = len(sound(0, 0, 0))

    def data_of(*place):
        return sound(*place) + (handles.i32(1) + b"\x63" + sound(*place) if place == (1, 0, 2) else b"")

    checkpoint, _ = all_to_all(tmp_path, 4, data_of)
    found = operations.inspect(checkpoint, gates=GATE, parallelism=1)
    (operator,), (problem,) = found.operators, found.problems
    assert "subtask 1, gate 0, channel 2" in problem
    assert [(each.subtask, each.channel, each.bytes, each.records, each.oldest) for each in operator.channels] == [
        (subtask, channel, *((2 * size + 5, 6) if (subtask, channel) == (1, 2) else (size, 3)), channel)
        for subtask, channel in product(range(4), repeat=2)
    ]
    assert [hot.records for hot in operator.gates[0].hottest_keys] == [15, 12, 12, 12]
    assert operator.records == operator.after_rescale[0].records == operations.verify(checkpoint).records == 51
