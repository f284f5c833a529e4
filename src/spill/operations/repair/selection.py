"""Which records the user asked to drop, and the proof that each request matched one."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

from spill.errors import ElementError, MismatchError, NoMatchError, UsageError
from spill.flink.channels import OperatorInput, StoredChannel
from spill.flink.metadata.model import Operator
from spill.operations.repair.conditions import Condition, Test
from spill.records._elements import ElementStream
from spill.records.decoder import Record
from spill.records.forms._lines import fingerprint
from spill.records.forms._objects import ValueStream
from spill.records.spec import UNTYPED
from spill.runtime.callbacks import sync_result
from spill.scan._tally import Tally
from spill.scan.addresses import Address, parse_address
from spill.scan.tally import unreadable_records
from spill.sources.topology import Topology

log = logging.getLogger("spill")

# Takes an element's offset in its channel, and the element with its length field.
Judge = Callable[[int, bytes], bool]
_PREDICATE = "the predicate"


class Selection:
    def __init__(self, topology: Topology, predicate: Test | None, drop: Sequence[str], drop_at: Sequence[str]) -> None:
        if isinstance(drop, str) or isinstance(drop_at, str):
            raise UsageError("drop and drop_at each take a list of texts")
        self._topology = topology
        self._predicate: Test | None = predicate and (lambda record: sync_result(_PREDICATE, predicate(record)))
        self._conditions = [Condition(text) for text in drop]
        self._addresses: dict[tuple[Operator, int, int, int], list[Address]] = {}
        self._tests: dict[tuple[Operator, int], list[tuple[str, Test]]] = {}
        self._unreadable: Counter[tuple[OperatorInput, int]] = Counter()
        self._unmatched = dict.fromkeys([f"--drop {text}" for text in drop] + ([_PREDICATE] if predicate else []))
        for address in map(parse_address, drop_at):
            operator = topology.checkpoint.operator(address.operator)
            if topology.chosen not in (None, operator):
                raise UsageError(f"{address} is a record of {operator}, not of {topology.chosen}")
            self._addresses.setdefault((operator, *address[1:4]), []).append(address)
            self._unmatched[f"--drop-at {address}"] = None

    def prepare(self, inputs: list[OperatorInput]) -> None:
        """Work out the tests for each gate. A condition that suits none is wrong usage."""
        if not (self._conditions or self._predicate):
            return
        gates = [(stored, number) for stored in inputs for number in stored.gates_in_flight()]
        for condition in self._conditions:
            refusals = []
            for stored, number in gates:
                try:
                    test = condition.test_for(stored.gates.get(number))
                except UsageError as refusal:
                    refusals.append((stored, number, refusal))
                else:
                    self._search(stored, number, f"--drop {condition.text}", test)
            if gates and len(refusals) == len(gates):
                raise refusals[0][2]
            for stored, number, why in refusals:
                log.warning("gate %d of %s is not searched: %s", number, stored.operator, why)
        if self._predicate:
            if gates and not any(number in stored.gates for stored, number in gates):
                raise UsageError("a predicate needs the records' type: give `gates` or `job`")
            for stored, number in gates:
                if number in stored.gates:
                    self._search(stored, number, _PREDICATE, self._predicate)
                else:
                    log.warning("gate %d of %s is not searched: its type is not known", number, stored.operator)
        # A search must see all of an operator's records.
        for operator, _ in self._tests:
            self._topology.require_paired(operator)
        if not self._tests:
            self._topology.require_paired(self._topology.chosen)
        for partition in self._topology.open_for(self._topology.chosen):
            log.warning(
                "partition %d of %s is not searched: say which gate it feeds with --job",
                partition.number,
                partition.operator,
            )

    def _search(self, stored: OperatorInput, gate: int, name: str, test: Test) -> None:
        if gate in stored.doubts and stored.doubts[gate].refuted:
            raise MismatchError(
                f"{stored.name_of(gate)}: the records do not fit the type and key as they stand, so {name} could "
                "take the wrong ones. Correct the type or the key, or use --drop-at"
            )
        self._tests.setdefault((stored.operator, gate), []).append((name, test))

    def judge_for(self, stored: OperatorInput, part: StoredChannel) -> Judge | None:
        """None if nothing in this channel can match."""
        addresses = self._addresses.get((part.operator, part.subtask, *part.channel), [])
        tests = self._tests.get((part.operator, part.channel.gate), [])
        if not (addresses or tests):
            return None
        found: list[Record] = []
        plan = stored.gates.get(part.channel.gate, UNTYPED).plan

        def open_decoder() -> ElementStream:
            return ValueStream(plan, found, *part.channel, Record, None, None)

        decoder = open_decoder()

        def judge(offset: int, element: bytes) -> bool:
            nonlocal decoder
            matched = [
                f"--drop-at {a}" for a in addresses if a.offset == offset and a.fingerprint == fingerprint(element)
            ]
            if tests:
                try:
                    decoder.feed(element)
                except ElementError as report:
                    if not matched:  # an address reaches even a record that does not fit its type
                        self._pass_over(stored, part, element, ElementError(report.kind, offset, report.cause))
                    decoder = open_decoder()
                matched += [name for record in found for name, test in tests if test(record)]
                found.clear()
            for name in matched:
                self._unmatched.pop(name, None)
            return bool(matched)

        return judge

    def _pass_over(self, stored: OperatorInput, part: StoredChannel, element: bytes, misfit: ElementError) -> None:
        """Raise `misfit`, unless the record is only of a kind that the type does not describe."""
        tally = Tally(stored.gates[part.channel.gate].plan)
        tally.feed(element)
        if not tally.unreadable:
            raise misfit from None
        self._unreadable[stored, part.channel.gate] += 1

    def require_all_matched(self) -> None:
        for (stored, gate), count in self._unreadable.items():
            log.warning("%s. No condition can match them, but --drop-at can", unreadable_records(stored, gate, count))
        if self._unmatched:
            for operator, *_ in self._addresses:
                self._topology.require_paired(operator)
            raise NoMatchError(f"no record matches {', or '.join(self._unmatched)}; nothing was written")
