"""Hypothesis strategies for types, their values and keys, elements and buffers.

Types are `twin.Type`s, and `str()` gives their text. NaN is not equal to itself, so compare values by `repr`.
"""

import math
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from itertools import pairwise

from hypothesis import strategies as st

from support import twin
from support.twin import Type, counts, java
from support.twin.times import instant_value, timestamp_nanos, timestamp_value
from support.twin.types import pojo
from support.twin.values import utf16_text

HASHABLE = ("long", "int", "short", "byte", "boolean", "char", "float", "double", "string", "bytes", "instant")
PLAIN_COLUMNS = (
    "boolean",
    "tinyint",
    "smallint",
    "int",
    "bigint",
    "float",
    "double",
    "date",
    "time",
    "string",
    "bytes",
)
INTEGER_BITS = {"long": 64, "bigint": 64, "int": 32, "short": 16, "smallint": 16, "byte": 8, "tinyint": 8}
FIELD_NAMES = ("id", "url", "user", "Zone", "a", "a1", "aB", "ab", "_x")
# Some sort between those of a POJO, and so does a subclass store them.
ADDED_NAMES = ("Aa", "b", "c", "v")
KEY_FORMS = ("row", "tuple", "record", "objects", "lombok")
# They can be part of a binary row's hash, but not of a Java object's.
NO_OBJECTS = ("array", "map", "multiset", "raw", "interval_months")
REST_NAME = "zz"  # sorts after the others, since `rest` must come last on the wire


def _fields(children, wide=()):
    """Mostly a few fields; sometimes a count on either side of where a null mask grows."""
    counts = st.sampled_from([1, 2, 3, 4] * 4 + list(wide))
    return counts.flatmap(cache(lambda count: st.tuples(*[children] * count)))


def _named(names):
    return st.sampled_from([Type(name) for name in names])


def _pojo(names, children, subclasses=()):
    return pojo(zip(names, children, strict=False), subclasses)


def _subclasses(children):
    """Two may add a field of one name, with the same type or another."""
    added = st.dictionaries(st.sampled_from(ADDED_NAMES), _named(["int", "string"]) | children, max_size=3)
    classes = st.tuples(added, st.booleans())

    def numbered(drawn):
        return [
            pojo(fields.items())._replace(name=f"com.acme.Kind{number}", numbers=(number,) * is_registered)
            for number, (fields, is_registered) in enumerate(drawn)
        ]

    return st.lists(classes, min_size=1, max_size=3).map(numbered)


@cache
def _columns(depth, unread=("any",)):
    options = [
        _named([*PLAIN_COLUMNS, "raw", "interval_months", "interval_millis", *unread]),
        _named(["string", "bigint", "bytes"]),
        _decimals("decimal"),
        st.builds(Type, st.sampled_from(["timestamp", "timestamp_ltz"]), numbers=st.tuples(st.integers(0, 9))),
    ]
    if depth:
        options.append(st.builds(Type, st.just("row"), _fields(_columns(depth - 1))))
        items = _columns(depth - 1, unread=())
        options.append(st.builds(Type, st.just("array"), st.tuples(items)))
        maps = st.builds(Type, st.just("map"), st.tuples(items, items))
        options.append(maps | st.builds(Type, st.just("multiset"), st.tuples(items, _named(["int"]))))
    return st.one_of(options)


def sql_types():
    return st.builds(Type, st.just("sql"), _fields(_columns(2)) | _fields(_columns(0), wide=(8, 9, 56, 57)))


def _decimals(name):
    precisions = st.sampled_from([18, 19, 38]) | st.integers(1, 38)
    return precisions.flatmap(lambda p: st.integers(0, p).map(lambda s: Type(name, numbers=(p, s))))


@cache
def _scalars():
    timed = [Type(name, numbers=(digits,)) for name in counts.NAMES if "64" in name for digits in (0, 3, 6, 9)]
    counted = st.sampled_from([Type("date32")] * 4 + timed) | _decimals("decimal128")
    of_java = _named(java.NULLS) | st.sampled_from([Type("enum", names=("NEW", "PAID", "x"))])
    plain = _named([*HASHABLE, "enum"])
    return st.integers(0, 4).flatmap([plain, plain, plain, counted, of_java].__getitem__)


