"""Ends each damaged channel of a checkpoint at its first damage."""

import logging
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from spill.errors import CorruptionError, ElementError, PairingError, SpillError, UnsupportedError
from spill.flink.channels import ChannelBundle
from spill.flink.graph.ends import End
from spill.flink.graph.topology import Topology
from spill.operations.repair.dropped_log import DroppedLog, address_of
from spill.operations.repair.dropping import records_of
from spill.operations.repair.misfits import Misfits, misfits_among, warn_of_kept_misfit
from spill.operations.repair.removals import Removals, first_bytes
from spill.operations.repair.updates import row_kind_of
from spill.records._elements import MAX_ELEMENT_SIZE, ElementStream
from spill.records.elements import LENGTH_SIZE
from spill.records.spec import GateSpec
from spill.scan._tally import Tally
from spill.scan.bundles import locate_error
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")


@dataclass(frozen=True, slots=True)
class Salvaged:
    """A damaged channel that a repair cut short.

    Attributes:
        operator: The receiving operator's uid, or its id if the uid is not known. It is empty if a spill has neither,
            and for an unpaired output, whose sender `cause` names.
        subtask: The receiving subtask, or 0 if a spill does not say.
        gate: The gate's number, or that of an unpaired output's partition.
        channel: The sending subtask.
        kept_bytes: The size of the whole elements before the damage.
        lost_bytes: The size of all from the damage on that is known to be this channel's.
        cause: A message that says where the damage is, and what it is.
        uncertain_bytes: The size of a spill's damaged parts of which no index shows the channels. Any share of them
            may be this channel's, so it is not known to be whole even if `lost_bytes` is 0.
    """

    operator: str
    subtask: int
    gate: int
    channel: int
    kept_bytes: int
    lost_bytes: int
    cause: str
    uncertain_bytes: int = 0


class _Damage(NamedTuple):
    """The channel is sound up to `offset`."""

    offset: int
    error: SpillError


class Salvager:
    """`spared` gives the offsets of a channel's records that need not fit their type, since they are replaced."""

    def __init__(
        self,
        topology: Topology,
        removals: Removals,
        dropped_log: DroppedLog,
        spared: Callable[[ChannelBundle], Collection[int]],
    ) -> None:
        self.salvaged: list[Salvaged] = []
        self.found_damage = False
        self._topology = topology
        self._removals = removals
        self._log = dropped_log
        self._spared = spared
        self._first_stray_chunk = cache(topology.checkpoint.first_stray_chunk)

    def salvage(self, operator_input: CheckpointInput, advance: Callable[[int], None]) -> None:
        """A file that is missing or denied is no damage, and raises."""
        misfits = Misfits()
        damaged = []
        for bundle in operator_input.channels.bundles():
            gate = operator_input.gates[bundle.channel.gate]
            if gate.spec and gate.doubt:
                self._warn_of_kept_misfits(bundle, gate.spec)
            tally = Tally(gate.spec.plan if gate.spec and not gate.doubt else None)
            damages = _find_damage(bundle, tally, advance, self._spared(bundle))
            misfits.add_channel(gate.number, tally, [damage.error for damage in damages])
            if damages:
                damaged.append((bundle, gate, damages[0]))
        for bundle, gate, damage in damaged:
            misfits.require_damage(gate.number, damage.error)
            self._cut_short(bundle, gate, damage)

    def _warn_of_kept_misfits(self, bundle: ChannelBundle, spec: GateSpec) -> None:
        if misfits := misfits_among([damage.error for damage in _find_damage(bundle, Tally(spec.plan))]):
            self.found_damage = True
            warn_of_kept_misfit(misfits[0])

    def _cut_short(self, bundle: ChannelBundle, gate: ResolvedGate, damage: _Damage) -> None:
        _require_within_limit(bundle, damage.offset)
        if not bundle.complete:
            self._topology.require_paired(bundle.operator)
        elif bundle.start is not None and any(bundle.start):
            self._topology.require_answer([End(bundle.operator, bundle.channel.gate)])
        kept, cause = self._end_before_any_gap(bundle, damage.offset), str(damage.error)
        lost = max(0, bundle.size - kept)
        self._removals.give_up_from(bundle, kept)
        self.found_damage = True
        label = bundle.operator.label if bundle.start is None else ""
        self.salvaged.append(Salvaged(label, bundle.subtask, *bundle.channel, kept, lost, cause))
        self._log.write_given_up(bundle, kept, cause)
        if kept:
            self._examine_last_kept(bundle, gate.typed_spec, kept)

    def _end_before_any_gap(self, bundle: ChannelBundle, end: int) -> int:
        """Where an offset is damaged, its chunk is skipped, and those around it may join into plausible records."""
        checkpoint, size = bundle.checkpoint, 0
        for handle in bundle.handles:
            try:
                size += sum(len(piece.data) for piece in checkpoint.pieces(handle))
            except CorruptionError:
                if (stray := self._first_stray_chunk(handle.stream)) is None:
                    return end
                with suppress(CorruptionError):
                    for piece in checkpoint.pieces(handle):
                        if piece.offset < stray:
                            size += len(piece.data)
                return _end_of_whole_elements(bundle, min(size, end))
        return end

    def _examine_last_kept(self, bundle: ChannelBundle, spec: GateSpec | None, end: int) -> None:
        for offset, element in deque(records_of(bundle, end), maxlen=1):
            self._log.updates.given_up_after(row_kind_of(spec, element), address_of(bundle, offset, element))
        if spec is None or spec.has_unread_bytes:
            log.warning(
                "%s: the last record kept may be damaged too, which only its whole type can show: "
                "give `gates=` or `job=`",
                bundle.describe(bundle.channel),
            )


