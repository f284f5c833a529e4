"""Which records `--drop`, `--drop-at` and a predicate take out."""

import asyncio
import json
import math

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import CORPUS, ORDERS, spill
from support.jobs import TYPE, connect, job_file, one_edge, printed
from support.repairs import channels_of, one_channel, refused, repaired, sides_of

from spill import Gate, SpillError, UsageError
from spill.operations import repair
from spill.operations.repair import selection

NESTED = "tuple<long,row<string,tuple<int,boolean>>>"
NESTED_VALUES = [(0, ("a", (1, True))), (1, ("a", (2, False))), (2, (None, (1, False))), (3, ("b", None))]
POJO = "pojo<url:string,id:long,timestamp:long>"
POJO_VALUES = [{"url": "/a", "id": 5, "timestamp": 1}, {"url": None, "id": 6, "timestamp": 0}]
TEXTS = ["null", None, "", " a ", "a", "a=b,c", '"', "zoë🙂", "\ud800", "7"]
FLOATS = [0.0, -0.0, 0.5, math.nan, math.inf, -math.inf]


@pytest.mark.parametrize(
    ("type_", "values", "conditions", "going"),
    [
        ("string", TEXTS, ["0=null"], [1]),
        ("string", TEXTS, ['0="null"'], [0]),
        ("string", TEXTS, ["*="], [2]),
        ("string", TEXTS, ["0= a "], [3]),
        ("string", TEXTS, ["0=a", "0=a", '0="a"', "0=7"], [4, 9]),
        ("string", TEXTS, ["0=a=b,c", '0="', "0=zoë🙂", r'0="\ud800"'], [5, 6, 7, 8]),
        ("long", [2**63 - 1, 2**63 - 2, -1], [f"0={2**63 - 1}", "0= -1"], [0, 2]),
        ("double", FLOATS, ["0=NaN", '0="-Infinity"', "0=5e-1"], [2, 3, 5]),
        ("double", FLOATS, ["0=-0.0"], [1]),
        ("float", [0.1, 0.2], ["0=0.1"], [0]),
        ("char", ["a", " "], ["0= "], [1]),
        ("bytes", [b"", b"\xff\0"], ["0=/wA="], [1]),
        (NESTED, NESTED_VALUES, ["f0=2"], [2]),
        (NESTED, NESTED_VALUES, ["1.1.1=FALSE"], [1, 2]),
        (NESTED, NESTED_VALUES, ["1.0=null", "1.1=null"], [2, 3]),
        (NESTED, NESTED_VALUES, ["1.1=[1, true]"], [0]),
        (NESTED, NESTED_VALUES, ["1.1.0,1.0=1,a"], [0]),
        (NESTED, NESTED_VALUES, ["[1.1.0, 1.0]=[1, null]"], [2]),
        (NESTED, NESTED_VALUES, ['*=[3, ["b", null]]'], [3]),
        (NESTED, NESTED_VALUES, ["timestamp=1", "Timestamp=null"], [0, 1]),
        (POJO, POJO_VALUES, ["URL=/a"], [0]),
        (POJO, POJO_VALUES, ["1=6"], [1]),
        (POJO, POJO_VALUES, ["`timestamp`=1"], [0]),
        (POJO, POJO_VALUES, ["@timestamp=1"], [1]),
    ],
)
def test_a_condition_drops_exactly_the_records_that_match(type_, values, conditions, going, tmp_path):
    elements = [twin.record(type_, value, number or None) for number, value in enumerate(values)]
    checkpoint = one_channel(tmp_path / "job", [*elements, twin.watermark(1)])
    dropped = repaired(checkpoint, tmp_path / "out", "--type", type_, *(f"--drop={text}" for text in conditions))
    kept = [element for number, element in enumerate(elements) if number not in going]
    assert channels_of(tmp_path / "out") == {("totals", 0, 0, 0): b"".join([*kept, twin.watermark(1)])}
    lines = spill("cat", "--raw", checkpoint, "--type", type_).lines
    assert dropped == [lines[number] for number in going]


def test_a_decimal_in_a_list_of_values_keeps_all_its_digits(tmp_path):
    gate = Gate("sql<int,decimal(38,20)>")
    checkpoint = one_channel(tmp_path / "job", [gate.encode((1, text)) for text in ("0.1", "0.10000000000000000001")])
    dropped = repaired(checkpoint, tmp_path / "out", "--type", gate.type, "--drop", "0,1=[1, 0.10000000000000000001]")
    assert [line["value"] for line in dropped] == [[1, "0.10000000000000000001"]]


