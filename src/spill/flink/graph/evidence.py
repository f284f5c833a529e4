"""What a checkpoint's bytes say of a pairing: whether the two sides of each channel join into whole elements."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from spill.errors import CorruptionError, ElementError, PairingError, SpillError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, highest_receiver, highest_sender, inputs_of, outputs_of
from spill.flink.metadata.model import Handle, Handles
from spill.records._elements import ElementStream

# How many channels of each side to try, round by round, until all is paired.
SAMPLE_SIZES = (6, 100, 1 << 62)
_MOST_CACHED_TAILS = 1000
_LONGEST_CACHED_TAIL = 1 << 16


class _Seam(NamedTuple):
    """Where the two sides of one channel meet."""

    joins: bool
    cuts_element: bool


class Evidence:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._tails: dict[int, bytes | None] = {}
        self._highest_sender = cache(highest_sender)
        self._highest_receiver = cache(highest_receiver)
        self.obstacle: Exception | None = None

    def in_bounds(self, partition: End, gate: End) -> bool:
        return (
            partition.operator is not gate.operator
            and self._highest_sender(gate) < partition.operator.parallelism
            and self._highest_receiver(partition) < gate.operator.parallelism
        )

    def check_stated(self, gate: End, partition: End, partitions: list[End], gates: list[End]) -> None:
        edge = f"partition {partition.number} of {partition.operator} cannot feed gate {gate.number} of {gate.operator}"
        if not self.in_bounds(partition, gate):
            raise PairingError(f"{edge}: they are one operator, or the channels do not fit the two parallelisms")
        rivals = [(other, gate) for other in partitions] + [(partition, other) for other in gates]
        rivals = [rival for rival in rivals if rival != (partition, gate) and self.in_bounds(*rival)]
        if rivals and not self.mostly_fits(partition, gate, SAMPLE_SIZES[0], spared=0):
            for sender, receiver in rivals:
                seams = list(self.seams(sender, receiver, SAMPLE_SIZES[0]))
                if all(seam.joins for seam in seams) and any(seam.cuts_element for seam in seams):
                    raise PairingError(
                        f"{edge}: their bytes do not join into whole records, but those of partition {sender.number} "
                        f"of {sender.operator} and gate {receiver.number} of {receiver.operator} do"
                    )

    def mostly_fits(self, partition: End, gate: End | None, sample: int = SAMPLE_SIZES[1], spared: int = 1) -> bool:
        seams = list(self.seams(partition, gate, sample))
        rejoined = sum(seam.joins and seam.cuts_element for seam in seams)
        broken = sum(not seam.joins for seam in seams)
        return broken <= max(rejoined, spared)

    def fits(self, partition: End, gate: End | None, sample: int) -> bool:
        return all(seam.joins for seam in self.seams(partition, gate, sample))

    def seams(self, partition: End, gate: End | None, sample: int) -> Iterator[_Seam]:
        """One for each channel that gives evidence."""
        inputs, outputs = inputs_of(gate), outputs_of(partition)
        for channel in dict.fromkeys([*_spread(outputs, sample), *_spread(inputs, sample)]):
            tail = self._tail(inputs[channel]) if channel in inputs else b""
            if tail is None:
                continue
            try:
                rest = self._remainder(tail, outputs[channel]) if channel in outputs else tail
            except ElementError:
                yield _Seam(joins=False, cuts_element=bool(tail))
            else:
                if rest is not None:
                    yield _Seam(joins=not rest, cuts_element=bool(tail))

    def _tail(self, handle: Handle) -> bytes | None:
        """The unfinished element at the end of an input, or None if the input cannot be read."""
        if handle.at in self._tails:
            return self._tails[handle.at]
        try:
            tail = self._remainder(b"", handle)
        except ElementError:
            tail = None
        if len(self._tails) < _MOST_CACHED_TAILS and len(tail or b"") <= _LONGEST_CACHED_TAIL:
            self._tails[handle.at] = tail
        return tail

    def _remainder(self, head: bytes, handle: Handle) -> bytes | None:
        stream = ElementStream()
        stream.feed(head)
        try:
            self._checkpoint.expect([handle])
            for piece in self._checkpoint.pieces(handle):
                stream.feed(piece.data)
        except CorruptionError:
            return None
        except (OSError, SpillError) as error:
            self.obstacle = self.obstacle or error
            return None
        return stream.held


def _spread(handles: Handles, sample: int) -> Iterator[tuple[int, int]]:
    # An odd step, so that it does not land on the same peer of every subtask.
    return islice(handles, 0, None, max(1, len(handles) // sample) | 1)
