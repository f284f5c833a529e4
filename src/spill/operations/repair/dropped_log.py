"""`dropped.jsonl`: a line for all that a repair leaves out, from which the original can be rebuilt."""

import json
from collections.abc import Callable
from contextlib import suppress

from spill.errors import CorruptionError, ElementError
from spill.flink.channels import ChannelBundle
from spill.flink.checkpoint import CHUNK_HEAD
from spill.operations.reading.lines import LineStyle, job_line
from spill.operations.repair.replacements import NewRecord, OldRecord
from spill.operations.repair.updates import Updates, row_kind_of
from spill.records._plan import Plan
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.job_code import Thrown
from spill.runtime.callbacks import require_started
from spill.scan.addresses import record_address
from spill.sources.resolved import ResolvedGate

DROPPED = "dropped.jsonl"


class DroppedLog:
    """Each of `writers` gets every line. `updates` follows the records, to notice half an update going alone."""

    def __init__(self, writers: list[Callable[[bytes], object]]) -> None:
        self.updates = Updates()
        self._writers = writers
        # The last record's channel, with the start of its addresses and that of its lines.
        self._channel: tuple[ChannelBundle, str, bytes] | None = None

    def write_record(
        self, bundle: ChannelBundle, gate: ResolvedGate, offset: int, element: bytes, text: bytes | Thrown | None
    ) -> None:
        """As the line of `spill cat --raw`. `text` is what the job's code prints, for a gate that needs that."""
        address, head = self._head_of(bundle, offset, element)
        self.updates.dropped(row_kind_of(gate.typed_spec, element), address)
        self.write_line(_line_of(head, gate, element, text))

    def write_replaced(self, old: OldRecord, gate: ResolvedGate, new: NewRecord, place: tuple[int, str] | None) -> None:
        """The old record's line, with the new one's under "replaced_by". `place` is its subtask and its address."""
        _, head = self._head_of(old.bundle, old.offset, old.element)
        new_head = json.dumps(dict(zip(("subtask", "at"), place or (None, None), strict=True))).removesuffix("}")
        new_line = _line_of(new_head.encode(), gate, new.element, new.text)
        old_line = _line_of(head, gate, old.element, old.text)
        self.write_line(b'%s, "replaced_by": %s}\n' % (old_line.removesuffix(b"}\n"), new_line.rstrip()))

    def _head_of(self, bundle: ChannelBundle, offset: int, element: bytes) -> tuple[str, bytes]:
        """A record's address, and the start of its line."""
        if not self._channel or self._channel[0] is not bundle:
            self._channel = bundle, bundle.address_prefix(), json.dumps(_place_of(bundle)).removesuffix("}").encode()
        _, prefix, place = self._channel
        address = record_address(prefix, offset, element)
        return address, b'%s, "at": "%s"' % (place, address.encode())

    def write_given_up(self, bundle: ChannelBundle, start: int, cause: str) -> None:
        """A damaged channel's bytes from `start` on."""

        def write(**fields: object) -> None:
            self.write_line(json.dumps({**_place_of(bundle), **fields, "damage": cause}).encode() + b"\n")

        offset, placed = 0, set()
        with suppress(CorruptionError):
            for piece in bundle.located_pieces():
                placed.add((piece.file, piece.offset))
                if offset + len(piece.data) > start:
                    write(offset=max(offset, start), bytes=piece.data[max(0, start - offset) :].hex())
                offset += len(piece.data)
            return
        # From here on the chunks cannot be placed in the channel, so they are kept as they are stored.
        write(offset=offset, bytes="")
        for handle in bundle.handles:
            for piece in bundle.checkpoint.stored_chunks(handle):
                if (piece.file, piece.offset + CHUNK_HEAD) not in placed:
                    write(file=piece.file, file_offset=piece.offset, stored=piece.data.hex())

    def write_line(self, line: bytes) -> None:
        for write in self._writers:
            require_started("on_dropped", write(line))


def address_of(bundle: ChannelBundle, offset: int, element: bytes) -> str:
    return record_address(bundle.address_prefix(), offset, element)


def _line_of(head: bytes, gate: ResolvedGate, element: bytes, text: bytes | Thrown | None) -> bytes:
    if text is not None:
        return job_line(head, element, text, LineStyle(raw=True))
    try:
        return _record_line(head, gate.spec.keyless_plan if gate.spec else None, element)
    except ElementError:  # an address reaches even a record that does not fit its type
        return _record_line(head, None, element)


def _record_line(head: bytes, plan: Plan | None, element: bytes) -> bytes:
    text = Text()
    LineStream(text, plan, head, None, True, False, ()).feed(element)
    return text.take()


def _place_of(bundle: ChannelBundle) -> dict[str, object]:
    gate, channel = bundle.channel
    if bundle.start is not None:
        sender = {"operator": None, "sender": bundle.operator.label, "partition": gate}
        return {**sender, "subtask": bundle.subtask, "gate": None, "channel": channel}
    return {"operator": bundle.operator.label, "subtask": bundle.subtask, "gate": gate, "channel": channel}