@cache
def _nested_types(depth):
    scalars = _scalars()
    if not depth:
        return scalars
    inner = scalars | _nested_types(depth - 1)
    return st.one_of(
        scalars,
        st.builds(Type, st.sampled_from(["tuple", "row"]), _fields(inner)),
        st.builds(Type, st.just("row"), _fields(scalars, wide=(6, 7, 14, 15))),
        st.builds(_pojo, st.permutations(FIELD_NAMES), _fields(inner)),
        st.builds(_pojo, st.permutations(FIELD_NAMES), _fields(inner), _subclasses(inner)),
        st.builds(Type, st.just("either"), st.tuples(inner, inner)),
        st.builds(
            Type, st.sampled_from(["list", "nullable_list", "array", "java_set", "nullable_set"]), st.tuples(inner)
        ),
        st.builds(Type, st.sampled_from(["map", "nullable_map"]), st.tuples(inner, inner)),
        sql_types(),
    )


@st.composite
def types(draw, depth=3, rest=True):
    """Any record type. With `rest`, some end in a field of that type."""
    type_ = draw(_nested_types(depth))
    if rest and type_.name in ("tuple", "row", "pojo") and draw(st.integers(0, 5)) == 5:
        names = (*type_.names, REST_NAME) if type_.names else ()
        return type_._replace(children=(*type_.children, Type("rest")), names=names)
    return type_


def _integers(low, high):
    return st.integers(low, high) | st.sampled_from([low, high])


@cache
def _signed(bits):
    return _integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


@cache
def _floats(width):
    # Only the canonical NaN: a payload need not survive the trip through a Python float.
    return st.floats(width=width, allow_nan=False) | st.sampled_from([math.nan, math.inf, -math.inf, -0.0])


@cache
def _ascii():
    sized = [st.text(st.characters(codec="ascii"), min_size=size, max_size=size) for size in range(41)]
    return st.integers(0, 40).flatmap(sized.__getitem__)


@cache
def _units():
    return st.integers(0, 0xFFFF) | st.sampled_from([0x7F, 0x80, 0x3FFF, 0x4000, 0xD800, 0xDBFF, 0xDC00, 0xDFFF])


@cache
def strings():
    """Java strings: ASCII of 0 to 40 units, any text, lone surrogates, and lengths whose varint grows."""
    return st.one_of(
        _ascii(),
        st.text(max_size=20),
        st.lists(_units(), max_size=20).map(utf16_text),
        st.builds(str.__mul__, st.sampled_from("aë李"), st.integers(125, 129)),
    )


def values(type_, present=()):
    """Values of a type. Nothing on the way along a path in `present` is null, nor is its end."""
    return _values(twin.parse(type_), tuple(map(tuple, present)))


@lru_cache(maxsize=1024)  # building a strategy costs more than drawing from it
def _values(type_, present=(), flagged=False, in_sql=False):
    nullable = flagged or type_.name in ("string", "instant", "pojo", *java.NULLS) or "nullable" in type_.name
    non_null = _non_null(type_, present, in_sql)
    if present or not nullable or type_.name == "rest":
        return non_null
    return st.integers(0, 4).flatmap(lambda roll: st.none() if roll == 4 else non_null)


def _counts(type_):
    if type_.name == "decimal128":
        return _integers(1 - 10 ** type_.numbers[0], 10 ** type_.numbers[0] - 1)
    if type_.name == "time64":
        return _integers(0, 86_400 * 10 ** type_.numbers[0] - 1)
    return _signed(8 * counts.size_of(type_)) | st.integers(-(10**5), 10**5).map(lambda count: count * 1000)


def _moments():
    """In nanoseconds: any that Python has, and often those that a long holds."""
    return _integers(timestamp_nanos(datetime.min), timestamp_nanos(datetime.max) + 999) | _signed(63)


