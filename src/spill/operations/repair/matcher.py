"""Tries the requests that concern one channel on each of its records."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from spill.errors import ElementError, UsageError
from spill.flink.channels import ChannelBundle
from spill.operations.conditions.searches import Searches
from spill.operations.reading.batches import job_code_of, job_record
from spill.operations.reading.unread import UnreadRecords, is_unreadable
from spill.operations.repair.dropped_log import address_of
from spill.operations.repair.replacements import Replacement
from spill.records.decoder import Record
from spill.records.elements import value_bytes
from spill.records.forms._lines import fingerprint
from spill.records.forms._objects import ValueStream
from spill.records.job_code import Thrown
from spill.records.spec import UNTYPED
from spill.sources.checkpoint.inputs import CheckpointInput

# One of an input's gates.
GateKey = tuple[CheckpointInput, int]
# A text is a request to drop, as a message names that.
Request = str | Replacement
_OUT_OF_REACH = "They are kept: no condition can match them, but `drop_at=` can"


@dataclass(slots=True)
class Outcome:
    """What the matchers of all channels have found."""

    matched: set[str] = field(default_factory=set)
    # How many records each gate's type could not read.
    unreadable: Counter[GateKey] = field(default_factory=Counter)
    thrown: UnreadRecords = field(default_factory=partial(UnreadRecords, "the job's code threw on", _OUT_OF_REACH))

    def warnings(self) -> list[str]:
        return [
            f"{operator_input.gates[gate].unreadable_warning(count)}. {_OUT_OF_REACH}"
            for (operator_input, gate), count in self.unreadable.items()
        ]


class ChannelMatcher:
    """`addresses` has the requests by the offset and the fingerprint of the record that they name."""

    def __init__(
        self,
        operator_input: CheckpointInput,
        bundle: ChannelBundle,
        addresses: Mapping[tuple[int, int], list[Request]],
        searches: Searches | None,
        outcome: Outcome,
    ) -> None:
        self._key = operator_input, bundle.channel.gate
        self._gate = operator_input.gates[bundle.channel.gate]
        self._bundle = bundle
        self._plan = (self._gate.spec or UNTYPED).keyless_plan
        self._addresses = addresses
        self._offsets = {offset for offset, _ in addresses}
        self._searches = searches
        self._outcome = outcome
        # The address of the first record that only a condition or the predicate asked for.
        self.first_found: str | None = None
        # By offset, for those of the matches that are not simply dropped.
        self.replacements: dict[int, Replacement] = {}
        self._decoded: list[Record] = []
        self._decoder = self._open_decoder()

    def _open_decoder(self) -> ValueStream:
        return ValueStream(self._plan, self._decoded, *self._bundle.channel, Record, None)

    def verdicts(self, records: Sequence[tuple[int, bytes]]) -> list[bool]:
        """Takes each record's offset in the channel, and its element with the length field."""
        if self._searches and (code := job_code_of(self._gate)):
            values = code.objects([value_bytes(element) for _, element in records])
            return [self._matches(*record, value) for record, value in zip(records, values, strict=True)]
        return [self._matches(offset, element, None) for offset, element in records]

    def _matches(self, offset: int, element: bytes, job_value: object) -> bool:
        matched = list(self._addresses.get((offset, fingerprint(element)), ())) if offset in self._offsets else []
        is_addressed = bool(matched)
        if self._searches and (record := self._read(offset, element, job_value, is_addressed=is_addressed)):
            matched += self._searches.matched_by(record)
            if matched and not (is_addressed or self.first_found):
                self.first_found = address_of(self._bundle, offset, element)
        if is_addressed:
            self._note_replacement(offset, matched)
        self._outcome.matched.update(map(str, matched))
        return bool(matched)

    def _note_replacement(self, offset: int, requests: list[Request]) -> None:
        if replacement := next((each for each in requests if isinstance(each, Replacement)), None):
            if others := [each for each in requests if each is not replacement]:
                what = "replaced twice" if isinstance(others[0], Replacement) else "both replaced and dropped"
                raise UsageError(f"{replacement} and {others[0]} mean the same record, which cannot be {what}")
            self.replacements[offset] = replacement

    def _read(self, offset: int, element: bytes, job_value: object, *, is_addressed: bool) -> Record | None:
        """An address reaches even a record that cannot be read."""
        if isinstance(job_value, Thrown):
            if not is_addressed:
                self._outcome.thrown.add(self._gate, address_of(self._bundle, offset, element), job_value.cause)
            return None
        if job_code_of(self._gate):
            return job_record(self._bundle.channel, element, job_value)
        try:
            self._decoder.feed(element)
        except ElementError as report:
            self._decoder = self._open_decoder()
            if not is_addressed:
                if not is_unreadable(self._plan, element):
                    raise ElementError(report.kind, offset, report.cause) from None
                self._outcome.unreadable[self._key] += 1
        return self._decoded.pop() if self._decoded else None
