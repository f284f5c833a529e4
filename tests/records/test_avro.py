"""Avro: from a schema to a type, its standard spelling, and its values."""

import json
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.spills import printed
from support.twin.values import blob

from spill import Decoder, Gate, UsageError
from spill.records.gate import spec_of
from spill.records.types.parser import parse_type
from spill.records.types.schema_files import type_text


def record(name="R", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": each} for name, each in fields.items()]}


def avro(schema):
    return f"avro<{json.dumps(schema, indent=1)}>"


def logical(stored, name, /, **more):
    return {"type": stored, "logicalType": name, **more}


def standard_schema(schema):
    return json.loads(Gate(avro(schema)).type.removeprefix("avro<").removesuffix(">"))


EPOCH = datetime(1970, 1, 1)
NANOSECOND_TWO = "1970-01-01T00:00:00.000000002Z"
SIDE = {"type": "enum", "name": "Side", "symbols": ["BUY", "SELL"]}
# A field's schema, a value, its bytes, and what `cat` prints.
FIELDS = [
    ("null", None, "", None),
    ("boolean", True, "01", True),
    ("int", -2, "fffffffe", -2),
    ({"type": "long"}, 2, "0000000000000002", 2),
    ("float", 1.5, "3fc00000", 1.5),
    ("double", 1.5, "3ff8000000000000", 1.5),
    ({"type": "string", "avro.java.string": "String"}, "é", "00000002c3a9", "é"),
    ("bytes", b"\xff", "00000001ff", "/w=="),
    ({"type": "fixed", "name": "F", "size": 2}, b"\0\xff", "00ff", "AP8="),
    (SIDE, "SELL", "00000001", "SELL"),
    (record("Inner", n="int"), {"n": 2}, "00000002", {"n": 2}),
    ({"type": "array", "items": ["int", "null"]}, [2, None], "02 00000000 00000002 00000001 00", [2, None]),
    ({"type": "map", "values": "boolean"}, {"a": True}, "01 0000000161 01 00", [["a", True]]),
    (["null", "int"], None, "00000000", None),
    (["null", "int"], 2, "00000001 00000002", 2),
    (["null", "int", "string"], "a", "00000002 0000000161", "a"),
    (["null", "int", "string"], None, "00000000", None),
    (["int", record("Inner", n="int")], {"n": 2}, "00000001 00000002", {"n": 2}),
    (logical("string", "uuid"), "a", "0000000161", "a"),
    (logical("bytes", "decimal", precision=4, scale=2), Decimal("-1.28"), "0000000180", "-1.28"),
    (logical("bytes", "decimal", precision=50), Decimal(5), "0000000105", "5"),
    (logical("fixed", "decimal", name="D", size=2, precision=4, scale=1), Decimal("-0.1"), "ffff", "-0.1"),
    (logical("int", "date"), date(1970, 1, 3), "00000002", "1970-01-03"),
    (logical("int", "time-millis"), time(0, 1), "0000ea60", "00:01"),
    (logical("long", "time-micros"), time(0, 0, 0, 2), "0000000000000002", "00:00:00.000002"),
    (logical("long", "timestamp-millis"), EPOCH.replace(tzinfo=UTC), "0000000000000000", "1970-01-01T00:00:00Z"),
    (logical("long", "timestamp-nanos"), NANOSECOND_TWO, "0000000000000002", NANOSECOND_TWO),
    (logical("long", "local-timestamp-micros"), EPOCH, "0000000000000000", "1970-01-01T00:00:00"),
    (logical("fixed", "duration", name="D", size=12), bytes(12), "00" * 12, "A" * 16),
    # A logical type that is unknown or invalid leaves what is stored.
    (logical("long", "date"), 2, "0000000000000002", 2),
    (logical("int", "money"), 2, "00000002", 2),
    (logical("bytes", "decimal", precision=1, scale=2), b"\5", "0000000105", "BQ=="),
    (logical("fixed", "decimal", name="D", size=1, precision=3), b"\5", "05", "BQ=="),
]


@pytest.mark.parametrize(("schema", "value", "stored", "text"), FIELDS)
def test_a_field_has_its_bytes_value_and_text(schema, value, stored, text):
    gate = Gate(avro(record(x=schema, end="boolean")))
    whole, element = {"x": value, "end": True}, blob(b"\1" + bytes.fromhex(stored) + b"\1")
    assert gate.encode(whole) == element == Gate(gate.type).encode(whole)
    assert [each.value for each in Decoder([gate]).feed((0, 0), element)] == [whole]
    shown = json.loads(printed(gate, [element]))["value"]
    assert shown == {"x": text, "end": True}
    if not isinstance(value, dict) or isinstance(text, dict):  # a condition has a map as its pairs
        assert parse_type(gate.type).from_json(shown) == whole
    (batch,) = Decoder([gate], arrow=True).feed((0, 0), element)
    pyarrow.record_batch(batch).validate(full=True)
    assert gate.encode_batch(batch) == element


def test_a_condition_on_a_union_matches_each_branch_that_takes_its_text():
    union = parse_type(avro(record(x=["int", "string", "boolean"]))).fields[0]
    assert [union.from_json(1) == value for value in (1, "1", True, 2)] == [True, True, False, False]
    with pytest.raises(ValueError, match="is no union of int, string, boolean"):
        union.from_json([1])


def test_the_standard_spelling_keeps_only_what_changes_bytes_or_values():
    schema = record(side=SIDE | {"default": "BUY", "doc": "> or <"}, again=["null", "Side"], n={"type": "int"})
    schema["fields"][1] |= {"default": None, "doc": "it's `so`", "aliases": ["old"]}
    assert Gate(avro(schema | {"namespace": "a", "doc": "x"})).type == (
        'avro<{"type":"record","name":"a.R","fields":['
        '{"name":"side","type":{"type":"enum","name":"a.Side","symbols":["BUY","SELL"]}},'
        '{"name":"again","type":["null","a.Side"]},{"name":"n","type":"int"}]}>'
    )


def test_a_name_is_found_in_its_own_namespace_first():
    other = {"type": "fixed", "name": "Side", "namespace": "", "size": 1}
    gate = Gate(avro(record("a.R", bare=other, own=SIDE, x="Side", y=".Side", z=record("b.S", side="a.Side"))))
    value = {"bare": b"a", "own": "BUY", "x": "SELL", "y": b"b", "z": {"side": "SELL"}}
    assert gate.encode(value)[5:].hex() == "61" + "00000000" + "00000001" + "62" + "00000001"
    assert Gate(gate.type).encode(value) == gate.encode(value)


def test_a_list_of_schemas_means_the_record_that_no_other_uses():
    inner = record("Inner", side="Side")
    assert standard_schema([SIDE, inner, record(x="Inner")]) == record(x=record("Inner", side=SIDE))


@st.composite
def schemas(draw):
    """Records whose named types lie in several namespaces, and are used again."""
    defined = []

    def named(depth):
        name, namespace = f"N{next(numbers)}", draw(st.sampled_from(["", "a", "a.b"]))
        if depth and draw(st.booleans()):
            schema = SIDE | {"name": name}
        else:
            schema = record(name, **{f"f{index}": field(depth + 1) for index in range(draw(st.integers(1, 3)))})
        defined.append(f"{namespace}.{name}" if namespace else name)
        return schema | {"namespace": namespace}

    def field(depth):
        kind = draw(st.sampled_from(["plain", "again", "named", "array", "map", "union"][: 6 if depth < 4 else 2]))
        if kind == "named":
            return named(depth)
        if kind in ("array", "map"):
            return {"type": kind, "items" if kind == "array" else "values": field(depth + 1)}
        if kind == "union":
            return draw(st.permutations(["null", named(depth), *draw(st.sampled_from([[], ["int"]]))]))
        return draw(st.sampled_from(defined if kind == "again" and defined else ["int", logical("int", "date")]))

    numbers = iter(range(10**6))
    return named(0)


@given(schemas())
def test_the_standard_spelling_is_the_same_type(schema):
    parsed = parse_type(avro(schema))
    assert parse_type(str(parsed)) == parsed


JSON_WORDS = "type name namespace fields items values symbols size logicalType precision scale R int bytes decimal"
JSON_TEXTS = st.sampled_from([*JSON_WORDS.split(), "record", "enum", "fixed", "array", "map", "null", "", "."])
ANY_JSON = st.recursive(
    JSON_TEXTS | st.integers(-1, 3) | st.none(), lambda inner: st.lists(inner) | st.dictionaries(JSON_TEXTS, inner)
)


@given(st.sampled_from([each[0] for each in FIELDS if isinstance(each[0], dict)]), JSON_TEXTS, ANY_JSON)
def test_any_change_to_a_schema_gives_a_type_or_a_usage_error(schema, attribute, value):
    try:
        gate = Gate(avro(record(x=schema | {attribute: value})))
    except UsageError as error:
        assert "at the field x" in str(error)
    else:
        assert Gate(gate.type) == gate


def doubled(times):
    schema = record("R0", n="int")
    for number in range(1, times):
        schema = record(f"R{number}", a=schema, b=f"R{number - 1}")
    return schema


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (avro(record(next=["null", "R"])), "at the field next: R holds itself, and a recursive schema"),
        (avro(record(a=record("S", b={"type": "array", "items": "R"}))), "at the field a.b: R holds itself"),
        (avro(record(a="Missing")), "'Missing' is no type, or is not defined before it is used"),
        (avro(record(a=SIDE, b=SIDE)), "the name Side is defined twice"),
        (avro(record(a=["int", logical("int", "date")])), "two branches of one type"),
        (avro(record(a=[["int"]])), "none of them is a union"),
        (avro(record(a={"type": "array"})), 'lacks "items"'),
        (avro(record(a={"type": "fixed", "name": "F", "size": 2**40})), "the size of F is a whole number from 1"),
        (avro(record(a=SIDE | {"symbols": ["A", "A"]})), "each with a name of its own"),
        (avro(record(a=None)), "at the field a: null is no type"),
        (avro(record(**{"a\0": "int"})), "is no name"),
        (avro(record()), "has no fields"),
        (avro(SIDE), "the schema is no record"),
        (avro([record("A", n="int"), record("B", n="int")]), "keep only the one that is sent: A, B"),
        (avro(doubled(30)), "over 50000 fields"),
        (avro(record(a=json.loads('{"type":"array","items":' * 40 + '"int"' + "}" * 40))), "deeper than 32"),
        ("avro<" + "[" * 100_000, "nests too deep"),
        ('avro<{"type" "record"}>', "near character 14: the schema is no JSON"),
        ("avro<payment.avsc>", "expected the schema's JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_schema_is_refused_with_its_place(text, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        Gate(text)


@pytest.mark.parametrize(
    ("key", "as_java"),
    [("id", ("long", 7)), ("shop.city", ("string", "Kraków")), ("side", ("string", "SELL")), ("day", ("int", 2))],
)
def test_a_key_in_a_record_hashes_as_what_a_generic_record_holds(key, as_java):
    schema = record(
        id="long", shop=["null", record("S", city=["string", "null"])], side=SIDE, day=logical("int", "date")
    )
    gate, value = (
        Gate(avro(schema), key),
        {"id": 7, "shop": {"city": "Kraków"}, "side": "SELL", "day": date(1970, 1, 3)},
    )
    group = Gate(as_java[0], "*").key_group(as_java[1], 32768)
    assert gate.key_group(value, 32768) == spec_of(gate).plan.key_group(gate.encode(value)[5:], 32768) == group


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_stands_for_its_schema_however_it_was_saved(encoding, tmp_path):
    schema = record(größe="int")
    (tmp_path / "r.AVSC").write_text(json.dumps(schema, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert type_text(" r.AVSC", tmp_path) == type_text(str(tmp_path / "r.AVSC")) == Gate(avro(schema)).type


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "the schema cannot be read: No such file"),
        (b'{\n"type": }', "line 2, column 9 is no JSON"),
        (b'"\xff"', "can't decode byte 0xff in position 1"),
        (b'"int"', "the schema is no record"),
        (b" " * (1 << 22) + b"1", "it has over 4194304 bytes"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(content, cause, tmp_path):
    if content:
        (tmp_path / "r.avsc").write_bytes(content)
    with pytest.raises(UsageError, match=f"r.avsc: .*{cause}"):
        type_text("r.avsc", tmp_path)


def test_a_gate_reads_no_file(tmp_path):
    (tmp_path / "r.avsc").write_text(json.dumps(record(n="int")))
    with pytest.raises(UsageError):
        Gate(str(tmp_path / "r.avsc"))
