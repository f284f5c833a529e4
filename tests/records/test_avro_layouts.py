"""Avro's layouts in every kernel, against the twin."""

import base64
import io
import json
import random
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twin
from support.spills import printed, write
from support.twin import avro
from support.twin.values import blob, varint

from spill import Decoder, Gate, MismatchError, UsageError, read_arrow, read_batches
from spill.records.gate import spec_of

SCALARS = {
    "null": st.none(),
    "boolean": st.booleans(),
    "int": st.integers(-(2**31), 2**31 - 1),
    "long": st.integers(-(2**63), 2**63 - 1),
    "float": st.integers(-1000, 1000).map(lambda quarters: quarters / 4),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "string": st.text(max_size=12),
    "bytes": st.binary(max_size=12),
}
DECIMAL = {"logicalType": "decimal", "precision": 20, "scale": 2}
LEAVES = [
    *SCALARS,
    {"type": "enum", "symbols": ["A", "B", "C"]},
    {"type": "fixed", "size": 4},
    {"type": "bytes", **DECIMAL},
    {"type": "fixed", "size": 9, **DECIMAL},
    {"type": "fixed", "size": 20, **DECIMAL},
]


def record_of(types):
    return {"type": "record", "fields": [{"name": f"f{index}", "type": each} for index, each in enumerate(types)]}


def label_of(schema):
    return schema if isinstance(schema, str) else schema.get("name", schema["type"])


def with_names(schema, numbers):
    if not isinstance(schema, dict):
        return schema if isinstance(schema, str) else [with_names(each, numbers) for each in schema]
    schema = {key: with_names(each, numbers) if key in ("items", "values") else each for key, each in schema.items()}
    if "fields" in schema:
        schema["fields"] = [field | {"type": with_names(field["type"], numbers)} for field in schema["fields"]]
    return schema | {"name": f"Named{next(numbers)}"} if schema["type"] in ("record", "enum", "fixed") else schema


@cache
def fields(depth):
    plain = st.sampled_from(LEAVES)
    if depth:
        inner = fields(depth - 1)
        plain |= inner.map(lambda items: {"type": "array", "items": items})
        plain |= inner.map(lambda values: {"type": "map", "values": values})
        plain |= st.lists(inner, max_size=3).map(record_of)
    others = plain.filter(lambda schema: schema != "null")
    optional = others.flatmap(lambda schema: st.permutations(["null", schema]))
    return plain | optional | st.lists(plain, min_size=2, max_size=4, unique_by=label_of)


def schemas():
    return st.lists(fields(2), min_size=1, max_size=3).map(lambda types: with_names(record_of(types), count()))


def values(schema):
    match avro.kind_of(schema):
        case "union":
            return st.one_of([st.builds(avro.Branch, st.just(n), values(each)) for n, each in enumerate(schema)])
        case "record":
            by_name = {field["name"]: values(field["type"]) for field in schema["fields"]}
            return st.tuples(*by_name.values()).map(lambda drawn: dict(zip(by_name, drawn, strict=True)))
        case "array":
            return st.lists(values(schema["items"]), max_size=3)
        case "map":
            return st.dictionaries(SCALARS["string"], values(schema["values"]), max_size=3)
        case "enum":
            return st.sampled_from(schema["symbols"])
        case "fixed":
            return st.binary(min_size=4, max_size=4)
        case "decimal":
            return st.integers(1 - 10**20, 10**20 - 1).map(lambda digits: Decimal(f"{digits}E-2"))
        case kind:
            return SCALARS[kind]


def bare(schema, branch):
    return branch.value


def as_objects(schema, value):
    return avro.mapped(schema, value, lambda _, scalar: scalar, dict, bare)


def as_json(schema, value):
    def text(_, scalar):
        if isinstance(scalar, bytes):
            return base64.b64encode(scalar).decode()
        return f"{scalar:f}" if isinstance(scalar, Decimal) else scalar

    return avro.mapped(schema, value, text, lambda pairs: list(map(list, pairs)), bare)


def as_arrow(schema, value):
    def members(union, branch):
        if union[branch.number] == "null" or (len(union) == 2 and "null" in union):
            return branch.value
        every = {label_of(each): None for each in union if each != "null"}
        return every | {label_of(union[branch.number]): branch.value}

    return avro.mapped(schema, value, lambda _, scalar: scalar, list, members, {"@empty": None})


def gate_of(schema, *key, **options):
    return Gate(f"avro<{json.dumps(schema)}>", *key, **options)


def gate_of_fields(*types, **options):
    return gate_of(with_names(record_of(types), count()), **options)


def element(value):
    return blob(b"\1" + value)


def value_of(gate, data):
    (record,) = Decoder([gate]).feed((0, 0), data)
    return record.value


@given(schemas(), st.sampled_from([1, 2, 1000]), st.data())
def test_records_in_blocks_of_any_size_become_every_form(scratch, schema, block_size, data):
    drawn, gate = data.draw(st.lists(values(schema), min_size=1, max_size=3)), gate_of(schema)
    elements = [element(avro.encode(schema, value, block_size)) for value in drawn]
    objects = [as_objects(schema, value) for value in drawn]
    assert repr([value_of(gate, each) for each in elements]) == repr(objects)
    lines = printed(gate, elements).split("\n")[:-1]
    assert [json.loads(line)["value"] for line in lines] == [as_json(schema, value) for value in drawn]
    with write(scratch, [(0, 0, b"".join(elements))], gates=[gate]) as state:
        (batch,), table = read_batches(state), pa.table(read_arrow(state))
    assert {name: each.tolist() for name, each in batch.columns.items()} == {
        name: [each[name] for each in objects] for name in objects[0]
    }
    table.validate(full=True)
    pq.write_table(table, io.BytesIO())
    assert table.to_pylist() == [as_arrow(schema, value) for value in drawn]
    assert gate.encode_batch(table) == b"".join(element(avro.encode(schema, value)) for value in drawn)


