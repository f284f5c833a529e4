"""A condition's value where no type says what it is. It is read as whatever each record turns out to hold."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Self

from spill.operations.conditions import order
from spill.operations.conditions.order import Order
from spill.operations.conditions.syntax import parse_json, unquoted_text
from spill.operations.job_values import time_class_of
from spill.records.types.base import LogicalType
from spill.records.types.java import Boolean, Bytes, Double

_ORDERS: dict[type | None, Order] = {
    int: order.EXACT,
    Decimal: order.EXACT,
    float: order.DOUBLE,
    datetime: order.MOMENT,
    date: order.MOMENT,
    time: order.CLOCK,
    timedelta: order.SPAN,
}
# These are equal if they print alike.
_PRINTED: dict[type, LogicalType] = {bool: Boolean(), bytes: Bytes(), float: Double()}


class Literal:
    """`given` is a JSON value, or with `is_bare` the text as it was typed. A misfit raises `ValueError`."""

    def __init__(self, given: Any, *, is_bare: bool = False) -> None:
        self._given = given
        self._is_bare = is_bare
        self._readings: dict[object, Any] = {}

    @classmethod
    def typed_in(cls, text: str) -> Self:
        if text.strip() == "null":
            return cls(None)
        inner = unquoted_text(text)
        return cls(text, is_bare=True) if inner is None else cls(inner)

    def equals(self, found: Any) -> bool:
        if found is None or self._given is None:
            return found is self._given
        if isinstance(found, dict):
            fields = self._read(dict, self._fields)
            return fields.keys() == found.keys() and all(fields[name].equals(found[name]) for name in found)
        if isinstance(found, list | tuple):
            items = self._read(list, self._items)
            return len(items) == len(found) and all(map(Literal.equals, items, found))
        if printed := _PRINTED.get(type(found)):
            wanted: str = self._read(type(found), lambda: repr(printed.from_json(self._text().strip())))
            return repr(found) == wanted
        ours, theirs = self.beside(found)
        return bool(ours == theirs)

    def beside(self, found: Any) -> tuple[Any, Any]:
        """What was found and this value, on one scale."""
        if isinstance(found, str):
            if time_scale := _ORDERS.get(time_class_of(found)):
                with suppress(ValueError):  # then it is text after all
                    return self.on(time_scale, found)
            return found, self._text()
        if scale := _ORDERS.get(type(found)):
            return self.on(scale, found)
        raise ValueError(f"a value such as {found!r:.40} has no order: compare it with = or !=")

    def on(self, scale: Order, found: Any) -> tuple[Any, Any]:
        return scale.of_value(found), self._read(scale, lambda: scale.of_text(self._text().strip()))

    def _read(self, kind: object, read: Callable[[], Any]) -> Any:
        if kind not in self._readings:
            self._readings[kind] = read()
        return self._readings[kind]

    def _text(self) -> str:
        if isinstance(self._given, list | dict):
            raise ValueError(f"{self._given!r:.40} is no single value")
        return str(self._given)

    def _json(self, kind: type, what: str) -> Any:
        with suppress(ValueError, RecursionError):
            given = parse_json(self._given) if self._is_bare else self._given
            if isinstance(given, kind):
                return given
        raise ValueError(f"{self._given!r:.40} is no {what} in JSON")

    def _fields(self) -> dict[str, "Literal"]:
        return {name: Literal(each) for name, each in self._json(dict, "object").items()}

    def _items(self) -> list["Literal"]:
        return list(map(Literal, self._json(list, "list")))
