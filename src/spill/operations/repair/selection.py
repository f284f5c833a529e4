"""Which records the user asked to drop or to replace, and the proof that each request matched one."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from spill.arguments import argument
from spill.errors import ElementError, MismatchError, NoMatchError, SpillError, UsageError
from spill.flink.channels import ChannelBundle
from spill.flink.graph.ends import End
from spill.flink.graph.topology import Topology
from spill.operations.conditions.condition import AlikeGates, Condition, group_gates
from spill.operations.conditions.searches import Searches
from spill.operations.conditions.syntax import Test
from spill.operations.repair.matcher import ChannelMatcher, GateKey, Outcome, Request
from spill.operations.repair.replacements import Replacement
from spill.records._elements import Splitter
from spill.records.forms._lines import fingerprint
from spill.runtime.callbacks import sync_result
from spill.scan.addresses import Address, parse_address
from spill.sources.checkpoint.inputs import CheckpointInput

log = logging.getLogger("spill")
_PREDICATE = "the predicate"
_Addressed = tuple[Address, Request]


class Selection:
    def __init__(
        self,
        topology: Topology,
        predicate: Test | None,
        drop: Sequence[str],
        drop_at: Sequence[str],
        replacements: Sequence[Replacement] = (),
    ) -> None:
        if isinstance(drop, str) or isinstance(drop_at, str):
            raise UsageError("drop and drop_at each take a list of texts")
        self._topology = topology
        self._predicate: Test | None = predicate and (lambda record: sync_result(_PREDICATE, predicate(record)))
        self._conditions = [Condition(text) for text in drop]
        self._requests = [_condition_request(condition) for condition in self._conditions]
        if predicate:
            self._requests.append(_PREDICATE)
        # By gate or unpaired partition, whether it is the latter, subtask and channel.
        self._addresses: defaultdict[tuple[End, bool, int, int], list[_Addressed]] = defaultdict(list)
        gates = {partition: gate for gate, partition in topology.pairing.senders.items()}
        chosen: set[tuple[End, bool]] = set()
        operator_of = cache(topology.checkpoint.operator)
        addressed: list[_Addressed] = [(address, _address_request(address)) for address in map(parse_address, drop_at)]
        for address, request in [*addressed, *((each.address, each) for each in replacements)]:
            end, is_output = End(operator_of(address.operator), address.gate), address.is_output
            if is_output and end in gates:  # this reading knows more than the one that gave the address
                end, is_output = gates[end], False
            if (end, is_output) not in chosen:
                self._require_chosen(address, end, is_output=is_output)
                chosen.add((end, is_output))
            self._addresses[end, is_output, address.subtask, address.channel].append((address, request))
            self._requests.append(str(request))
        self._searches: dict[GateKey, Searches] = {}
        self._outcome = Outcome()

    def _require_chosen(self, address: Address, end: End, *, is_output: bool) -> None:
        chosen, gate = self._topology.chosen, self._topology.gate
        if is_output:
            if end in self._topology.pairing.unpaired and end not in self._topology.unpaired_for(chosen):
                raise UsageError(f"{address} is a record of an unpaired output: leave out `operator=` and `gate=`")
        elif chosen not in (None, end.operator):
            raise UsageError(f"{address} is a record of {end.operator}, not of {chosen}")
        elif gate not in (None, end.number):
            raise UsageError(f"{address} is a record of gate {end.number}, not of gate {gate}")

    def prepare(self, inputs: Sequence[CheckpointInput]) -> None:
        """Work out the tests for each gate. A condition that suits none is wrong usage."""
        by_gate = group_gates({(each, gate.number): gate for each in inputs for gate in each.gates_in_flight})
        groups = list(dict.fromkeys(by_gate.values()))
        for condition in self._conditions:
            for group, test in condition.tests_for(groups).items():
                _add_search(group, _condition_request(condition), test)
        if self._predicate:
            _add_predicate(groups, self._predicate)
        self._searches = {key: group.searches for key, group in by_gate.items() if group.searches}

    def matcher_for(self, operator_input: CheckpointInput, bundle: ChannelBundle) -> ChannelMatcher | None:
        """None if nothing in this channel can match."""
        requests = self._requests_in(bundle)
        searches = self._searches.get((operator_input, bundle.channel.gate))
        return (
            ChannelMatcher(operator_input, bundle, requests, searches, self._outcome) if requests or searches else None
        )

    def offsets_to_replace(self, bundle: ChannelBundle) -> set[int]:
        requests = self._requests_in(bundle).items()
        return {offset for (offset, _), own in requests if any(isinstance(each, Replacement) for each in own)}

    def _requests_in(self, bundle: ChannelBundle) -> dict[tuple[int, int], list[Request]]:
        """By the offset and the fingerprint of the record that they name."""
        gate, channel = bundle.channel
        is_alone = bundle.start is not None
        requests = defaultdict(list)
        addressed = self._addresses.get((End(bundle.operator, gate), is_alone, bundle.subtask, channel), [])
        behind_input = [] if is_alone else [address for address, _ in addressed if address.is_output]
        moved = _offsets_behind_input(bundle, behind_input) if behind_input else {}
        for address, request in addressed:
            requests[moved.get(address, address.offset), address.fingerprint].append(request)
        return requests

    def require_all_matched(self) -> None:
        for warning in self._outcome.warnings():
            log.warning("%s", warning)
        self._outcome.thrown.warn()
        for condition in self._conditions:
            condition.check_fields()
        unmatched = [request for request in dict.fromkeys(self._requests) if request not in self._outcome.matched]
        if unmatched:
            # A reading that knew more may have given an address behind an output that is unpaired here.
            for operator in dict.fromkeys(end.operator for end, is_output, *_ in self._addresses if not is_output):
                self._topology.require_paired(operator)
            raise NoMatchError(f"no record matches {', or '.join(unmatched)}; nothing was written")


def _add_predicate(groups: Sequence[AlikeGates], predicate: Test) -> None:
    if groups and not any(group.gates[0].spec for group in groups):
        raise UsageError("a predicate needs the records' type: give `gates=` or `job=`")
    for group in groups:
        if group.gates[0].spec:
            _add_search(group, _PREDICATE, predicate)
        else:
            for gate in group.gates:
                log.warning("%s is not searched: its type is not known", gate.title)


def _add_search(group: AlikeGates, request: str, test: Test) -> None:
    gate = group.gates[0]
    if gate.doubt and gate.doubt.refuted:
        raise MismatchError(
            f"{gate.title}: the records do not fit the type and key as they stand, so {request} could "
            "take the wrong ones. Correct the type or the key, or use `drop_at=`"
        )
    group.searches.add(request, test)


def _offsets_behind_input(bundle: ChannelBundle, addresses: list[Address]) -> dict[Address, int]:
    """Where the joined channel has each record whose address counts in the sender's half alone, or else -1.

    That counts from the element that is cut between the two halves, or else from the one after it.
    """
    received = bundle.received.payload_size if bundle.received else 0
    offsets = dict.fromkeys(addresses, -1)
    sought: defaultdict[tuple[int, int], list[Address]] = defaultdict(list)
    for address in addresses:
        sought[address.offset, address.fingerprint].append(address)
    origins: list[int] = []
    found: list[tuple[int, bytes]] = []
    splitter = Splitter(found)
    with suppress(ElementError, SpillError):  # damage is for the real pass to report
        for piece in bundle.located_pieces():
            splitter.feed(piece.data)
            for offset, element in found:
                if not origins and offset + len(element) > received:
                    origins = [offset, offset + len(element)] if offset < received else [offset]
                for origin in origins:
                    offsets |= dict.fromkeys(sought.pop((offset - origin, fingerprint(element)), ()), offset)
            found.clear()
    return offsets


def _condition_request(condition: Condition) -> str:
    return argument("drop", [condition.text])


def _address_request(address: Address) -> str:
    return argument("drop_at", [str(address)])
