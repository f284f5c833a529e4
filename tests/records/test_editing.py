"""From the JSON that `cat` prints back to a value's bytes."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies, twin
from support.command import CASES, CORPUS, DATA
from support.delivered import lines_of
from support.graphs import JOBS
from test_logical_types import JAVA_SAMPLES, SQL_SAMPLES

from spill import Gate
from spill.operations.reading.lines import LineStyle
from spill.records.editing.editor import Editor
from spill.records.editing.given import parse_json
from spill.records.editing.read_back import require_same
from spill.records.elements import record_of, value_bytes
from spill.records.forms._text import Text
from spill.records.gate import spec_of
from spill.sources.opening import open_source

LONG = "longer than a slot"
# The thorough profile takes every real record.
STEP = 1 if settings().max_examples > 100 else 25


def avro(**fields):
    listed = [{"name": name, "type": type_} for name, type_ in fields.items()]
    return f"avro<{json.dumps({'type': 'record', 'name': 'R', 'fields': listed})}>"


def printed_value(spec, element, *, named=False):
    LineStyle(named=named).stream(out := Text(), spec, b'{"": 0').feed(element)
    return parse_json(out.take().decode())["value"]


def edited(type_, text, old=b""):
    return Editor(spec_of(Gate(type_))).edited(old, parse_json(text))


def value_of(type_, value, **options):
    return value_bytes(Gate(type_).encode(value, **options))


def assert_rebuilt(spec, editor, element, *, named, from_nothing):
    """From nothing, only the row kind is there to be kept."""
    value = value_bytes(element)
    old = value[: 5 if spec.type.startswith("sql") else 1] if spec.has_row_kind else b""
    assert editor.edited(old if from_nothing else value, printed_value(spec, element, named=named)) == value


@settings(max_examples=settings().max_examples // 5)
@given(st.data(), strategies.types(depth=2), st.booleans())
def test_what_is_printed_gives_the_same_bytes_whatever_it_replaces(data, type_, named):
    spec = spec_of(Gate(str(type_)))
    element, other = (twin.record(type_, data.draw(strategies.values(type_))) for _ in range(2))
    assert_rebuilt(spec, editor := Editor(spec), element, named=named, from_nothing=False)
    if "any" not in spec.type:
        for old in (b"", value_bytes(other)):
            assert editor.edited(old, printed_value(spec, element, named=named)) == value_bytes(element)


def test_each_type_is_written_from_its_text():
    for type_, value, stored, text, _ in JAVA_SAMPLES:
        if str(value) != "-2.5E+2":  # its text has no scale, which the test below is about
            assert edited(type_, json.dumps(text)).hex() == stored, type_
    for column, value, text in SQL_SAMPLES[:-1]:
        assert edited(f"sql<{column}>", json.dumps([text])) == value_of(f"sql<{column}>", (value,)), column


def test_flinks_own_records_of_the_everyday_types_are_rebuilt():
    for sample in lines_of(DATA / "types" / "2.3.jsonl.gz"):
        editor = Editor(spec := spec_of(Gate(sample["type"])))
        for line in sample["records"][:: min(STEP, 4)]:
            body = bytes.fromhex(line["element"])
            element = len(body).to_bytes(4) + body
            value = editor.edited(value_bytes(element), printed := printed_value(spec, element))
            assert printed_value(spec, record_of(value)) == printed
            # `toDataStream` leaves out the room that SQL's operators keep for a null wide column.
            assert value == value_bytes(element) or sample["type"].startswith("sql<bigint,string")


def described_checkpoints():
    for case in CASES:
        yield CORPUS / case / "job", {"job": CORPUS / case / "job.toml"}
    for case in ("sql-join", "sql-dedup-topn"):
        yield JOBS / case / "job", {"plan": [JOBS / case / "rest-plan.json", JOBS / case / "compiled-plan.json"]}
    schema = (JOBS / "avro-generic" / "payment.avsc").read_text()
    yield JOBS / "avro-generic" / "job", {"gates": Gate(f"avro<{schema}>")}


def test_the_records_of_the_real_checkpoints_are_rebuilt():
    count = 0
    for path, description in described_checkpoints():
        with open_source(path, description) as source:
            for each in source.inputs:
                for gate in filter(lambda gate: gate.typed_spec, each.gates_in_flight):
                    editor = Editor(gate.spec)
                    data = b"".join(
                        b"".join(bundle.payloads()) for bundle in each.channels.of_gate(gate.number).bundles()
                    )
                    for element in [element for element in twin.split(data) if element[4] < 2][::STEP]:
                        count += 1
                        assert_rebuilt(
                            gate.spec, editor, element, named=count % 2, from_nothing="any" not in gate.spec.type
                        )
    assert count > 10_000 // STEP


@pytest.mark.parametrize(
    ("type_", "text", "cause"),
    [
        ("tuple<id:long,n:byte>", "[1, 128]", "field n: 128 is not from -128 to 127"),
        ("tuple<long,int>", "[1, 1.5]", "field 1: 1.5 is no whole number"),
        ("tuple<long,int>", "[true, 1]", "field 0: true is no whole number"),
        ("tuple<long,int>", '["1", 1]', 'field 0: "1" is no whole number'),
        ("tuple<long,int>", "[null, 1]", "field 0: it cannot be null"),
        ("tuple<long,int>", "[1]", "the list has 1 items, not 2"),
        ("long", "9" * 5000, "is not from"),
        ("string", "7", "7 is no string"),
        ("boolean", "1", "1 is neither true nor false"),
        ("char", '"🙂"', "is not one char"),
        ("float", "16777217", "a float cannot hold 16777217: the nearest is 16777216.0"),
        ("float", "1e-50", "a float cannot hold 1e-50"),
        ("float", "1e39", "1e39 is out of the range of a float"),
        ("double", "9007199254740993", "a double cannot hold"),
        ("double", "1e-99999999999999999999", "out of the range of a double"),
        ("bytes", '"AB=="', '"AB==" is no Base64'),
        ("pojo<a:int,b:int>", '{"a": 1}', "field b: it is missing"),
        ("pojo<a:int>", '{"a": 1, "c": 2}', 'there is no field "c": the fields are a'),
        ("pojo<a:int>", '{"a": 1, "a": 2}', 'has the name "a" twice'),
        ("pojo<a:int,@B<b:int>>", '{"@class": "C", "a": 1}', "'C' is none of its subclasses: B"),
        ("pojo<a:list<pojo<b:enum<X>>>>", '{"a": [{"b": "X"}, {"b": "Y"}]}', "field a.1.b: 'Y' is none of its names"),
        ("map<string,int>", '[["k", 1], ["k", 2]]', 'the map has the key "k" twice'),
        ("map<string,int>", '{"k": 1}', "is no map, which is a list of pairs"),
        ("either<int,int>", '{"middle": 1}', 'is none of {"left": VALUE}, {"right": VALUE}'),
        ("sql<d:decimal(4,2)>", '["1.005"]', "field d: it has more digits than the column holds"),
        ("sql<d:decimal(4,2)>", "[100]", "field d: it is out of range"),
        ("sql<t:timestamp(3)>", '["2024-01-01T00:00:00.000001"]', "field t: it has more digits"),
        ("sql<string>", r'["\ud800"]', "field 0: it has half a surrogate pair"),
        ("list<date32>", '["1970-01-01", "+9999999-01-01"]', 'field 1: "+9999999-01-01" is out of range'),
        ("tuple<at:local_date>", '["+9999999999-01-01"]', "field at: it is out of range"),
        ("instant", '"2024-01-01T00:00:00+01:00"', "write the time in UTC"),
        (avro(f={"type": "fixed", "name": "F", "size": 2}), '{"f": "AA=="}', "field f: it has 1 bytes, not 2"),
        (avro(u=["int", "boolean"]), '{"u": "x"}', 'field u: it fits no branch of the union: as int, "x" is no whole'),
        (avro(u=["int", "long"]), '{"u": 1}', 'write one of {"@int": VALUE}, {"@long": VALUE}'),
        ("int", "1 2", "it is no JSON: Extra data"),
        ("int", "[" * 100_000, "it nests too deeply"),
        ("string", '"\udcff"', "it is not all UTF-8"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_value_that_does_not_fit_is_refused_with_its_field(type_, text, cause):
    with pytest.raises(ValueError) as raised:
        edited(type_, text)
    assert cause in str(raised.value)


def test_a_real_number_may_be_written_as_any_tool_prints_it():
    for text in ("0.1", "0.10000000000000001", "1.0E-1", "0.1000000000000000055511151231257827"):
        assert edited("double", text) == struct.pack(">d", 0.1)
    assert edited("tuple<double,double,float>", "[-0, 5, NaN]") == struct.pack(">ddf", -0.0, 5, float("nan"))


def test_a_field_that_prints_as_before_keeps_what_json_cannot_say():
    odd_nan, scaled = bytes.fromhex("fff8000000000007"), bytes.fromhex("00000005e7ffffffff")
    assert (
        edited("tuple<byte,double,bigdecimal>", '[2, "NaN", "-250"]', b"\1" + odd_nan + scaled)[1:] == odd_nan + scaled
    )
    no_utf8 = value_of("sql<int,bytes>", (1, b"\xff"))
    assert edited("sql<int,string>", '[2, "\ufffd"]', no_utf8) == value_of("sql<int,bytes>", (2, b"\xff"))


def test_a_union_keeps_its_branch_while_that_fits():
    type_, as_int, as_long = avro(u=["null", "int", "long", "double"]), struct.Struct(">ii"), struct.Struct(">iq")
    assert edited(type_, '{"u": 6}', as_long.pack(2, 5)) == as_long.pack(2, 6)
    assert edited(type_, '{"u": 6}', as_int.pack(1, 5)) == as_int.pack(1, 6)
    assert edited(type_, '{"u": 4294967296}', as_int.pack(1, 5)) == as_long.pack(2, 2**32)
    assert edited(type_, '{"u": {"@long": 5}}', as_int.pack(1, 5)) == as_long.pack(2, 5)
    assert edited(type_, '{"u": 0.5}', bytes(4)) == struct.pack(">id", 3, 0.5)
    items = avro(a={"type": "array", "items": ["int", "long"]})
    old = b"\2" + as_int.pack(0, 1) + as_long.pack(1, 2) + b"\0"
    assert edited(items, '{"a": [2]}', old) == b"\1" + as_long.pack(1, 2) + b"\0"


def test_an_inner_row_keeps_its_kind_and_an_unread_field_its_null():
    def keyed(key, number):
        return b"\0" + value_of("string", key) + value_of("row<int>", (number,), row_kind="delete")

    assert edited("row<string,row<int>>", '["longer", [2]]', keyed("a", 1)) == keyed("longer", 2)
    old, new = (value_of("row<int,int,int>", (number, None, 7), row_kind="update_after") for number in (1, None))
    assert edited("row<int,rest(2)>", '[null, "AAAABw=="]', old) == new


def test_what_cannot_be_kept_is_refused():
    deleted = b"\0\0\0\1" + value_of("row<int>", (1,), row_kind="delete")
    with pytest.raises(ValueError, match="has a kind that JSON cannot say"):
        edited("list<row<int>>", "[[2]]", deleted)
    pointing, inline = (value_of("sql<int,string>", (1, text)) for text in (LONG, "a"))
    with pytest.raises(ValueError, match="columns that are not read would be lost"):
        edited("sql<string,any>", '["longer than before", "EgAAABgAAAA="]', value_of("sql<string,string>", ("a", LONG)))
    assert edited("sql<int,any>", '[2, "EgAAABgAAAA="]', pointing) == value_of("sql<int,string>", (2, LONG))
    assert edited("sql<int,any>", '[2, "YQAAAAAAAIE="]', inline) == value_of("sql<int,string>", (2, "a"))
    with pytest.raises(ValueError, match="field 1: a column that is not read cannot be changed"):
        edited("sql<int,any>", '[2, "EgAAABgAAAA="]', inline)
    with pytest.raises(ValueError, match="row kind is damaged"):
        edited("sql<int>", "[2]", b"\0\0\0\x10\x09")


def test_what_is_read_back_may_differ_only_in_order_and_in_how_a_number_is_written():
    def check(given, plain, named=None):
        require_same(*map(parse_json, (given, plain, named or plain)))

    check('{"set": [2, 1.50], "price": 12.50}', '{"price": "12.50", "set": [1.5, 2.0]}')
    check('{"id": 1}', "[1]", '{"id": 1}')
    for given_, back, cause in [
        ('{"a": [1, 2]}', '{"a": [1, 3]}', "field a.1: 2 would be read back as 3"),
        ('{"a": [1, 1]}', '{"a": [1]}', "field a: its 2 items would be read back as 1"),
        ('{"a": true}', '{"a": 1}', "field a: true would be read back as 1"),
        ("{}", '{"a": null}', "field a: it is missing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            check(given_, back)
