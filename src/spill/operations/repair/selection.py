"""Which records the user asked to drop, and the proof that each request matched one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spill.arguments import argument
from spill.errors import ElementError, MismatchError, NoMatchError, UsageError
from spill.flink.channels import ChannelBundle
from spill.flink.graph.ends import End
from spill.flink.graph.topology import Topology
from spill.flink.metadata.model import Operator
from spill.operations.repair.conditions import Condition, Test
from spill.records.decoder import Record
from spill.records.forms._lines import fingerprint
from spill.records.forms._objects import ValueStream
from spill.records.spec import UNTYPED
from spill.runtime.callbacks import sync_result
from spill.scan._tally import Tally
from spill.scan.addresses import Address, parse_address
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
_PREDICATE = "the predicate"


class _Search(NamedTuple):
    # The request, as a message names it.
    request: str
    test: Test


@dataclass(slots=True)
class _Outcome:
    """What the matchers of all channels have found."""

    matched: set[str] = field(default_factory=set)
    # By gate, how many records its type could not read.
    unreadable: Counter[End] = field(default_factory=Counter)


class Selection:
    def __init__(self, topology: Topology, predicate: Test | None, drop: Sequence[str], drop_at: Sequence[str]) -> None:
        if isinstance(drop, str) or isinstance(drop_at, str):
            raise UsageError("drop and drop_at each take a list of texts")
        self._topology = topology
        self._predicate: Test | None = predicate and (lambda record: sync_result(_PREDICATE, predicate(record)))
        self._conditions = [Condition(text) for text in drop]
        self._requests = [_condition_request(condition) for condition in self._conditions]
        if predicate:
            self._requests.append(_PREDICATE)
        # By operator, subtask, gate and channel.
        self._addresses: defaultdict[tuple[Operator, int, int, int], list[Address]] = defaultdict(list)
        for address in map(parse_address, drop_at):
            operator = topology.checkpoint.operator(address.operator)
            if topology.chosen not in (None, operator):
                raise UsageError(f"{address} is a record of {operator}, not of {topology.chosen}")
            self._addresses[operator, address.subtask, address.gate, address.channel].append(address)
            self._requests.append(_address_request(address))
        self._gates: dict[End, ResolvedGate] = {}
        self._searches: defaultdict[End, list[_Search]] = defaultdict(list)
        self._outcome = _Outcome()

    def prepare(self, inputs: Sequence[CheckpointInput]) -> None:
        """Work out the tests for each gate. A condition that suits none is wrong usage."""
        if not (self._conditions or self._predicate):
            return
        for operator_input in inputs:
            for gate in operator_input.gates_in_flight:
                self._gates[End(operator_input.channels.operator, gate.number)] = gate
        for condition in self._conditions:
            self._add_condition(condition)
        if self._predicate:
            self._add_predicate(self._predicate)
        # A search must see all of an operator's records.
        for end in self._searches:
            self._topology.require_paired(end.operator)
        if not self._searches:
            self._topology.require_paired(self._topology.chosen)
        for sender, partition in self._topology.unpaired_for(self._topology.chosen):
            log.warning("partition %d of %s is not searched: say which gate it feeds with `job=`", partition, sender)

    def _add_condition(self, condition: Condition) -> None:
        refusals = {}
        for end, gate in self._gates.items():
            try:
                test = condition.test_for(gate.spec)
            except UsageError as refusal:
                refusals[end] = refusal
            else:
                self._add_search(end, _Search(_condition_request(condition), test))
        if refusals and len(refusals) == len(self._gates):
            raise next(iter(refusals.values()))
        for end, why in refusals.items():
            log.warning("gate %d of %s is not searched: %s", end.number, end.operator, why)

    def _add_predicate(self, predicate: Test) -> None:
        if self._gates and not any(gate.spec for gate in self._gates.values()):
            raise UsageError("a predicate needs the records' type: give `gates=` or `job=`")
        for end, gate in self._gates.items():
            if gate.spec:
                self._add_search(end, _Search(_PREDICATE, predicate))
            else:
                log.warning("gate %d of %s is not searched: its type is not known", end.number, end.operator)

    def _add_search(self, end: End, search: _Search) -> None:
        gate = self._gates[end]
        if gate.doubt and gate.doubt.refuted:
            raise MismatchError(
                f"{gate.title}: the records do not fit the type and key as they stand, so {search.request} could "
                "take the wrong ones. Correct the type or the key, or use `drop_at=`"
            )
        self._searches[end].append(search)

    def matcher_for(self, bundle: ChannelBundle, gate: ResolvedGate) -> "ChannelMatcher | None":
        """None if nothing in this channel can match."""
        addresses = self._addresses.get((bundle.operator, bundle.subtask, *bundle.channel), [])
        searches = self._searches.get(End(bundle.operator, gate.number), [])
        return ChannelMatcher(bundle, gate, addresses, searches, self._outcome) if addresses or searches else None

    def require_all_matched(self) -> None:
        for end, count in self._outcome.unreadable.items():
            log.warning(
                "%s. No condition can match them, but `drop_at=` can", self._gates[end].unreadable_warning(count)
            )
        unmatched = [request for request in dict.fromkeys(self._requests) if request not in self._outcome.matched]
        if unmatched:
            for operator, *_ in self._addresses:
                self._topology.require_paired(operator)
            raise NoMatchError(f"no record matches {', or '.join(unmatched)}; nothing was written")


class ChannelMatcher:
    """Tries the requests that concern one channel on each of its records."""

    def __init__(
        self,
        bundle: ChannelBundle,
        gate: ResolvedGate,
        addresses: list[Address],
        searches: list[_Search],
        outcome: _Outcome,
    ) -> None:
        self._bundle = bundle
        self._plan = (gate.spec or UNTYPED).plan
        self._addresses = addresses
        self._searches = searches
        self._outcome = outcome
        self._decoded: list[Record] = []
        self._decoder = self._open_decoder()

    def _open_decoder(self) -> ValueStream:
        return ValueStream(self._plan, self._decoded, *self._bundle.channel, Record, None)

    def matches(self, offset: int, element: bytes) -> bool:
        """Takes a record's offset in the channel, and its element with the length field."""
        matched = [
            _address_request(address)
            for address in self._addresses
            if address.offset == offset and address.fingerprint == fingerprint(element)
        ]
        if self._searches:
            try:
                self._decoder.feed(element)
            except ElementError as report:
                if not matched:  # an address reaches even a record that does not fit its type
                    self._pass_over(element, ElementError(report.kind, offset, report.cause))
                self._decoder = self._open_decoder()
            matched += [request for record in self._decoded for request, test in self._searches if test(record)]
            self._decoded.clear()
        if matched:
            self._outcome.matched.update(matched)
        return bool(matched)

    def _pass_over(self, element: bytes, misfit: ElementError) -> None:
        """Raise `misfit`, unless the record is only of a kind that the type does not describe."""
        tally = Tally(self._plan)
        tally.feed(element)
        if not tally.unreadable:
            raise misfit from None
        self._outcome.unreadable[End(self._bundle.operator, self._bundle.channel.gate)] += 1


def _condition_request(condition: Condition) -> str:
    return argument("drop", [condition.text])


def _address_request(address: Address) -> str:
    return argument("drop_at", [str(address)])
