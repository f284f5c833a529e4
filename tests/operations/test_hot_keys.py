"""The hottest keys of `inspect`, for which only those that lead are kept whole."""

import tracemalloc
from collections import Counter
from random import Random

import pytest
from support.checkpoints import Operator, write_checkpoint

from spill import Gate, operations

GATE = Gate("string", key="*")


def checkpoint_of(folder, keys):
    return write_checkpoint(folder, [Operator("b", input={(0, 0, 0): GATE.encode_batch(keys)})])


def hottest(checkpoint):
    return operations.inspect(checkpoint, gates=GATE).operators[0].gates[0].hottest_keys


@pytest.mark.parametrize("seed", range(20))
def test_they_are_the_most_frequent_and_of_equals_the_first(seed, tmp_path):
    random = Random(seed)
    choices = ["x" * random.choice([0, 60, 61, 500]) + str(number) for number in range(random.randrange(1, 40))]
    keys = random.choices(choices, k=random.randrange(1, 200))
    found = hottest(checkpoint_of(tmp_path, keys))
    assert [(hot.key, hot.records) for hot in found] == Counter(keys).most_common(10)
    assert [str(hot) for hot in found] == [f'"{hot.key}"' for hot in found]


def test_those_that_lead_outlast_the_lowering_of_all_counts(tmp_path):
    keys = ["once", *["early"] * 5, *map(str, range(110_000)), *["late"] * 9, "early"]
    found = hottest(checkpoint_of(tmp_path, keys))
    assert [(hot.key, hot.records, hot.undercount) for hot in found[:3]] == [
        ("late", 9, 1),
        ("early", 5, 1),
        ("99999", 1, 1),
    ]


def test_long_keys_are_not_all_held(tmp_path):
    checkpoint = checkpoint_of(tmp_path, [f"{'x' * 20_000}{number}" for number in [*range(1000), 700]])
    tracemalloc.start()
    try:
        found = hottest(checkpoint)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert (found[0].key, found[0].records) == (f"{'x' * 20_000}700", 2)
