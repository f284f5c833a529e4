"""The rescale filter: beside Flink's, into zstd, and at scale."""

import zlib
from functools import cache, partial
from itertools import chain, repeat

import events
import flink_filter
import inputs
import pytest
from flink_filter import Kept
from inputs import PAIR, SIZE, buffers
from results import Row

from spill import (
    ChannelInfo,
    ChannelStateFilteringHandler,
    Gate,
    Rescale,
    SpillingFanOutHandler,
    SpillingWithFilteringHandler,
)

CHANNEL = ChannelInfo(0, 0)
FLINK = "Flink's filter"
LONG_KEYS, STRING_KEYS, KILOBYTES = "long,long", "long,string,double", "long,long,bytes"
TUPLES = {LONG_KEYS: inputs.pairs, STRING_KEYS: inputs.orders, KILOBYTES: inputs.kilobytes}


def gate_and_records(shape):
    if shape in TUPLES:
        return Gate(f"tuple<{shape}>", key=1), TUPLES[shape](SIZE)
    return events.GATES[shape], events.encode(shape, events.table(events.count_in(shape, SIZE)))


@pytest.fixture(scope="module")
def peer_classpath(tmp_path_factory):
    """A function, so that nothing is compiled before a test has asked for Java."""
    return cache(lambda: flink_filter.compile_peer(tmp_path_factory.mktemp("classes")))


@pytest.fixture
def flink(peer_classpath, tmp_path):
    def start(data, shape, parallelism, subtasks):
        (tmp_path / "input").write_bytes(data)
        return flink_filter.running(peer_classpath(), tmp_path / "input", shape, parallelism, subtasks)

    return start


def fill(handler, pieces):
    with handler:
        for piece in pieces:
            handler.recover(CHANNEL, piece, 0)
        return handler.finish()


def keep_half(gate, pieces, directory, **options):
    keep = ChannelStateFilteringHandler([gate], Rescale(1, 2, 128), subtask=0)
    return fill(SpillingWithFilteringHandler(directory / "spill", keep, **options), pieces)


def kept_in(state):
    size = crc32 = 0
    with state, state.reader() as reader:
        for segment in reader:
            body = segment.read()
            size, crc32 = size + len(body), zlib.crc32(body, crc32)
    return Kept(size, crc32)


@pytest.mark.parametrize(
    ("work", "shape", "must", "goal"),
    [
        pytest.param("Filter POJOs, 1 of 2", "pojo", 8, 15, id="pojo"),
        pytest.param("Filter rows, 1 of 2", "row", 8, 15, id="row"),
        pytest.param("Filter SQL rows, 1 of 2", "sql", 4, 6, id="sql"),
        pytest.param("Filter Avro records, 1 of 2", "avro", None, None, id="avro"),
        pytest.param("Filter long keys, 1 of 2", LONG_KEYS, 6, 15, id="long"),
        pytest.param("Filter string keys, 1 of 2", STRING_KEYS, 5, 10, id="string"),
        pytest.param("Filter 1 KB records, 1 of 2", KILOBYTES, 1, 2, id="kilobyte"),
    ],
)
def test_beside_flink(work, shape, must, goal, needs_java, flink, clock, rows, tmp_path):
    needs_java(work)
    gate, data = gate_and_records(shape)
    run = partial(keep_half, gate, buffers(data))
    with flink(data, shape, 2, [0]) as peer:
        assert [kept_in(run(tmp_path))] == peer.kept
        ours, theirs = clock.beside_self_timed(run, peer.round, rounds=12, warm=True)
    rows.append(Row(work, len(data), ours, FLINK, theirs, must, goal, charted=True))


def test_fan_out(needs_java, flink, clock, rows, tmp_path):
    def run(directory):
        return fill(SpillingFanOutHandler(directory / "spills", [gate], Rescale(1, 8, 128)), pieces)

    work = "Fan out to 8"
    needs_java(work)
    gate, data = gate_and_records(LONG_KEYS)
    pieces = buffers(data)
    with flink(data, LONG_KEYS, 8, range(8)) as peer:
        assert [kept_in(state) for state in run(tmp_path).values()] == peer.kept
        ours, theirs = clock.beside_self_timed(run, peer.round, warm=True)
    rows.append(Row(work, len(data), ours, f"8 passes of {FLINK}", theirs, 20, 40))


@pytest.mark.parametrize(
    ("work", "shape"),
    [("Filter tuples into zstd", STRING_KEYS), ("Filter POJOs into zstd", "pojo")],
    ids=["string", "pojo"],
)
def test_into_zstd(work, shape, clock, rows, tmp_path):
    gate, data = gate_and_records(shape)
    plain = partial(keep_half, gate, buffers(data))
    compressed = partial(plain, compression="zstd")
    assert kept_in(compressed(tmp_path / "zstd")) == kept_in(plain(tmp_path / "plain"))
    ours, theirs = clock.beside(compressed, plain)
    rows.append(Row(work, len(data), ours, "our plain filter", theirs, 0.27, 0.4))


def test_time_per_byte_at_scale(clock, rows):
    pieces = buffers(inputs.pairs(200_000_000))

    gate = Gate(PAIR, key=1)
    ours, theirs = clock.beside(
        lambda directory: keep_half(gate, chain.from_iterable(repeat(pieces, 10)), directory),
        lambda directory: [keep_half(gate, pieces, directory / str(number)) for number in range(10)],
    )
    row = Row("Filter 2 GB of long keys", 2_000_000_000, ours, "10 spills of 200 MB", theirs, must=1 / 1.2, most=1.2)
    rows.append(row)
