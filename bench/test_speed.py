"""`make bench`. Nothing here fails for being slow: the assertions only check that both sides did the same work."""

from functools import cache, partial
from itertools import chain, repeat

import inputs
import peers
import pytest
from inputs import PAIR, buffers
from results import Row, Timing
from support import twin

from spill import (
    ChannelInfo,
    ChannelStateFilteringHandler,
    FetchedChannelState,
    Gate,
    Replay,
    Rescale,
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
    operations,
)

SIZE = 256 << 20
CHANNEL = ChannelInfo(0, 0)
ORDER = "tuple<long,string,double>"
FLINK = "Flink's filter"

pairs = cache(partial(inputs.pairs, SIZE))
orders = cache(partial(inputs.orders, SIZE))


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    return peers.FlinkFilter(tmp_path_factory.mktemp("classes"))


def fill(handler, pieces):
    with handler:
        for piece in pieces:
            handler.recover(CHANNEL, piece, 0)
        return handler.finish()


def keep_half(gate, pieces, directory, **options):
    keep = ChannelStateFilteringHandler([gate], Rescale(1, 2, 128), subtask=0)
    return fill(SpillingWithFilteringHandler(directory / "spill", keep, **options), pieces)


def verbatim(pieces, directory, **options):
    with SpillingNoFilteringHandler(directory / "spill", **options) as handler:
        for piece in pieces:
            handler.recover(CHANNEL, piece)
        return handler.finish()


def body_bytes(state):
    with state, state.reader() as reader:
        return sum(segment.length for segment in reader)


def stored(data, tmp_path):
    (tmp_path / "input").write_bytes(data)
    return tmp_path / "input"


@pytest.mark.parametrize(
    ("work", "fields", "make", "must", "goal"),
    [
        ("Filter long keys, 1 of 2", "long,long", pairs, 6, 12),
        ("Filter string keys, 1 of 2", "long,string,double", orders, 5, 10),
        ("Filter 1 KB records, 1 of 2", "long,long,bytes", partial(inputs.kilobytes, SIZE), 1, 2),
    ],
    ids=["long", "string", "kilobyte"],
)
def test_filter(work, fields, make, must, goal, flink, clock, rows, tmp_path):
    data = make()
    run = partial(keep_half, Gate(f"tuple<{fields}>", key=1), buffers(data))
    theirs, kept = flink.run(stored(data, tmp_path), fields, 0, 2)
    assert body_bytes(run(tmp_path)) == kept
    rows.append(Row(work, len(data), clock.ours(run), FLINK, theirs, must, goal))


def test_fan_out(flink, clock, rows, tmp_path):
    pieces = buffers(pairs())

    def run(directory):
        return fill(SpillingFanOutHandler(directory / "spills", [Gate(PAIR, key=1)], Rescale(1, 8, 128)), pieces)

    file = stored(pairs(), tmp_path)
    passes = [flink.run(file, "long,long", subtask, 8) for subtask in range(8)]
    assert [body_bytes(state) for state in run(tmp_path).values()] == [kept for _, kept in passes]
    theirs = Timing(sum(timing.wall for timing, _ in passes))
    rows.append(Row("Fan out to 8", len(pairs()), clock.ours(run), f"8 passes of {FLINK}", theirs, 20, 40))


def test_verbatim(clock, rows, tmp_path):
    run = partial(verbatim, buffers(pairs()))
    assert body_bytes(run(tmp_path)) == len(pairs())
    ours, theirs = clock.beside(run, partial(peers.plain_write, buffers(pairs(), peers.BLOCK)))
    rows.append(Row("Verbatim, 32 KiB buffers", len(pairs()), ours, "plain write", theirs, 0.6, 1))


