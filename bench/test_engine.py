"""`make bench`: an engine's records in and out, by CPU time."""

from functools import cache, partial

import msgpack
import numpy as np
import pipelines
import pyarrow as pa
import pytest
from results import Row

from spill import Gate

BATCH, BATCHES = 65_536, 48
LIST, LISTS = 1_000, 500
KEYS = 100_000
# A round is long enough to outlast most quiet spells of a shared machine, so it takes many to meet one.
ROUNDS = 20


def users(dice, foreign_share=0.0):
    """Keys of 8 to 16 letters. In that share of them, one letter is not ASCII."""
    names = [dice.integers(97, 123, size, dtype="u1").tobytes().decode() for size in dice.integers(8, 17, KEYS)]
    return [name[1:] + "ëж李"[n % 3] if n < foreign_share * KEYS else name for n, name in enumerate(names)]


@cache
def batches():
    dice = np.random.default_rng(1)
    names = pa.array(users(dice))
    return [
        pa.record_batch(
            {
                "user": names.take(dice.integers(0, KEYS, BATCH)),
                "time": np.arange(BATCH) + (1_700_000_000_000 + number * BATCH),
                "cents": dice.integers(0, 100_000, BATCH),
                "score": dice.random(BATCH),
            }
        )
        for number in range(BATCHES)
    ]


@cache
def lists():
    dice = np.random.default_rng(1)
    names = users(dice, foreign_share=0.1)
    numbers = dice.integers(0, KEYS, (LISTS, LIST, 2)).tolist()
    return [
        [(names[key], {"time": 1_700_000_000_000 + key, "cents": cents}) for key, cents in each] for each in numbers
    ]


def assert_same_work(ours, theirs, directory, records):
    """The two hash in their own ways, so each subtask's share is only about the same."""
    results = []
    for name, run in (("ours", ours), ("theirs", theirs)):
        (directory / name).mkdir()
        counts, total = run(directory / name)
        assert sum(counts) == records and len(counts) == pipelines.NEW and min(counts) > 0.18 * records
        results.append(total)
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("beside", "peer", "must", "goal"),
    [
        ("Arrow IPC, Polars' hash, take", pipelines.arrow_take, 1, 2),
        ("Arrow IPC, Polars' partition_by", pipelines.polars_partition_by, None, None),
        ("DuckDB's partitioned COPY", pipelines.duckdb_copy, None, None),
    ],
    ids=["take", "partition_by", "copy"],
)
def test_arrow_batches(beside, peer, must, goal, clock, rows, tmp_path):
    gate = Gate.from_arrow(batches()[0].schema, key="user")
    ours, theirs = partial(pipelines.spill_batches, batches(), gate=gate), partial(peer, batches())
    assert_same_work(ours, theirs, tmp_path, BATCH * BATCHES)
    ours, theirs = clock.beside(ours, theirs, rounds=ROUNDS if must else 4)
    size = sum(batch.nbytes for batch in batches())
    rows.append(Row("Arrow batches, end to end", size, ours, beside, theirs, must, goal, by_cpu=True))


def test_pairs(clock, rows, tmp_path):
    ours, theirs = partial(pipelines.spill_pairs, lists()), partial(pipelines.msgpack_frames, lists())
    assert_same_work(ours, theirs, tmp_path, LIST * LISTS)
    ours, theirs = clock.beside(ours, theirs, ROUNDS)
    size = sum(len(pipelines.PAIRS.encode((key, msgpack.packb(event)))) for each in lists() for key, event in each)
    rows.append(Row("Lists of pairs, end to end", size, ours, "msgpack frames", theirs, 1.3, 2, by_cpu=True))


def test_one_pair(clock, rows):
    def each_pair(encode, _):
        for pair in pairs:
            encode(pair)

    pairs = [(key, msgpack.packb(event)) for each in lists() for key, event in each]
    ours, theirs = clock.beside(partial(each_pair, pipelines.PAIRS.encode), partial(each_pair, msgpack.packb))
    size = len(pipelines.PAIRS.encode_batch(pairs))
    rows.append(Row("Gate.encode of one pair", size, ours, "msgpack.packb", theirs, 0.5, 1, by_cpu=True))
