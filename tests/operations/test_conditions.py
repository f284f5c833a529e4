"""Conditions, on gates with a type and on those that the job's code reads."""

import json
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from support.checkpoints import Operator, write_checkpoint
from support.command import ORDER_TYPE, ORDERS, expected_of, spill
from support.job_code import POISON, checkpoint_of, use_job_code
from support.jobs import job_file

from spill import Gate, UsageError, operations
from spill.operations.conditions import condition, typed
from spill.records.elements import watermark
from spill.records.job_code import MapPairs


def typed_checkpoint(folder, type_, values):
    """A record's timestamp is its index."""
    data = Gate(type_).encode_batch(values, timestamps=range(len(values)))
    return write_checkpoint(folder, [Operator("sink", input={(0, 0, 0): bytes(data) + watermark(7)})])


def matching(checkpoint, condition, *flags):
    return [line["timestamp"] for line in spill("cat", checkpoint, "--where", condition, *flags).lines]


@pytest.fixture
def code(monkeypatch):
    return use_job_code(monkeypatch)


# Each is in ascending order.
MOMENTS = [
    "-0001-12-31T00:00:00Z",
    datetime(2024, 5, 1, tzinfo=UTC),
    "2024-05-01T00:00:00.000000001Z",
    datetime(2024, 5, 1, 0, 0, 0, 500000, tzinfo=UTC),
    "+10000-01-01T00:00:00Z",
]
ASCENDING = [
    ("tuple<v:long>", [-(2**63), 9, 10, 2**63 - 2, 2**63 - 1]),
    ("tuple<v:double>", [-1e300, 0.1, 0.30000000000000004, 2.0, 10.0]),
    ("tuple<v:float>", [-3.5, 0.1, 0.3, 10.0]),
    ("tuple<v:string>", ["", "10", "9", "Z", "a", "a b", "ë", "\uff5e", "😀"]),
    ("sql<v:decimal(38,2)>", [Decimal("-1.50"), Decimal("9.99"), Decimal(f"{10**35}.01"), Decimal(f"{10**35}.02")]),
    ("tuple<v:bigdecimal>", [Decimal("-1E+40"), Decimal("9.5"), Decimal("10"), Decimal(f"10.{1:040}")]),
    ("tuple<v:biginteger>", [-(10**30), 9, 10, 10**30, 10**30 + 1]),
    ("tuple<v:instant>", MOMENTS),
    ("tuple<v:local_time>", [time(9), "09:00:00.000000001", time(10, 30)]),
    ("sql<v:timestamp(9)>", ["2024-05-01T00:00:00", "2024-05-01T00:00:00.000000001", "2024-05-01T00:00:00.100"]),
    ("sql<v:date>", ["-0044-03-15", date(999, 1, 1), date(2024, 5, 1), "+12024-01-01"]),
    ("tuple<v:time64(9)>", [time(9), "09:00:00.000000001", time(9, 0, 0, 1), time(23)]),
    ("tuple<v:duration64(9)>", [timedelta(seconds=-2), "PT0.000000001S", timedelta(seconds=9), timedelta(seconds=10)]),
]


def assert_in_order(checkpoint, *flags):
    printed = [line["value"] for line in spill("cat", checkpoint, *flags).lines]
    printed = [value["v"] if isinstance(value, dict) else value[0] for value in printed]
    everyone = list(range(len(printed)))
    for index, value in enumerate(printed):
        found = {sign: matching(checkpoint, f"v{sign}{value}", *flags) for sign in ("<", "<=", "=", "!=", ">=", ">")}
        below, above = everyone[:index], everyone[index + 1 :]
        expected = {"<": below, "<=": [*below, index], "=": [index], "!=": below + above, ">=": [index, *above]}
        assert found == expected | {">": above}, value


@pytest.mark.parametrize(("type_", "values"), ASCENDING)
def test_values_of_a_type_are_in_their_order(type_, values, tmp_path):
    assert_in_order(typed_checkpoint(tmp_path, type_, [(value,) for value in values]), "--type", type_)


@pytest.mark.parametrize("values", [values for type_, values in ASCENDING if "timestamp(9)" not in type_])
def test_values_of_the_jobs_code_are_in_their_order(values, tmp_path, code):
    assert_in_order(checkpoint_of(tmp_path, [{"v": value} for value in values]))


