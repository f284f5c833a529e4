"""Records for the edges of `harness/Buffers.java`, and what Flink must read them as. Nothing here decodes."""

import base64
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from spill import Gate

COUNT = 120
KINDS = ("insert", "update_before", "update_after", "delete")


class Read(NamedTuple):
    """A value that Flink holds, or `Plain.java` prints, in another form than the one given."""

    given: Any
    printed: Any


def given(sample):
    if isinstance(sample, Read):
        return sample.given
    if isinstance(sample, dict):
        return {name: given(each) for name, each in sample.items()}
    return type(sample)(map(given, sample)) if isinstance(sample, list | tuple) else sample


def printed(sample):
    if isinstance(sample, Read):
        return sample.printed
    if isinstance(sample, dict):
        return {name: printed(each) for name, each in sample.items()}
    if isinstance(sample, bytes):
        return base64.b64encode(sample).decode()
    return list(map(printed, sample)) if isinstance(sample, list | tuple) else sample


class Column(NamedTuple):
    type: str
    arrow: pa.DataType
    samples: list

    def or_null(self):
        return self._replace(samples=[*self.samples, None])

    def cycled(self):
        return [self.samples[row % len(self.samples)] for row in range(COUNT)]


class Case(NamedTuple):
    """`wrapper` is `tuple`, `row`, `pojo` or `sql`, `frame` for what `from_arrow` picks, or None for one bare value."""

    wrapper: str | None
    columns: dict[str, Column]
    key: Any

    def gate(self):
        if self.wrapper == "frame":
            return Gate.from_arrow(self.table().schema, self.key)
        if self.wrapper is None:
            return Gate(self.columns["value"].type, self.key)
        fields = ",".join(f"{name}:{column.type}" for name, column in self.columns.items())
        return Gate(f"{self.wrapper}<{fields}>", self.key)

    def samples(self):
        rows = zip(*(column.cycled() for column in self.columns.values()), strict=True)
        if self.wrapper == "pojo":
            return [dict(zip(self.columns, row, strict=True)) for row in rows]
        return [row if self.wrapper else row[0] for row in rows]

    def table(self):
        return pa.table({name: pa.array(given(each.cycled()), each.arrow) for name, each in self.columns.items()})

    def kinds(self):
        """In runs, since objects have one kind for a whole batch."""
        kinds = KINDS if self.wrapper in ("row", "sql", "frame") else KINDS[:1]
        return [kind for kind in kinds for _ in range(COUNT // len(kinds))]


def decimals(*texts):
    return [Read(Decimal(text), text) for text in texts]


def halves(text, high, low):
    return Read(Decimal(text), [high, low])


def mapping(*pairs):
    """The pairs are in the order in which a Java `HashMap` gives them."""
    return Read(dict(pairs), printed(pairs))


TIMESTAMPS = [(None, 0, -1, 1_700_000_000_000 + row, 2**63 - 1, None, row)[row % 7] for row in range(COUNT)]

# A length takes another byte from 127 and 16383 characters on, and a character from U+0080 and U+4000 on.
_TEXTS = ["", "ada", "seven77", "eight888", "zoë", "李雷", "🙂", "a🙂é\0", "\x7f\x80\u3fff\u4000\uffff"]
_TEXTS += ["x" * 126, "x" * 127, "y" * 16382, "y" * 16383, "Łódź🙂" * 3000, *(f"user-{n}" for n in range(27))]
_ODD_REALS = [-0.0, Read(math.nan, "NaN"), Read(math.inf, "Infinity"), Read(-math.inf, "-Infinity")]
_LEAP = datetime(2024, 2, 29, 12, 30, 0, 250_000)
_BEFORE_1970 = datetime(1969, 12, 31, 23, 59, 59, 999_999)

LONG = Column("long", pa.int64(), [-(2**63), 2**63 - 1, -1, *(n * 3**33 // 7 - n for n in range(COUNT - 3))])
STRING = Column("string", pa.string(), _TEXTS)
BOOLEAN = Column("boolean", pa.bool_(), [True, False])
BYTE = Column("byte", pa.int8(), [-128, 127, 0])
SHORT = Column("short", pa.int16(), [-(2**15), 2**15 - 1, 258])
INT = Column("int", pa.int32(), [-(2**31), 2**31 - 1, 0, 16_909_060])
FLOAT = Column("float", pa.float32(), [0.1, -1.5, *_ODD_REALS])
DOUBLE = Column("double", pa.float64(), [0.1, 5e-324, 1.7976931348623157e308, *_ODD_REALS])
BYTES = Column("bytes", pa.binary(), [b"", b"\x80", b"7 bytes", b"8 bytes\xff", bytes(range(256))])
ENUM = Column("enum", pa.int32(), [0, 1, 2])
INSTANT = Column(
    "instant",
    pa.timestamp("us", "UTC"),
    [
        Read(_LEAP.replace(tzinfo=UTC), "2024-02-29T12:30:00.250Z"),
        Read(_BEFORE_1970.replace(tzinfo=UTC), "1969-12-31T23:59:59.999999Z"),
        Read(datetime(1, 1, 1, tzinfo=UTC), "0001-01-01T00:00:00Z"),
    ],
)
ADDRESS = Column(
    "pojo<zip:int,city:string>",
    pa.struct({"zip": pa.int32(), "city": pa.string()}),
    [{"zip": 90, "city": "Łódź"}, {"zip": None, "city": None}, None],
)
PLACE = Column(
    "row<city:string,zip:int>",
    pa.struct({"city": pa.string(), "zip": pa.int32()}),
    [("Oslo", 150), (None, -1), ("李", None), (None, None), None],
)
INTS = Column("int[]", pa.list_(pa.int32()), [[], [-1, 2**31 - 1], list(range(300))])
STRINGS = Column("list<string>", pa.list_(pa.string()), [[], ["new"], ["", None, "zoë🙂"]])
COUNTS = Column(
    "map<string,long>",
    pa.map_(pa.string(), pa.int64()),
    [mapping(), mapping(("a", -1), ("b", None)), mapping(("é", 7))],
)

_SCALARS = {
    "id": LONG,
    "user": STRING,
    "flag": BOOLEAN,
    "i8": BYTE,
    "i16": SHORT,
    "i32": INT,
    "f32": FLOAT,
    "f64": DOUBLE,
    "initial": Column("char", pa.string(), ["a", "Ł", "雷", "\0", "\uffff"]),
    "digest": BYTES,
    "tier": ENUM,
    "at": INSTANT.or_null(),
    "pair": Column("tuple<n:int,s:string>", pa.struct({"n": pa.int32(), "s": pa.string()}), [(1, "é"), (-1, None)]),
}
# With its kind, the mask of nine fields takes two bytes.
_ROW = {
    "id": LONG,
    "user": STRING.or_null(),
    "flag": BOOLEAN.or_null(),
    "i32": INT.or_null(),
    "f64": DOUBLE.or_null(),
    "digest": BYTES.or_null(),
    "at": INSTANT.or_null(),
    "place": PLACE,
    "tags": STRINGS.or_null(),
}
_POJO = {
    "user": STRING,
    "id": LONG,
    "tier": ENUM.or_null(),
    "home": ADDRESS,
    "score": DOUBLE.or_null(),
    "codes": INTS.or_null(),
}
_COLLECTIONS = {
    "id": LONG,
    "tags": STRINGS,
    "codes": INTS,
    "names": STRINGS._replace(type="String[]"),
    "boxed": Column("Integer[]", pa.list_(pa.int32()), [[], [None, 5]]),
    "visited": Column(f"array<{ADDRESS.type}>", pa.list_(ADDRESS.arrow), [ADDRESS.samples, []]),
    "grid": Column("double[][]", pa.list_(pa.list_(pa.float64())), [[], [DOUBLE.samples, None, []]]),
    "counts": COUNTS,
    "groups": Column(
        "map<int,list<int>>", pa.map_(pa.int32(), pa.list_(pa.int32())), [mapping((0, [3, 4]), (1, None), (2, []))]
    ),
}
_REFLECTED = {
    "id": LONG,
    "scores": Column("nullable_list<int>", pa.list_(pa.int32()), [None, [], [1, None, -1]]),
    "counts": COUNTS._replace(type="nullable_map<string,long>").or_null(),
}
_SQL = {
    "id": LONG._replace(type="bigint"),
    "user": STRING,
    "flag": BOOLEAN,
    "i8": BYTE._replace(type="tinyint"),
    "i16": SHORT._replace(type="smallint"),
    "i32": INT,
    "f32": FLOAT,
    "f64": DOUBLE,
    "digest": BYTES,
    "narrow": Column("decimal(18,2)", pa.decimal128(18, 2), decimals("12.50", "-0.01", "9999999999999999.99")),
    "wide": Column(
        "decimal(38,10)",
        pa.decimal128(38, 10),
        decimals(
            "0.0000000000", "0.0000000128", "-0.0000000128", "-0.0000000129", f"-{'9' * 28}.{'9' * 10}", "1.0000000001"
        ),
    ),
    "born": Column("date", pa.date32(), [Read(date(2024, 2, 29), "2024-02-29"), Read(date(1, 1, 1), "0001-01-01")]),
    "clock": Column("time", pa.time32("ms"), [Read(time(0), "00:00:00"), Read(_LEAP.time(), "12:30:00.250")]),
    "coarse": Column(
        "timestamp(3)",
        pa.timestamp("ms"),
        [Read(_LEAP, "2024-02-29T12:30:00.250"), Read(datetime(1906, 1, 1), "1906-01-01T00:00:00")],
    ),
    "fine": Column(
        "timestamp(6)",
        pa.timestamp("us"),
        [Read(_LEAP, "2024-02-29T12:30:00.250"), Read(_BEFORE_1970, "1969-12-31T23:59:59.999999")],
    ),
    "zoned": INSTANT._replace(type="timestamp_ltz(6)"),
    "nested": Column(
        "row<city:string,zip:int,area:decimal(20,0)>",
        pa.struct({"city": pa.string(), "zip": pa.int32(), "area": pa.decimal128(20, 0)}),
        [("a town of a long name", 1, *decimals("-" + "9" * 20)), (None, None, None), ("é", None, *decimals("255"))],
    ),
}
_SQL |= {name: column.or_null() for name, column in _SQL.items() if name != "id"}
# Here each type is the one that `from_arrow` must pick.
_FRAME = {
    "user": STRING._replace(arrow=pa.large_string()),
    "u8": Column("short", pa.uint8(), [0, 255]),
    "u32": Column("long", pa.uint32(), [1, 2**32 - 1, 2**31]),
    "f32": FLOAT,
    "digest": BYTES,
    "born": Column("date32", pa.date32(), [Read(date(2024, 2, 29), 19_782), Read(date(1969, 12, 31), -1)]),
    "coarse": Column("timestamp64(3)", pa.timestamp("ms"), [Read(_LEAP, 1_709_209_800_250)]),
    "fine": Column(
        "timestamp64(9)", pa.timestamp("ns"), [Read(_LEAP, 1_709_209_800_250_000_000), Read(_BEFORE_1970, -1000)]
    ),
    "zoned": Column(
        "timestamp64_ltz(6)",
        pa.timestamp("us", "Europe/Oslo"),
        [Read(datetime.fromisoformat("2024-02-29T13:30:00.250+01:00"), 1_709_209_800_250_000)],
    ),
    "clock": Column(
        "time64(6)",
        pa.time64("us"),
        [Read(time(0), 0), Read(time.max, 86_399_999_999), Read(_LEAP.time(), 45_000_250_000)],
    ),
    "took": Column(
        "duration64(3)", pa.duration("ms"), [Read(timedelta(seconds=90.25), 90_250), Read(timedelta(-1), -86_400_000)]
    ),
    "narrow": Column(
        "decimal128(18,2)",
        pa.decimal128(18, 2),
        [Read(Decimal("12.50"), 1250), Read(Decimal("-9999999999999999.99"), 1 - 10**18)],
    ),
    "wider": Column(
        "decimal128(19,0)", pa.decimal128(19, 0), [halves("5", 0, 5), halves("9223372036854775808", 0, -(2**63))]
    ),
    "widest": Column(
        "decimal128(38,10)",
        pa.decimal128(38, 10),
        [
            halves("-0.0000000001", -1, -1),
            halves("1844674407.3709551618", 1, 2),
            halves("-1844674407.3709551616", -1, 0),
            halves(f"{'9' * 28}.{'9' * 10}", 0x4B3B4CA85A86C47A, 0x098A223FFFFFFFFF),
        ],
    ),
    "tags": STRINGS._replace(type="string[]"),
    "lines": Column(
        "array<row<n:int,price:decimal128(20,1)>>",
        pa.list_(pa.struct({"n": pa.int32(), "price": pa.decimal128(20, 1)})),
        [[], [(1, halves("-2.5", -1, -25)), None, (None, None)]],
    ),
    "counts": COUNTS,
    "place": PLACE,
    "city": Column("string", pa.dictionary(pa.int32(), pa.string()), ["Oslo", "Łódź", "さくら", "", "Oslo", "🙂"]),
}
_FRAME = {"id": LONG} | {name: column.or_null() for name, column in _FRAME.items()}

CASES = {
    "string": Case(None, {"value": STRING}, "*"),
    "long": Case(None, {"value": LONG}, "*"),
    "scalars-by-string": Case("tuple", _SCALARS, "user"),
    "scalars-by-several": Case("tuple", _SCALARS | {"user": STRING.or_null()}, ["at", "f64", "id"]),
    "row-by-long": Case("row", _ROW, "id"),
    "row-by-several": Case("row", _ROW, ["i32", "user", "digest", "place"]),
    "pojo": Case("pojo", _POJO, "user"),
    "collections": Case("tuple", _COLLECTIONS, "id"),
    "reflected": Case("tuple", _REFLECTED, "id"),
    "sql-by-string": Case("sql", _SQL, "user"),
    "sql-by-several": Case("sql", _SQL, ["narrow", "id", "coarse", "digest", "user"]),
    "frame-by-long": Case("frame", _FRAME, "id"),
    "frame-by-counts": Case(
        "frame", _FRAME, ["born", "coarse", "fine", "zoned", "clock", "took", "narrow", "wider", "widest", "city"]
    ),
}


def cases_of(version):
    """Before Flink 2, a collection that is found by reflection is left to Kryo."""
    return [name for name in CASES if not (version.startswith("1.") and name == "reflected")]
