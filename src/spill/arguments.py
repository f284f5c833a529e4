"""One policy for arguments: what counts as an integer, and how a message names an argument.

A message names the library's own argument in backticks and with its equals sign, as in `job=` or `salvage=True`.
The command turns those into its flags.
"""

import json
from operator import index
from typing import Any

from spill.errors import UsageError


def as_integer(value: Any) -> int | None:
    """The value as a plain `int` if it is any kind of integer, such as NumPy's. A boolean is none."""
    if isinstance(value, bool):
        return None
    try:
        return index(value)
    except TypeError:
        return None


def check_integer(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """Use the result in place of `value`: NumPy's integers overflow, and JSON does not take them."""
    number = as_integer(value)
    if number is None or number < least or (most is not None and number > most):
        bounds = f"from {least} on" if most is None else f"from {least} to {most}"
        raise UsageError(f"{name} must be a whole number {bounds}, not {value!r:.80}")
    return number


def argument(name: str, value: str | list[str] | dict[str, str]) -> str:
    """For a message that names an argument together with a user's value."""
    return f"`{name}={json.dumps(value, ensure_ascii=False)}`"