ROW = "sql<n:int,price:decimal(5,2),t:timestamp(3),name:string,ok:boolean,x:double,inner:row<a:int>,data:bytes>"
ROWS = [
    (1, Decimal("1.00"), datetime(2024, 5, 1, 9), "a<b", True, 0.0, (1,), b"a"),
    (2, Decimal("1.01"), datetime(2024, 5, 2, 9), "ann", False, float("nan"), (None,), b"b"),
    (None,) * 8,
]
ON_ROWS = [
    ("n>1.5", [1]),
    ("n<1e30", [0, 1]),
    ("price>1.005", [1]),
    ("price=1.0", [0]),
    ("t<2024-05-02", [0]),
    ("t>2024-05-01 09:00", [1]),
    ("t>=2024-05-01T09:00:00.0000001Z", [1]),
    ("n!=1", [1, 2]),
    ("n=null", [2]),
    ("n!=null", [0, 1]),
    ("inner.a=null", [1, 2]),
    ("inner.a<5", [0]),
    ("x<1", [0]),
    ("x!=NaN", [0, 2]),
    ("name=a<b", [0]),
    ("name!=a<b", [1, 2]),
    ("name != ann", [0, 2]),
    ('name>="ann"', [1]),
    ("NAME=ann", [1]),
    ("ok!=true", [1, 2]),
    ("data=Yg==", [1]),
    ("n,name=2,ann", [1]),
    ('n,name!=[2, "ann"]', [0, 2]),
    ("timestamp>=1", [1, 2]),
    ("@timestamp!=1", [0, 2]),
    ("timestamp<1970-01-01T00:00:00.0015", [0, 1]),
    ("row_kind!=delete", [0, 1, 2]),
]
REFUSED = [
    ("ok<true", "has no order"),
    ("data>YQ==", "has no order"),
    ("inner>[1]", "has no order"),
    ("row_kind>insert", "has no order"),
    ("n<null", "null has no order"),
    ("x<NaN", "NaN has no order"),
    ("n,x<1,2", "compares one field"),
    ("name<>ann", "write !="),
    ("name!='ann'", "without quotes"),
    ("name >= \u201cM\u201d", "without quotes"),
    ("n>abc", "'abc' is no number"),
    ("n!=abc", "number"),
    ("t>yesterday", "'yesterday' is no date"),
    ("t>2024-05-01T09:00:00+02:00", "in UTC"),
    ("nmae!=ann", "name"),
    (">5", "takes FIELD=VALUE"),
    ("name", "takes FIELD=VALUE"),
]


@pytest.fixture(params=["type", "job's code"])
def rows(request, tmp_path, monkeypatch):
    """The checkpoint, and the flags to read it."""
    if request.param == "type":
        return typed_checkpoint(tmp_path, ROW, ROWS), "--type", ROW
    use_job_code(monkeypatch)
    values = [dict(zip(("n", "price", "t", "name", "ok", "x", "inner", "data"), row, strict=True)) for row in ROWS]
    return (checkpoint_of(tmp_path, [row | {"inner": row["inner"] and {"a": row["inner"][0]}} for row in values]),)


@pytest.mark.parametrize(("condition", "expected"), ON_ROWS)
def test_a_condition_matches_these(condition, expected, rows):
    assert matching(rows[0], condition, *rows[1:]) == expected


@pytest.mark.parametrize(("condition", "cause"), REFUSED)
def test_a_condition_that_makes_no_sense_is_refused(condition, cause, rows):
    done = spill("cat", *rows, "--where", condition)
    assert (done.status, cause in done.err, "--where" in done.err) == (2, True, True), done.err


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("a<b=1", [0]), ("a>=2", [0]), ("a!=3", [0]), ("`a`>=2", [1]), ("`a<b`>1", [1]), ("`x=y`!=5", [1]), ("a>1", [1])],
)
def test_a_field_with_a_sign_in_its_name_still_needs_no_backticks_before_equals(condition, expected, tmp_path):
    type_ = "tuple<`a<b`:int,`a>`:int,`a!`:int,a:int,`x=y`:int>"
    checkpoint = typed_checkpoint(tmp_path, type_, [(1, 2, 3, 1, 5), (9, 9, 9, 3, 9)])
    assert matching(checkpoint, condition, "--type", type_) == expected


