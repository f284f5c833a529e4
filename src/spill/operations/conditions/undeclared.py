"""A condition on a gate that the job's code reads. Only the records show which fields there are."""

import difflib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from spill.errors import UsageError
from spill.operations.conditions import order
from spill.operations.conditions.literals import Literal
from spill.operations.conditions.syntax import ABSENT, ORDERINGS, Comparison, parse_json, parse_row_kind, steps_of
from spill.records.decoder import Record
from spill.records.keys import WHOLE_VALUE
from spill.records.names import quoted

# For a suggestion: how many records are looked at, how many names are taken from each, and from how deep.
_SAMPLED_RECORDS, _SAMPLED_NAMES, _SAMPLED_DEPTH = 100, 500, 4


class _Field:
    def __init__(self, name: str) -> None:
        self.name = name
        self._word = name.lower()
        self._steps = steps_of(name)
        self._was_found = False
        self._misses = 0
        self._others: set[str] = set()

    @property
    def is_unknown(self) -> bool:
        return self._misses > 0 and not self._was_found

    def is_fact(self, word: str, value: Any) -> bool:
        """Whether it names that fact of the record itself, and no field."""
        if self._word != word:
            return self._word == f"@{word}"
        return _step(value, word) is ABSENT

    def get(self, value: Any) -> Any:
        if self.name == WHOLE_VALUE or (self.name == "0" and not isinstance(value, dict | tuple)):
            return value
        found = value
        for step in [self.name] if isinstance(value, dict) and self.name in value else self._steps:
            if found is None:
                return None
            found = _step(found, step)
        if found is not ABSENT:
            self._was_found = True
        elif not self._was_found and self._misses < _SAMPLED_RECORDS:
            self._misses += 1
            self._others.update(islice(_names_in(value, _SAMPLED_DEPTH), _SAMPLED_NAMES))
        return found

    def complaint(self) -> str:
        others = sorted(self._others)
        near = [name for name in others if name.lower().endswith(f".{self._word}")][:3]
        near = near or difflib.get_close_matches(self.name, others)
        if near:
            advice = f"did you mean {' or '.join(near)}?"
        else:
            advice = f"they have {', '.join(others)}" if others else f"write {WHOLE_VALUE} for the whole value"
        return f"no record has the field {self.name!r:.80}: {advice:.400}"


def _step(parent: Any, name: str) -> Any:
    if isinstance(parent, dict):
        if name in parent:
            return parent[name]
        alike = [each for each in parent if each.lower() == name.lower()]
        if len(alike) == 1:
            return parent[alike[0]]
        if not name.isdecimal():
            return ABSENT
        parent = tuple(field for each, field in parent.items() if not each.startswith("@"))
    number = re.fullmatch(r"[fF]?([0-9]{1,9})", name) if isinstance(parent, tuple) else None
    return parent[int(number[1])] if number and int(number[1]) < len(parent) else ABSENT


def _names_in(value: Any, depth: int) -> Iterator[str]:
    if not depth or not isinstance(value, dict | tuple):
        return
    for name, each in value.items() if isinstance(value, dict) else enumerate(value):
        label = str(name) if isinstance(name, int) or name.startswith("@") else quoted(name)
        yield label
        yield from (f"{label}.{inner}" for inner in _names_in(each, depth - 1))


class UndeclaredTest:
    """A record that lacks the field, or has a value there that the condition's cannot be compared with, never matches.

    `request` is the condition as a message names it.
    """

    def __init__(self, comparison: Comparison, request: str) -> None:
        self._sign = comparison.sign
        self._request = request
        self._fields = list(map(_Field, comparison.names))
        count = len(self._fields)
        if count > 1 and comparison.value.lstrip().startswith("["):
            self._given = parse_json(comparison.value)
            self._literals = list(map(Literal, self._given))
        else:
            self._given = comparison.value.split(",", count - 1)
            self._literals = list(map(Literal.typed_in, self._given))
        if len(self._literals) != count:
            raise ValueError(f"{count} fields need {count} values")
        self._was_compared = False
        self.misfits = 0
        self.first_misfit = ""

    def __call__(self, record: Record) -> bool:
        try:
            verdicts = [self._verdict(index, record) for index in range(len(self._fields))]
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            self.misfits += 1
            self.first_misfit = self.first_misfit or str(error)
            return False
        return None not in verdicts and all(verdicts) != (self._sign == "!=")

    def _verdict(self, index: int, record: Record) -> bool | None:
        """Whether the field is equal, or in the order that is asked for. None if it is absent."""
        field, literal = self._fields[index], self._literals[index]
        holds = ORDERINGS.get(self._sign)
        if field.is_fact("row_kind", record.value):
            if holds:
                raise ValueError("a row's kind has no order: compare it with = or !=")
            return record.row_kind == parse_row_kind(self._given[index])
        if field.is_fact("timestamp", record.value):
            found = record.timestamp
            if holds:
                return found is not None and holds(*literal.on(order.MILLISECONDS, found))
        elif field.name.lower() == "timestamp" and len(self._fields) == 1:
            raise UsageError(
                f"{self._request}: the records have a field of that name: "
                "write it in backticks, or @timestamp for the record's own"
            )
        elif (found := field.get(record.value)) is ABSENT:
            return None
        if found is None:
            return not holds and literal.equals(None)
        verdict = holds(*literal.beside(found)) if holds else literal.equals(found)
        self._was_compared = True
        return verdict

    def refusal(self) -> str | None:
        """Once all records are tested: why the condition does not suit this gate, if it does not."""
        for field in self._fields:
            if field.is_unknown:
                return field.complaint()
        return self.first_misfit if self.misfits and not self._was_compared else None
