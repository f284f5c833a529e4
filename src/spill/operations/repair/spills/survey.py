"""The first pass of a salvage, which decides where each damaged channel ends."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from spill.errors import CorruptionError, SpillError, UnsupportedError
from spill.operations.repair.misfits import Misfits, misfits_among, warn_of_kept_misfit
from spill.operations.repair.spills.channel_checks import AnyBytesCheck, BadElement, ElementCheck
from spill.records._elements import MAX_ELEMENT_SIZE
from spill.records.elements import LENGTH_SIZE
from spill.sources.inputs import AnyInput
from spill.store.channel import ChannelInfo
from spill.store.remains import Gap, Part, Remains


class Cut(NamedTuple):
    """Where a channel ends now. The sizes are those of `Salvaged`."""

    kept: int
    lost: int
    uncertain: int
    error: SpillError
    # Whether what is kept is known to be whole elements.
    holds_elements: bool


@dataclass(slots=True)
class _Channel:
    title: str
    check: ElementCheck | AnyBytesCheck
    # It tries a layout that is not proved, and decides nothing.
    trial: ElementCheck | None = None
    # The bytes before the first gap, and all that are known to be this channel's.
    verified: int = 0
    known: int = 0
    gap: CorruptionError | None = None


class Survey:
    """Of one operator's spills. `cuts` is by subtask, and holds only once `finish` has returned."""

    def __init__(self, operator_input: AnyInput, *, names_subtasks: bool) -> None:
        self.cuts: dict[int, dict[ChannelInfo, Cut]] = {}
        self.kept_misfits = False
        self._input = operator_input
        self._names_subtasks = names_subtasks
        self._misfits = Misfits()

    def add(self, subtask: int, remains: Remains, advance: Callable[[int], None]) -> None:
        channels = {channel: self._open(subtask, channel) for channel in sorted(remains.channels)}
        gap_sizes = Counter[frozenset[ChannelInfo]]()
        for found in remains.walk(advance):
            if isinstance(found, Part):
                _take_part(channels[found.channel], found)
                continue
            if found.channels not in gap_sizes:
                for channel in found.channels:
                    channels[channel].gap = channels[channel].gap or _damage_of(found)
            gap_sizes[found.channels] += found.size

        uncertain = Counter[ChannelInfo]()
        for holders, size in gap_sizes.items():
            for channel in holders:
                if len(holders) == 1:
                    channels[channel].known += size
                else:
                    uncertain[channel] += size
        cuts = self.cuts[subtask] = {}
        for channel, seen in channels.items():
            if cut := self._cut(channel.gate, seen, uncertain[channel]):
                _require_within_limit(remains, channel, seen, cut)
                cuts[channel] = cut

    def finish(self) -> None:
        for cuts in self.cuts.values():
            for channel, cut in cuts.items():
                self._misfits.require_damage(channel.gate, cut.error)

    def _open(self, subtask: int, channel: ChannelInfo) -> _Channel:
        title = f"subtask {subtask}, {channel}" if self._names_subtasks else str(channel)
        if not self._input.holds_elements(channel.gate):
            return _Channel(title, AnyBytesCheck())
        gate = self._input.gates[channel.gate]
        check = ElementCheck(title, gate.spec.plan if gate.spec else None)
        return _Channel(title, ElementCheck(title, None), trial=check) if gate.doubt else _Channel(title, check)

    def _cut(self, gate: int, seen: _Channel, uncertain: int) -> Cut | None:
        check, whole = seen.check, seen.check.whole_bytes
        ends: list[BadElement] = []
        if isinstance(check, ElementCheck):
            if not seen.gap:
                check.end()
            # A gap explains no misfit, since the bytes before it are as they were written.
            self._misfits.add_channel(gate, check.tally, [bad.error for bad in check.bad])
            ends += check.bad
        if seen.trial and (misfits := misfits_among([bad.error for bad in seen.trial.bad])):
            self.kept_misfits = True
            warn_of_kept_misfit(misfits[0])
        if gap := seen.gap:
            cause = f"{seen.title}, offset {seen.verified} of the channel: {gap.cause}"
            end = seen.verified if whole is None else whole
            ends.append(BadElement(end, CorruptionError(gap.file, gap.offset, cause)))
        if not ends:
            return None
        kept, error = ends[0]
        return Cut(kept, seen.known - kept, uncertain, error, holds_elements=whole is not None)


def _take_part(seen: _Channel, part: Part) -> None:
    seen.known += len(part.data)
    if not seen.gap:
        seen.verified = seen.known
        seen.check.feed(part)
        if seen.trial:
            seen.trial.feed(part)


def _damage_of(gap: Gap) -> CorruptionError:
    damage = gap.damage
    if len(gap.channels) == 1:
        return damage
    cause = f"{damage.cause}, and no index shows which channels had bytes there"
    return CorruptionError(damage.file, damage.offset, cause)


def _require_within_limit(remains: Remains, channel: ChannelInfo, seen: _Channel, cut: Cut) -> None:
    """An element that is too large to be read here, but is all there, is no damage."""
    room = seen.verified - cut.kept - LENGTH_SIZE
    if room <= MAX_ELEMENT_SIZE:
        return
    length_field, at = b"", 0
    for found in remains.walk(lambda _: None):
        if isinstance(found, Part) and found.channel == channel:
            length_field += found.data[max(0, cut.kept - at) : cut.kept + LENGTH_SIZE - at]
            at += len(found.data)
            if len(length_field) == LENGTH_SIZE:
                break
    if MAX_ELEMENT_SIZE < int.from_bytes(length_field, signed=True) <= room:
        raise UnsupportedError(f"{cut.error}. It is all there and may be sound, so nothing was given up")
