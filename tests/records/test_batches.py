"""`encode_batch` and `partition` of Python objects, and what `owner` looks at."""

import pickle
import threading
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import native
from support.twin.lines import ROW_KINDS

from spill import Decoder, Gate, UsageError
from spill.records.gate import spec_of

EVENT = Gate("tuple<user:string,cents:long>", key="user")
TIMES = st.none() | st.integers(-(2**63), 2**63 - 1)


def values_in(gate, buffer):
    return [record.value for record in Decoder([gate]).feed((0, 0), buffer)]


@given(strategies.types(), st.data())
def test_a_batch_has_the_twins_bytes(type_, data):
    rows = data.draw(st.lists(st.tuples(strategies.values(type_), TIMES), max_size=3))
    kind = data.draw(st.integers(0, 3 if type_.name in ("row", "sql") else 0))
    values, times = [value for value, _ in rows], [time for _, time in rows]
    encoded = Gate(str(type_)).encode_batch(iter(values), timestamps=times, row_kind=ROW_KINDS[kind])
    assert encoded == b"".join(twin.record(type_, value, time, kind) for value, time in rows)


@given(strategies.gates(), st.integers(1, 7), st.sampled_from([7, 128, 32768]), st.data())
def test_each_record_goes_in_order_to_the_owner_that_the_twin_gives(gate, parallelism, groups, data):
    rows = data.draw(st.lists(st.tuples(strategies.keyed_values(gate.type, gate.key), TIMES), min_size=1, max_size=4))
    rows *= data.draw(st.sampled_from([1, 1, 1, 150]))
    records = b"".join(twin.record(gate.type, *row) for row in rows)
    expected = [share.get((0, 0), b"") for share in twin.route([gate], 1, parallelism, groups, [(0, 0, 0, records)])]
    values, times = zip(*rows, strict=True)
    ours = native(gate)
    assert ours.partition(values, parallelism, groups, timestamps=times) == expected
    for value, timestamp in rows[:4]:
        assert twin.record(gate.type, value, timestamp) in expected[ours.owner(value, parallelism, groups)]


@dataclass(slots=True)
class Payment:
    cents: int
    user: str


@pytest.mark.parametrize("type_", ["tuple", "row", "sql", "pojo"])
@pytest.mark.parametrize(
    "value",
    [
        {"cents": 5, "user": "ann"},
        OrderedDict(cents=5, user="ann"),
        Payment(5, "ann"),
        namedtuple("Turned", "cents user")(5, "ann"),
    ],
)
def test_fields_with_names_match_by_name(type_, value):
    gate = Gate(f"{type_}<user:string,cents:long>", key="user")
    plain = {"user": "ann", "cents": 5} if type_ == "pojo" else ("ann", 5)
    assert values_in(gate, gate.encode(value)) == [plain]
    assert gate.partition([value], 9)[gate.owner(plain, 9)] == gate.encode(plain)
    assert gate.key_group(value, 30000) == gate.key_group(plain, 30000)


def test_other_named_tuples_and_the_fields_of_a_type_without_names_match_by_place():
    assert EVENT.encode(namedtuple("Other", "name amount")("ann", 5)) == EVENT.encode(["ann", 5])
    assert Gate("tuple<long,string>").encode(Payment(5, "ann")) == twin.record("tuple<long,string>", (5, "ann"))