def require_sound_where_unpaired(topology: Topology) -> None:
    """An output that can be neither paired nor read alone is only copied, and no pass would find its damage."""
    try:
        topology.require_answer(
            [each for each in topology.pairing.unpaired if each not in topology.open_outputs.readable]
        )
    except PairingError as error:
        error.add_note("Some of these bytes are damaged. `salvage=True` needs their edges stated.")
        raise


def _find_damage(
    bundle: ChannelBundle, tally: Tally, advance: Callable[[int], None] | None = None, spared: Collection[int] = ()
) -> list[_Damage]:
    """In the channel's order: each value that does not fit, and then whatever ended the reading."""
    fatal = []
    try:
        for data in bundle.payloads():
            tally.feed(data)
            if advance:
                advance(len(data))
        if bundle.complete:
            tally.end()
    except ElementError as report:
        fatal.append(_located(bundle, report))
    except CorruptionError as error:
        for handle in bundle.handles:  # a path that leads nowhere is no damage to the channel, and raises here
            bundle.checkpoint.file_of(handle.stream)
        fatal.append(_Damage(tally.offset, error))
    reports = [each for each in tally.reports if each.kind != ElementError.TYPE or each.offset not in spared]
    return [_located(bundle, report) for report in reports] + fatal


def _located(bundle: ChannelBundle, report: ElementError) -> _Damage:
    return _Damage(report.offset, locate_error(bundle, bundle.channel, report))


def _end_of_whole_elements(bundle: ChannelBundle, size: int) -> int:
    elements = ElementStream()
    for data in first_bytes(bundle.payloads(), size):
        elements.feed(data)
    return elements.offset


def _require_within_limit(bundle: ChannelBundle, offset: int) -> None:
    """An element that is too large to be read here, but is all there, is no damage."""
    room = bundle.size - offset - LENGTH_SIZE
    if room <= MAX_ELEMENT_SIZE:
        return
    length_field, at = b"", 0
    with suppress(CorruptionError):
        for data in first_bytes(bundle.payloads(), offset + LENGTH_SIZE):
            length_field += data[max(0, offset - at) :]
            at += len(data)
    length = int.from_bytes(length_field, signed=True)
    if MAX_ELEMENT_SIZE < length <= room:
        raise UnsupportedError(
            f"{bundle.describe(bundle.channel)}, offset {offset} of the channel: an element of {length} bytes is "
            f"past the limit of {MAX_ELEMENT_SIZE}. It may be sound, so nothing was given up"
        )
