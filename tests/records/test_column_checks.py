"""The walk that checks a run column by column gives the verdicts and the codes of the one that checks each record."""

import json
import os
import random
import subprocess
import sys
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import native

from spill import Gate
from spill.records._runs import codes_by_column
from spill.records.gate import spec_of

MARGIN, LEAST_RUN = 128, 12
TELLING_BYTES = [0, 1, 2, 3, 4, 7, 8, 9, 0x10, 0x7F, 0x80, 0x81, 0x87, 0x88, 0xFF]


def framed(value):
    return (len(value) + 1).to_bytes(4) + b"\1" + value


def value_of(record):
    return record[5 if record[4] else 13 :]


def code_alone(plan, value):
    with suppress(ValueError):
        return plan.hash_code(value)


def assert_same_as_alone(gate, values, filler=b"\xff"):
    """Each run ends its allocation but for the margin, so the sanitizers see a read past that."""
    plan = spec_of(gate).plan
    for first in range(0, len(values), 200):
        run = (values[first : first + 200] * LEAST_RUN)[:256]
        data = np.frombuffer(b"".join(map(framed, run)) + filler * MARGIN, "u1").copy()
        assert codes_by_column(plan, data) == [code_alone(plan, value) for value in run]


def damaged(value, dice):
    at = dice.randrange(len(value) + 1)
    byte = bytes([dice.choice(TELLING_BYTES)])
    return dice.choice([value[:at], value[:at] + byte + value[at:], *[value[:at] + byte + value[at + 1 :]] * 4])


def with_each_byte_damaged(value):
    changed = (value[:at] + bytes([byte]) + value[at + 1 :] for at in range(len(value)) for byte in TELLING_BYTES)
    return [*changed, *(value[:at] for at in range(len(value))), value + b"\0", value + bytes(8)]


@given(st.data(), strategies.gates(), st.integers(0, 999))
def test_any_type_with_any_key_sound_or_damaged(data, gate, seed):
    dice = random.Random(seed)
    sound = list(map(value_of, data.draw(st.lists(strategies.records(gate.type), min_size=1, max_size=5))))
    assert all(code_alone(spec_of(native(gate)).plan, value) is not None for value in sound)
    assert_same_as_alone(native(gate), sound)
    assert_same_as_alone(native(gate), [dice.choice([value, damaged(value, dice)]) for value in sound * 40])


EVENT = {"id": 1, "user": "zoë-user", "url": "a/page", "paid": True, "at": "2024-02-29T12:30:00Z", "size": 7}
POJO = "pojo<id:long,user:string,url:string,paid:boolean,at:instant,size:int>"
AVRO_TYPES = {"id": "long", "user": ["null", "string"], "url": ["string", "null"], "paid": "boolean"}
AVRO = json.dumps({"type": "record", "name": "E", "fields": [{"name": n, "type": t} for n, t in AVRO_TYPES.items()]})
SQL = "sql<bigint,string,string,boolean,int,time,decimal(30,2),array<int>>"
NESTED, NESTED_ROW = "sql<bigint,row<string,row<bigint,string>>>", (1, ("longer than a slot", (2, "a")))
COLUMNS = (1, "longer than a slot", "short", True, -7, "12:30:00", "1.25", [1, None])


@pytest.mark.parametrize("filler", [b"\2", b"\xff"])
@pytest.mark.parametrize(
    ("gate", "value"),
    [
        (Gate(POJO, "user"), EVENT),
        (Gate(POJO, "at,paid,url", key_as="lombok"), EVENT),
        (Gate(POJO, "user", hash="kafka"), EVENT),
        (Gate(POJO, "size", hash="identity"), EVENT),
        (Gate("tuple<bytes,long>", 0, hash="kafka"), (b"key", 1)),
        (Gate("row<long,row<string,boolean>,list<string>,string>", "1,3"), (1, ("a", False), ["b"], "c" * 20)),
        (Gate(f"avro<{AVRO}>", "user,url"), {name: EVENT[name] for name in AVRO_TYPES}),
        (Gate(SQL, 1), COLUMNS),
        (Gate(SQL, "2,4,1"), COLUMNS),
        (Gate(SQL, "6,0"), COLUMNS),
        (Gate(SQL, "1,3", key_as="row"), COLUMNS),
        (Gate(SQL, 1, hash="kafka"), COLUMNS),
        (Gate(NESTED, "1.0"), NESTED_ROW),
        (Gate(NESTED, "1.1.0", hash="kafka"), NESTED_ROW),
        (Gate(NESTED, "1.1.0,1.1.1", key_as="row"), NESTED_ROW),
        (Gate(NESTED, 1), NESTED_ROW),
        (Gate("sql<string,any,int>", 0), ("longer than a slot", bytes(8), 1)),
        (Gate("row<int,sql<string,int>>", "1.0"), (1, ("longer than a slot", 2))),
        (Gate("tuple<sql<string,int>,long>", "0,1"), (("longer than a slot", 2), 1)),
    ],
    ids=lambda each: f"{each.type:.12}-{each.key}" if isinstance(each, Gate) else "",
)
def test_each_byte_of_a_record_damaged(gate, value, filler):
    assert_same_as_alone(gate, with_each_byte_damaged(value_of(gate.encode(value))), filler)