def test_many_classes_of_record_are_not_all_kept():
    classes = [make_dataclass(f"Row{number}", ["cents", "user"]) for number in range(200)]
    assert EVENT.encode_batch(kind(5, "ann") for kind in classes) == EVENT.encode(("ann", 5)) * 200


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (("ann", "5"), "field cents: 'str' object cannot be interpreted as an integer"),
        (("ann", None), "field cents: it cannot be null"),
        (("ann", 2**63), "field cents: it is out of range"),
        ((5, 5), "field user: 5 is no string"),
        ({"user": "ann"}, "it lacks the field cents"),
        (defaultdict(int, user="ann", cent=5), "it lacks the field cents"),
        ({"user": "ann", "cents": 5, "tip": 1}, "the type has no field 'tip'"),
        (make_dataclass("Wide", ["user", "cents", "tip"])("ann", 5, 1), "dict or dataclass of exactly user, cents"),
        (("ann", 5, 1), "is no tuple of 2 fields"),
        (None, "it cannot be null"),
        (namedtuple("Moved", "name user")("a", 5), "it has user in another place"),
    ],
)
@pytest.mark.parametrize("call", [EVENT.encode_batch, lambda records: EVENT.partition(records, 3)])
def test_a_value_that_does_not_fit_is_refused_with_its_row_and_field(call, value, cause):
    with pytest.raises(UsageError, match=f"^row 700, .* does not fit tuple<user:string,cents:long>: .*{cause}"):
        call([("bob", 1)] * 700 + [value])


def test_a_nested_field_is_named_by_its_path():
    gate = Gate("pojo<order:row<id:int,lines:list<tuple<sku:string,count:byte>>>>")
    with pytest.raises(UsageError, match=r"row 0, .* field order\.lines\.0\.count: it is out of range"):
        gate.encode_batch([{"order": (1, [("a", 1), ("b", 128)])}])


@pytest.mark.parametrize("records", ["ab", b"ab", {"user": ["ann"], "cents": [5]}, 5, None])
def test_what_is_no_listing_of_records_is_refused(records):
    with pytest.raises(UsageError, match="records are Arrow data, or an iterable of values"):
        Gate("string").encode_batch(records)


