"""What a table's columns may hold, and how their values are aggregated."""

import math
import operator
from collections.abc import Callable
from typing import Any

from spill.errors import UsageError
from spill.recovery.stores import Row

AGGREGATES: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "max": max,
    "min": min,
    "last": lambda old, new: new,
}


def storable_row(row: Row) -> dict[str, Any]:
    if not hasattr(row, "items"):
        raise UsageError(f"a row is a dict by column, and each is an argument of its own, not {row!r:.80}")
    return {column: _storable(column, value) for column, value in row.items()}


def _storable(column: str, value: Any) -> Any:
    """A value that SQLite gives back as it came. It would store a NumPy number as its bytes, and a NaN as null."""
    if getattr(value, "ndim", None) == 0:
        value = value.tolist()  # None if it is masked
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, float) and math.isnan(value):
        raise UsageError(f"column {column!r} cannot hold NaN")
    if not isinstance(value, int | float | str | bytes | None):
        raise UsageError(f"column {column!r} holds whole numbers, floats, text or bytes, not {value!r:.80}")
    return value


def aggregate(column: str, function: str, old: Any, new: Any) -> Any:
    if function == "sum" and not isinstance(new, int | float):
        raise UsageError(f"column {column!r} is a sum, and {new!r:.80} is no number")
    try:
        return new if old is None else _storable(column, AGGREGATES[function](old, new))
    except TypeError:
        raise UsageError(f"column {column!r} holds {old!r:.80}, which has no {function} with {new!r:.80}") from None
