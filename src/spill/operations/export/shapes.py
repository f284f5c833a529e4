"""Infers the one Arrow type that holds all of some Python values without loss. Where none does, that is JSON text."""

from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from spill.operations.conditions.order import CLOCK, MOMENT, SPAN, Order
from spill.operations.export.casting import decimal_type
from spill.operations.export.printing import json_text, plain_text
from spill.operations.job_values import time_class_of
from spill.records.job_code import MapPairs
from spill.records.types.iso8601 import DAY

# A class that holds itself, such as a tree's node, would make columns without end.
_DEEPEST = 12
_MOST_SHAPES = 5000
_LONG, _INT = range(-(2**63), 2**63), range(-(2**31), 2**31)
_PLAIN_TYPES = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


class _Time(NamedTuple):
    order: Order
    # From a unit.
    make_type: Callable[[str], pa.DataType]


_INSTANT = _Time(MOMENT, lambda unit: pa.timestamp(unit, "UTC"))
_LOCAL = _Time(MOMENT, pa.timestamp)
_DATE = _Time(MOMENT, lambda unit: pa.date32())
_TIMES = {date: _DATE, time: _Time(CLOCK, pa.time64), timedelta: _Time(SPAN, pa.duration)}


class Column(NamedTuple):
    """`convert` turns a value that is not None into what PyArrow takes for the type."""

    type: pa.DataType
    convert: Callable[[Any], Any] | None = None

    def cell(self, value: object) -> object:
        return value if value is None or self.convert is None else self.convert(value)


_JSON = Column(pa.string(), json_text)
_TEXT = Column(pa.string(), plain_text)


class Shape:
    """What the values at one place in the records have been so far."""

    def __init__(self, depth: int = 0, made: "count[int] | None" = None) -> None:
        self._depth = depth
        self._made = made or count()
        # Classes and `_Time`s. None stands for a value that is not looked into.
        self._kinds: set[object] = set()
        self._has_null = False
        self._parts: dict[str, Shape] = {}
        # Of the integers, or of the times in nanoseconds.
        self._low = self._high = 0
        self._whole_digits = self._scale = 0
        self._has_nanoseconds = self._has_time_objects = False

    def add(self, value: Any) -> None:
        if value is None:
            self._has_null = True
            return
        kind: object = type(value)
        if isinstance(value, dict):
            self._add_parts(value.items())
        elif isinstance(value, MapPairs):
            self._add_parts(part for key, each in value for part in (("key", key), ("value", each)))
        elif isinstance(value, list):
            self._add_parts(("item", each) for each in value)
        elif isinstance(value, tuple):
            self._add_parts((f"f{index}", each) for index, each in enumerate(value))
        elif isinstance(value, Decimal):
            self._whole_digits = max(self._whole_digits, value.adjusted() + 1)
            self._scale = max(self._scale, -int(value.as_tuple().exponent))
        elif kind is int:
            self._add_number(value)
        elif its_time := _time_of(value):
            kind, nanoseconds = its_time
            self._add_number(nanoseconds)
            self._has_nanoseconds |= nanoseconds % 1000 != 0
            self._has_time_objects |= not isinstance(value, str)
        self._kinds.add(kind)

    def _add_number(self, number: int) -> None:
        self._low, self._high = min(self._low, number), max(self._high, number)

    def _add_parts(self, parts: Iterable[tuple[str, object]]) -> None:
        if None in self._kinds:
            return
        for name, value in parts:
            if name not in self._parts:
                if self._depth == _DEEPEST or (next(self._made) >= _MOST_SHAPES and self._is_expendable):
                    self._kinds.add(None)
                    self._parts.clear()
                    return
                self._parts[name] = Shape(self._depth + 1, self._made)
            self._parts[name].add(value)

    @property
    def _is_expendable(self) -> bool:
        """The record's own fields stay columns, even if one of them has used up the shapes."""
        return self._depth > 0 or len(self._parts) >= _MOST_SHAPES

    def column(self) -> Column:
        if not self._kinds:
            return Column(pa.null())
        if len(self._kinds) > 1:
            is_text = all(kind is str or isinstance(kind, _Time) for kind in self._kinds)
            return _TEXT if is_text and not self._has_time_objects else _JSON
        (kind,) = self._kinds
        if isinstance(kind, _Time):
            return self._time_column(kind)
        if kind in (dict, tuple):
            return self._struct_column() if self._parts else _JSON  # Parquet has no struct without fields
        if kind is list:
            item = self._column_of("item")
            return Column(pa.list_(item.type), lambda items: list(map(item.cell, items)))
        if kind is MapPairs:
            return self._map_column()
        if kind is int:
            if self._low in _LONG and self._high in _LONG:
                return Column(pa.int64())
            decimal = decimal_type(len(_digits(max(-self._low, self._high))), 0)
            return Column(pa.string(), _digits) if decimal is None else Column(decimal, Decimal)
        if kind is Decimal:
            decimal = decimal_type(self._whole_digits, self._scale)
            return _TEXT if decimal is None else Column(decimal)
        return next((Column(each) for plain, each in _PLAIN_TYPES.items() if kind is plain), _JSON)

    def _column_of(self, name: str) -> Column:
        return self._parts.get(name, Shape()).column()

    def _struct_column(self) -> Column:
        columns = {name: part.column() for name, part in self._parts.items()}

        def convert(value: dict[str, object] | tuple[object, ...]) -> dict[str, object]:
            fields = value.items() if isinstance(value, dict) else zip(columns, value, strict=False)
            return {name: columns[name].cell(each) for name, each in fields}

        return Column(pa.struct([(name, column.type) for name, column in columns.items()]), convert)

    def _map_column(self) -> Column:
        key, value = self._column_of("key"), self._column_of("value")
        if "key" not in self._parts:  # every map is empty
            key = _TEXT

        def convert(pairs: MapPairs) -> list[tuple[object, object]]:
            return [(key.cell(its_key), value.cell(its_value)) for its_key, its_value in pairs]

        if "key" in self._parts and self._parts["key"]._has_null:  # noqa: SLF001
            return Column(pa.list_(pa.struct([("key", key.type), ("value", value.type)])), convert)
        return Column(pa.map_(key.type, value.type), convert)

    def _time_column(self, kind: _Time) -> Column:
        unit, tick = ("ns", 1) if self._has_nanoseconds else ("us", 1000)
        tick, reach = (DAY, _INT) if kind is _DATE else (tick, _LONG)
        if self._low // tick not in reach or self._high // tick not in reach:
            return _TEXT
        return Column(kind.make_type(unit), lambda value: kind.order.of_value(value) // tick)


def _digits(number: int) -> str:
    return str(Decimal(number))  # Python refuses to print an int of thousands of digits


def _time_of(value: Any) -> tuple[_Time, int] | None:
    """Its kind and its nanoseconds, if it is a time, or the text of one that Python's class cannot hold."""
    its_class = time_class_of(value) if isinstance(value, str) else type(value)
    if its_class is datetime:
        is_instant = value.endswith("Z") if isinstance(value, str) else value.tzinfo
        kind = _INSTANT if is_instant else _LOCAL
    elif its_class in _TIMES:
        kind = _TIMES[its_class]
    else:
        return None
    try:
        return kind, kind.order.of_value(value)
    except ValueError:  # text that only looks like one
        return None
