"""What a checkpoint's bytes say of a pairing: whether the two sides of each channel join into whole elements."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from spill.errors import CorruptionError, ElementError, PairingError, SpillError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, has_bytes, highest_receiver, highest_sender, inputs_of, outputs_of
from spill.flink.metadata._handles import HandleTable
from spill.flink.metadata.model import Handle, Handles
from spill.flink.packs import chunks_by_channel, doubtful_channels
from spill.records._elements import ElementStream
from spill.records.elements import LENGTH_SIZE
from spill.scan._tally import Tally

# How many channels of each side to try, round by round, until all is paired.
SAMPLE_SIZES = (6, 100, 1 << 62)
_MOST_CACHED_BYTES = 16 << 20


class _Seam(NamedTuple):
    """Where the two sides of one channel meet."""

    joins: bool
    cuts_element: bool


class Start(NamedTuple):
    """How to read one channel of an output alone: after `head`, and without its first `skip` bytes.

    Both are empty if it starts on an element's boundary. Otherwise `head` is the start of the cut element, if that is
    the same at every gate that the output may feed. If it is not, the rest of that element is skipped.
    """

    head: bytes = b""
    skip: int = 0


class Evidence:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._tails: dict[int, bytes | None] = {}
        self._cached_bytes = 0
        self._alone: dict[int, _Seam | None] = {}
        self._doubtful_by_table: dict[HandleTable, list[tuple[int, int]]] = {}
        # Whether some channel of a gate ends inside an element.
        self.is_cut = cache(self._find_cut)
        self.obstacle: Exception | None = None

    def in_bounds(self, partition: End, gate: End) -> bool:
        return (
            partition.operator is not gate.operator
            and highest_sender(gate) < partition.operator.parallelism
            and highest_receiver(partition) < gate.operator.parallelism
        )

    def check_stated(self, gate: End, partition: End, partitions: list[End], gates: list[End]) -> None:
        edge = f"partition {partition.number} of {partition.operator} cannot feed gate {gate.number} of {gate.operator}"
        if not self.in_bounds(partition, gate):
            raise PairingError(f"{edge}: they are one operator, or the channels do not fit the two parallelisms")
        if self.mostly_fits(partition, gate, SAMPLE_SIZES[0], spared=0):
            return
        for sender, receiver in [(other, gate) for other in partitions] + [(partition, other) for other in gates]:
            if (sender, receiver) != (partition, gate) and self.in_bounds(sender, receiver):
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
        """One for each channel that gives evidence. Those that are whole on both sides may be left out."""
        inputs, outputs = inputs_of(gate), outputs_of(partition)
        output_step, input_step = _step(outputs, sample), _step(inputs, sample)
        if output_step == input_step == 1:
            channels = [*self._doubtful(outputs), *self._doubtful(inputs)]
        else:
            channels = [*outputs.table.channels(output_step), *inputs.table.channels(input_step)]
        for channel in dict.fromkeys(channels):
            tail = self._tail(handle) if (handle := inputs.get(channel)) else b""
            if tail is not None and (seam := self._seam(tail, outputs.get(channel))):
                yield seam

    def _doubtful(self, handles: Handles) -> list[tuple[int, int]]:
        """The other channels are sound, whole elements."""
        if handles.table not in self._doubtful_by_table:
            self._doubtful_by_table[handles.table] = list(doubtful_channels(self._checkpoint, handles))
        return self._doubtful_by_table[handles.table]

    def _seam(self, tail: bytes, output: Handle | None) -> _Seam | None:
        if output is None:
            return _Seam(joins=not tail, cuts_element=bool(tail))
        if not tail and output.at in self._alone:
            return self._alone[output.at]
        seam: _Seam | None
        try:
            rest = self._remainder(tail, output)
            seam = None if rest is None else _Seam(joins=not rest, cuts_element=bool(tail))
        except ElementError:
            seam = _Seam(joins=False, cuts_element=bool(tail))
        if not tail:
            self._alone[output.at] = seam
        return seam

    def rejoins(self, partition: End, gate: End) -> bool:
        """Whether the output fits the gate, and completes an element that is cut there."""
        seams = list(self.seams(partition, gate, SAMPLE_SIZES[-1])) if self.in_bounds(partition, gate) else []
        return all(seam.joins for seam in seams) and any(seam.cuts_element for seam in seams)

    def _find_cut(self, gate: End) -> bool:
        inputs = inputs_of(gate)
        return any(self._tail(inputs[channel]) for channel in self._doubtful(inputs))

    def is_empty(self, partition: End) -> bool:
        """Damage may make an output look so by its sizes, and so its chunks are read."""
        outputs = outputs_of(partition)
        return not has_bytes(partition) and all(self._seam(b"", outputs[each]) for each in self._doubtful(outputs))

    def has_records(self, partition: End) -> bool:
        """For an output that starts on a boundary. What cannot be read may hold some."""
        for _, chunks in chunks_by_channel(self._checkpoint, outputs_of(partition)):
            tally = Tally()
            try:
                for chunk in chunks:
                    tally.feed(chunk)
                    if tally.records:
                        return True
                tally.end()
            except (ElementError, SpillError, OSError):
                return True
        return False

    def starts(self, partition: End, gates: Sequence[End | None]) -> dict[tuple[int, int], Start] | None:
        """For the channels that start inside an element. None unless all these gates agree on where each does."""
        starts, outputs = {}, outputs_of(partition)
        for channel in dict.fromkeys(each for gate in gates for each in self._doubtful(inputs_of(gate))):
            if (output := outputs.get(channel)) is None:
                continue
            inputs = [inputs_of(gate).get(channel) for gate in gates]
            tails = {self._tail(handle) if handle else b"" for handle in inputs}
            if None in tails and self._seam(b"", output) != _Seam(joins=True, cuts_element=False):
                return None
            cut = [tail for tail in tails if tail]
            if not cut:
                continue
            rests = {self._rest_of(tail, output) for tail in cut}
            if len(cut) < len(tails) or len(rests) > 1 or not (rest := rests.pop()):
                return None
            starts[channel] = Start(head=cut[0]) if len(cut) == 1 else Start(skip=rest)
        return starts

    def _rest_of(self, tail: bytes, output: Handle) -> int | None:
        """How many of the output's bytes belong to the cut element."""
        length = tail[:LENGTH_SIZE]
        with suppress(SpillError, OSError):
            for piece in self._checkpoint.pieces(output):
                length += piece.data[: LENGTH_SIZE - len(length)]
                if len(length) == LENGTH_SIZE:
                    rest = LENGTH_SIZE + int.from_bytes(length) - len(tail)
                    return rest if rest <= output.payload_size else None
        return None

    def _tail(self, handle: Handle) -> bytes | None:
        """The unfinished element at the end of an input, or None if the input cannot be read."""
        if handle.at in self._tails:
            return self._tails[handle.at]
        try:
            tail = self._remainder(b"", handle)
        except ElementError:
            tail = None
        if not tail or self._cached_bytes + len(tail) <= _MOST_CACHED_BYTES:
            self._cached_bytes += len(tail or b"")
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


def _step(handles: Handles, sample: int) -> int:
    """It is odd, so that it does not land on the same peer of every subtask."""
    return max(1, len(handles) // sample) | 1
