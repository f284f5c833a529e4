"""The bytes to leave out of each channel, and the records to put in. Each byte that stays keeps its side."""

from array import array
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from spill.flink.channels import ChannelBundle
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, inputs_of, outputs_of
from spill.flink.metadata.model import Handle
from spill.flink.packs import chunks_by_channel

_NO_END = 1 << 62
# That of Flink's network buffers, unless a job sets another.
_CHUNK_SIZE = 32 * 1024


@dataclass(frozen=True, eq=False, slots=True)
class Insertion:
    """A whole element, which goes before the channel's byte at `offset`."""

    offset: int
    element: bytes
    # The others of its channel too, in their order.
    siblings: list["Insertion"]

    def chunks(self) -> Iterator[bytes]:
        return (self.element[at : at + _CHUNK_SIZE] for at in range(0, len(self.element), _CHUNK_SIZE))


@dataclass(slots=True)
class _ChannelRemovals:
    """Offsets count in the joined channel."""

    bundle: ChannelBundle
    # Each dropped record's start and end in turn. An array, since a repair may drop millions.
    bounds: "array[int]" = field(default_factory=lambda: array("q"))
    # All from here on is given up.
    end: int = _NO_END
    insertions: list[Insertion] = field(default_factory=list)

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(islice(self.bounds, 0, None, 2), islice(self.bounds, 1, None, 2), strict=True)


class Removals:
    def __init__(self, checkpoint: Checkpoint) -> None:
        # Of those that are dropped, and not replaced.
        self.records = 0
        self.record_bytes = 0
        # By the sizes that the handles declare, which may be the damage, so this can be negative.
        self.given_up_bytes = 0
        self._replaced_growth = 0
        self._checkpoint = checkpoint
        self._final_offsets: dict[Insertion, int] = {}
        # By the place of each of the channel's handles in `_metadata`.
        self._by_handle: dict[int, _ChannelRemovals] = {}
        # By gate, and by receiver and sender: the channels that have no handle yet.
        self._new_channels: defaultdict[End, dict[tuple[int, int], list[Insertion]]] = defaultdict(dict)

    def drop(self, bundle: ChannelBundle, offset: int, size: int) -> None:
        """Leave out one record. Those of a channel must come in their order."""
        self._of(bundle).bounds.extend((offset, offset + size))
        self.records += 1
        self.record_bytes += size

    def take_out(self, bundle: ChannelBundle, offset: int, size: int) -> None:
        """As `drop`, for a record that another will replace."""
        self._of(bundle).bounds.extend((offset, offset + size))
        self._replaced_growth -= size

    def insert(self, bundle: ChannelBundle, offset: int, element: bytes) -> Insertion:
        """`offset` is where an element of the original starts or ends. Several at one offset keep their order."""
        return self._insert(self._of(bundle).insertions, offset, element)

    def append_to_new(self, gate: End, channel: tuple[int, int], element: bytes) -> Insertion:
        """For a channel, as (receiver, sender), that has no handle on either side."""
        return self._insert(self._new_channels[gate].setdefault(channel, []), 0, element)

    def _insert(self, insertions: list[Insertion], offset: int, element: bytes) -> Insertion:
        insertion = Insertion(offset, element, insertions)
        insort(insertions, insertion, key=attrgetter("offset"))
        self._replaced_growth += len(element)
        return insertion

    def give_up_from(self, bundle: ChannelBundle, offset: int) -> None:
        self._of(bundle).end = offset
        self.given_up_bytes += bundle.size - offset

    def end_of(self, bundle: ChannelBundle) -> int:
        """The offset from which the channel is given up, or one past any end."""
        return self._found(bundle).end

    def drops_first(self, bundle: ChannelBundle) -> bool:
        """Whether the channel's first element is left out."""
        return 0 in self._found(bundle).bounds[:1]

    def kept(self, bundle: ChannelBundle) -> Iterator[bytes]:
        """What stays of the joined channel's own bytes."""
        removals = self._found(bundle)
        return _without_spans(first_bytes(bundle.payloads(), removals.end), 0, removals.spans())

    def original_offset(self, bundle: ChannelBundle, offset: int) -> int:
        """For an offset in what `kept` gives."""
        for start, end in self._found(bundle).spans():
            if start <= offset:
                offset += end - start
        return offset

    def final_offset(self, bundle: ChannelBundle | None, insertion: Insertion) -> int:
        """Where it starts in the repaired channel, once all are inserted. A new channel has no bundle."""
        if insertion not in self._final_offsets:
            spans = self._found(bundle).spans() if bundle else iter(())
            (start, end), shift = next(spans, (_NO_END, _NO_END)), 0
            for each in insertion.siblings:
                while start < each.offset:
                    shift -= end - start
                    start, end = next(spans, (_NO_END, _NO_END))
                self._final_offsets[each] = each.offset + shift
                shift += len(each.element)
        return self._final_offsets[insertion]

    def _found(self, bundle: ChannelBundle) -> _ChannelRemovals:
        return self._by_handle.get(bundle.handles[0].at) or _ChannelRemovals(bundle)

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
        return self._replaced_growth - self.record_bytes - self.given_up_bytes

    def ends(self, *, is_input: bool) -> list[End]:
        """The gates, or the partitions, for which `remaining` may give something."""
        operators = self._checkpoint.operators
        ends = [End(each, number) for each in operators for number in (each.inputs if is_input else each.outputs)]
        return list(dict.fromkeys([*ends, *self._new_channels])) if is_input else ends

    def remaining(self, end: End, *, is_input: bool) -> Iterator[tuple[tuple[int, int], Iterator[bytes]]]:
        """What stays of one side of each channel, with what is put in. Each channel comes once, in any order."""
        handles = inputs_of(end) if is_input else outputs_of(end)
        for channel, pieces in chunks_by_channel(self._checkpoint, handles):
            handle = handles[channel]
            removals = self._by_handle.get(handle.at)
            yield channel, self._remaining_of(handle, removals, pieces) if removals else pieces
        if is_input:
            for channel, insertions in self._new_channels.get(end, {}).items():
                yield channel, (chunk for insertion in insertions for chunk in insertion.chunks())

    def _remaining_of(self, handle: Handle, removals: _ChannelRemovals, pieces: Iterator[bytes]) -> Iterator[bytes]:
        bundle, insertions = removals.bundle, removals.insertions
        is_received = handle == bundle.received
        seam = self._received_size(removals) if insertions or not is_received else 0
        if len(bundle.handles) > 1:
            insertions = [each for each in insertions if (each.offset < seam) == is_received]
        start = 0 if is_received else seam + bundle.shift
        pieces = first_bytes(pieces, removals.end - start)
        if not insertions:
            return _without_spans(pieces, start, removals.spans())
        return _with_insertions(pieces, start, removals.spans(), insertions)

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


def _with_insertions(
    pieces: Iterator[bytes], offset: int, spans: Iterator[tuple[int, int]], insertions: list[Insertion]
) -> Iterator[bytes]:
    """As `_without_spans`. Each piece is cut where something goes in."""
    waiting = insertions[::-1]
    reached = offset

    def cut() -> Iterator[bytes]:
        nonlocal reached
        for data in pieces:
            while data:
                size = min(len(data), max(0, waiting[-1].offset - reached)) if waiting else len(data)
                reached += size
                yield data[:size]
                data = data[size:]

    for kept in _without_spans(cut(), offset, spans):
        yield kept
        while waiting and waiting[-1].offset <= reached:
            yield from waiting.pop().chunks()
    while waiting:
        yield from waiting.pop().chunks()
