"""`make bench`. Nothing here fails for being slow: the assertions only check that both sides did the same work."""

from functools import cache, partial

import inputs
import peers
import pytest
from inputs import SIZE, buffers
from results import Row
from support import twin

from spill import (
    ChannelInfo,
    FetchedChannelState,
    Gate,
    Replay,
    SpillingNoFilteringHandler,
    operations,
)

CHANNEL = ChannelInfo(0, 0)
ORDER = "tuple<long,string,double>"

pairs = cache(partial(inputs.pairs, SIZE))


def verbatim(pieces, directory, **options):
    with SpillingNoFilteringHandler(directory / "spill", **options) as handler:
        for piece in pieces:
            handler.recover(CHANNEL, piece)
        return handler.finish()


def body_bytes(state):
    with state, state.reader() as reader:
        return sum(segment.length for segment in reader)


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
        ("Replay, 32 KiB buffers", replay, None, 0.3, 0.5),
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