def test_cat_prints_what_a_repair_would_drop():
    conditions = ["0<900", "1=zoë7", "2>=9000"]
    printed = spill("cat", ORDERS, "--type", ORDER_TYPE, "--raw", *(f"--where={each}" for each in conditions))
    dropped = spill("repair", ORDERS, "--type", ORDER_TYPE, "--dry-run", *(f"--drop={each}" for each in conditions))
    assert printed.lines == dropped.lines
    values = [line["value"] for line in expected_of("orders")]
    wanted = [value for value in values if value[0] < 900 or value[1] == "zoë7" or value[2] >= 9000]
    assert sorted(line["value"] for line in printed.lines) == sorted(wanted) != []


def test_a_chosen_line_is_the_one_that_cat_prints_anyway():
    for flags in [(), ("--type", ORDER_TYPE), ("--type", ORDER_TYPE, "--contains", "zoë", "--channel", 1, "--raw")]:
        assert spill("cat", ORDERS, *flags, "--where", "timestamp>0") == spill("cat", ORDERS, *flags)


def test_control_elements_never_match(tmp_path):
    assert matching(typed_checkpoint(tmp_path, "long", [1]), "timestamp<9", "--all") == [0]


def test_no_match_is_a_warning():
    done = spill("cat", ORDERS, "--type", ORDER_TYPE, "--where", "0<-5")
    assert done == (0, "", "warning: no record matches --where '0<-5'\n")


def test_the_library_takes_one_condition_or_several():
    def count(where):
        return b"".join(operations.cat(ORDERS, gates=Gate(ORDER_TYPE), where=where)).count(b"\n")

    assert (count("0=1234"), count(["0=1234", "0=827"]), count([])) == (1, 2, 2216)
    for where in (5, [5], lambda record: True):
        with pytest.raises(UsageError, match="`where=` takes"):
            count(where)


def test_the_matches_before_a_misfit_are_printed(tmp_path):
    data = bytes(Gate("long").encode_batch([1, 2])) + bytes(Gate("int").encode_batch([3]))
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})])
    done = spill("cat", checkpoint, "--type", "long", "--where", "*>1")
    assert (done.status, json.loads(done.out)["value"]) == (1, 2)
    assert "offset 26 of the channel" in done.err


def test_a_gate_that_lacks_the_field_is_passed_over_with_a_warning(tmp_path, code):
    checkpoint = checkpoint_of(tmp_path, [{"user": "ann"}], [{"id": 1}], [12345678])
    job = job_file(tmp_path, {"to": "sink", "gate": 2, "type": "tuple<id:long>", "partitioner": "rebalance"})
    done = spill("cat", checkpoint, "--job", job, "--where", "user!=bob")
    assert [line["value"] for line in done.lines] == [{"user": "ann"}]
    assert "gate 1 of sink is not searched: --where 'user!=bob': no record has the field 'user'" in done.err
    assert "gate 2 of sink is not searched" in done.err


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        ("custmer", "did you mean customer"),
        ("city", "did you mean customer.city?"),
        ("customer.cty", "did you mean customer.city"),
        ("zzz", "they have customer, customer.city, id"),
    ],
)
def test_a_field_that_no_record_has_is_an_error_with_the_near_names(field, advice, tmp_path, code):
    done = spill("cat", checkpoint_of(tmp_path, [{"id": 1, "customer": {"city": "Oslo"}}]), "--where", f"{field}!=1")
    assert (done.status, done.out) == (2, "")
    assert f"no record has the field '{field}': {advice}" in done.err


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("greeting!=hi", [2]),
        ("greeting=null", [2]),
        ("@class=Gift", [1, 2]),
        ("pair.f1=b", [0]),
        ("pair.0>0", [0]),
        ('pair=[1, "b"]', [0]),
        ('tags=[["k", 1.50]]', [0]),
        ('*={"@class": "Gift", "greeting": "hi"}', [1]),
        ("row_kind=-D", [2]),
    ],
)
def test_the_jobs_values_need_not_be_alike(condition, expected, tmp_path, code):
    values = [
        {"pair": (1, "b"), "tags": MapPairs([("k", Decimal("1.50"))])},
        {"@class": "Gift", "greeting": "hi"},
        {"@class": "Gift", "greeting": None, "@row_kind": "delete"},
    ]
    assert matching(checkpoint_of(tmp_path, values), condition) == expected


def test_records_that_could_not_be_tried_are_counted(tmp_path, code):
    done = spill("cat", checkpoint_of(tmp_path, [{"v": 5}, POISON, {"v": "b"}]), "--where", "v>a")
    assert [line["timestamp"] for line in done.lines] == [2]
    assert "threw on 1 record, first at " in done.err
    assert "could not be tried on 1 of the records: 'a' is no number" in done.err


