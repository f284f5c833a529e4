"""A seeded record of eight fields, as a job might have it, in each of Flink's four common shapes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spill import Gate

_FIELDS = "id:long,user:string,url:string,amount:double,quantity:int,time:long,country:string,paid:boolean"
_AVRO_SCHEMA = Path(__file__).with_name("peer") / "event.avsc"
GATES = {
    "pojo": Gate(f"pojo<{_FIELDS}>", key="user"),
    "row": Gate(f"row<{_FIELDS}>", key="user"),
    "sql": Gate(f"sql<{_FIELDS.replace(':long', ':bigint')}>", key="user"),
    "avro": Gate(f"avro<{_AVRO_SCHEMA.read_text()}>", key="user"),
}
_COUNTRIES = ["US", "DE", "IN", "BR", "CN", "FR", "GB", "JP", "NG", "MX"]
_FOREIGN_LETTERS = [ord(letter) for letter in "ëж李"]
_SAMPLE = 10_000


def _letters(dice, lengths):
    return dice.integers(ord("a"), ord("z") + 1, lengths.sum(), dtype="u1")


def _users(dice, count):
    """6 to 16 letters. In one key of ten, a letter at any place is not ASCII."""
    lengths = dice.integers(6, 17, count)
    ends = lengths.cumsum()
    starts = ends - lengths
    letters = _letters(dice, lengths).astype("<u2")
    foreign = dice.random(count) < 0.1
    letters[dice.integers(starts[foreign], ends[foreign])] = dice.choice(_FOREIGN_LETTERS, foreign.sum())
    text = letters.tobytes().decode("utf-16-le")
    return pa.array([text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)])


def _urls(dice, count):
    """11 to 41 characters, of which the first 10 are always the same."""
    lengths = dice.integers(1, 32, count)
    offsets = np.append(0, lengths.cumsum()).astype("i4")
    pages = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(_letters(dice, lengths)))
    return pc.binary_join_element_wise("/products", pages, "/")


def table(count, seed=1):
    """Each record is drawn by itself, so there is no period for a branch predictor to learn."""
    dice = np.random.default_rng(seed)
    return pa.table(
        {
            "id": np.arange(count),
            "user": _users(dice, count),
            "url": _urls(dice, count),
            "amount": dice.integers(0, 1_000_000, count) / 100,
            "quantity": dice.integers(1, 100, count, dtype="i4"),
            "time": 1_700_000_000_000 + dice.integers(0, 20, count).cumsum(),
            "country": pa.array(_COUNTRIES).take(dice.integers(0, len(_COUNTRIES), count)),
            "paid": dice.random(count) < 0.5,
        }
    )


def encode(shape, records):
    return GATES[shape].encode_batch(records, timestamps=records["time"])


def count_in(shape, size):
    """About how many records `size` bytes hold."""
    return size * _SAMPLE // len(encode(shape, table(_SAMPLE)))
