"""What a user would state about the edges of EverydayJobs, KeyJobs, AvroJobs and TableJobs in the harness."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from flink import Flink

from spill import Gate

# (upstream, parallelism): of the capture, and of a restore besides that at the same widths.
WIDTHS = (2, 3), (2, 5)


class Stated(NamedTuple):
    type: str
    key: Any
    key_as: str | None = None

    def gate(self):
        return Gate(self.type, self.key, key_as=self.key_as)


def _avro(name):
    schema = json.loads(Path(__file__).with_name("harness").joinpath(f"{name}.avsc").read_bytes())
    return f"avro<{json.dumps(schema)}>"


_NAMES = "bigdecimal,biginteger,date,sql_date,sql_time,sql_timestamp,local_date,local_time,local_datetime"
_JAVA_NAMES = (
    "Long,BigDecimal,java.math.BigInteger,java.util.Date,java.sql.Date,java.sql.Time,java.sql.Timestamp,"
    "LocalDate,LocalTime,java.time.LocalDateTime"
)
_STATUS = "enum<NEW,PAID,`GELÖSCHT`>"
_INVOICE = (
    "pojo<id:long,total:bigdecimal,serial:biginteger,created:date,due:sql_date,cutoff:sql_time,paid:sql_timestamp,"
    f"seen:instant,status:{_STATUS},parts:array<bigdecimal>>"
)
_PARCEL = (
    "pojo<id:long,to:string,@`EverydayJobs$Gift`<greeting:string,price:bigdecimal>,@`EverydayJobs$Bulk`(0)<pallets:int>,"
    "@`EverydayJobs$Frozen`<pallets:int,celsius:double>,@`EverydayJobs$Letter`(1)<>>"
)
_KEY = "desk:string,number:int,account:long,active:boolean"
_TRADE = (
    f"pojo<id:long,book:pojo<{_KEY},limit:double,fee:bigdecimal>,"
    f"objects:pojo<{_KEY}>,lombok:pojo<{_KEY}>,hand:pojo<{_KEY}>>"
)
_ARRAYS = (
    "sql<ARRAY<BOOLEAN>,ARRAY<TINYINT>,ARRAY<SMALLINT>,ARRAY<INT>,ARRAY<BIGINT NOT NULL>,ARRAY<FLOAT>,ARRAY<DOUBLE>,"
    "ARRAY<STRING>,ARRAY<BYTES>,ARRAY<DECIMAL(18, 2)>,ARRAY<DECIMAL(38, 10)>,ARRAY<DATE>,ARRAY<TIME(3)>,"
    "ARRAY<TIMESTAMP(3)>,ARRAY<TIMESTAMP_LTZ(9)>,BIGINT>"
)
_MIXED = (
    "ROW<`f0` INTERVAL YEAR(4) TO MONTH, `f1` INTERVAL DAY(6) TO SECOND(3), `f2` MAP<VARCHAR(2147483647), INT>, "
    "`f3` MAP<INT, ARRAY<STRING>>, `f4` MULTISET<STRING>, `f5` ARRAY<ARRAY<INT>>, "
    "`f6` ARRAY<ROW<`f0` STRING, `f1` MAP<BIGINT, DOUBLE>>>, `f7` RAW('TypeJobs$Note', '...'), "
    "`f8` ARRAY<INTERVAL DAY(6) TO SECOND(3)>, `f9` ROW<`f0` STRING, `f1` DECIMAL(5, 2)>, `f10` BIGINT>"
)
_COLUMNS = (
    "sql<bigint,string,boolean,tinyint,smallint,int,float,double,bytes,decimal(18,2),decimal(38,10),date,time(3),"
    "timestamp(3),timestamp(9),timestamp_ltz(3),timestamp_ltz(9)>"
)


def _inside(parent, *fields):
    return [f"{parent}.{field}" for field in fields]


# Each is one edge, from the uid `NAME-source` to the uid `NAME`.
EDGES = {
    **{
        f"java-{name.replace('_', '-')}-key": Stated(f"tuple<long,{_NAMES}>", field)
        for field, name in enumerate(_NAMES.split(","), 1)
    },
    "java-null-keys": Stated(f"Tuple10<{_JAVA_NAMES}>", "*"),
    "java-row": Stated(f"row<long,{_NAMES}>", "*"),
    "java-pojo": Stated(_INVOICE, "id"),
    "java-collections": Stated(
        f"tuple<list<local_datetime>,map<local_date,bigdecimal>,array<sql_timestamp>,list<{_STATUS}>,long>", 4
    ),
    "java-either": Stated("tuple<either<string,bigdecimal>,list<either<tuple<int,string>,either<long,long>>>,long>", 2),
    "java-declared-sets": Stated("tuple<java_set<string>,java_set<int>,long>", 2),
    "java-reflected-sets": Stated("pojo<id:long,tags:nullable_set<string>,sizes:nullable_set<int>>", "id"),
    "java-subclasses": Stated(_PARCEL, "to"),
    "java-nested-subclasses": Stated(
        f"pojo<id:long,first:{_PARCEL},load:array<{_PARCEL}>,plate:string>", ["plate", "first.id"]
    ),
    "key-record": Stated(_TRADE, _inside("book", "desk", "number", "account", "active", "limit", "fee"), "record"),
    "key-objects": Stated(_TRADE, _inside("objects", "desk", "number", "account", "active"), "objects"),
    "key-lombok": Stated(_TRADE, _inside("lombok", "number", "active", "account", "desk"), "lombok"),
    "key-by-hand": Stated(_TRADE, _inside("hand", "number", "desk"), "record"),
    "avro-generic": Stated(_avro("payment"), "account"),
    "avro-nested-key": Stated(_avro("payment"), ["merchant.city", "id"]),
    "avro-specific": Stated(_avro("refund"), "account"),
    "avro-in-tuple": Stated(f"tuple<{_avro('refund')},list<{_avro('refund')}>,string>", 2),
    "table-arrays": Stated(_ARRAYS, 15),
    "table-intervals": Stated(_MIXED, ["f0", "f1"]),
    "table-array-keys": Stated(_ARRAYS, [1, 3, 7, 10, 14]),
    "table-map-keys": Stated(_MIXED, ["f2", "f4", "f5", "f6", "f7"]),
    "table-to-objects": Stated(_MIXED, ["f1", "f9"], "objects"),
    "table-to-string": Stated(_COLUMNS, 1, "field"),
    "table-to-tuple": Stated(_COLUMNS, [1, 0], "tuple"),
    "table-to-row": Stated(_COLUMNS, [*range(1, 8), *range(9, 17)], "row"),
}


def edges_of(version):
    """Flink has a serializer for sets from version 2 on."""
    return [name for name in EDGES if not (version.startswith("1.") and name.endswith("-sets"))]


def capture(version, storage):
    """All the edges as one job: its checkpoint, and what Flink delivered from that at each of `WIDTHS`."""
    return Flink(version).capture_and_restore(",".join(edges_of(version)), WIDTHS, storage, "probe.flushes=true")


def job_toml(edges):
    tables = []
    for name, stated in edges.items():
        facts = {"from": f"{name}-source", "to": name, **stated._asdict()}
        lines = (f"{fact} = {json.dumps(value)}\n" for fact, value in facts.items() if value is not None)
        tables.append("[[edge]]\n" + "".join(lines))
    return "\n".join(tables)
