"""One policy for arguments: what counts as an integer, and how a message names an argument.

A message names the library's own argument in backticks and with its equals sign, as in `job=` or `salvage=True`.
The command turns those into its flags.
"""

import json
from operator import index
from typing import Any, TypeVar, cast

from spill.errors import UsageError

Value = TypeVar("Value")


def as_integer(value: Any, *, allow_bool: bool = False) -> int | None:
    """The value as a plain `int` if it is any kind of integer, such as NumPy's, and otherwise None."""
    if type(value) is int:
        return value
    if isinstance(value, bool):
        return int(value) if allow_bool else None
    try:
        return index(value)
    except TypeError:
        return None


def plain_integer(value: Value) -> Value:
    """For an argument that is not checked here: NumPy's integers become `int`, and all else stays as it is."""
    if isinstance(value, int):
        return value
    number = as_integer(value)
    return value if number is None else cast(Value, number)


def check_integer(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """Use the result in place of `value`: NumPy's integers overflow, and JSON does not take them."""
    number = as_integer(value)
    if number is None or number < least or (most is not None and number > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise UsageError(f"{name} must be a whole number {bounds}, not {value!r:.80}")
    return number


def argument(name: str, value: str | list[str] | dict[str, str]) -> str:
    """For a message that names an argument together with a user's value."""
    return f"`{name}={json.dumps(value, ensure_ascii=False)}`"
