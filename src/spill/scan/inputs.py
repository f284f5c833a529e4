"""One operator's stored input, whether a checkpoint holds it or a set of spills."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from spill.errors import SpillError, UsageError
from spill.records._elements import Splitter
from spill.records.spec import GateSpec
from spill.scan.bundles import Bundle, Channel, feed_bundle

Wanted = Callable[[int, Channel], bool]

_SAMPLED_PARTS = 64
_SAMPLED_PER_SUBTASK = 8
_SAMPLED_BYTES = 1 << 16


class Doubt(NamedTuple):
    """Why a gate's values may be misread. It is `refuted` if the records speak against the type as it stands.

    A doubt `past_key` concerns only later fields, and so nothing that needs just the key.
    """

    text: str
    refuted: bool
    past_key: bool = False


@dataclass(eq=False)
class Input(ABC):
    """Whatever a spill's writer did not know is None."""

    label: str | None
    id: str | None
    parallelism: int | None
    max_parallelism: int | None
    checkpoint_id: int | None
    gates: dict[int, GateSpec] = field(default_factory=dict)
    doubts: dict[int, Doubt] = field(default_factory=dict)
    # The operator's name in Flink: empty if its checkpoint had none.
    name: str | None = None

    @property
    def ownerless(self) -> bool:
        """Whether it is not known which subtask held the records."""
        return False

    @abstractmethod
    def why_keyed(self, gate: int) -> str | None:
        """What shows that the gate's edge is partitioned by a key, if anything does."""

    def denied_key(self, gate: int) -> str | None:
        """The contradiction, if the gate is said to have no key and is known to have one."""
        described = self.gates.get(gate)
        if described is None or described.partitioner == "hash" or not (why := self.why_keyed(gate)):
            return None
        return f"gate {gate} is said to be a {described.partitioner} edge, but {why}"

    def holds_elements(self, gate: int) -> bool:
        """Whether the gate's bytes must be Flink's elements."""
        return True

    def name_of(self, gate: int) -> str:
        return f"gate {gate} of {self.label}" if self.label else f"gate {gate}"

    def type_of(self, gate: int) -> GateSpec | None:
        """The gate's description, if that says anything of its records' bytes."""
        described = self.gates.get(gate)
        return None if described is None or described.is_untyped else described

    @abstractmethod
    def bundles(self, wanted: Wanted | None = None) -> Iterator[Bundle]:
        """In the order of their subtasks. `wanted(subtask, channel)` narrows them."""

    @abstractmethod
    def gates_in_flight(self) -> list[int]: ...

    @abstractmethod
    def size(self) -> int: ...


def apply_senders(gate: GateSpec, old: int | None, new: int | None) -> GateSpec:
    """Give a gate the count of senders that the stored data had, and the one that was asked for."""
    if gate.senders:
        if old not in (None, gate.senders[0]):
            raise UsageError(f"a gate is said to have had {gate.senders[0]} senders, but it had {old}")
        old, new = gate.senders[0], new or gate.senders[1]
    return gate if old is None or gate.senders == (old, new or old) else replace(gate, senders=(old, new or old))


def sample_records(source: Input, gate: int) -> list[tuple[int, bytes]]:
    """(subtask, element) for the first records of some of the gate's channels, over several subtasks."""
    chosen: dict[int, set[Channel]] = {}

    def wanted(subtask: int, channel: Channel) -> bool:
        if channel[0] == gate and (subtask in chosen or len(chosen) < _SAMPLED_PARTS // _SAMPLED_PER_SUBTASK):
            channels = chosen.setdefault(subtask, set())
            if len(channels) < _SAMPLED_PER_SUBTASK:
                channels.add(channel)
        return channel in chosen.get(subtask, ())

    records = []
    found: list[tuple[int, bytes]] = []
    for part in islice(source.bundles(wanted), _SAMPLED_PARTS):
        read = 0
        with suppress(SpillError):  # damage is for the real pass to report
            for size in feed_bundle(part, lambda _: Splitter(found)):
                if (read := read + size) >= _SAMPLED_BYTES and found:
                    break
        records += [(part.subtask, element) for _, element in found if element[4] <= 1]
        found.clear()
    return records


def value_bytes(element: bytes) -> bytes:
    return element[5 if element[4] else 13 :]
