"""Puts a new record in for each one that was taken out, and finds it again in the result."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from spill.errors import SpillError, UsageError
from spill.files.outputs import Output
from spill.files.storage import Storage
from spill.flink.channels import ChannelBundle
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.edges import spec_of_edge
from spill.flink.graph.ends import End, inputs_of, outputs_of
from spill.operations.repair.dropped_log import DroppedLog
from spill.operations.repair.dropping import records_of
from spill.operations.repair.matcher import GateKey
from spill.operations.repair.new_owners import NewOwners, require_known_routing
from spill.operations.repair.new_values import NewValues
from spill.operations.repair.other_records import check_other_records
from spill.operations.repair.placing import Placer
from spill.operations.repair.removals import Insertion, Removals
from spill.operations.repair.replacements import NewRecord, OldRecord
from spill.records.elements import value_bytes
from spill.records.gate import Gate, spec_of
from spill.records.job_code import JobCode, JobKey
from spill.scan.addresses import address_prefix, record_address
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.checkpoint.outputs import may_be_anothers
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.resolved import ResolvedGate
from spill.sources.statement import Statement

log = logging.getLogger("spill")


class _Placed(NamedTuple):
    """`bundle` is the channel that has the new record, unless that had no handle before."""

    old: OldRecord
    gate: ResolvedGate
    new: NewRecord
    subtask: int
    bundle: ChannelBundle | None
    insertion: Insertion


class Replacer:
    """With `records_move`, a new record may go on to another edge or subtask, so its final place is not known here."""

    def __init__(
        self, source: CheckpointSource, statement: Statement, removals: Removals, *, records_move: bool
    ) -> None:
        self._records_move = records_move
        self._source = source
        self._statement = statement
        self._removals = removals
        self._placer = Placer(removals)
        self._taken_out: defaultdict[GateKey, list[OldRecord]] = defaultdict(list)
        self._placed: list[_Placed] = []

    def add(self, operator_input: CheckpointInput, records: Iterable[OldRecord]) -> None:
        for old in records:
            self._taken_out[operator_input, old.bundle.channel.gate].append(old)

    def replace(self, dropped_log: DroppedLog) -> None:
        """Once all that goes is known: it is no evidence of the type or the key, and it moves the new records."""
        for (operator_input, number), records in self._taken_out.items():
            self._replace_in(operator_input, operator_input.gates[number], records)
        for placed in self._placed:
            bundle = placed.old.bundle
            operator = self._source.checkpoint.short_id(bundle.operator.id)
            prefix = address_prefix(operator, placed.subtask, *bundle.channel, is_output=bundle.start is not None)
            address = record_address(prefix, self._offset_of(placed), placed.new.element)
            dropped_log.write_replaced(
                placed.old, placed.gate, placed.new, None if self._records_move else (placed.subtask, address)
            )

    def _replace_in(self, operator_input: CheckpointInput, gate: ResolvedGate, records: list[OldRecord]) -> None:
        end, is_alone = End(records[0].bundle.operator, gate.number), records[0].bundle.start is not None
        if is_alone and not self._is_known_keyless(end, gate):
            self._source.topology.require_answer([end])
        serializer, selector = (None, None) if is_alone else self._code_of(end)
        values = NewValues(operator_input, gate, serializer)
        if not is_alone and (gate.is_keyed or not self._records_move):
            require_known_routing(operator_input, gate)
        fitting = check_other_records(operator_input, gate, self._removals)
        owners = NewOwners(operator_input, gate, fitting, selector) if gate.is_keyed else None
        for old in records:
            new = values.record_for(old)
            subtask = owners.owner_for(old, value_bytes(new.element)) if owners else old.bundle.subtask
            if new.element == old.element and subtask == old.bundle.subtask:
                log.warning("the new value for %s is the one that it has", old.replacement.address)
            self._placed.append(_Placed(old, gate, new, subtask, *self._insert(operator_input, old, new, subtask)))

    def _is_known_keyless(self, partition: End, gate: ResolvedGate) -> bool:
        """Only then can a record of an unpaired output stay where it is, whichever gate that feeds."""
        topology, gates = self._source.topology, self._statement.gates
        if edge := topology.output_edges.get(partition):
            stated = spec_of_edge(edge)
        else:
            stated = spec_of(gates) if isinstance(gates, Gate) else None
        if stated is None or stated.partitioner == "hash":
            return False
        if may_be_anothers(topology, partition, self._statement, is_typed=gate.has_values):
            return False
        return bool(edge) or not any(each.has_keyed_state for each in topology.open_outputs.receivers(partition))

    def _code_of(self, gate: End) -> tuple[JobCode | None, JobKey | None]:
        """The jar's serializer and key selector, even where our own type and key stand in for them."""
        built, jar = self._source.facts.built, self._source.facts.jar
        for link in built.links_to(gate.operator.id) if built else ():
            if jar and link.gate == gate.number:
                code = jar.code_of(link)
                key = JobKey(code, gate.operator.max_parallelism, picks_subtask=link.partitioner == "custom")
                return code, key if link.partitioner in ("hash", "custom") else None
        return None, None

    def _insert(
        self, operator_input: CheckpointInput, old: OldRecord, new: NewRecord, subtask: int
    ) -> tuple[ChannelBundle | None, Insertion]:
        removals, operator, channel = self._removals, old.bundle.operator, old.bundle.channel
        if subtask == old.bundle.subtask:
            return old.bundle, removals.insert(old.bundle, old.offset, new.element)
        if subtask in operator.finished_subtasks:
            raise UsageError(
                f"the new key for {old.replacement.address} belongs to subtask {subtask} of {operator}, which has "
                "finished and takes no more records: keep the key, or drop the record with `drop_at=`"
            )
        for bundle in operator_input.channels.select(lambda owner, each: (owner, each) == (subtask, channel)):
            return bundle, removals.insert(bundle, self._placer.offset_for(old.bundle, old.offset, bundle), new.element)
        return None, removals.append_to_new(End(operator, channel.gate), (subtask, channel.channel), new.element)

    def _offset_of(self, placed: _Placed) -> int:
        return self._removals.final_offset(placed.bundle, placed.insertion)

    def verify_written(self, output: Output) -> None:
        """Each new record has passed its type and key, so it is enough that its very bytes are in their place."""
        if not self._placed:
            return
        with Storage() as storage:
            written = CheckpointSource(storage, str(output.stage), Statement())
            missing = self._not_anywhere(written) if self._records_move else self._not_in_place(written.checkpoint)
            for placed in missing:
                address = placed.old.replacement.address
                raise SpillError(f"the repaired checkpoint lacks the new record for {address}; nothing was written")

    def _not_anywhere(self, written: CheckpointSource) -> Iterable[_Placed]:
        sought = {placed.new.element: placed for placed in self._placed}
        for bundle in (bundle for each in written.inputs for bundle in each.channels.bundles()):
            for _, element in records_of(bundle, bundle.size):
                sought.pop(element, None)
        return sought.values()

    def _not_in_place(self, written: Checkpoint) -> Iterator[_Placed]:
        by_channel = defaultdict(list)
        for placed in sorted(self._placed, key=self._offset_of):
            bundle = placed.old.bundle
            by_channel[bundle.operator, bundle.start is None, placed.subtask, bundle.channel].append(placed)
        for in_order in by_channel.values():
            # `held` has the channel's bytes from `at` on.
            pieces, held, at = self._pieces(written, in_order[0]), bytearray(), in_order[0].old.bundle.shift
            for placed in in_order:
                start, element = self._offset_of(placed), placed.new.element
                while True:
                    skipped = min(start - at, len(held))
                    del held[:skipped]
                    at += skipped
                    if len(held) >= len(element) or (piece := next(pieces, None)) is None:
                        break
                    held += piece
                if not held.startswith(element):
                    yield placed

    def _pieces(self, written: Checkpoint, placed: _Placed) -> Iterator[bytes]:
        """Of the channel that is to have it."""

        def in_written(end: End | None) -> End | None:
            return end and End(written.operator(end.operator.id), end.number)

        bundle = placed.old.bundle
        end = End(bundle.operator, bundle.channel.gate)
        gate, partition = (end, self._source.topology.pairing.senders.get(end)) if bundle.start is None else (None, end)
        sides = inputs_of(in_written(gate)), outputs_of(in_written(partition))
        handles = filter(None, (side.get((placed.subtask, bundle.channel.channel)) for side in sides))
        return (piece.data for piece in chain.from_iterable(map(written.pieces, handles)))