def test_a_field_named_timestamp_must_be_told_from_the_records_own(tmp_path, code):
    checkpoint = checkpoint_of(tmp_path, [{"timestamp": 1}, {"timestamp": 0}])
    assert (matching(checkpoint, "`timestamp`=1"), matching(checkpoint, "@timestamp=1")) == ([0], [1])
    assert "write it in backticks" in spill("cat", checkpoint, "--where", "timestamp=1").err


def avro(**fields):
    return {"type": "record", "name": "_".join(fields), "fields": [{"name": n, "type": t} for n, t in fields.items()]}


SUBCLASSES = "pojo<id:long,@Gift<note:string,to:pojo<city:string>>,@Bulk(0)<note:int>>"
OF_SUBCLASSES = [
    {"id": 0},
    {"@class": "Gift", "id": 1, "note": "7", "to": {"city": "Oslo"}},
    {"@class": "Bulk", "id": 2, "note": 10},
    {"@class": "Gift", "id": 3, "note": None, "to": None},
]
ORDER_SCHEMA = avro(
    to=["null", avro(city="string")],
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    any=["null", "long", "string", avro(iban="string")],
)
AVRO = f"avro<{json.dumps(ORDER_SCHEMA)}>"
OF_AVRO = [
    {"to": None, "state": "NEW", "any": 10},
    {"to": {"city": "Oslo"}, "state": "PAID", "any": "ten"},
    {"to": {"city": "Rome"}, "state": "PAID", "any": {"iban": "NO93"}},
    {"to": None, "state": "NEW", "any": None},
]
EITHER, OF_EITHER = "either<long,tuple<a:string>>", [{"left": 1}, {"right": ("x",)}, {"left": 2}]
INTERVALS = "sql<v:interval day to second>", [(timedelta(seconds=9),), (timedelta(seconds=10),)]
NAMED = "tuple<a:int,b:list<row<c:int>>>", [(1, [(2,)]), (1, [(3,)])]


@pytest.mark.parametrize(
    ("type_", "values", "condition", "expected"),
    [
        (SUBCLASSES, OF_SUBCLASSES, "id>0", [1, 2, 3]),
        (SUBCLASSES, OF_SUBCLASSES, "@class=Gift", [1, 3]),
        (SUBCLASSES, OF_SUBCLASSES, "@class=null", [0]),
        (SUBCLASSES, OF_SUBCLASSES, "note>5", [1, 2]),
        (SUBCLASSES, OF_SUBCLASSES, "note!=7", [2, 3]),
        (SUBCLASSES, OF_SUBCLASSES, "note=null", [3]),
        (SUBCLASSES, OF_SUBCLASSES, "id,to.city=1,Oslo", [1]),
        (SUBCLASSES, OF_SUBCLASSES, '*={"id": 2}', []),
        (SUBCLASSES, OF_SUBCLASSES, '*={"@class": "Bulk", "id": 2, "note": 10}', [2]),
        (AVRO, OF_AVRO, "to.city>P", [2]),
        (AVRO, OF_AVRO, "to.city=null", [0, 3]),
        (AVRO, OF_AVRO, "state!=NEW", [1, 2]),
        (AVRO, OF_AVRO, "any=ten", [1]),
        (AVRO, OF_AVRO, "any=10", [0]),
        (AVRO, OF_AVRO, "any<11", [0]),
        (AVRO, OF_AVRO, "any.iban=NO93", [2]),
        (AVRO, OF_AVRO, 'any={"iban": "NO93"}', [2]),
        (EITHER, OF_EITHER, "left!=1", [2]),
        (EITHER, OF_EITHER, "right.a=x", [1]),
        (EITHER, OF_EITHER, '*={"left": 2}', [2]),
        (*INTERVALS, "v>9000", [1]),
        (*INTERVALS, "v<=PT9S", [0]),
        (*NAMED, '*={"a": 1, "b": [{"c": 3}]}', [1]),
    ],
)
def test_fields_are_reached_inside_every_type(type_, values, condition, expected, tmp_path):
    assert matching(typed_checkpoint(tmp_path, type_, values), condition, "--type", type_) == expected


