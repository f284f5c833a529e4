"""What each of Arrow's format strings means: which kind of value, kept in which way."""

import re
from fractions import Fraction
from typing import NamedTuple

from spill.records._nodes import Measure
from spill.records.arrow_types import UNITS
from spill.records.forms.arrow._storage import Storage
from spill.records.layouts import Quantity

DAY = Fraction(86_400)


class Physical(NamedTuple):
    """`family` names the kind of value in messages. A count of 1 is `tick` seconds, or that much of a decimal."""

    family: str
    storage: Storage
    width: int = 0
    tick: Fraction = Fraction(1)
    # Of a decimal.
    precision: int = 0
    scale: int = 0


_PLAIN = {
    "n": Physical("null", Storage.NULLS),
    "b": Physical("boolean", Storage.BITS),
    **{letter: Physical("integer", Storage.SIGNED, 2**power) for power, letter in enumerate("csil")},
    **{letter: Physical("integer", Storage.UNSIGNED, 2**power) for power, letter in enumerate("CSIL")},
    **{letter: Physical("float", Storage.REALS, 2**power) for power, letter in enumerate("efg", 1)},
    "u": Physical("string", Storage.SPANS, 4),
    "U": Physical("string", Storage.SPANS, 8),
    "vu": Physical("string", Storage.VIEWS, 16),
    "z": Physical("binary", Storage.SPANS, 4),
    "Z": Physical("binary", Storage.SPANS, 8),
    "vz": Physical("binary", Storage.VIEWS, 16),
    "tdD": Physical("date", Storage.SIGNED, 4, DAY),
    "tdm": Physical("date", Storage.SIGNED, 8, Fraction(1, 1000)),
    "+s": Physical("struct", Storage.FIELDS),
    "+l": Physical("list", Storage.LISTS, 4),
    "+L": Physical("list", Storage.LISTS, 8),
    "+vl": Physical("list", Storage.LIST_VIEWS, 4),
    "+vL": Physical("list", Storage.LIST_VIEWS, 8),
    "+m": Physical("map", Storage.LISTS, 4),
}
_TIMES = {"s": "timestamp", "t": "time", "D": "duration"}
_DIGITS = {letter: digits for digits, letter in UNITS.items()}
_UNSUPPORTED = {"+u": "a union", "+r": "run-end encoded", "ti": "an interval"}
_MOST_DIGITS = 76


def physical_of(format: str) -> Physical:
    """Raises `ValueError`, with words that follow the column's name, for a format that is not read."""
    if format in _PLAIN:
        return _PLAIN[format]
    if found := re.fullmatch(r"t([stD])([smun])(:.*)?", format):
        family, digits = _TIMES[found[1]], _DIGITS[found[2]]
        width = 4 if family == "time" and digits <= 3 else 8
        return Physical(family, Storage.SIGNED, width, Fraction(1, 10**digits), scale=digits)
    found = re.fullmatch(r"d:([0-9]{1,2}),(-?[0-9]{1,2})(?:,(32|64|128|256))?", format)
    if found and abs(scale := int(found[2])) <= _MOST_DIGITS:
        width = int(found[3] or 128) // 8
        return Physical("decimal", Storage.SIGNED, width, Fraction(10) ** -scale, int(found[1]), scale)
    if found := re.fullmatch(r"(\+?)w:([0-9]{1,10})", format):
        kind = ("list", Storage.FIXED_LISTS) if found[1] else ("binary", Storage.FIXED_SPANS)
        return Physical(*kind, int(found[2]))
    raise ValueError(f"is {_UNSUPPORTED.get(format[:2], f'of the format {format!r:.40}')}, which no type here takes")


def tick_of(quantity: Quantity) -> Fraction:
    return DAY if quantity.measure == Measure.DAYS else Fraction(1, 10**quantity.scale)


def has_zone(format: str) -> bool:
    """For a timestamp."""
    return not format.endswith(":")