@pytest.mark.parametrize("case", ["sql-types", "types-1.20", "types-2.3", "pojo", "pyflink-pickled"])
def test_every_field_of_a_real_record_matches_as_cat_prints_it(case):
    for operator in sorted({line["operator"] for line in spill("cat", CORPUS / case / "job").lines}):
        described = CORPUS / case / "job", "--job", CORPUS / case / "job.toml", "--operator", operator
        lines = spill("cat", *described).lines
        sample = lines[len(lines) // 2]["value"]
        for field in sample if isinstance(sample, dict) else range(len(sample)):
            texts = [json.dumps(line["value"][field]) for line in lines]
            text = next(text for text in texts if text != "null")
            dropped = spill("repair", *described, "--dry-run", "--drop", f"{field}={text}").lines
            assert [x["at"] for x in dropped] == [x["at"] for x, own in zip(lines, texts, strict=True) if own == text]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ([], 2, "say what to repair"),
        (["--drop", "0=1"], 2, "a field needs a type"),
        (["--type", TYPE, "--drop", "1"], 2, "FIELD=VALUE"),
        (["--type", TYPE, "--drop", "2=1"], 2, "has no field '2'"),
        (["--type", TYPE, "--drop", "0=one"], 2, "'one'"),
        (["--type", TYPE, "--drop", "0,1=1"], 2, "2 fields need 2 values"),
        (["--type", TYPE, "--drop", "*=[1]"], 2, "is no tuple"),
        (["--type", TYPE, "--drop", "*=[1, [2]]"], 2, "is no string"),
        (["--type", POJO, "--drop", "timestamp=1"], 2, "@timestamp"),
        (["--type", TYPE, "--drop", "0=1", "--drop", "1=typo"], 1, "no record matches --drop 1=typo;"),
        (["--type", "tuple<long,long>", "--drop", "0=1"], 1, "offset 0 of the channel"),
        (["--drop-at", "7"], 2, "is no address"),
        (["--drop-at", "ffff.0.0.0.0.000000"], 2, "has no operator 'ffff'"),
        (["--drop-at", "8eee.9.0.0.0.000000"], 1, "no record matches --drop-at 8eee.9.0.0.0.000000"),
    ],
)
def test_a_request_that_cannot_be_meant_is_refused(options, status, message, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", one_edge()[:2])
    assert message in refused(status, checkpoint, tmp_path / "out", *options)


def test_an_address_from_another_checkpoint_drops_nothing(tmp_path):
    older = write_checkpoint(tmp_path / "older", one_edge(first=100)[:2])
    checkpoint = write_checkpoint(tmp_path / "job", one_edge()[:2])
    assert "no record matches" in refused(
        1, checkpoint, tmp_path / "out", "--drop-at", spill("cat", older).lines[1]["at"]
    )


def test_an_address_drops_one_of_several_equal_records(tmp_path):
    same, mark = twin.record(TYPE, (1, "a")), twin.watermark(5)
    checkpoint = one_channel(tmp_path / "job", [same, mark, same, same])
    repaired(checkpoint, tmp_path / "out", "--drop-at", spill("cat", checkpoint).lines[1]["at"])
    assert channels_of(tmp_path / "out") == {("totals", 0, 0, 0): same + mark + same}


def test_an_address_reaches_a_record_that_does_not_fit_the_type(tmp_path):
    elements = [twin.record(TYPE, (0, "a")), twin.record("int", 7), twin.record(TYPE, (2, "b")), twin.watermark(1)]
    checkpoint = one_channel(tmp_path / "job", elements)
    address = spill("cat", checkpoint).lines[1]["at"]
    dropped = repaired(checkpoint, tmp_path / "out", "--type", TYPE, "--drop-at", address, "--drop", "1=b")
    assert [line["element"] for line in dropped] == [element[4:].hex() for element in elements[1:3]]
    assert channels_of(tmp_path / "out") == {("totals", 0, 0, 0): elements[0] + elements[3]}


def test_a_condition_searches_each_gate_that_it_suits_and_names_the_others(tmp_path):
    described = CORPUS / "two-inputs" / "job", "--job", CORPUS / "two-inputs" / "job.toml"
    lines = spill("cat", "--raw", *described).lines
    order, payment = (next(line for line in lines if line["gate"] == gate) for gate in (0, 1))
    both = spill("repair", *described, "--dry-run", *(f"--drop=0={line['value'][0]}" for line in (order, payment)))
    assert sorted(both.lines, key=lambda line: line["gate"]) == [order, payment]
    one = spill("repair", *described, "--dry-run", f"--drop=2={order['value'][2]}")
    assert one.lines == [line for line in lines if line["value"][2:] == order["value"][2:]]
    assert "gate 1 of join is not searched" in one.err


def test_a_condition_searches_every_operator_unless_one_is_chosen(tmp_path):
    job, described = CORPUS / "pipeline" / "job", ("--job", CORPUS / "pipeline" / "job.toml")
    lines = [line for line in spill("cat", "--raw", job, *described).lines if line["value"][1] == ""]
    assert {line["operator"] for line in lines} == {"enrich", "totals"}
    assert repaired(job, tmp_path / "all", *described, "--drop", "1=") == lines
    chosen = repaired(job, tmp_path / "one", *described, "--operator", "totals", "--drop", "1=")
    assert chosen == [line for line in lines if line["operator"] == "totals"]
    assert "--operator" in refused(2, job, tmp_path / "out", "--type", "tuple<long,string,double>", "--drop", "1=")


def test_channels_that_are_only_copied_need_no_pairing(tmp_path):
    left, right, join = Operator("left"), Operator("right"), Operator("join")
    connect(left, join)
    connect(right, join, gate=1, first=10)
    checkpoint = write_checkpoint(tmp_path / "job", [left, right, join])
    job = job_file(tmp_path, {"from": "left", "to": "join"}, {"from": "right", "to": "join", "gate": 1})
    received, spanning = (line["at"] for line in spill("cat", checkpoint, "--job", job).lines[:2])

    repaired(checkpoint, tmp_path / "out", "--drop-at", received)
    assert sides_of(tmp_path / "out", "join")[0] == join.input | {(0, 0, 0): join.input[0, 0, 0][26:]}
    assert [sides_of(tmp_path / "out", each.uid)[1] for each in (left, right)] == [left.output, right.output]
    for request in (["--drop-at", spanning], ["--drop", "timestamp=1001"]):
        assert "job.toml" in refused(1, checkpoint, tmp_path / "open", *request)
    assert len(repaired(checkpoint, tmp_path / "stated", "--drop-at", spanning, "--job", job)) == 1


def test_a_search_covers_an_output_that_it_could_not_place(tmp_path):
    source, middle, sink = Operator("source"), Operator("middle"), Operator("sink")
    connect(source, middle)
    connect(middle, sink, cut=0)
    checkpoint = write_checkpoint(tmp_path / "job", [source, middle, sink])
    done = spill("repair", checkpoint, "--dry-run", "--drop", "timestamp=1000")
    assert [line["operator"] for line in done.lines] == ["middle", None]


def test_a_predicate_sees_each_record_once(tmp_path):
    *operators, values = one_edge()
    checkpoint, seen = write_checkpoint(tmp_path / "job", operators, chunk_size=9), []

    def is_odd(record):
        seen.append((record.gate, record.channel, record.timestamp, list(record.value)))
        return record.value[0] % 2

    done = repair(checkpoint, tmp_path / "out", is_odd, gates=Gate(TYPE))
    assert seen == [(*place[1:], 1000 + value[0], value) for place, held in values.items() for value in held]
    assert (done.dropped_records, done.dropped_bytes) == (6, 6 * 26)
    assert printed(tmp_path / "out") == {at: [v for v in held if v[0] % 2 == 0] for at, held in values.items()}


@pytest.mark.parametrize(
    ("predicate", "type_", "error"),
    [
        (lambda record: True, None, UsageError),
        (lambda record: False, "tuple<long,string,double>", SpillError),
        (lambda record: record.value[3], "tuple<long,string,double>", IndexError),
    ],
)
def test_a_predicate_that_cannot_work_leaves_nothing(predicate, type_, error, tmp_path):
    with pytest.raises(error):
        repair(ORDERS, tmp_path / "out", predicate, gates=type_ and Gate(type_))
    assert not list(tmp_path.iterdir())


async def never_awaited(*arguments):
    return False


@pytest.mark.parametrize("callback", [never_awaited, lambda *arguments: never_awaited()])
@pytest.mark.parametrize("name", ["predicate", "on_dropped", "progress"])
def test_a_callback_that_would_never_be_awaited_is_refused(name, callback, tmp_path):
    arguments = {"predicate": lambda record: True, name: callback}
    with pytest.raises(UsageError, match="never be awaited"):
        repair(ORDERS, tmp_path / "out", **arguments, gates=Gate("tuple<long,string,double>"))
    assert not list(tmp_path.iterdir())


def test_a_callback_may_return_a_task_that_already_runs():
    reported = []

    async def report(*arguments):
        reported.append(arguments)

    async def main():
        repair(ORDERS, None, salvage=True, dry_run=True, progress=lambda *sizes: asyncio.create_task(report(*sizes)))
        await asyncio.sleep(0)

    asyncio.run(main())
    assert reported[-1][0] == reported[-1][1] > 0


def test_many_addresses_of_an_output_are_placed_behind_its_input_in_one_pass(tmp_path, monkeypatch):
    records = [Gate("long").encode(number) for number in range(100)]
    source = Operator("source", output={(0, 0, 0): b"".join(records[10:])})
    sinks = [Operator(name, input={(0, 0, 0): b"".join(records[:10])}) for name in ("sink", "other")]
    checkpoint = write_checkpoint(tmp_path / "job", [source, *sinks])
    addresses = [line["at"] for line in spill("cat", checkpoint).lines if ".p0." in line["at"]][::2]
    passes, splitter = [], selection.Splitter
    monkeypatch.setattr(selection, "Splitter", lambda found: passes.append(found) or splitter(found))
    (job := tmp_path / "job.toml").write_text('[[edge]]\nfrom = "source"\nto = "sink"')
    repair(checkpoint, tmp_path / "out", drop_at=addresses, job=job)
    kept = spill("cat", tmp_path / "out", "--job", job, "--operator", "sink").lines
    assert [bytes.fromhex(line["element"]) for line in kept] == [each[4:] for each in records[:10] + records[11::2]]
    assert len(passes) == 1
