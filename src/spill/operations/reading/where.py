"""`where=`: the records that a repair with the same conditions would drop."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from spill.arguments import argument
from spill.errors import ElementError, UsageError
from spill.operations.conditions.condition import Condition, group_gates
from spill.operations.conditions.searches import Searches
from spill.operations.reading.batches import Batch, job_record
from spill.operations.reading.unread import UnreadRecords, is_unreadable
from spill.records.decoder import Record
from spill.records.forms._objects import ValueStream
from spill.records.job_code import Thrown
from spill.records.spec import UNTYPED
from spill.sources.inputs import AnyInput

log = logging.getLogger("spill")
_GateKey = tuple[AnyInput, int]


class Where:
    """A record matches if any of the conditions does."""

    def __init__(self, where: str | Sequence[str] | None) -> None:
        if not isinstance(where, Iterable | None):
            raise UsageError(f"`where=` takes a condition or a list of them, not {where!r:.80}")
        texts = [where] if isinstance(where, str) else where or ()
        self._conditions = [Condition(text, "where") for text in texts]
        self.is_given = bool(self._conditions)
        self._searches: dict[_GateKey, Searches] = {}
        self._matched: set[str] = set()
        self._unreadable: Counter[_GateKey] = Counter()
        self._thrown = UnreadRecords("the job's code threw on", "No condition can match those: leave out `where=`")

    @property
    def has_matched(self) -> bool:
        return bool(self._matched)

    def prepare(self, inputs: Sequence[AnyInput]) -> None:
        gates = {(each, gate.number): gate for each in inputs for gate in each.gates_in_flight}
        by_gate = group_gates(gates if self._conditions else {})
        groups = dict.fromkeys(by_gate.values())
        for condition in self._conditions:
            for group, test in condition.tests_for(groups).items():
                group.searches.add(condition.text, test)
        self._searches = {key: group.searches for key, group in by_gate.items() if group.searches}

    def searches(self, operator_input: AnyInput, gate: int) -> bool:
        """Whether any of the gate's records can be chosen."""
        return not self.is_given or (operator_input, gate) in self._searches

    def verdicts(self, operator_input: AnyInput, batch: Batch) -> Iterator[bool]:
        key = operator_input, batch.gate.number
        searches = self._searches[key]
        for record in self._job_records(batch) if batch.code else self._native_records(key, batch):
            matched = searches.matched_by(record) if record else []
            self._matched.update(matched)
            yield bool(matched)

    def _job_records(self, batch: Batch) -> Iterator[Record | None]:
        for (origin, offset, element), value in zip(batch, batch.objects(), strict=True):
            if isinstance(value, Thrown):
                self._thrown.add(batch.gate, origin.address(offset, element), value.cause)
                yield None
            else:
                yield job_record(origin.channel, element, value)

    def _native_records(self, key: _GateKey, batch: Batch) -> Iterator[Record | None]:
        plan = (batch.gate.spec or UNTYPED).keyless_plan
        decoded: list[Record] = []
        stream = None
        for origin, offset, element in batch:
            stream = stream or ValueStream(plan, decoded, *origin.channel, Record, None)
            try:
                stream.feed(element)
            except ElementError as report:
                if not is_unreadable(plan, element):
                    raise origin.located(offset, report) from None
                self._unreadable[key] += 1
                stream = None
            yield decoded.pop() if decoded else None

    def finish(self) -> None:
        self._thrown.warn()
        for (operator_input, gate), count in self._unreadable.items():
            log.warning("%s. No condition can match them", operator_input.gates[gate].unreadable_warning(count))
        for condition in self._conditions:
            condition.check_fields()
        for text in dict.fromkeys(each.text for each in self._conditions if each.text not in self._matched):
            log.warning("no record matches %s", argument("where", [text]))