@given(schemas(), st.data())
def test_a_value_is_encoded_in_a_branch_that_gives_it_back(schema, data):
    value, gate = as_objects(schema, data.draw(values(schema))), gate_of(schema)
    assert value_of(gate, gate.encode(value)) == value


@given(schemas(), st.data())
def test_changed_bytes_are_refused_or_become_every_form(schema, data):
    value, gate = avro.encode(schema, data.draw(values(schema)), 2), gate_of(schema)
    dice = random.Random(data.draw(st.integers()))
    for at in dice.sample(range(len(value)), min(len(value), 12)):
        with pytest.raises(MismatchError):
            value_of(gate, element(value[:at]))
        changed = element(value[:at] + bytes([dice.choice([0, 1, 2, 0x7F, 0x80, 0xFF])]) + value[at + 1 :])
        with suppress(MismatchError):
            assert value_of(gate, changed).keys() == json.loads(printed(gate, [changed]))["value"].keys()
            (batch,) = Decoder([gate], arrow=True).feed((0, 0), changed)
            pa.record_batch(batch).validate(full=True)


@given(st.none() | st.text(), st.sampled_from([0, 1]), SCALARS["long"])
def test_an_optional_string_hashes_as_a_java_string(text, null, number):
    union = ["null", "string"][:: 1 - 2 * null]
    gate = gate_of_fields(union, "long", key="f0,f1", key_as="row")
    code = twin.hash_code("row<string,long>", (text, number))
    assert gate.key_group({"f0": text, "f1": number}, 32767) == twin.key_group(code, 32767)


@pytest.mark.parametrize(
    ("stored", "text"),
    [("61ff62", "a?b"), ("e28261", "?a"), ("eda080", "?"), ("c080", "??"), ("f09f99", "?"), ("f4908080", "????")],
)
def test_a_string_that_is_not_utf8_hashes_as_java_decodes_it(stored, text):
    plan = spec_of(gate_of_fields("string", key=0)).plan
    assert plan.hash_code(blob(bytes.fromhex(stored))) == twin.hash_code("string", text.replace("?", "\ufffd"))


def test_an_enum_hashes_as_its_name():
    plan = spec_of(gate_of_fields({"type": "enum", "symbols": ["NEW", "PAID"]}, key=0)).plan
    assert plan.hash_code((1).to_bytes(4)) == twin.hash_code("string", "PAID")


@pytest.mark.parametrize(
    ("union", "value", "branch"),
    [
        (["int", "long"], 2**31, 1),
        (["double", "long"], 1, 1),
        (["int", "boolean"], True, 1),
        (["float", "double"], 0.1, 1),
        ([{"type": "bytes", **DECIMAL}, "string"], "1.50", 1),
        (["double", {"type": "bytes", **DECIMAL}], Decimal("1.50"), 1),
        (["int", "string", "null"], None, 2),
    ],
)
def test_a_bare_value_goes_to_the_branch_of_its_own_class(union, value, branch):
    assert gate_of_fields(union).encode({"f0": value})[5:9] == branch.to_bytes(4)


def test_a_value_of_no_branch_or_of_two_is_refused():
    gate = gate_of_fields(["int", "string"])
    with pytest.raises(UsageError, match=r"field f0: 0\.5 fits none of its branches"):
        gate.encode({"f0": 0.5})
    with pytest.raises(UsageError, match="field f0: it cannot be null"):
        gate.encode({"f0": None})
    with pytest.raises(UsageError, match="field f0: its string would be lost"):
        gate.encode_batch(pa.table({"f0": [{"int": 1, "string": "a"}]}))


@pytest.mark.parametrize(
    ("field", "stored", "cause"),
    [
        (["null", "int"], "00000002", "does not start with the number of one of its branches"),
        (["null", "int", "long"], "01000000", "does not start with the number of one of its branches"),
        ({"type": "enum", "symbols": ["A"]}, "00000001", "is not the index of one of its 1 names"),
        ({"type": "array", "items": "int"}, "020000000100", "declares more than the bytes that remain"),
        ({"type": "array", "items": "null"}, "ffffffffff0100", "declares more than the bytes that remain"),
    ],
)
def test_bytes_that_avro_does_not_write_are_refused_with_the_cause(field, stored, cause):
    with pytest.raises(MismatchError, match=f"field f0 {cause}"):
        value_of(gate_of_fields(field), element(bytes.fromhex(stored)))


def test_items_of_no_bytes_are_limited_for_the_whole_record():
    gate = gate_of_fields({"type": "array", "items": {"type": "array", "items": "null"}})
    half = [None] * 2**15
    assert value_of(gate, gate.encode({"f0": [half, half]})) == {"f0": [half, half]}
    with pytest.raises(UsageError, match="more items of no bytes than one record may"):
        gate.encode({"f0": [half, [*half, None]]})
    with pytest.raises(MismatchError, match="more items of no bytes than one record may"):
        value_of(gate, element(b"\2" + varint(2**15) + b"\0" + varint(2**15 + 1) + b"\0\0"))


@pytest.mark.parametrize("digits", [10**20, -(10**50)])
def test_a_decimal_past_its_precision_makes_its_column_text(digits, scratch):
    gate = gate_of_fields({"type": "bytes", **DECIMAL})
    with write(scratch, [(0, 0, element(blob(digits.to_bytes(30, signed=True))))], gates=[gate]) as state:
        assert pa.table(read_arrow(state)).to_pydict() == {"f0": [f"{str(digits)[:-2]}.00"]}
