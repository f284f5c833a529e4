"""Writing a spill and reading it back, beside ordinary file calls."""

from functools import cache, partial

import inputs
import peers
import pytest
from inputs import SIZE, buffers
from results import Row

from spill import (
    ChannelInfo,
    FetchedChannelState,
    Replay,
    SpillingNoFilteringHandler,
)

CHANNEL = ChannelInfo(0, 0)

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
