"""JSON as a user gave it: no number is rounded, and no name counts twice."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from struct import pack, unpack
from typing import Any

from spill.records.names import quoted

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# No finite double is as far from 1, in powers of ten.
_MOST_MAGNITUDE = 400


@dataclass(frozen=True, slots=True)
class Number:
    """As it was written."""

    text: str

    @property
    def is_whole(self) -> bool:
        return self.text.lstrip("-").isdigit()


class MisfitError(ValueError):
    """A value does not fit the field at `path`, which is empty for the whole value."""

    def __init__(self, cause: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f"field {'.'.join(path):.400}: {cause}" if path else cause)
        self.cause, self.path = cause, path


@contextmanager
def in_field(step: str | int) -> Iterator[None]:
    """Whatever does not fit inside, does not fit that field or item."""
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        cause, path = (error.cause, error.path) if isinstance(error, MisfitError) else (str(error), ())
        raise MisfitError(cause, (quoted(step) if isinstance(step, str) else str(step), *path)) from None


def parse_json(text: str) -> Any:
    """Raises `ValueError`. A bare NaN or Infinity, which Python writes, gives the string that `cat` prints."""
    try:
        text.encode()  # a byte that is no UTF-8 reaches a command as half a surrogate pair
        return json.loads(text, parse_int=Number, parse_float=Number, parse_constant=str, object_pairs_hook=_object)
    except UnicodeError:
        raise ValueError("it is no JSON: it is not all UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is no JSON: {error}") from None
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has the name {shown(name)} twice")
    return fields


def as_json(given: Any) -> str:
    """Equal values give equal texts, whatever the order of an object's names."""
    if isinstance(given, list):
        return f"[{', '.join(map(as_json, given))}]"
    if isinstance(given, dict):
        return "{" + ", ".join(f"{as_json(name)}: {as_json(given[name])}" for name in sorted(given)) + "}"
    return given.text if isinstance(given, Number) else json.dumps(given)


def shown(given: Any) -> str:
    """For a message."""
    text = "an object" if isinstance(given, dict) else "a list" if isinstance(given, list) else as_json(given)
    return text if len(text) <= 60 else f"{text[:60]}..."


def whole_number(given: Any, low: int, high: int) -> int:
    if not (isinstance(given, Number) and given.is_whole):
        raise ValueError(f"{shown(given)} is no whole number")
    if not low <= Decimal(given.text) <= high:
        raise ValueError(f"{shown(given)} is not from {low} to {high}")
    return int(given.text)


def signed_number(given: Any, width: int) -> int:
    return whole_number(given, -(1 << 8 * width - 1), (1 << 8 * width - 1) - 1)


def real_number(given: Any, width: int) -> float:
    """The nearest of that width, if it agrees with each digit that was written: 0.1 does, but not 2 ** 53 + 1."""
    name, code = ("float", "f") if width == 4 else ("double", "d")
    if isinstance(given, str) and given in _NOT_FINITE:
        return _NOT_FINITE[given]
    if not isinstance(given, Number):
        raise ValueError(f"{shown(given)} is no number")
    try:
        written = Decimal(given.text)
        nearest: float = unpack(f">{code}", pack(f">{code}", float(written)))[0]
        if math.isinf(nearest) or (written and written.adjusted() < -_MOST_MAGNITUDE):
            raise OverflowError
    except ArithmeticError:
        raise ValueError(f"{shown(given)} is out of the range of a {name}") from None
    if written:
        digits = len("".join(map(str, written.as_tuple().digits)).rstrip("0"))
        if abs(Fraction(written) - Fraction(nearest)) >= Fraction(10) ** (written.adjusted() + 1 - digits):
            raise ValueError(f"a {name} cannot hold {shown(given)}: the nearest is {nearest!r}")
    return nearest


def object_with(given: Any, names: tuple[str, ...] | list[str]) -> dict[str, Any]:
    """An object with exactly these names."""
    if not isinstance(given, dict):
        raise ValueError(f"{shown(given)} is no object of {', '.join(map(quoted, names)):.200}")
    known = set(names)
    if (extra := next((name for name in given if name not in known), None)) is not None:
        raise ValueError(f"there is no field {shown(extra)}: the fields are {', '.join(map(quoted, names)):.200}")
    if (missing := next((name for name in names if name not in given), None)) is not None:
        raise MisfitError("it is missing", (quoted(missing),))
    return given


def list_of(given: Any, count: int | None = None) -> list[Any]:
    if not isinstance(given, list):
        raise ValueError(f"{shown(given)} is no list")
    if count not in (None, len(given)):
        raise ValueError(f"the list has {len(given)} items, not {count}")
    return given


def text_in(given: Any) -> str:
    if not isinstance(given, str):
        raise ValueError(f"{shown(given)} is no string")
    return given


def char_in(given: Any) -> str:
    if len(text_in(given).encode("utf-16-be", "surrogatepass")) != 2:
        raise ValueError(f"{shown(given)} is not one char")
    return text_in(given)


def boolean_in(given: Any) -> bool:
    if not isinstance(given, bool):
        raise ValueError(f"{shown(given)} is neither true nor false")
    return given


def bytes_in(given: Any) -> bytes:
    try:
        data = base64.b64decode(text_in(given), validate=True)
    except ValueError:
        data = None
    if data is None or base64.b64encode(data).decode() != given:  # the decoder ignores a last letter's spare bits
        raise ValueError(f"{shown(given)} is no Base64")
    return data


def counterparts(items: list[Any], old_items: list[Any]) -> list[int | None]:
    """For each item the old one that it came from: an equal one, or else that at its place, unless that has moved."""
    if not old_items:
        return [None] * len(items)
    places = {as_json(item): index for index, item in enumerate(old_items)}
    equals = [
        index if old_items[index : index + 1] == [item] else places.get(as_json(item))
        for index, item in enumerate(items)
    ]
    free = set(range(len(old_items))) - set(equals)
    return [index if equal is None and index in free else equal for index, equal in enumerate(equals)]
