"""The parts of a condition's text, before any type says what they mean."""

import json
import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from spill.records.decoder import Record
from spill.records.forms._objects import ROW_KINDS
from spill.records.names import QUOTED_NAME, split_outside_quotes, unquoted

Test = Callable[[Record], bool]
# In the place of the value of a field that a record does not have. That is not the same as null.
ABSENT = object()

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SIGN = re.compile(rf"{QUOTED_NAME.pattern}|(?P<sign><>|[<>!]=|[<>=])")
_OTHER_QUOTES = re.compile(r"['\u2018\u201c].*['\u2019\u201d]", re.DOTALL)
# As Flink prints them.
_SHORT_KINDS = dict(zip(("+i", "-u", "+u", "-d"), ROW_KINDS, strict=True))

# A number stays text until its field says what it is, so that a decimal is not rounded to a double.
parse_json = partial(json.loads, parse_float=str)


class Comparison(NamedTuple):
    field: str
    sign: str
    value: str

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in split_outside_quotes(re.sub(r"^[\[(](.*)[\])]$", r"\1", self.field), ",")]

    def check(self) -> None:
        if self.sign == "<>":
            raise ValueError("write != for fields that differ")
        # Taken as part of the text, SQL's quotes would make `user!='ann'` hold for every record.
        if self.sign != "=" and _OTHER_QUOTES.fullmatch(self.value.strip()):
            raise ValueError("write text without quotes, or in straight double quotes")
        if self.sign in ORDERINGS and len(self.names) > 1:
            raise ValueError(f"{self.sign} compares one field, not several")
        if self.sign in ORDERINGS and self.value.strip() == "null":
            raise ValueError("null has no order: compare it with = or !=")


def at_first_sign(text: str) -> Comparison | None:
    for found in _SIGN.finditer(text):
        if sign := found["sign"]:
            field, value = text[: found.start()], text[found.end() :]
            # Were the space part of the text, `user != ann` would hold for every record.
            if sign != "=" and field.endswith(" "):
                value = value.lstrip(" ")
            return Comparison(field.strip(), sign, value) if field.strip() else None
    return None


def at_first_equals(text: str) -> Comparison | None:
    """The reading for a field with `<`, `>` or `!` in its name, which needs no backticks before an `=`."""
    field = split_outside_quotes(text, "=")[0]
    return Comparison(field.strip(), "=", text[len(field) + 1 :]) if field != text and field.strip() else None


def steps_of(name: str) -> list[str]:
    return [unquoted(step.strip()) for step in split_outside_quotes(name, ".")]


def unquoted_text(text: str) -> str | None:
    """None unless the text stands in double quotes."""
    if not (text.startswith('"') and text.endswith('"') and len(text) > 1):
        return None
    try:
        return str(json.loads(text))
    except ValueError:
        return text


def parse_row_kind(value: object) -> str:
    word = str(value).strip().lower()
    if (kind := _SHORT_KINDS.get(word, word)) not in ROW_KINDS:
        raise ValueError(f"a row's kind is one of {', '.join(ROW_KINDS)}")
    return kind
