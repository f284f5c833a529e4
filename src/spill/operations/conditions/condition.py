"""One condition, and the gates that it suits."""

import logging
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from spill.errors import UsageError
from spill.operations.conditions.searches import Searches
from spill.operations.conditions.syntax import Test, at_first_equals, at_first_sign
from spill.operations.conditions.typed import has_fields, typed_test
from spill.operations.conditions.undeclared import UndeclaredTest
from spill.records.spec import GateSpec
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
Key = TypeVar("Key")


@dataclass(eq=False, slots=True)
class AlikeGates:
    """Gates that can share their tests, of which there may be thousands."""

    gates: list[ResolvedGate] = field(default_factory=list)
    searches: Searches = field(default_factory=Searches)


def group_gates(gates: Mapping[Key, ResolvedGate]) -> dict[Key, AlikeGates]:
    """Each gate's group. One that the job's code reads is alone, since its tests learn from its records."""
    groups: dict[Hashable, AlikeGates] = {}
    found = {}
    for key, gate in gates.items():
        spec, is_refuted = gate.spec, bool(gate.doubt and gate.doubt.refuted)
        # Two POJOs are equal in whatever order their fields were stated, but a condition's indexes go by that.
        likeness = key if spec and spec.job_code else (spec and (spec.value_type, repr(spec.value_type)), is_refuted)
        found[key] = groups.setdefault(likeness, AlikeGates())
        found[key].gates.append(gate)
    return found


class Condition:
    """A value is written as `spill cat` prints it, and text may go without its quotes.

    `argument` is the name of the one that took the text.
    """

    def __init__(self, text: str, argument: str = "drop") -> None:
        comparison = at_first_sign(text) if isinstance(text, str) else None
        self._equality = at_first_equals(text) if isinstance(text, str) else None
        if not (comparison := comparison or self._equality):
            raise UsageError(f"`{argument}=` takes FIELD=VALUE, or the same with !=, <, <=, > or >=, not {text!r:.80}")
        self.text = text
        self._comparison = comparison
        self._request = f"`{argument}=` {text!r:.200}"
        # With the gate's title.
        self._undeclared: list[tuple[str, UndeclaredTest]] = []
        self._suits_a_type = False

    def test_for(self, gate: GateSpec | None) -> Test:
        """Raises `UsageError` if the gate's type has no such field, or the field no such value."""
        comparison = self._comparison
        try:
            if gate and gate.job_code:
                comparison.check()
                return UndeclaredTest(comparison, self._request)
            if self._equality and has_fields(gate, self._equality):
                comparison = self._equality
            comparison.check()
            return typed_test(gate, comparison)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise UsageError(f"{self._request}: {error}") from None

    def tests_for(self, groups: Iterable[AlikeGates]) -> dict[AlikeGates, Test]:
        """For the gates that it suits, with a warning for each other. One that suits none is wrong usage."""
        tests = {}
        refusals = []
        for group in groups:
            gate = group.gates[0]
            try:
                test = tests[group] = self.test_for(gate.spec)
            except UsageError as refusal:
                refusals += [(each, refusal) for each in group.gates]
                continue
            if isinstance(test, UndeclaredTest):
                self._undeclared.append((gate.title, test))
            else:
                self._suits_a_type = True
        if refusals and not tests:
            raise next((why for gate, why in refusals if gate.typed_spec), refusals[0][1])
        for gate, why in refusals:
            log.warning("%s is not searched: %s", gate.title, why)
        return tests

    def check_fields(self) -> None:
        """As `tests_for` raises and warns, for the gates that the job's code reads. Call it after the last record."""
        refusals = [(title, why) for title, test in self._undeclared if (why := test.refusal())]
        if refusals and len(refusals) == len(self._undeclared) and not self._suits_a_type:
            raise UsageError(f"{self._request}: {refusals[0][1]}")
        for title, test in self._undeclared:
            if why := test.refusal():
                log.warning("%s is not searched: %s: %s", title, self._request, why)
            elif test.misfits:
                cause = f"could not be tried on {test.misfits:,} of the records: {test.first_misfit}"
                log.warning("%s: %s %s", title, self._request, cause)
