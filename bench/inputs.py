"""Seeded records for the benchmarks, made with NumPy because there are millions."""

import sys
from itertools import cycle, islice
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.checkpoints import Operator, write_checkpoint

from spill import Gate

SIZE = 256 << 20
BUFFER = 32 * 1024
PAIR = "tuple<long,long>"
_HEAD = [("length", ">i4"), ("tag", "u1"), ("time", ">i8"), ("id", ">i8")]


def _records(count, *fields):
    records = np.zeros(count, [*_HEAD, *fields])
    records["length"] = records.itemsize - 4
    records["id"] = np.arange(count)
    records["time"] = 1_700_000_000_000 + np.arange(count)
    return records


def pairs(size, seed=1):
    """`tuple<long,long>` with a random second field: 29 bytes a record."""
    records = _records(-(-size // 29), ("key", ">i8"))
    records["key"] = np.random.default_rng(seed).integers(-(2**63), 2**63, len(records))
    return records.tobytes()


def kilobytes(size, seed=1):
    """`tuple<long,long,bytes>` with a random second field: 1,024 bytes a record."""
    dice = np.random.default_rng(seed)
    records = _records(-(-size // 1024), ("key", ">i8"), ("size", ">i4"), ("payload", "u1", 991))
    records["key"] = dice.integers(-(2**63), 2**63, len(records))
    records["size"] = 991
    records["payload"] = dice.integers(0, 256, 991)
    return records.tobytes()


def orders(size, seed=1):
    """`tuple<long,string,double>` with random keys of 8 to 16 letters: 42 bytes a record on average."""
    dice = np.random.default_rng(seed)
    records = _records(size // 42 + 1000, ("units", "u1"), ("key", "u1", 16), ("amount", ">f8"))
    letters = dice.integers(8, 17, len(records), dtype="u1")
    records["length"] -= 16 - letters
    records["units"] = letters + 1
    records["key"] = dice.integers(ord("a"), ord("z") + 1, (len(records), 16), dtype="u1")
    records["amount"] = dice.integers(0, 1_000_000, len(records)) / 100
    used = np.ones((len(records), records.itemsize), bool)
    used[:, 22:38] = np.arange(16) < letters[:, None]
    return records.view("u1").reshape(used.shape)[used].tobytes()


def buffers(data, size=BUFFER):
    view = memoryview(data)
    return [view[start : start + size] for start in range(0, len(view), size)]


def checkpoint_of_pairs(job, size, parallelism=4, senders=2, max_parallelism=1024):
    """Write a Flink checkpoint with about `size` bytes of `PAIR` in flight, and return its directory."""
    gate = Gate(PAIR, key=1)
    owned = [bytearray() for _ in range(parallelism)]
    for number, key in enumerate(np.random.default_rng(1).integers(-(2**63), 2**63, 100_000).tolist()):
        owned[gate.owner((number, key), parallelism, max_parallelism)] += gate.encode((number, key), number)
    channels = {}
    for subtask, records in enumerate(owned):
        chunks = buffers(bytes(records))
        rounds = round(size / parallelism / senders / len(records))
        channels |= {(subtask, 0, sender): islice(cycle(chunks), rounds * len(chunks)) for sender in range(senders)}
    operators = [Operator("source", senders), Operator("sink", parallelism, max_parallelism, input=channels)]
    return write_checkpoint(job, operators, interleave=True)
