"""Types and keys as people write them."""

import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.spills import native

from spill import Gate, UsageError
from spill.records.types.parser import parse_type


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
        ("Tuple2<java.math.BigDecimal, BigInteger>", "tuple<bigdecimal,biginteger>"),
        ("tuple<java.util.Date, java.sql.Date, java.sql.Time>", "tuple<date,sql_date,sql_time>"),
        ("tuple<java.sql.Timestamp, LocalDate, LocalTime>", "tuple<sql_timestamp,local_date,local_time>"),
        ("Either<Set<LocalDateTime>, NullableSet<Long>>", "either<list<local_datetime>,nullable_set<long>>"),
        ("tuple<enum<NEW, `on hold`, `PAID`>[], enum>", "tuple<array<enum<NEW,`on hold`,PAID>>,enum>"),
        (
            "pojo<id:long, @com.acme.Gift<to:string, a:int>, @`a.B$C`(0), @D<>>",
            "pojo<id:long,@`com.acme.Gift`<a:int,to:string>,@`a.B$C`(0)<>,@D<>>",
        ),
        ("sql<ARRAY<INT NOT NULL>, MAP<STRING, INT>, MULTISET<INT>>", "sql<array<int>,map<string,int>,multiset<int>>"),
        ("sql<INT ARRAY NOT NULL MULTISET, INT NULL, NULL>", "sql<multiset<array<int>>,int,null>"),
        ("sql<int ARRAY<INT>, n NULL, `date` NULL, interval INT>", "sql<int:array<int>,n:null,date:null,interval:int>"),
        ("sql<INTERVAL YEAR(2) TO MONTH, INTERVAL MONTH>", "sql<interval_months,interval_months>"),
        ("sql<INTERVAL DAY(2) TO SECOND(3) NOT NULL, INTERVAL HOUR>", "sql<interval_millis,interval_millis>"),
        ("sql<RAW('a.B', 'AE+/=='), RAW('a.B', '...') NOT NULL, raw>", "sql<raw,raw,raw>"),
        ("sql<LEGACY('RAW', 'ANY<a.B, rO0>'), VARIANT>", "sql<raw,raw>"),
        ("sql<STRUCTURED<'a.B', `n` INT>, *a.B$C<`n` INT>* NOT NULL>", "sql<row<n:int>,row<n:int>>"),
        ("sql<date *a.B<n INT>*, t TIMESTAMP *ROWTIME*>", "sql<date:row<n:int>,t:timestamp(6)>"),
        ("ROW<`a` BIGINT NOT NULL, `t` TIMESTAMP(3) *ROWTIME*>", "sql<a:bigint,t:timestamp(3)>"),
        ("ROW<`t` TIMESTAMP_LTZ(3) NOT NULL *PROCTIME*> NOT NULL", "sql<t:timestamp_ltz(3)>"),
        ("ROW<`sum$0` VARCHAR(2147483647) 'it''s, <so>', `a b` INT '...'>", "sql<sum$0:string,`a b`:int>"),
        ("ROW(a INT, b ROW(c DECIMAL(5, 2)))", "sql<a:int,b:row<c:decimal(5,2)>>"),
        ("ROW<`day` DATE, `n` INT>", "sql<day:date,n:int>"),
        ("row<day:date,n:int>", "row<day:date,n:int>"),
        ("ROW<`a` BIGINT, `b` ARRAY<STRING>>", "row<a:long,b:array<string>>"),
        ("ROW<`a` BIGINT, `at` Instant>", "row<a:long,at:instant>"),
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
        ("either<rest,int>", "cannot stand inside"),
        ("either<int>", "takes 2 types, not 1"),
        ("Timestamp", "java.sql.Timestamp is sql_timestamp"),
        ("enum<>", "expected the name of a constant"),
        ("enum<A,`A`>", "each with a name of its own"),
        ("pojo<a:int,@B<b:int>,c:int>", "subclasses follow all its fields"),
        ("pojo<a:int,@B<a:int>>", "list only the fields that it adds"),
        ("pojo<a:int,@B<b:int,b:int>>", "needs a name of its own"),
        ("pojo<a:int,@B,@B>", "each subclass needs a name of its own"),
        ("pojo<a:int,@B(1),@C(1)>", "and so does each tag"),
        ("pojo<a:int,@B(128)>", "from 0 to 127"),
        ("pojo<b:int,@B<a:rest>>", "nothing can be read after 'rest'"),
        ("tuple<pojo<a:int,@B<b:rest>>,int>", "nothing can be read after 'rest'"),
        ("tuple<int,@B>", "expected a type, found '@'"),
        ("sql<array<any>>", "write 'any' for the whole array"),
        ("sql<INTERVAL YEAR TO SECOND>", "a unit that goes with the first"),
        ("sql<RAW('a.B', 'cut", "expected text in quotes"),
        ("sql<*a.B*>", "does not show its fields"),
        ("ROW<`a` DECIMAL(5, 2), `b` STRNG>", "near character 28: 'STRNG' is no type; did you mean 'string'?"),
        ("ROW<`a` Instant, `b` STRNG>", "near character 22: 'STRNG' is no type"),
        ("payment.avsc", "in job.toml or in a command"),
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


def test_subclasses_cannot_multiply_a_short_text_into_a_huge_plan():
    with pytest.raises(UsageError, match="over 50000 fields"):
        Gate("pojo<a:" * 30 + "int" + ",@A,@B>" * 30)


def test_a_pasted_row_that_is_also_javas_keeps_both_readings():
    row = parse_type("ROW<`a` BIGINT, `b` MAP<STRING, INT>>")
    assert (str(row), str(row.as_sql)) == ("row<a:long,b:map<string,int>>", "sql<a:bigint,b:map<string,int>>")
    assert parse_type("row<a:long>").as_sql is None


WORDS = (
    "tuple row pojo sql list map long string decimal timestamp rest any byte a `b` 3 . < > ( ) [ ] , : not null ² "
    "enum either avro array multiset interval day to raw structured rowtime date * @ ' 'c' { } \"type\""
)
STARTS = ["", "tuple<", "sql<", "ROW<a", "pojo<a:int,", "long>"]


@given(st.lists(st.sampled_from([*STARTS, *WORDS.split()]), max_size=8).map(" ".join))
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
        ("tuple<enum<A>>", {"key": 0}, "by identity"),
        ("tuple<set<int>>", {"key": 0}, "use a key function"),
        ("tuple<either<int,int>>", {"key": "0.0"}, "it has no fields"),
        ("sql<array<int>>", {"key": 0, "key_as": "field"}, "as a Java object, the type array has no hash rule"),
        ("sql<row<raw>>", {"key": 0, "key_as": "row"}, "as a Java object, the type raw has no hash rule"),
        ("sql<int,int>", {"key": "0,1", "key_as": "field"}, "takes a key of one field"),
        ("tuple<pojo<a:int>,int>", {"key": "0,1"}, "the job's own hashCode"),
        ("tuple<pojo<a:int>>", {"key": 0, "key_as": "row"}, "the job's own hashCode"),
        ("tuple<pojo<a:int>>", {"key": 0, "hash": "kafka"}, "takes a key of one field"),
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
