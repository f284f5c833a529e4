"""Finds the bytes to leave out of each channel, and gives the rest back, each byte on the side where it was."""

import json
import logging
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from spill.errors import CorruptionError, ElementError, MismatchError, SpillError, UnsupportedError
from spill.flink.channels import OperatorInput, StoredChannel
from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import Handle
from spill.operations.repair.selection import Judge
from spill.operations.repair.updates import Updates, row_kind_of
from spill.records._elements import MAX_ELEMENT_SIZE, ElementStream, Splitter
from spill.records.forms._lines import LineStream, fingerprint
from spill.records.forms._text import Text
from spill.records.forms.readable import readable_text
from spill.records.spec import GateSpec
from spill.scan._tally import Tally
from spill.scan.addresses import Address, short_id
from spill.scan.bundles import locate_error
from spill.sources.topology import Topology

log = logging.getLogger("spill")
_NO_END = 1 << 62
# More values than this that do not fit, in one channel or in a gate's otherwise sound ones, show a wrong type.
_MOST_MISFITS = 2


@dataclass(frozen=True, slots=True)
class Salvaged:
    """A damaged channel: what it keeps, and what it gives up."""

    operator: str
    subtask: int
    gate: int
    channel: int
    kept_bytes: int
    lost_bytes: int
    cause: str


@dataclass(slots=True)
class _Cut:
    """Offsets count in the joined channel. `spans` has each dropped record's start and end in turn."""

    part: StoredChannel
    spans: "array[int]" = field(default_factory=lambda: array("q"))
    end: int = _NO_END


