"""The filter's shortcuts at their edges. Under the sanitizers, these show that wide loads and copies stay inside."""

import random

import numpy as np
import pytest
from support import twin
from support.spills import fan_out, native

from spill import MismatchError, QuotaError, Rescale


def exact(data):
    """Bytes in an allocation of exactly their size: `bytes` has a header before them and a zero after."""
    return np.frombuffer(data, "u1").copy()


def assert_routed_as_by_the_twin(directory, type_, key, buffers, new=2, groups=128):
    gate = twin.Gate(type_, [key], None)
    expected = twin.route([gate], 1, new, groups, [(0, 0, 0, buffer) for buffer in buffers])
    pieces = [(0, 0, 0, exact(buffer)) for buffer in buffers]
    assert fan_out(directory, [native(gate)], Rescale(1, new, groups), pieces) == expected


@pytest.mark.parametrize("timestamp", [None, 5])
@pytest.mark.parametrize(
    ("type_", "key"), [("string", ()), ("tuple<int,string,double>", (1,)), ("row<int,string,double>", (1,))]
)
def test_string_keys_of_every_length_at_both_ends_of_a_buffer(scratch, type_, key, timestamp):
    dice = random.Random(1)
    texts = ["".join(chr(dice.randrange(128)) for _ in range(size)) for size in range(135)]
    texts += [f"{'a' * before}é{'b' * after}" for before in range(0, 35, 2) for after in (0, 7, 15, 16)]
    records = [twin.record(type_, (1, text, 2.0) if key else text, timestamp) for text in texts]
    alone_then_in_threes = [*records, *(record * 3 for record in records)]
    assert_routed_as_by_the_twin(scratch, type_, key, alone_then_in_threes, new=61, groups=32749)


def test_a_string_whose_size_fits_but_whose_letters_do_not_is_refused(scratch):
    good = twin.record("string", "a" * 20, 1)
    buffers = [(0, 0, 0, good + good[:-2] + b"\xe9\x01")]
    with pytest.raises(MismatchError, match=f"offset {len(good)} "):
        fan_out(scratch, [native(twin.Gate("string", [()], None))], Rescale(1, 2), buffers)


@pytest.mark.parametrize("type_", ["int", "long"])
def test_fixed_records_with_and_without_timestamps_among_watermarks(scratch, type_):
    dice = random.Random(2)
    elements = []
    for run in (1, 255, 256, 257, 512, 3):
        timestamp = dice.choice([None, 7])
        elements += [twin.record(type_, dice.getrandbits(32) - 2**31, timestamp) for _ in range(run)]
        elements += [twin.watermark(run)] * (run % 2)
    assert_routed_as_by_the_twin(scratch, type_, (), [b"".join(elements), *elements[:3]])


@pytest.mark.parametrize("groups", [1, 2, 3, 7, 127, 128, 129, 720, 16385, 32767, 32768])
def test_key_groups_are_exact_for_any_max_parallelism(scratch, groups):
    keys = [-2089875627, *range(-300, 300)]  # the first has the one murmur hash whose absolute value overflows
    data = b"".join(twin.record("int", key) for key in keys)
    assert_routed_as_by_the_twin(scratch, "int", (), [data], new=min(groups, 37), groups=groups)


@pytest.mark.parametrize("payload", [0, 1, 19, 20, 51, 52, 115, 116, 178, 179, 180])
def test_records_around_the_copy_width_fill_blocks_to_their_last_byte(scratch, payload):
    type_ = "tuple<int,bytes>"
    record = twin.record(type_, (1, bytes(range(payload))))
    data = record * (2_200_000 // len(record))
    gate = native(twin.Gate(type_, [(0,)], None))
    assert fan_out(scratch, [gate], Rescale(1, 1), [(0, 0, 0, exact(data))]) == [{(0, 0): data}]


@pytest.mark.parametrize("stray_at", [0, 1, 255, 256, 300])
def test_a_stray_key_is_found_anywhere_in_a_batch(scratch, stray_at):
    gate = native(twin.Gate("long", [()], None))
    owned, stray = (next(gate.encode(n) for n in range(99) if gate.owner(n, 2) == owner) for owner in (0, 1))
    with pytest.raises(MismatchError, match=f"offset {stray_at * len(owned)} "):
        fan_out(scratch, [gate], Rescale(2, 3), [(0, 0, 0, owned * stray_at + stray + owned * 400)])


def test_the_quota_is_exact_inside_a_batch(scratch):
    gate = native(twin.Gate("long", [()], None))
    buffers = [(0, 0, 0, b"".join(gate.encode(n) for n in range(1000)))]
    assert sum(len(got[0, 0]) for got in fan_out(scratch, [gate], Rescale(1, 3), buffers, max_bytes=13_000)) == 13_000
    with pytest.raises(QuotaError):
        fan_out(scratch, [gate], Rescale(1, 3), buffers, max_bytes=12_999)