@pytest.mark.parametrize(
    ("type_", "values", "condition", "cause"),
    [
        (SUBCLASSES, OF_SUBCLASSES, "nope=1", "no field 'nope' among id, @class, note, to"),
        (SUBCLASSES, OF_SUBCLASSES, "to.town=1", "no field 'town': its fields are city"),
        (SUBCLASSES, OF_SUBCLASSES, "@class=Gif", "none of Gift, Bulk"),
        (AVRO, OF_AVRO, "state!=LOST", "none of NEW, PAID"),
        (AVRO, OF_AVRO, "state>NEW", "has no order"),
        (EITHER, OF_EITHER, "a=x", "among left, right"),
    ],
)
def test_what_no_variant_has_is_refused(type_, values, condition, cause, tmp_path):
    done = spill("cat", typed_checkpoint(tmp_path, type_, values), "--type", type_, "--where", condition)
    assert (done.status, cause in done.err) == (2, True), done.err


def test_a_subclass_that_the_type_lacks_is_passed_over_with_a_warning(tmp_path):
    done = spill(
        "cat", typed_checkpoint(tmp_path, SUBCLASSES, OF_SUBCLASSES), "--type", "pojo<id:long>", "--where=id<9"
    )
    assert [line["value"] for line in done.lines] == [{"id": 0}]
    assert "3 of the records hold what pojo<id:long> does not describe" in done.err


def test_a_record_is_compared_only_with_the_listed_values_that_it_may_have(tmp_path, monkeypatch):
    checkpoint = typed_checkpoint(tmp_path, "tuple<id:long,user:string>", [(n, f"u{n}") for n in range(600)])
    where = [f"id={n}" for n in range(0, 600, 3)] + [f"user,id=u{n},{n}" for n in range(0, 600, 5)] + ["id>597"]
    compared, same = [], typed._same
    monkeypatch.setattr(typed, "_same", lambda *pair: compared.append(pair) or same(*pair))
    expected = [n for n in range(600) if n % 3 == 0 or n % 5 == 0 or n > 597]
    options = {"gates": Gate("tuple<id:long,user:string>")}
    lines = b"".join(operations.cat(checkpoint, where=where, **options)).splitlines()
    assert [json.loads(line)["timestamp"] for line in lines] == expected
    assert operations.repair(checkpoint, None, drop=where, dry_run=True, **options).dropped_records == len(expected)
    assert len(compared) == 2 * (200 + 2 * 120)


@pytest.mark.parametrize(("value", "expected"), [("NaN", [0]), ("0.0", [1]), ("-0.0", [2]), ("null", [3])])
def test_looking_a_value_up_finds_what_prints_alike(value, expected, tmp_path):
    checkpoint = typed_checkpoint(tmp_path, "row<double>", [(math.nan,), (0.0,), (-0.0,), (None,), (1.0,)])
    assert matching(checkpoint, f"0={value}", "--where", "0=1", "--type", "row<double>") == [*expected, 4]


def test_whole_values_are_looked_up_too(tmp_path, monkeypatch):
    type_ = "tuple<long,map<string,int>,pojo<b:list<double>,a:int>>"
    values = [(n, {"x": n, "y": None}, {"b": [n / 2, math.nan], "a": 1}) for n in range(300)]
    checkpoint = typed_checkpoint(tmp_path, type_, values)
    where = [f'*=[{n},[["x",{n}],["y",null]],{{"a":1,"b":[{n / 2},NaN]}}]' for n in range(0, 300, 3)]
    wholes, same = [], typed._same
    monkeypatch.setattr(
        typed, "_same", lambda *pair: wholes.append(type(pair[0]) is tuple and len(pair[0]) == 3) or same(*pair)
    )
    lines = b"".join(operations.cat(checkpoint, where=where, gates=Gate(type_))).splitlines()
    assert [json.loads(line)["timestamp"] for line in lines] == list(range(0, 300, 3))
    assert sum(wholes) == 100


def test_gates_share_a_test_only_if_their_types_are_stated_alike(tmp_path, monkeypatch):
    gates = [Gate("pojo<b:int,a:int>" if number % 2 else "pojo<a:int,b:int>") for number in range(20)]
    data = {(0, number, 0): gate.encode({"a": 1, "b": 2}) for number, gate in enumerate(gates)}
    checkpoint = write_checkpoint(tmp_path, [Operator("sink", input=data)])
    made, make = [], condition.typed_test
    monkeypatch.setattr(condition, "typed_test", lambda *given: made.append(given) or make(*given))
    lines = b"".join(operations.cat(checkpoint, where="0=2", gates=gates)).splitlines()
    assert [json.loads(line)["gate"] for line in lines] == list(range(1, 20, 2))
    assert operations.repair(checkpoint, None, drop=["0=1"], dry_run=True, gates=gates).dropped_records == 10
    assert len(made) == 2 * 2
