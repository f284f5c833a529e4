"""A pass over some of a checkpoint's channels, which reads the small ones many at a time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from spill.errors import CorruptionError, SpillError
from spill.files.prefetch import Range
from spill.flink._packing import ChannelList, ChunkPack, GateSides
from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import NO_HANDLES, Handle, Handles
from spill.scan.table import ChannelFilter, GateFilter


class Sides(NamedTuple):
    """The two sides of one gate's channels. `complete` is as a `Bundle` has it."""

    received: Handles
    unsent: Handles
    complete: bool = True


class PackReader:
    """A channel is known by its position in `listed`. Only the latest pack is held, so positions are best rising."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        gates: Mapping[int, Sides],
        wanted: ChannelFilter | None = None,
        *,
        as_stored: bool = False,
    ) -> None:
        self.checkpoint = checkpoint
        self.gates = gates
        tables = [GateSides(n, each.received.table, each.unsent.table, each.complete) for n, each in gates.items()]
        self.listed = ChannelList(tables, wanted, isinstance(wanted, GateFilter), as_stored)
        self._pack: ChunkPack | None = None
        self._first = self._stop = 0
        self._all_expected = False

    @classmethod
    def of_one_side(cls, checkpoint: Checkpoint, handles: Handles) -> "PackReader":
        """In the order of `_metadata`, and fetched ahead."""
        reader = cls(checkpoint, {0: Sides(handles, NO_HANDLES)}, as_stored=True)
        reader.expect_all()
        return reader

    def expect_all(self) -> None:
        """A hint that every channel will be read, in its turn."""
        self._all_expected = True
        self.checkpoint.expect_ranges(self._all_ranges())

    def handles_at(self, position: int) -> list[Handle]:
        subtask, gate, sender = self.listed.place(position)
        received, unsent, _ = self.gates[gate]
        return [handle for side in (received, unsent) if (handle := side.get((subtask, sender)))]

    def packs(self) -> Iterator[ChunkPack]:
        while self._stop < len(self.listed):
            yield self._move_to(self._stop)

    def packed_bytes(self, position: int) -> bytes | None:
        """All of a channel, or None if it has to be read through its handles."""
        if position < self._first:
            return None
        pack = self._pack if self._pack is not None and position < self._stop else self._move_to(position)
        data = pack.bytes_of(position - self._first)
        if data is None and not self._all_expected:
            self.checkpoint.expect(self.handles_at(position))
        return data

    def _move_to(self, position: int) -> ChunkPack:
        self._pack = None  # so that two are never held
        pack = self._plan(position)
        if not self._all_expected:
            self.checkpoint.expect_ranges(self._ranges_of(pack))
        self._fill(pack)
        self._pack, self._first, self._stop = pack, position, position + len(pack)
        return pack

    def _plan(self, first: int) -> ChunkPack:
        return ChunkPack(self.listed, first, self.checkpoint.metadata.channel_streams, self.checkpoint.starts_by_file)

    def _fill(self, pack: ChunkPack) -> None:
        """What fails here fails again when its channel is read alone, and is reported then."""
        with suppress(SpillError, OSError):  # a store that does not answer is not asked for the rest
            for number, (stream, offset, size) in enumerate(pack.planned_reads()):
                with suppress(CorruptionError, FileNotFoundError):
                    pack.fill(number, self.checkpoint.read_chunks(stream, offset, size))

    def _ranges_of(self, pack: ChunkPack) -> Iterator[Range]:
        for stream, offset, size in pack.planned_reads():
            yield from self.checkpoint.ranges_in(stream, [(offset, size)])

    def _all_ranges(self) -> Iterator[Range]:
        first = 0
        while first < len(self.listed):
            pack = self._plan(first)
            yield from self._ranges_of(pack)
            for index in pack.left_out():
                yield from self.checkpoint.ranges_of(self.handles_at(first + index))
            first += len(pack)


def chunks_by_channel(checkpoint: Checkpoint, handles: Handles) -> Iterator[tuple[tuple[int, int], Iterator[bytes]]]:
    """Each channel in the order of `_metadata`, with what `Checkpoint.pieces` gives for it."""
    for pack in PackReader.of_one_side(checkpoint, handles).packs():
        for index in range(len(pack)):
            receiver, _, sender = pack.place(index)
            if (chunks := pack.chunks_of(index)) is None:
                yield (receiver, sender), (piece.data for piece in checkpoint.pieces(handles[receiver, sender]))
            else:
                yield (receiver, sender), iter(chunks)


def doubtful_channels(checkpoint: Checkpoint, handles: Handles) -> Iterator[tuple[int, int]]:
    """All but those that are seen to be sound, whole elements on this side alone."""
    for pack in PackReader.of_one_side(checkpoint, handles).packs():
        for receiver, _, sender in map(pack.place, pack.not_whole()):
            yield receiver, sender


def packed_channels(checkpoint: Checkpoint, handles: Handles) -> Iterator[tuple[tuple[int, int], bytes | None]]:
    """Each channel with its bytes, or with None if it is large or cannot be read."""
    for pack in PackReader.of_one_side(checkpoint, handles).packs():
        for receiver, (_, sender), data, _ in pack:
            yield (receiver, sender), data
