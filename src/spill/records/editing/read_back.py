"""Checks that what the job's own serializer wrote is read back as the value that was given."""

from decimal import Decimal
from typing import Any

from spill.records.editing.given import Number, as_json, in_field, object_with, shown


def require_same(given: Any, plain: Any, named: Any) -> None:
    """Takes what `cat` prints, without names and with them. Raises `ValueError` for the first field that differs."""
    if _names_a_branch(given, named):
        require_same(next(iter(given.values())), plain, named)
    elif isinstance(given, dict) and isinstance(named, dict):
        object_with(given, list(named))
        for index, name in enumerate(named):
            with in_field(name):
                require_same(given[name], plain[name if isinstance(plain, dict) else index], named[name])
    elif isinstance(given, list) and isinstance(plain, list):
        if len(given) != len(plain):
            raise ValueError(f"its {len(given)} items would be read back as {len(plain)}")
        _require_same_items(given, plain, list(named.values()) if isinstance(named, dict) else named)
    elif _comparable(given) != _comparable(plain) and given != (Number(plain) if isinstance(plain, str) else plain):
        raise ValueError(f"{shown(given)} would be read back as {shown(plain)}")


def _names_a_branch(given: Any, named: Any) -> bool:
    """As {"@long": 7} does, which prints as 7."""
    if not (isinstance(given, dict) and len(given) == 1):
        return False
    (name,) = given
    return bool(name.startswith("@")) and not (isinstance(named, dict) and name in named)


def _require_same_items(given: list[Any], plain: list[Any], named: list[Any]) -> None:
    try:
        for index, item in enumerate(given):
            with in_field(index):
                require_same(item, plain[index], named[index])
    except ValueError:  # a set or a map has an order of its own
        if sorted(map(_comparable, given)) not in (sorted(map(_comparable, plain)), sorted(map(_comparable, named))):
            raise


def _comparable(value: Any) -> str:
    """The same for 2 and 2.0."""
    if isinstance(value, list):
        return f"[{','.join(map(_comparable, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(name)}:{_comparable(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, Number):
        sign, digits, exponent = Decimal(value.text).as_tuple()
        kept = "".join(map(str, digits)).rstrip("0")
        return f"{'-' * sign}{kept}e{int(exponent) + len(digits) - len(kept) if kept else 0}"
    return as_json(value)
