"""What a checkpoint's bytes say of a pairing: whether the two sides of each channel join into whole elements."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

from spill.errors import CorruptionError, ElementError, PairingError, SpillError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, has_bytes, highest_receiver, highest_sender, inputs_of, outputs_of
from spill.flink.metadata.model import Handle, Handles
from spill.flink.packs import chunks_by_channel, doubtful_channels, packed_channels
from spill.records._elements import ElementStream
from spill.records.elements import LENGTH_SIZE, is_record
from spill.scan._tally import Tally

# How many channels of each side to try, round by round, until all is paired.
SAMPLE_SIZES = (6, 100, 1 << 62)
_MOST_CACHED_BYTES = 16 << 20
# An output is tried with one gate after the other, so the latest answers and small channels are kept.
_MOST_KEPT_FITS = 4096
_MOST_KEPT_CHANNELS = 256
_LARGEST_KEPT = 64 << 10
# Gates up to this size are read whole, to find those that are cut alike.
_MOST_COMPARED_CHANNELS = 1024
_MOST_COMPARED_BYTES = 1 << 20

# A receiving and a sending subtask.
_Channel = tuple[int, int]
# One side of an edge, and the step between the channels that are tried.
_Sample = tuple[Handles, int]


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
        self._tails: dict[tuple[Handles, _Channel], bytes | None] = {}
        self._cached_bytes = 0
        self._alone: dict[tuple[Handles, _Channel], _Seam | None] = {}
        self._kept = lru_cache(_MOST_KEPT_CHANNELS)(self._read_if_small)
        self._doubtful = cache(lambda handles: list(doubtful_channels(checkpoint, handles)))
        self._sampled = cache(lambda handles, step: list(handles.table.channels(step)))
        self._inputs_by_cuts: dict[Hashable, Handles] = {}
        self._first_alike = cache(self._find_first_alike)
        self._outputs = cache(lambda partition, sample: _with_step(outputs_of(partition), sample))
        self._inputs = cache(lambda gate, sample: _with_step(self._first_alike(inputs_of(gate)), sample))
        self._fits = lru_cache(_MOST_KEPT_FITS)(lambda *sides: all(seam.joins for seam in self._seams(*sides)))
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
        return self._fits(self._outputs(partition, sample), self._inputs(gate, sample))

    def seams(self, partition: End, gate: End | None, sample: int) -> Iterator[_Seam]:
        """One for each channel that gives evidence. Those that are whole on both sides may be left out."""
        return self._seams(self._outputs(partition, sample), self._inputs(gate, sample))

    def _find_first_alike(self, inputs: Handles) -> Handles:
        """The first gate's inputs that have the same channels, cut in the same way. Any output fits both or neither."""
        if len(inputs) > _MOST_COMPARED_CHANNELS or inputs.table.size > _MOST_COMPARED_BYTES:
            return inputs
        cuts = []
        for channel, data in packed_channels(self._checkpoint, inputs):
            try:
                if data is None:
                    return inputs
                cuts.append((channel, _cut_of(_remainder_of([data]))))
            except ElementError:
                return inputs
        return self._inputs_by_cuts.setdefault(tuple(cuts), inputs)

    def _seams(self, unsent: _Sample, received: _Sample) -> Iterator[_Seam]:
        (outputs, output_step), (inputs, input_step) = unsent, received
        if output_step == input_step == 1:
            channels = chain(self._doubtful(outputs), self._doubtful(inputs))
        else:
            channels = chain(self._sampled(outputs, output_step), self._sampled(inputs, input_step))
        seen = set()
        for channel in channels:
            if channel not in seen:
                seen.add(channel)
                tail = self._tail(inputs, channel)
                if tail is not None and (seam := self._seam(tail, outputs, channel)):
                    yield seam

    def _seam(self, tail: bytes, outputs: Handles, channel: _Channel) -> _Seam | None:
        if not tail and (outputs, channel) in self._alone:
            return self._alone[outputs, channel]
        seam: _Seam | None
        try:
            rest = self._remainder(tail, outputs, channel)
            seam = None if rest is None else _Seam(joins=not rest, cuts_element=bool(tail))
        except ElementError:
            seam = _Seam(joins=False, cuts_element=bool(tail))
        if not tail:
            self._alone[outputs, channel] = seam
        return seam

    def rejoins(self, partition: End, gate: End) -> bool:
        """Whether the output fits the gate, and completes an element that is cut there."""
        seams = list(self.seams(partition, gate, SAMPLE_SIZES[-1])) if self.in_bounds(partition, gate) else []
        return all(seam.joins for seam in seams) and any(seam.cuts_element for seam in seams)

    def _find_cut(self, gate: End) -> bool:
        inputs = inputs_of(gate)
        return any(self._tail(inputs, channel) for channel in self._doubtful(inputs))

    def is_empty(self, partition: End) -> bool:
        """Damage may make an output look so by its sizes, and so its chunks are read."""
        outputs = outputs_of(partition)
        return not has_bytes(partition) and all(self._seam(b"", outputs, each) for each in self._doubtful(outputs))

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
        starts, outputs, all_inputs = {}, outputs_of(partition), list(map(inputs_of, gates))
        for channel in dict.fromkeys(chain.from_iterable(map(self._doubtful, all_inputs))):
            if channel not in outputs:
                continue
            tails = {self._tail(inputs, channel) for inputs in all_inputs}
            if None in tails and self._seam(b"", outputs, channel) != _Seam(joins=True, cuts_element=False):
                return None
            cut = [tail for tail in tails if tail]
            if not cut:
                continue
            rests = {self._rest_of(*each, outputs, channel) for each in {(t[:LENGTH_SIZE], len(t)) for t in cut}}
            if len(cut) < len(tails) or len(rests) > 1 or not (rest := rests.pop()):
                return None
            starts[channel] = Start(head=cut[0]) if len(cut) == 1 else Start(skip=rest)
        return starts

    def _rest_of(self, length: bytes, received: int, outputs: Handles, channel: _Channel) -> int | None:
        """How many of the output's bytes belong to the cut element, which starts with as much of its `length`."""
        with suppress(SpillError, OSError):
            for piece in self._pieces(outputs, channel):
                length += piece[: LENGTH_SIZE - len(length)]
                if len(length) == LENGTH_SIZE:
                    rest = LENGTH_SIZE + int.from_bytes(length) - received
                    return rest if rest <= outputs[channel].payload_size else None
        return None

    def _tail(self, inputs: Handles, channel: _Channel) -> bytes | None:
        """The unfinished element at the end of an input, or None if the input cannot be read."""
        if (place := (inputs, channel)) in self._tails:
            return self._tails[place]
        try:
            tail = self._remainder(b"", inputs, channel)
        except ElementError:
            tail = None
        if not tail or self._cached_bytes + len(tail) <= _MOST_CACHED_BYTES:
            self._cached_bytes += len(tail or b"")
            self._tails[place] = tail
        return tail

    def _remainder(self, head: bytes, handles: Handles, channel: _Channel) -> bytes | None:
        try:
            return _remainder_of(chain([head], self._pieces(handles, channel)))
        except CorruptionError:
            return None
        except (OSError, SpillError) as error:
            self.obstacle = self.obstacle or error
            return None

    def _pieces(self, handles: Handles, channel: _Channel) -> Iterable[bytes]:
        """There are none where that side does not have the channel."""
        kept = self._kept(handles, channel)
        return self._read(handles[channel]) if kept is None else kept

    def _read_if_small(self, handles: Handles, channel: _Channel) -> list[bytes] | None:
        if (handle := handles.get(channel)) is None:
            return []
        if handle.size > _LARGEST_KEPT:
            return None
        # Damage may make it any size, and what comes before the damage counts, so that is met piece by piece.
        kept, size = [], 0
        with suppress(CorruptionError):
            for piece in self._read(handle):
                kept.append(piece)
                if (size := size + len(piece)) > _LARGEST_KEPT:
                    return None
            return kept
        return None

    def _read(self, handle: Handle) -> Iterator[bytes]:
        self._checkpoint.expect([handle])
        return (piece.data for piece in self._checkpoint.pieces(handle))


def _remainder_of(pieces: Iterable[bytes]) -> bytes:
    stream = ElementStream()
    for piece in pieces:
        stream.feed(piece)
    return stream.held


def _cut_of(tail: bytes) -> bytes | int:
    """All of an unfinished element that bears on what may follow. Of a record, that is how many bytes it lacks."""
    if len(tail) > LENGTH_SIZE and is_record(tail):
        return LENGTH_SIZE + int.from_bytes(tail[:LENGTH_SIZE]) - len(tail)
    return tail


def _with_step(handles: Handles, sample: int) -> _Sample:
    # An odd step, so that it does not land on the same peer of every subtask.
    return handles, max(1, len(handles) // sample) | 1