def _java_counts(name):
    """Any that the class has, and often those that Arrow's column holds."""
    if name == "local_time":
        return _integers(0, java.DAY - 1) | st.integers(0, 1439).map(lambda minutes: minutes * 60 * 10**9)
    if name in java.MILLISECONDS:
        return _integers(1 - 2**63, 2**63 - 1) | _signed(42)
    first, last = -365_243_219_162, 365_241_780_471
    if name == "local_date":
        return _integers(first, last) | st.integers(-(10**6), 10**6)
    return _signed(63) | _signed(64 + 16 if name == "sql_timestamp" else 64 + 20)


@cache
def _big_integers():
    edges = [sign * 2**bits + step for sign in (1, -1) for bits in (7, 8, 31, 32, 63, 64) for step in (-1, 0)]
    return st.integers(-11, 11) | st.sampled_from(edges) | _signed(200)


def _of_class(type_, subclass, present):
    name = subclass and subclass.name
    return _non_null(type_.of_class(name), present, False).map(({"@class": name} if name else {}).__or__)


def _non_null(type_, present, in_sql):
    name, children = type_.name, type_.children
    if name in INTEGER_BITS:
        return _signed(INTEGER_BITS[name])
    if name in counts.NAMES:
        return _counts(type_).map(lambda count: counts.value_of(type_, count))
    if name in java.COUNTED_AS:
        return _java_counts(name).map(lambda count: counts.value_of(java.COUNTED_AS[name], count))
    match name:
        case "biginteger":
            return _big_integers()
        case "bigdecimal":
            return st.builds(lambda digits, scale: Decimal(f"{digits}E-{scale}"), _big_integers(), st.integers(0, 45))
        case "interval_months":
            return _signed(32)
        case "interval_millis":
            return _signed(50).map(lambda count: timedelta(milliseconds=count))
        case "enum" if type_.names:
            return st.sampled_from(type_.names)
        case "either":  # Flink's has no null on either side
            left, right = (_non_null(child, (), in_sql) for child in children)
            return st.fixed_dictionaries({"left": left}) | st.fixed_dictionaries({"right": right})
        case "pojo" if type_.subclasses:
            return st.one_of([_of_class(type_, each, present) for each in (None, *type_.subclasses)])
        case "boolean":
            return st.booleans()
        case "enum":
            return _integers(0, 2**15)
        case "char":
            return _units().map(chr)
        case "float" | "double":
            return _floats(32 if name == "float" else 64)
        case "string":
            return _ascii() | st.text(max_size=20) if in_sql else strings()
        case "bytes" | "rest" | "raw":
            return st.binary(max_size=40)
        case "any":
            return st.binary(min_size=8, max_size=8)
        case "decimal":
            precision, scale = type_.numbers
            return _integers(1 - 10**precision, 10**precision - 1).map(lambda number: Decimal(f"{number}E-{scale}"))
        case "date":
            return st.dates()
        case "time":
            return st.times().map(lambda time: time.replace(microsecond=time.microsecond // 1000 * 1000, fold=0))
        case "timestamp" | "timestamp_ltz":
            step = 10 ** (9 - type_.numbers[0])
            return _moments().map(lambda nanos: timestamp_value(type_, nanos // step * step))
        case "instant":
            seconds = _moments().map(lambda nanos: nanos // 10**9)
            return st.builds(instant_value, seconds, _integers(0, 10**9 - 1) | st.sampled_from([10**6, 999_999_000]))
        case "list" | "nullable_list" | "array" | "java_set" | "nullable_set":
            items = st.lists(_values(children[0], flagged=name != "list", in_sql=in_sql), max_size=3)
            # The null bits of a binary array grow after 32 items.
            return items | items.map(lambda items: (items * 33)[:33]) if in_sql and not children[0].children else items
        case "map" | "nullable_map" | "multiset":
            keys = _values(children[0], flagged=name != "map" or in_sql, in_sql=in_sql)
            items = _values(children[1], flagged=True, in_sql=in_sql)
            if not children[0].children:
                return st.dictionaries(keys.filter(lambda key: key == key), items, max_size=3)
            return st.lists(st.tuples(keys, items), max_size=3)
    fields = []
    for step, child in _steps(type_):
        below = tuple(path[1:] for path in present if path[:1] == (step,))
        fields.append(_values(child, below, flagged=name != "tuple", in_sql=in_sql or name == "sql"))
    if name == "pojo":
        return st.tuples(*fields).map(lambda fields: dict(zip(type_.names, fields, strict=True)))
    return st.tuples(*fields)


def _steps(type_):
    return zip(type_.names or range(len(type_.children)), type_.children, strict=True)


def _has_any(type_, names):
    return type_.name in names or any(_has_any(child, names) for child in type_.children)


def _hashable(type_, in_sql=False):
    if in_sql or type_.name == "sql":
        return not _has_any(type_, ["any"])
    if type_.name in ("tuple", "row"):
        return all(map(_hashable, type_.children))
    return not type_.children and type_.name not in ("enum", "rest", "any", *counts.NAMES)


def _type_at(type_, path):
    return _type_at(dict(_steps(type_))[path[0]], path[1:]) if path else type_


def _paths(type_, path=(), sql_at=None):
    """Yield each path that can be part of a key, with the path of the SQL row that it is a column of, if any."""
    if _hashable(type_, sql_at is not None):
        yield path, sql_at
    if type_.name in ("tuple", "row", "pojo", "sql"):
        for step, child in _steps(type_):
            yield from _paths(child, (*path, step), path if type_.name == "sql" or sql_at is not None else None)


def has_key(type_):
    return any(_paths(twin.parse(type_)))


@st.composite
def keys(draw, type_):
    """A `(key, key_as)` for a type that `has_key`. The columns of an SQL key all come from one row."""
    type_ = twin.parse(type_)
    paths = dict(_paths(type_))
    first = draw(st.sampled_from(list(paths)[::-1]))
    others = [path for path, sql_at in paths.items() if sql_at == paths[first] and path not in (first, ())]
    more = draw(st.lists(st.sampled_from(others), max_size=2, unique=True)) if first and others else []
    in_sql = paths[first] is not None or type_.name == "sql"
    key = [first, *more]
    if in_sql and (not first or any(_has_any(_type_at(type_, path), NO_OBJECTS) for path in key)):
        return key, None
    return key, draw(st.none() | st.sampled_from(KEY_FORMS))


def keyed_values(type_, key):
    """Values whose key can be hashed: a lone key is never null, nor is anything that holds a key field."""
    return values(type_, key if len(key) == 1 else [path[:-1] for path in key])


@st.composite
def gates(draw, depth=3, rest=True):
    """A hash `twin.Gate` whose senders do not change."""
    type_ = draw(types(depth, rest).filter(has_key))
    return twin.Gate(type_, *draw(keys(type_)))


def records(type_, key=None):
    """Encoded records, with and without timestamps, and of every row kind where the type has one."""
    type_ = twin.parse(type_)
    row_kinds = st.integers(0, 3 if type_.name in ("row", "sql") else 0)
    contents = keyed_values(type_, key) if key else values(type_)
    return st.builds(twin.record, st.just(type_), contents, st.none() | _signed(64), row_kinds)


@cache
def controls():
    """Encoded control elements. Their times are often small, so that they tie."""
    times = st.integers(0, 5) | _signed(64)
    return st.one_of(
        st.builds(twin.watermark, times),
        st.builds(twin.internal_watermark, times, st.integers(0, 3)),
        st.builds(twin.watermark_status, st.booleans()),
        st.builds(twin.latency_marker, times, st.binary(min_size=16, max_size=16), st.integers(0, 3)),
        st.builds(twin.record_attributes, st.booleans()),
    )


def buffers(data, max_cuts=12):
    """`data` as a list of buffers, cut at any byte. Some may be empty."""
    cuts = st.lists(st.integers(0, len(data)), max_size=max_cuts)
    return cuts.map(lambda cuts: [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])])
