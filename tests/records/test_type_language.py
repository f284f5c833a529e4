"""Types and keys as people write them."""

import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.spills import native

from spill import Gate, UsageError


@pytest.mark.parametrize(
    ("written", "standard"),
    [
        (" TUPLE < Long ,\n string > ", "tuple<long,string>"),
        ("Tuple3<Integer, Character, Boolean>", "tuple<int,char,boolean>"),
        ("org.apache.flink.api.java.tuple.Tuple2<java.lang.Long, byte[]>", "tuple<long,bytes>"),
        ("Map<String, List<Double>>", "map<string,list<double>>"),
        ("tuple<long[], Long[], String[], int[][]>", "tuple<long[],array<long>,string[],array<int[]>>"),
        ("tuple<byte[][], Byte[]>", "tuple<array<bytes>,array<byte>>"),
        ("pojo<url: String, id: long, Zone: int>", "pojo<Zone:int,id:long,url:string>"),
        ("ROW<id BIGINT, name VARCHAR>", "row<id:long,name:string>"),
        ("sql<`user` VARCHAR(20) NOT NULL, n INTEGER>", "sql<user:string,n:int>"),
        ("sql<DOUBLE PRECISION, CHAR(3), VARBINARY(8), long>", "sql<double,string,bytes,bigint>"),
        ("sql<DECIMAL, NUMERIC(5), DEC(38, 18)>", "sql<decimal(10,0),decimal(5,0),decimal(38,18)>"),
        ("sql<TIMESTAMP, TIME(3), TIMESTAMP(0) WITHOUT TIME ZONE>", "sql<timestamp(6),time,timestamp(0)>"),
        ("sql<TIMESTAMP(3) WITH LOCAL TIME ZONE NOT NULL>", "sql<timestamp_ltz(3)>"),
        ("sql<date DATE, time ROW<a INT NOT NULL> NOT NULL>", "sql<date:date,time:row<a:int>>"),
    ],
)
def test_java_and_sql_spellings_are_understood(written, standard):
    assert Gate(written).type == Gate(standard).type == standard


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("", "expected a type, found the end"),
        ("tuple<long,strng>", "near character 12: 'strng' is no type; did you mean 'string'?"),
        ("tuple<long", "expected '>', found the end"),
        ("tuple<>", "expected a type, found '>'"),
        ("tuple", "expected '<'"),
        ("long,string", "',' follows the end"),
        ("Tuple3<long,long>", "takes 3 types, not 2"),
        ("map<long>", "takes 2 types, not 1"),
        ("pojo<long>", "needs a name of its own"),
        ("pojo<a:long,a:int>", "needs a name of its own"),
        ("row<a:long,int>", "needs a name of its own"),
        ("tuple<decimal>", "for use inside sql<...>"),
        ("sql<list<int>>", "write 'any' for that column"),
        ("sql<decimal(39,0)>", "precision from 1 to 38"),
        ("sql<decimal(2,3)>", "a scale of at most that"),
        ("sql<timestamp(10)>", "precision from 0 to 9"),
        ("sql<int(4)>", "does not take those parameters"),
        ("tuple<rest,long>", "nothing can be read after 'rest'"),
        ("list<rest>", "cannot stand inside a list"),
        (int, "a type is text"),
    ],
)
def test_a_bad_type_is_refused_with_the_reason(written, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        Gate(written)


@pytest.mark.parametrize("nest", [lambda n: "list<" * n + "long" + ">" * n, lambda n: "long" + "[]" * n])
def test_a_type_nests_32_deep_and_no_deeper(nest):
    assert Gate(nest(32)).encode([]) == bytes.fromhex("00000005 01 00000000")
    for depth in (33, 5000):
        with pytest.raises(UsageError, match="deeper than 32"):
            Gate(nest(depth))


WORDS = "tuple row pojo sql list map long string decimal timestamp rest any byte a `b` 3 . < > ( ) [ ] , : not null ²"


@given(st.lists(st.sampled_from(["", "tuple<", "sql<", "long>", *WORDS.split()]), max_size=8).map(" ".join))
def test_any_text_is_a_type_or_a_usage_error(text):
    try:
        gate = Gate(text)
    except UsageError as error:
        assert "near character" in str(error)
    else:
        assert Gate(gate.type) == gate


@given(strategies.gates())
def test_a_gate_survives_being_stored_as_text_and_being_pickled(twin_gate):
    gate = native(twin_gate)
    assert gate.type == str(twin_gate.type)
    assert Gate(gate.type, gate.key, key_as=gate.key_as) == gate == pickle.loads(pickle.dumps(gate))


@pytest.mark.parametrize(
    ("type_", "key", "standard"),
    [
        ("long", 0, "*"),
        ("tuple<long,string>", "f1", "1"),
        ("tuple<long,string,int>", " 2, 1 ", "2,1"),
        ("tuple<long,string,int>", "[2, 1]", "2,1"),
        ("tuple<long,string,int>", (2, "1"), "2,1"),
        ("tuple<tuple<int,long>,string>", "0.1", "0.1"),
        ("pojo<url:string,id:long>", 0, "url"),
        ("pojo<url:string,id:long>", "URL", "url"),
        ("pojo<a:int,A:int>", "a", "a"),
        ("tuple<pojo<user:string>>", "f0.user", "0.user"),
        ("sql<id bigint, name string>", "*", "id,name"),
        ("sql<`user` string, n int>", "`user`", "user"),
    ],
)
def test_keys_are_understood_as_written(type_, key, standard):
    assert Gate(type_, key).key == standard


@pytest.mark.parametrize(
    ("type_", "arguments", "cause"),
    [
        ("tuple<long,long>", {"key": 2}, "its fields are 0 to 1"),
        ("tuple<long,long>", {"key": -1}, "has no field '-1'"),
        ("tuple<long,long>", {"key": 0.1}, "not a float"),
        ("tuple<long,long>", {"key": True}, "an index or a name"),
        ("tuple<long,long>", {"key": []}, "one or more different fields"),
        ("tuple<long,long>", {"key": "1,1"}, "one or more different fields"),
        ("tuple<long,long>", {"key": "0.0"}, "it has no fields"),
        ("pojo<id:long,url:string>", {"key": "user"}, "its fields are id, url"),
        ("pojo<id:long>", {"key": "*"}, "the job's own hashCode"),
        ("tuple<enum>", {"key": 0}, "by identity"),
        ("tuple<list<int>>", {"key": 0}, "use a key function"),
        ("tuple<int,sql<int>>", {"key": "0,1.0"}, "from one row"),
        ("long", {"key": 0, "key_as": "list"}, '"row" or "tuple"'),
        ("long", {"key_as": "row"}, "needs a key"),
        ("long", {"key": abs}, "go together"),
        ("long", {"key": 0, "key_group": abs}, "instead of a key"),
        ("long", {"key": 0, "partitioner": "rebalance"}, "has no key"),
        ("long", {"partitioner": "rescale"}, "never has data in flight"),
        ("long", {"partitioner": "rebalence"}, "did you mean 'rebalance'"),
        ("long", {"senders": 3}, "(old, new)"),
        ("long", {"senders": (1, 32769)}, "from 1 to 32768"),
    ],
)
def test_a_bad_key_or_edge_is_refused_with_the_reason(type_, arguments, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        Gate(type_, **arguments)


def test_a_key_has_64_fields_and_no_more():
    type_ = f"tuple<{','.join(['int'] * 65)}>"
    assert Gate(type_, list(range(64))).key_group((0,) * 63 + (5, 9)) == Gate("int", 0).key_group(5)
    with pytest.raises(UsageError, match="at most 64"):
        Gate(type_, list(range(65)))


def test_a_key_function_that_would_never_be_awaited_is_refused():
    async def key(value):
        return 0

    for arguments in ({"key": key, "key_type": "int"}, {"key_group": key}):
        with pytest.raises(UsageError, match="never be awaited"):
            Gate("long", **arguments)