class Cuts:
    """`write` gets the JSON lines of all that goes."""

    def __init__(self, topology: Topology, write: Callable[[bytes], object]) -> None:
        self._topology = topology
        self._checkpoint: Checkpoint = topology.checkpoint
        self._write = write
        self._by_handle: dict[int, _Cut] = {}
        self._first_stray_chunk = cache(self._checkpoint.first_stray_chunk)
        self.records = self.record_bytes = self.kept_misfits = 0
        # By the sizes that the handles declare, which may be the damage, so this can be negative.
        self.given_up_bytes = 0
        self.salvaged: list[Salvaged] = []
        self.updates = Updates()

    def _cut_of(self, part: StoredChannel) -> _Cut:
        if part.handles[0].at not in self._by_handle:
            self._by_handle |= dict.fromkeys((handle.at for handle in part.handles), _Cut(part))
        return self._by_handle[part.handles[0].at]

    def salvage(self, stored: OperatorInput, advance: Callable[[int], None]) -> None:
        """End each damaged channel at its first damage. A file that is missing or denied raises."""
        fitting, misfitting, unexplained = Counter[int](), Counter[int](), Counter[int]()
        damaged = []
        for part in stored.bundles():
            gate = stored.gates.get(part.channel.gate)
            if gate and part.channel.gate in stored.doubts:
                self._keep_misfits(part, gate)
                gate = None
            tally, problems = _problems(part, Tally(gate.plan if gate else None), advance)
            misfits = [error for _, error in problems if isinstance(error, MismatchError)]
            fitting[part.channel.gate] += tally.records - tally.unreadable - len(misfits)
            misfitting[part.channel.gate] += len(misfits)
            unexplained[part.channel.gate] += len(misfits) if len(misfits) == len(problems) else 0
            if max(len(misfits), unexplained[part.channel.gate]) > _MOST_MISFITS:
                raise _probably_the_type(misfits[0])
            if problems:
                damaged.append((part, *problems[0]))
        for part, offset, error in damaged:
            if isinstance(error, MismatchError) and misfitting[part.channel.gate] >= fitting[part.channel.gate]:
                raise _probably_the_type(error)
            _require_within_limit(part, offset)
            if not part.complete:
                self._topology.require_paired(part.operator)
            self._cut_of(part).end = offset = self._before_any_gap(part, offset)
            self.given_up_bytes += part.size - offset
            cause = str(error)
            self.salvaged.append(
                Salvaged(stored.operator.label, part.subtask, *part.channel, offset, max(0, part.size - offset), cause)
            )
            self._log_given_up(part, offset, cause)
            if offset:
                self._examine_last_kept(stored, part, offset)

    def _keep_misfits(self, part: StoredChannel, gate: GateSpec) -> None:
        """Under a layout that is not proved, a sound value may not fit."""
        _, problems = _problems(part, Tally(gate.plan), lambda size: None)
        if misfits := [error for _, error in problems if isinstance(error, MismatchError)]:
            self.kept_misfits += len(misfits)
            log.warning(
                "%s. That may be damage, but is kept, since the layout is unproved: settle that, and salvage again",
                misfits[0],
            )

    def _examine_last_kept(self, stored: OperatorInput, part: StoredChannel, end: int) -> None:
        gate, last = stored.type_of(part.channel.gate), deque(_records(part, end), maxlen=1)
        for offset, element in last:
            self.updates.given_up_after(row_kind_of(gate, element), self._address(part, offset, element))
        if gate is None or gate.has_unread_bytes:
            log.warning(
                "%s: the last record kept may be damaged too, which only its whole type can show: give --type or --job",
                part.describe(part.channel),
            )

    def _before_any_gap(self, part: StoredChannel, end: int) -> int:
        """Where an offset is damaged, its chunk is skipped, and those around it may join into plausible records."""
        size = 0
        for handle in part.handles:
            try:
                size += sum(len(piece.data) for piece in self._checkpoint.pieces(handle))
            except CorruptionError:
                if (stray := self._first_stray_chunk(handle.stream)) is None:
                    return end
                with suppress(CorruptionError):
                    for piece in self._checkpoint.pieces(handle):
                        size += len(piece.data) if piece.offset < stray else 0
                elements = ElementStream()
                for data in _up_to((data for _, data in part.pieces()), min(size, end)):
                    elements.feed(data)
                return elements.offset
        return end

    def drop(self, stored: OperatorInput, part: StoredChannel, judge: Judge, advance: Callable[[int], None]) -> None:
        known = self._by_handle.get(part.handles[0].at)
        gate = stored.type_of(part.channel.gate)
        try:
            for offset, element in _records(part, known.end if known else _NO_END, advance):
                if not judge(offset, element):
                    self.updates.part()
                    continue
                self._cut_of(part).spans.extend((offset, offset + len(element)))
                self.records += 1
                self.record_bytes += len(element)
                address = self._address(part, offset, element)
                self.updates.dropped(row_kind_of(gate, element), address)
                self._write(self._line(stored, part, address, element))
        except ElementError as report:
            raise locate_error(part, part.channel, report) from None
        self.updates.part()

    def remaining(self, handle: Handle) -> Iterator[bytes]:
        """What stays of one side of a channel."""
        pieces = (piece.data for piece in self._checkpoint.pieces(handle))
        if (cut := self._by_handle.get(handle.at)) is None:
            yield from pieces
            return
        at = 0 if handle is cut.part.received else self._received_size(cut)
        spans = zip(islice(cut.spans, 0, None, 2), islice(cut.spans, 1, None, 2), strict=True)
        start, end = 0, 0
        for data in _up_to(pieces, cut.end - at):
            kept, first, stop = [], at, at + len(data)
            while at < stop:
                while end <= at:
                    start, end = next(spans, (_NO_END, _NO_END))
                kept.append(data[at - first : max(at, min(start, stop)) - first])
                at = min(end, stop)
            yield b"".join(kept)

    def _received_size(self, cut: _Cut) -> int:
        pieces = self._checkpoint.pieces(cut.part.received) if cut.part.received else ()
        return sum(map(len, _up_to((piece.data for piece in pieces), cut.end)))

    def _address(self, part: StoredChannel, offset: int, element: bytes) -> str:
        operator = short_id(part.operator.id, (other.id for other in self._checkpoint.operators))
        return str(Address(operator, part.subtask, *part.channel, offset, fingerprint(element)))

    def _line(self, stored: OperatorInput, part: StoredChannel, address: str, element: bytes) -> bytes:
        """The line of `spill cat --raw`."""
        head = json.dumps({**_place(part), "at": address})[:-1].encode()
        text, gate = Text(), stored.gates.get(part.channel.gate)
        for plan in (gate.plan if gate else None, None):
            with suppress(ElementError):
                LineStream(text, plan, head, None, True, False, (), readable_text).feed(element)
                break
        return text.take()

    def _log_given_up(self, part: StoredChannel, start: int, cause: str) -> None:
        def write(**fields: object) -> None:
            self._write(json.dumps({**_place(part), **fields, "damage": cause}).encode() + b"\n")

        at, read = 0, set()
        with suppress(CorruptionError):
            for piece in part.located_pieces():
                read.add((piece.file, piece.offset))
                if at + len(piece.data) > start:
                    write(offset=max(at, start), bytes=piece.data[max(0, start - at) :].hex())
                at += len(piece.data)
            return
        # From here on the chunks cannot be placed in the channel, so they are kept as they are stored.
        write(offset=at, bytes="")
        for handle in part.handles:
            for piece in self._checkpoint.stored_chunks(handle):
                if (piece.file, piece.offset + 4) not in read:
                    write(file=piece.file, file_offset=piece.offset, stored=piece.data.hex())


