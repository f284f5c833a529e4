"""`spill cat`: one JSON line for each record."""

import json
import logging
from collections.abc import Collection, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Unpack

from spill.errors import SpillError, UsageError
from spill.files.locations import Location
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.forms.readable import readable_text
from spill.records.forms.search import Encodings, as_number, as_text, as_uuid, has_one_byte_varint
from spill.records.spec import GateSpec
from spill.scan.addresses import address_prefix, short_id
from spill.scan.bundles import Channel, feed_bundle
from spill.scan.inputs import Input
from spill.sources.description import Description
from spill.sources.source import Source, open_source
from spill.sources.spills.source import SpillSet

log = logging.getLogger("spill")
_ENOUGH_TEXT = 1 << 16


def cat(
    source: Location,
    *,
    raw: bool = False,
    all: bool = False,
    subtasks: Collection[int] | None = None,
    channels: Collection[int] | None = None,
    contains: str | None = None,
    **description: Unpack[Description],
) -> Generator[bytes, None, None]:
    """Yield the JSON lines of a spill or a checkpoint in UTF-8, many whole lines at a time.

    `raw` adds each element's hex, and `all` the control elements. The records before a bad one are yielded
    before the error is raised.
    """
    if contains == "":
        raise UsageError("the text to look for is empty")
    style = _Style(Text(), raw, all, contains)
    printed = False

    def wanted(subtask: int, channel: Channel) -> bool:
        return (subtasks is None or subtask in subtasks) and (channels is None or channel[1] in channels)

    with open_source(source, description, keyed=False) as opened:
        inputs = opened.inputs()
        opened.warn_of_doubts(inputs, values=True)
        chosen = False
        try:
            for stored in inputs:
                if stored.parallelism and max(subtasks or [0]) >= stored.parallelism and len(inputs) == 1:
                    raise UsageError(
                        f"there is no subtask {max(subtasks or [0])}: the parallelism is {stored.parallelism}"
                    )
                operator = _short_id(opened, stored)
                for part in stored.bundles(wanted):
                    chosen = True
                    for _ in feed_bundle(part, partial(style.stream, stored, operator, part.subtask)):
                        if len(style.text) >= _ENOUGH_TEXT:
                            printed = True
                            yield style.text.take()
        except (SpillError, OSError):
            yield from style.rest()
            raise
    if not chosen and (subtasks is not None or channels is not None):
        log.warning("%s has nothing in flight for that --subtask and --channel", opened.path)
    style.report_search(found=printed or bool(style.text))
    yield from style.rest()


def _short_id(opened: Source, stored: Input) -> str | None:
    if opened.topology is None or stored.id is None:
        return None
    return short_id(stored.id, (operator.id for operator in opened.topology.checkpoint.operators))


@dataclass(frozen=True, slots=True)
class _Style:
    text: Text
    raw: bool
    control: bool
    contains: str | None
    tried: Encodings = field(default_factory=dict)
    _needles: dict[bool, list[bytes]] = field(default_factory=dict)

    def stream(self, stored: Input, operator: str | None, subtask: int, channel: Channel) -> LineStream:
        head = f'"gate": {channel[0]}, "channel": {channel[1]}'
        if not isinstance(stored, SpillSet) or stored.whole:
            head = f'"subtask": {subtask}, {head}'
        if operator:
            head = f'"operator": {json.dumps(stored.label)}, {head}'
        address = address_prefix(operator, subtask, *channel).encode() if operator else None
        gate = stored.type_of(channel[0])
        plan, needles = gate.plan if gate else None, self._needles_for(gate)
        return LineStream(
            self.text, plan, f"{{{head}".encode(), address, self.raw, self.control, needles, readable_text
        )

    def _needles_for(self, gate: GateSpec | None) -> list[bytes]:
        """A number that the type can read is found in the printed value, and one that it cannot by its bytes."""
        if not self.contains:
            return []
        unread = gate is None or gate.has_unread_bytes
        if unread not in self._needles:
            encodings = as_text(self.contains) | as_uuid(self.contains) | (as_number(self.contains) if unread else {})
            self.tried.update(encodings | ({"part of the printed value": []} if gate else {}))
            self._needles[unread] = list({needle for needles in encodings.values() for needle in needles})
        return self._needles[unread]

    def report_search(self, *, found: bool) -> None:
        if self.contains and self.tried and not found:
            log.warning("no record holds %.80r. It was looked for as %s", self.contains, "; as ".join(self.tried))
        elif self.contains and True in self._needles and as_number(self.contains):
            log.warning("where no type says what they are, a number's bytes can match by chance: check each record")
        if self.contains and True in self._needles and has_one_byte_varint(self.contains):
            log.warning(
                "%s was not looked for as a varint of one byte, which nearly every record would match. "
                "So a record of Avro, Kryo or protobuf that holds it may be missing",
                self.contains,
            )

    def rest(self) -> list[bytes]:
        return [self.text.take()] if self.text else []