@pytest.mark.parametrize("type_", ["tuple<string,string>", "row<string,string>", "sql<string,string>", "avro"])
def test_strings_of_each_size_with_a_wide_letter_in_each_place(type_):
    dice = random.Random(1)
    texts = ["".join(chr(dice.randrange(128)) for _ in range(size)) for size in range(135)]
    texts += [f"{'a' * before}{letter}{'b' * after}" for before in range(70) for after in (0, 9) for letter in "é李"]
    gate = Gate(f"avro<{AVRO}>", "user") if type_ == "avro" else Gate(type_, 0)
    pairs = [(text, dice.choice([None, *texts])) for text in texts]
    values = [{"id": 1, "user": a, "url": b, "paid": True} for a, b in pairs] if type_ == "avro" else pairs
    assert_same_as_alone(gate, [value_of(gate.encode(value)) for value in values])


@pytest.mark.parametrize("fields", [22, 23, 24, 25, 56, 57, 446, 447, 600])
@pytest.mark.parametrize("kind", ["row", "sql"])
@pytest.mark.parametrize("share", [0.03, 0.5])
def test_wide_rows_with_nulls(kind, fields, share):
    dice = random.Random(fields)
    type_ = f"{kind}<{','.join(['int', 'string'][number % 2] for number in range(fields))}>"
    rows = [[[n, "x" * (n % 20)][n % 2] if dice.random() < share else None for n in range(fields)] for _ in range(8)]
    values = [value_of(twin.record(type_, tuple(row))) for row in rows]
    for key in (range(min(fields, 64)), [fields - 1]):
        assert_same_as_alone(Gate(type_, list(key)), [*values, *(damaged(value, dice) for value in values)])


def nested(kinds, leaf, key):
    """The type, a value, and the path of its key, which is the last field at each level."""
    type_, value, path, in_sql = leaf, key, [], "sql" in kinds
    for kind in reversed(kinds):
        if kind == "pojo":
            type_, value, path = f"pojo<a:int,b:{type_}>", {"a": 1, "b": value}, ["b", *path]
        else:
            type_, value, path = f"{kind}<int,{type_}>", (1, value), ["1", *path]
    return type_.replace("long", "bigint" if in_sql else "long"), value, ".".join(path)


JAVA_LEVELS = [kinds for depth in range(3) for kinds in product(["tuple", "row", "pojo"], repeat=depth)]
SQL_LEVELS = [(), ("sql",), ("sql", "row"), ("sql", "row", "row")]


@pytest.mark.parametrize("options", [{}, {"key_as": "objects"}, {"hash": "kafka"}], ids=str)
@pytest.mark.parametrize(("leaf", "keys"), [("long", range(5)), ("string", ["a", "zoë", "longer than a slot"])])
def test_a_key_at_the_bottom_of_each_nesting(leaf, keys, options):
    for kinds in filter(None, (java + sql for java, sql in product(JAVA_LEVELS, SQL_LEVELS))):
        shapes = [nested(kinds, leaf, key) for key in keys]
        type_, _, path = shapes[0]
        gate = Gate(type_, path, **options)
        values = [value_of(gate.encode(value)) for _, value, _ in shapes]
        assert len({spec_of(gate).plan.hash_code(value) for value in values}) == len(keys)
        assert_same_as_alone(gate, values)


@pytest.mark.parametrize("share", [0, 0.02, 0.2, 0.3, 0.9])
@pytest.mark.parametrize("key", ["0.0", "0.1.0,1", "1"])
def test_structs_that_few_records_have(share, key):
    dice = random.Random(1)
    type_ = "row<row<string,row<long,instant>>,string,pojo<a:string,b:int>>"

    def maybe(value):
        return value if dice.random() < share else None

    rows = [(maybe((f"k{n}", maybe((n, None)))), maybe("b"), maybe({"a": "é", "b": n})) for n in range(400)]
    values = [value_of(twin.record(type_, row)) for row in rows]
    assert_same_as_alone(Gate(type_, key), [*values, *(dice.choice([each, damaged(each, dice)]) for each in values)])


@pytest.mark.parametrize("hash", ["flink", "kafka"])
def test_a_key_in_a_nested_sql_row_goes_to_its_owner(hash):
    gate = Gate("sql<n:bigint,u:row<name:string,id:bigint>>", key="u.name", hash=hash)
    rows = [(n, (f"user-{n}", n)) for n in range(1000)]
    owned = [b"".join(gate.encode(row) for row in rows if gate.owner(row, 4) == subtask) for subtask in range(4)]
    assert list(map(bytes, gate.partition(rows, 4))) == owned


def test_a_type_that_is_nested_deeper_than_the_columns_go():
    type_, values = "string", ["key"]
    for _ in range(14):
        type_, values = f"row<{type_},int>", [(each, 1) for each in (*values, None)]
    assert_same_as_alone(Gate(type_, 0), [value_of(twin.record(type_, value)) for value in values])


def test_records_too_close_to_the_end_are_left_to_the_other_walk():
    gate = Gate("string", "*")
    record = gate.encode("a" * 26)
    assert len(codes_by_column(spec_of(gate).plan, record * 20)) == 20 - MARGIN // len(record)


def test_the_switch_that_runs_these_tests_without_vectors_reaches_the_kernels():
    script = "from spill.records._runs import uses_vectors; raise SystemExit(uses_vectors())"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"SPILL_TEST_WITHOUT_VECTORS": "1"}, check=True)