def _records(
    part: StoredChannel, end: int, advance: Callable[[int], None] = lambda size: None
) -> Iterator[tuple[int, bytes]]:
    """The offset and the element of each record before `end`."""
    found: list[tuple[int, bytes]] = []
    splitter = Splitter(found)
    for data in _up_to((data for _, data in part.pieces()), end):
        splitter.feed(data)
        yield from ((offset, element) for offset, element in found if element[4] <= 1)
        found.clear()
        advance(len(data))
    if part.complete:
        splitter.end()


def _require_within_limit(part: StoredChannel, offset: int) -> None:
    """An element that is too large to be read here, but is all there, is no damage."""
    if part.size - offset <= MAX_ELEMENT_SIZE:
        return
    head, at = b"", 0
    with suppress(CorruptionError):
        for data in _up_to((data for _, data in part.pieces()), offset + 4):
            head += data[max(0, offset - at) :]
            at += len(data)
    if MAX_ELEMENT_SIZE < (length := int.from_bytes(head, signed=True)) <= part.size - offset - 4:
        raise UnsupportedError(
            f"{part.describe(part.channel)}, offset {offset} of the channel: an element of {length} bytes is past "
            f"the limit of {MAX_ELEMENT_SIZE}. It may be sound, so nothing was given up"
        )


def _problems(
    part: StoredChannel, tally: Tally, advance: Callable[[int], None]
) -> tuple[Tally, list[tuple[int, SpillError]]]:
    """Each problem of a channel, with the offset up to which the channel is sound before it."""
    last: list[tuple[int, SpillError]] = []
    try:
        for _, data in part.pieces():
            tally.feed(data)
            advance(len(data))
        if part.complete:
            tally.end()
    except ElementError as report:
        last.append((report.offset, locate_error(part, part.channel, report)))
    except CorruptionError as error:
        for handle in part.handles:  # a path that leads nowhere is no damage to the channel
            part.checkpoint.file_of(handle.stream)
        last.append((tally.offset, error))
    return tally, [(report.offset, locate_error(part, part.channel, report)) for report in tally.reports] + last


def _probably_the_type(error: SpillError) -> MismatchError:
    return MismatchError(f"{error}. Too many records fail so for that to be damage: check the type, or leave it out")


def _up_to(pieces: Iterator[bytes], size: int) -> Iterator[bytes]:
    """The first `size` bytes. Nothing past them is asked for, since that may be the damage."""
    while size > 0 and (data := next(pieces, None)) is not None:
        yield data[:size]
        size -= len(data)


def _place(part: StoredChannel) -> dict[str, object]:
    gate, channel = part.channel
    return {"operator": part.operator.label, "subtask": part.subtask, "gate": gate, "channel": channel}