def test_verbatim_small_buffers(clock, rows, tmp_path):
    def python_writer(directory):
        writer = peers.PythonWriter(directory)
        for piece in pieces:
            writer.recover(CHANNEL, piece)
        writer.finish()

    pieces = buffers(pairs(), 256)
    python_writer(tmp_path)
    assert body_bytes(FetchedChannelState.from_files([tmp_path / "plain"])) == len(pairs())
    assert body_bytes(verbatim(pieces, tmp_path)) == len(pairs())
    ours, theirs = clock.beside(partial(verbatim, pieces), python_writer)
    rows.append(Row("Verbatim, 256-byte buffers", len(pairs()), ours, "a Python writer", theirs, 3, 5))


def read_back(state, _):
    buffer, total = bytearray(peers.BLOCK), 0
    with state.reader() as reader:
        for segment in reader:
            while count := segment.readinto(buffer):
                total += count
    return total


def replay(state, _):
    with Replay(state) as buffers:
        return sum(len(data) for _, data in buffers)


@pytest.mark.parametrize(
    ("work", "read", "compression", "must", "goal"),
    [
        ("Read back, verified", read_back, None, 0.4, 0.6),
        ("Read back zstd", read_back, "zstd", None, None),
        ("Replay, 32 KiB buffers", replay, None, None, None),
    ],
    ids=["plain", "zstd", "replay"],
)
def test_read(work, read, compression, must, goal, clock, rows, tmp_path):
    pieces = buffers(pairs())
    with verbatim(pieces, tmp_path / "a") as plain, verbatim(pieces, tmp_path / "b", compression=compression) as state:
        assert read(state, None) == len(pairs())
        buffer = bytearray(peers.BLOCK)
        ours, theirs = clock.beside(partial(read, state), lambda _: peers.plain_read(plain.files, buffer))
        rows.append(Row(work, len(pairs()), ours, "plain readinto", theirs, must, goal))


def test_cat(clock, rows, tmp_path):
    """Whole records only, and 16 MiB of them, since the twin takes seconds for that."""
    data = inputs.orders(16 << 20)
    with verbatim(buffers(data), tmp_path, gates=[Gate(ORDER)]) as state:

        def python(_):
            body = b"".join(body for _, _, body in twin.parse_segments(state.files[0].read_bytes()))
            return "".join(f"{line}\n" for line in twin.json_lines(twin.parse(ORDER), body)).encode()

        assert b"".join(operations.cat(state.directory)) == python(None)
        ours, theirs = clock.beside(lambda _: sum(map(len, operations.cat(state.directory))), python, rounds=3)
    rows.append(Row("cat to JSON lines", len(data), ours, "the Python twin", theirs, 10, 20))


@pytest.mark.parametrize(
    ("work", "type_", "compression"),
    [
        ("Filter rows", "row<long,string,double>", None),
        ("Filter POJOs", "pojo<id:long,name:string,amount:double>", None),
        ("Filter SQL rows", "sql<bigint,string,double>", None),
        ("Filter tuples into zstd", ORDER, "zstd"),
    ],
    ids=["row", "pojo", "sql", "zstd"],
)
def test_other_types(work, type_, compression, clock, rows, tmp_path):
    """Flink's peer takes tuples only, so these stand beside our own filter on as many bytes of tuples."""
    data = inputs.orders_as(type_, SIZE)
    run = partial(keep_half, Gate(type_, key=1), buffers(data), compression=compression)
    assert 0.45 < body_bytes(run(tmp_path)) / len(data) < 0.55
    ours, tuples = clock.beside(run, partial(keep_half, Gate(ORDER, key=1), buffers(orders())))
    scaled = Timing(tuples.wall * len(data) / len(orders()))
    rows.append(Row(work, len(data), ours, "our filter on tuples", scaled))


def test_time_per_byte_at_scale(clock, rows):
    pieces = buffers(inputs.pairs(200_000_000))

    gate = Gate(PAIR, key=1)
    ours, theirs = clock.beside(
        lambda directory: keep_half(gate, chain.from_iterable(repeat(pieces, 10)), directory),
        lambda directory: [keep_half(gate, pieces, directory / str(number)) for number in range(10)],
    )
    row = Row("Filter 2 GB of long keys", 2_000_000_000, ours, "10 spills of 200 MB", theirs, must=1 / 1.2, most=1.2)
    rows.append(row)
