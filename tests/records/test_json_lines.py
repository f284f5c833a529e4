"""The kernel that prints elements as JSON."""

import json
import math
import random
import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import printed

# Valid in JSON, but a terminal obeys them, a line splits on them, or UTF-8 cannot hold them.
UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def texts(type_, values):
    lines = printed(type_, [twin.record(type_, value) for value in values]).splitlines()
    return [line.partition('"value": ')[2][:-1] for line in lines]


@given(strategies.types(), st.booleans(), st.booleans(), st.data())
def test_lines_match_the_twin(type_, raw, control, data):
    elements = data.draw(st.lists(strategies.records(type_), min_size=1, max_size=2))
    stream = b"".join(data.draw(st.permutations(elements + data.draw(st.lists(strategies.controls(), max_size=2)))))
    expected = "".join(line + "\n" for line in twin.json_lines(type_, stream, raw=raw, all=control))
    expected = UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", expected)
    assert printed(type_, data.draw(strategies.buffers(stream)), raw=raw, control=control) == expected


def test_doubles_print_as_repr_does():
    rng = random.Random(1)
    values = [*struct.unpack("5000d", rng.randbytes(40_000)), 0.0, -0.0, 0.1 + 0.2, 5e-324]
    values += [rng.randrange(-(10**digits), 10**digits) / 10**4 for digits in range(1, 19) for _ in range(300)]
    values += [math.nextafter(10.0**power, to) for power in range(-6, 24) for to in (0, 10.0**power, math.inf)]
    values = list(filter(math.isfinite, values))
    assert texts("double", values) == list(map(repr, values))


def test_floats_print_with_the_fewest_digits_that_read_back():
    around_powers_of_two = [(exponent << 23) + step for exponent in range(1, 256) for step in (-1, 0, 1)]
    bits = np.array([0, 1, *around_powers_of_two, *random.Random(1).sample(range(2**31), 5000)], np.uint32)
    singles = np.concatenate([bits, bits | 2**31]).view(np.float32)
    singles = singles[np.isfinite(singles)]
    assert texts("float", singles.tolist()) == [repr(float(np.format_float_scientific(each))) for each in singles]


def test_floats_near_a_short_decimal_or_half_way_between_two_print_with_the_fewest_digits():
    short = np.array([f"{digits}e{power}" for digits in (1, 25, 99, 12345) for power in range(-46, 35)], np.float32)
    half_ways = [np.arange(200, dtype=np.float32) * 2.0 ** (power - 23) + 2.0**power for power in range(16, 34)]
    singles = np.concatenate([short, np.nextafter(short, 0), np.nextafter(short, np.inf), *half_ways])
    assert texts("float", singles.tolist()) == [repr(float(np.format_float_scientific(each))) for each in singles]


@pytest.mark.parametrize("type_", ["float", "double"])
def test_what_json_has_no_number_for_is_a_string(type_):
    assert texts(type_, [math.nan, math.inf, -math.inf]) == ['"NaN"', '"Infinity"', '"-Infinity"']


def test_every_utf16_unit_reads_back_and_none_can_steer_a_terminal():
    text = " ".join(map(chr, range(0x10000))) + "🙂"
    line = printed("string", [twin.record("string", text)])
    assert json.loads(line)["value"] == text
    assert not UNSAFE.search(line)
    assert min(line[:-1]) == " "


def test_needles_are_sought_in_the_bytes_and_in_the_printed_value():
    type_, values = "tuple<long,string>", [(1, "a\tb"), (42, "b"), (3, "c")]
    lines = printed(type_, [twin.record(type_, value, 42) for value in values], needles=[b"\t", b"42"])
    assert [tuple(json.loads(line)["value"]) for line in lines.splitlines()] == values[:2]


def test_an_address_holds_the_offset_and_a_mark_of_the_content():
    lines = printed("long", [twin.record("long", value) for value in (1, 2, 1)], address=b"x.")
    prefixes, offsets, marks = zip(*(json.loads(line)["at"].split(".") for line in lines.splitlines()), strict=True)
    assert (set(prefixes), offsets) == ({"x"}, ("0", "13", "26"))
    assert marks[0] == marks[2] != marks[1]
