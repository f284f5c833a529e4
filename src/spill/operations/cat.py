"""`spill cat`: one JSON line for each record."""

import json
import logging
from collections.abc import Collection, Generator, Iterator, Sequence
from functools import partial
from numbers import Number
from typing import Unpack

from spill.arguments import plain_integer
from spill.errors import SpillError, UsageError
from spill.files.locations import Location
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.forms.readable import readable_text
from spill.records.forms.search import Encodings, as_number, as_text, as_uuid, has_one_byte_varint
from spill.records.spec import GateSpec
from spill.scan.addresses import address_prefix
from spill.scan.bundles import Channel, feed_bundle
from spill.sources.description import Description
from spill.sources.inputs import AnyInput
from spill.sources.opening import open_source
from spill.sources.source import Source, warn_of_doubts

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
    """Give one JSON line for each record in flight.

    The source stays open until the generator ends or is closed. The records before a bad one are yielded before
    the error is raised.

    Args:
        source: A checkpoint, a spill, or a directory of `subtask-N` spills, as a path or a URL.
        raw: Whether to add each element's bytes, in hex.
        all: Whether to add watermarks and the other control elements.
        subtasks: Only the records that these receiving subtasks hold.
        channels: Only the records from these sending subtasks.
        contains: Only the records that hold this text, number or UUID.
        **description: `operator`, `gates`, `job`, `senders`, `path_map` and `storage_options`: see `inspect`.

    Yields:
        Many whole lines at a time, in UTF-8.
    """
    if contains == "":
        raise UsageError("the text to look for is empty")
    wanted_subtasks = _numbers("subtasks", subtasks)
    wanted_channels = _numbers("channels", channels)
    search = _Search(contains)
    printer = _Printer(search, raw=raw, control=all)

    def wanted(subtask: int, channel: Channel) -> bool:
        if wanted_subtasks is not None and subtask not in wanted_subtasks:
            return False
        return wanted_channels is None or channel[1] in wanted_channels

    found_channel = False
    with open_source(source, description, uses_keys=False) as opened:
        opened.require_paired()
        warn_of_doubts(opened, opened.inputs, uses_values=True)
        _require_subtasks(opened.inputs, wanted_subtasks)
        try:
            for operator_input in opened.inputs:
                short_id = opened.short_id(operator_input.receiver)
                for bundle in operator_input.channels.bundles(wanted):
                    found_channel = True
                    open_stream = partial(printer.open_stream, opened, operator_input, short_id, bundle.subtask)
                    for _ in feed_bundle(bundle, open_stream):
                        yield from printer.take(_ENOUGH_TEXT)
        except (SpillError, OSError):
            yield from printer.take()
            raise
    if not found_channel and (subtasks is not None or channels is not None):
        log.warning("%s has nothing in flight for that `subtasks=` and `channels=`", opened.path)
    search.warn(found=printer.has_printed)
    yield from printer.take()


def _numbers(name: str, given: Collection[int] | None) -> Collection[int] | None:
    """Text would match no number, and look as if nothing were in flight. A range may be too long for a set."""
    if given is None or isinstance(given, range):
        return given
    numbers = set(map(plain_integer, given))
    if isinstance(given, str) or not all(isinstance(number, Number) for number in numbers):
        raise UsageError(f"`{name}=` takes a collection of numbers, not {given!r:.80}")
    return numbers


def _require_subtasks(inputs: Sequence[AnyInput], subtasks: Collection[int] | None) -> None:
    """Among several operators, a subtask may be one that only some have."""
    if subtasks and len(inputs) == 1:
        parallelism = inputs[0].receiver.parallelism
        highest = max(subtasks[0], subtasks[-1]) if isinstance(subtasks, range) else max(subtasks)
        if parallelism and highest >= parallelism:
            raise UsageError(f"there is no subtask {highest}: the parallelism is {parallelism}")


class _Search:
    """The bytes to look for, which depend on the gate, and what the user must know of that search."""

    def __init__(self, text: str | None) -> None:
        self._text = text
        self._tried: Encodings = {}
        # By whether the gate has bytes that no type reads.
        self._needles: dict[bool, list[bytes]] = {}

    def needles_for(self, spec: GateSpec | None) -> list[bytes]:
        """A number that the type can read is found in the printed value, and one that it cannot by its bytes."""
        if not self._text:
            return []
        has_unread_bytes = spec is None or spec.has_unread_bytes
        if has_unread_bytes not in self._needles:
            encodings = as_text(self._text) | as_uuid(self._text)
            if has_unread_bytes:
                encodings |= as_number(self._text)
            self._needles[has_unread_bytes] = list({needle for needles in encodings.values() for needle in needles})
            self._tried |= encodings
            if spec:
                self._tried["part of the printed value"] = []
        return self._needles[has_unread_bytes]

    def warn(self, *, found: bool) -> None:
        if not self._text:
            return
        searched_unread_bytes = True in self._needles
        if self._tried and not found:
            log.warning("no record holds %.80r. It was looked for as %s", self._text, "; as ".join(self._tried))
        elif searched_unread_bytes and as_number(self._text):
            log.warning("where no type says what they are, a number's bytes can match by chance: check each record")
        if searched_unread_bytes and has_one_byte_varint(self._text):
            log.warning(
                "%s was not looked for as a varint of one byte, which nearly every record would match. "
                "So a record of Avro, Kryo or protobuf that holds it may be missing",
                self._text,
            )


class _Printer:
    """Gathers the lines of all channels."""

    def __init__(self, search: _Search, *, raw: bool, control: bool) -> None:
        self._search = search
        self._raw = raw
        self._control = control
        self._text = Text()
        self._was_taken = False

    @property
    def has_printed(self) -> bool:
        return self._was_taken or len(self._text) > 0

    def take(self, least: int = 1) -> Iterator[bytes]:
        """The lines so far, if they have so many bytes."""
        if len(self._text) >= least:
            self._was_taken = True
            yield self._text.take()

    def open_stream(
        self, source: Source, operator_input: AnyInput, short_id: str | None, subtask: int, channel: Channel
    ) -> LineStream:
        gate, sender = channel
        head = f'"gate": {gate}, "channel": {sender}'
        if source.has_all_subtasks:
            head = f'"subtask": {subtask}, {head}'
        if source.has_all_operators:
            head = f'"operator": {json.dumps(operator_input.receiver.label)}, {head}'
        address = address_prefix(short_id, subtask, gate, sender).encode() if short_id else None
        spec = operator_input.gates[gate].typed_spec
        plan, needles = spec.plan if spec else None, self._search.needles_for(spec)
        return LineStream(
            self._text, plan, f"{{{head}".encode(), address, self._raw, self._control, needles, readable_text
        )
