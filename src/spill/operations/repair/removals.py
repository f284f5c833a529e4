"""The bytes to leave out of each channel. It gives the rest back, each byte on the side where it was."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from spill.flink.channels import ChannelBundle
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, inputs_of, outputs_of
from spill.flink.metadata.model import Handle
from spill.flink.packs import chunks_by_channel

_NO_END = 1 << 62


@dataclass(slots=True)
class _ChannelRemovals:
    """Offsets count in the joined channel."""

    bundle: ChannelBundle
    # Each dropped record's start and end in turn. An array, since a repair may drop millions.
    bounds: "array[int]" = field(default_factory=lambda: array("q"))
    # All from here on is given up.
    end: int = _NO_END

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(islice(self.bounds, 0, None, 2), islice(self.bounds, 1, None, 2), strict=True)


class Removals:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.records = 0
        self.record_bytes = 0
        # By the sizes that the handles declare, which may be the damage, so this can be negative.
        self.given_up_bytes = 0
        self._checkpoint = checkpoint
        # By the place of each of the channel's handles in `_metadata`.
        self._by_handle: dict[int, _ChannelRemovals] = {}

    def drop(self, bundle: ChannelBundle, offset: int, size: int) -> None:
        """Leave out one record. Those of a channel must come in their order."""
        self._of(bundle).bounds.extend((offset, offset + size))
        self.records += 1
        self.record_bytes += size

    def give_up_from(self, bundle: ChannelBundle, offset: int) -> None:
        self._of(bundle).end = offset
        self.given_up_bytes += bundle.size - offset

    def end_of(self, bundle: ChannelBundle) -> int:
        """The offset from which the channel is given up, or one past any end."""
        removals = self._by_handle.get(bundle.handles[0].at)
        return removals.end if removals else _NO_END

    def drops_first(self, bundle: ChannelBundle) -> bool:
        """Whether the channel's first element is left out."""
        removals = self._by_handle.get(bundle.handles[0].at)
        return removals is not None and 0 in removals.bounds[:1]

    def _of(self, bundle: ChannelBundle) -> _ChannelRemovals:
        handles = bundle.handles
        if handles[0].at not in self._by_handle:
            removals = _ChannelRemovals(bundle)
            for handle in handles:
                self._by_handle[handle.at] = removals
        return self._by_handle[handles[0].at]

    @property
    def size_change(self) -> int:
        """By how many bytes the data in flight grows."""
        return -self.record_bytes - self.given_up_bytes

    def ends(self, *, is_input: bool) -> list[End]:
        """The gates, or the partitions, for which `remaining` may give something."""
        operators = self._checkpoint.operators
        return [End(each, number) for each in operators for number in (each.inputs if is_input else each.outputs)]

    def remaining(self, end: End, *, is_input: bool) -> Iterator[tuple[tuple[int, int], Iterator[bytes]]]:
        """What stays of one side of each channel. Each channel comes once, in any order."""
        handles = inputs_of(end) if is_input else outputs_of(end)
        for channel, pieces in chunks_by_channel(self._checkpoint, handles):
            handle = handles[channel]
            removals = self._by_handle.get(handle.at)
            yield channel, self._remaining_of(handle, removals, pieces) if removals else pieces

    def _remaining_of(self, handle: Handle, removals: _ChannelRemovals, pieces: Iterator[bytes]) -> Iterator[bytes]:
        start = 0 if handle == removals.bundle.received else self._received_size(removals) + removals.bundle.shift
        return _without_spans(first_bytes(pieces, removals.end - start), start, removals.spans())

    def _received_size(self, removals: _ChannelRemovals) -> int:
        if removals.bundle.received is None:
            return 0
        pieces = (piece.data for piece in self._checkpoint.pieces(removals.bundle.received))
        return sum(map(len, first_bytes(pieces, removals.end)))


def first_bytes(pieces: Iterator[bytes], size: int) -> Iterator[bytes]:
    """Nothing past `size` is asked for, since that may be the damage."""
    while size > 0 and (piece := next(pieces, None)) is not None:
        yield piece[:size]
        size -= len(piece)


def _without_spans(pieces: Iterator[bytes], offset: int, spans: Iterator[tuple[int, int]]) -> Iterator[bytes]:
    """What is left of each piece. The first starts at `offset` of the channel."""
    span_start = span_end = offset
    for data in pieces:
        piece_start, piece_end = offset, offset + len(data)
        kept = []
        while offset < piece_end:
            while span_end <= offset:
                span_start, span_end = next(spans, (_NO_END, _NO_END))
            if offset < span_start:
                kept.append(data[offset - piece_start : min(span_start, piece_end) - piece_start])
            offset = min(span_end, piece_end)
        yield b"".join(kept)