def test_an_error_of_the_iterable_stays_its_own():
    with pytest.raises(ZeroDivisionError):
        EVENT.partition((("ann", 1 // number) for number in (1, 0)), 2)


def test_no_records_give_empty_buffers():
    assert (EVENT.encode_batch([]), EVENT.partition(iter(()), 2, timestamps=[])) == (b"", [b"", b""])


@pytest.mark.parametrize(
    "timestamps", [(7, None), np.ma.array([7, 8], mask=[False, True]), np.array([np.int8(7), None], object)]
)
def test_timestamps_are_any_listing_of_integers(timestamps):
    expected = EVENT.encode(("a", 1), 7) + EVENT.encode(("b", 2))
    assert EVENT.encode_batch([("a", 1), ("b", 2)], timestamps=timestamps) == expected


@pytest.mark.parametrize(
    ("timestamps", "cause"),
    [
        ([1], "has 1 items, and there are more records"),
        (count(), "has more items than the 2 records"),
        ([1, 1.5], "row 1: a timestamp is a 64-bit count"),
        (np.array([1, 2], "datetime64[ns]"), "row 0: a timestamp is a 64-bit count"),
        (5, "has one for each record"),
        ("cents", "only of Arrow data"),
    ],
)
def test_timestamps_that_do_not_fit_are_refused(timestamps, cause):
    with pytest.raises(UsageError, match=cause):
        EVENT.partition([("a", 1), ("b", 2)], 2, timestamps=timestamps)


class Untouchable:
    def __getattr__(self, name):
        raise AssertionError(name)


@pytest.mark.parametrize("type_", ["tuple", "row", "sql", "pojo"])
def test_the_owner_is_found_from_the_key_alone(type_):
    gate = Gate(f"{type_}<a:bytes,inner:row<b:bytes,key:string>,c:bytes>", key="inner.key")
    whole = {"a": b"", "inner": (b"", "ann"), "c": b""}
    broken = {"a": Untouchable(), "inner": (Untouchable(), "ann")}
    assert gate.key_group(broken, 30000) == spec_of(gate).plan.key_group(gate.encode(whole)[5:], 30000)


def test_the_partitioner_decides_where_there_is_no_key():
    def shares(partitioner):
        gate = Gate("long", partitioner=partitioner)
        return [values_in(gate, buffer) for buffer in gate.partition(range(600), 3)]

    everything = list(range(600))
    assert shares("rebalance") == [everything[0::3], everything[1::3], everything[2::3]]
    assert shares("global") == [everything, [], []]
    assert shares("broadcast") == [everything] * 3
    for partitioner, cause in (("forward", "a forward edge"), ("hash", "needs a key")):
        with pytest.raises(UsageError, match=cause):
            shares(partitioner)


@pytest.mark.parametrize(
    "arguments",
    [
        {"key": "user", "hash": "kafka"},
        {"key": "cents", "hash": "identity"},
        {"key": lambda value: value[0].upper(), "key_type": "string", "hash": "kafka"},
        {"key_group": lambda value: len(value[0])},
    ],
)
def test_a_partition_follows_the_gates_hash_and_a_table_of_owners(arguments):
    gate, owners = Gate(EVENT.type, **arguments), [3, 0, 3, 1, 0, 1]
    values = [("é" * (number % 5) + str(number % 7), number % 6) for number in range(700)]
    expected = [[value for value in values if owners[gate.key_group(value, 6)] == subtask] for subtask in range(8)]
    assert [values_in(gate, buffer) for buffer in gate.partition(values, 8, 6, owners=owners)] == expected
    assert {gate.owner(value, 8, 6, owners=dict(enumerate(owners))) for value in expected[3]} == {3}


@pytest.mark.parametrize(
    ("arguments", "value", "cause"),
    [
        ({"key": "user", "hash": "kafka"}, (None, 1), "key is null"),
        ({"key": "cents", "hash": "identity"}, ("a", 128), "from 0 to 127"),
        ({"key": "cents", "hash": "identity"}, ("a", 2**32), "from 0 to 127"),
        ({"key_group": lambda value: value[1]}, ("a", -1), "gave -1"),
    ],
)
def test_a_record_without_a_key_group_is_refused_with_its_row(arguments, value, cause):
    gate = Gate(EVENT.type, **arguments)
    with pytest.raises(UsageError, match=f"^row 300.*{cause}"):
        gate.partition([("a", 1)] * 300 + [value], 2)
    with pytest.raises(UsageError, match=cause):
        gate.owner(value, 2)


def test_records_of_very_different_sizes_all_arrive():
    gate = Gate("tuple<int,bytes>", key=0)
    values = [
        (number, bytes([number % 256]) * (3_000_000 if number % 400 == 0 else number % 70)) for number in range(900)
    ]
    found = [value for buffer in gate.partition(values, 3) for value in values_in(gate, buffer)]
    assert sorted(found) == values == values_in(gate, gate.encode_batch(values))


def test_a_record_past_the_limit_is_refused_before_there_is_memory_for_it():
    with pytest.raises(UsageError, match="the limit is 1073741824"):
        Gate("bytes").encode(np.broadcast_to(np.uint8(0), 1 << 40))


def test_a_list_that_changes_while_it_is_encoded_is_taken_as_it_was():
    class Clearing:
        def __index__(self):
            items.clear()
            return 1

    items = [Clearing(), 2**40, 3]
    assert Gate("list<long>").encode(items) == twin.record("list<long>", [1, 2**40, 3])


@pytest.mark.parametrize(
    ("type_", "value", "text"),
    [
        (
            "tuple<instant>",
            datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
            "2024-10-27T01:30:00",
        ),
        ("sql<timestamp(9)>", datetime(1, 1, 1, 1, tzinfo=timezone(timedelta(minutes=30))), "0001-01-01T00:30:00"),
        ("tuple<timestamp64(0)>", datetime(1900, 3, 1, tzinfo=UTC), "1900-03-01T00:00:00"),
        ("tuple<date32>", date(2000, 2, 29), "2000-02-29"),
        ("sql<time>", time(23, 59, 59, 999000), "23:59:59.999"),
        ("tuple<duration64(9)>", timedelta(-1, 1), "-PT86399S"),
        ("sql<decimal(38,2)>", Decimal("-1.5"), "-1.50"),
        ("sql<decimal(5,2)>", Decimal("1.2300"), "1.23"),
        ("tuple<decimal128(5,2)>", Decimal("1E+2"), "100"),
    ],
)
def test_a_time_or_a_decimal_has_the_bytes_of_its_text(type_, value, text):
    assert Gate(type_).encode((value,)) == Gate(type_).encode((text,))


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("decimal128(5,2)", Decimal("1000")),
        ("decimal128(38,0)", Decimal(10**38)),
        ("decimal128(38,38)", Decimal(10**37)),
        ("decimal128(5,2)", Decimal("0.001")),
        ("timestamp64(0)", datetime(2024, 1, 1, microsecond=1)),
        ("timestamp64(9)", datetime(2300, 1, 1)),
        ("date32", datetime(2024, 1, 1)),
        ("time64", time(1, tzinfo=UTC)),
        ("time64", "24:00:00"),
        ("duration64(9)", timedelta.max),
        ("duration64", 5),
    ],
)
def test_a_time_or_a_decimal_is_never_rounded(type_, value):
    with pytest.raises(UsageError, match="does not fit"):
        Gate(type_).encode(value)


def test_threads_share_a_gate_and_a_used_gate_can_be_pickled():
    values = [Payment(number, str(number)) for number in range(3000)]
    expected, found = EVENT.partition(values, 3), []
    threads = [threading.Thread(target=lambda: found.append(EVENT.partition(iter(values), 3))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [expected] * 4
    assert pickle.loads(pickle.dumps(EVENT)).partition(values, 3) == expected


def test_a_pair_of_a_map_may_be_a_dict_of_its_key_and_value():
    assert Gate("map<string,string>").encode([{"value": "b", "key": "a"}]) == twin.record(
        "map<string,string>", {"a": "b"}
    )


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("map<string,string>", ["ab"]),
        ("map<string,string>", [{"a": "b", "c": "d"}]),
        ("map<string,string>", [{"a", "b"}]),
        ("bytes", np.str_("ab")),
        *[("bytes", each) for each in (np.ma.masked, np.float64("nan"), np.int64(3), np.True_, np.datetime64(5, "ns"))],
        *[("double", each) for each in (np.ma.masked, np.complex128(1j), np.datetime64(5, "ns"), np.str_("1"))],
        ("sql<float>", (np.timedelta64(5, "ns"),)),
        ("long", np.timedelta64(5, "ns")),
        ("bytes", np.array([b"a"], object)),
        ("array<boolean>", np.ma.array([True, True], mask=[False, True])),
    ],
)
def test_what_only_looks_like_a_value_is_refused(type_, value):
    with pytest.raises(UsageError, match="does not fit"):
        Gate(type_).encode(value)


def test_numpys_numbers_and_bytes_are_taken():
    gate = Gate("tuple<double,double,bytes,bytes,bytes>")
    given = np.float32(1.5), np.int8(2), np.bytes_(b"a"), np.void(b"b"), np.array([99], "u1")
    assert gate.encode(given) == gate.encode((1.5, 2.0, b"a", b"b", b"c"))


def test_an_error_of_a_key_function_is_its_own_and_tells_the_row():
    gate = Gate(EVENT.type, key=lambda value: 1 // value[1], key_type="long")
    with pytest.raises(ZeroDivisionError, match="the value of row 1,"):
        gate.partition([("a", 1), ("a", 0)], 2)


@pytest.mark.parametrize("owners", [[2, 2], [-1, -1], [0.0, 0.0], [0], {0: 0, 2: 0}])
def test_a_bad_table_is_refused_for_one_record_and_for_a_batch(owners):
    for call, records in ((EVENT.owner, ("a", 1)), (EVENT.partition, [("a", 1)])):
        with pytest.raises(UsageError, match="`owners=`"):
            call(records, 2, 2, owners=owners)
