"""NumPy's integers become plain ones on their way in. They overflow, JSON refuses them, and SQLite stores bytes."""

import json
from numbers import Integral
from typing import Any, TypeVar, cast

from spill.arguments import as_integer

Value = TypeVar("Value")


def plain_integer(value: Value) -> Value:
    """Anything that is no integer comes back as it is."""
    if isinstance(value, int):
        return value
    number = as_integer(value)
    return value if number is None else cast(Value, number)


class _Encoder(json.JSONEncoder):
    def default(self, value: object) -> Any:
        return int(value) if isinstance(value, Integral) else super().default(value)


compact_json = _Encoder(separators=(",", ":")).encode
