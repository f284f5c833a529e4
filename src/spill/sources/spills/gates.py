"""A spill as the kernels' input."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

from spill.errors import UnsupportedError, UsageError
from spill.records.gate import Gate, Gates, gates_by_number, spec_of
from spill.records.spec import GateSpec
from spill.scan.inputs import Input, Wanted
from spill.sources.layouts import prove_layouts
from spill.sources.spills.channels import SpillBundle
from spill.store.manifest import MANIFEST, GateEntry
from spill.store.state import FetchedChannelState, files_of

log = logging.getLogger("spill")


@dataclass(eq=False)
class StoredSpills(Input):
    """One operator's spills, by subtask."""

    states: dict[int, FetchedChannelState] = field(kw_only=True)

    @property
    def ownerless(self) -> bool:
        return all(files_of(state).manifest.origin.subtask is None for state in self.states.values())

    def why_keyed(self, gate: int) -> str | None:
        for state in self.states.values():
            if (entry := files_of(state).manifest.gates.get(gate)) and (entry.key or entry.unnamed_key):
                return f"its manifest has the key {entry.key}" if entry.key else "its manifest says that it has a key"
        return None

    def bundles(self, wanted: Wanted | None = None) -> Iterator[SpillBundle]:
        for subtask, state in self.states.items():
            if channels := [channel for channel in state.channels if wanted is None or wanted(subtask, channel)]:
                yield SpillBundle(state, subtask, channels)

    def gates_in_flight(self) -> list[int]:
        return sorted({gate for state in self.states.values() for gate, _ in files_of(state).manifest.channels})

    def size(self) -> int:
        return sum(SpillBundle(state).size for state in self.states.values())


def resolve_spill_gates(state: FetchedChannelState, given: Gates | None) -> dict[int, GateSpec]:
    """As `gates_of`, with the layouts that the records bear out, and a warning for each that stays open."""
    origin = files_of(state).manifest.origin
    states, gates = {origin.subtask or 0: state}, gates_of(state, given)
    spills = StoredSpills(None, None, origin.parallelism, origin.max_parallelism, None, gates, states=states)
    prove_layouts(spills)
    for doubt in spills.doubts.values():
        log.warning("%s", doubt.text)
    return spills.gates


def gates_of(
    state: FetchedChannelState, given: Gate | Gates | dict[int, GateSpec] | None = None
) -> dict[int, GateSpec]:
    """The gates of the manifest, with those that the caller gave in their place. One `Gate` stands for all."""
    if isinstance(given, Gate):
        return dict.fromkeys(
            [*files_of(state).manifest.gates, *(channel.gate for channel in state.channels)], spec_of(given)
        )
    stated = gates_by_number(given)
    entries = {n: entry for n, entry in files_of(state).manifest.gates.items() if n not in stated and _describes(entry)}
    return {number: _gate_of(state, number, entry) for number, entry in entries.items()} | stated


def _describes(entry: GateEntry) -> bool:
    """An entry may be there only to say that the gate has a key."""
    return not entry.unnamed_key or entry != GateEntry("rest", None, None, "hash", None)


def _gate_of(state: FetchedChannelState, number: int, entry: GateEntry) -> GateSpec:
    senders = None if entry.senders is None else (entry.senders, entry.senders)
    try:
        return spec_of(Gate(entry.type, entry.key, key_as=entry.key_as, partitioner=entry.partitioner, senders=senders))
    except UsageError as error:
        # The manifest matches its checksum, so the name is no slip, and a similar one would be the wrong one.
        cause, _, _suggestion = str(error).partition("; ")
        raise UnsupportedError(
            f"{files_of(state).location}/{MANIFEST}: this release cannot read the description of gate {number}, "
            f"which a later one may have written: {cause}. Use that release, or state the gate's type"
        ) from None
