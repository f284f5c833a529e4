"""`spill cat`: one JSON line for each record."""

from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Unpack

from spill.errors import SpillError
from spill.files.locations import Location
from spill.operations.reading.batches import job_code_of
from spill.operations.reading.lines import LineStyle, head_of, lines_of
from spill.operations.reading.selectors import Selectors
from spill.operations.reading.unread import UnreadRecords
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.job_code import Thrown
from spill.scan.bundles import Channel
from spill.scan.feeding import feed_table
from spill.sources.description import Description
from spill.sources.inputs import AnyInput
from spill.sources.opening import open_source
from spill.sources.places import place_of
from spill.sources.source import Source

_ENOUGH_TEXT = 1 << 16


def cat(
    source: Location,
    *,
    raw: bool = False,
    all: bool = False,
    named: bool = False,
    subtasks: Collection[int] | None = None,
    channels: Collection[int] | None = None,
    contains: str | None = None,
    where: str | Sequence[str] | None = None,
    **description: Unpack[Description],
) -> Generator[bytes, None, None]:
    """Give one JSON line for each record in flight.

    The source stays open until the generator ends or is closed. The records before a bad one are yielded before
    the error is raised.

    Args:
        source: A checkpoint, a spill, or a directory of `subtask-N` spills, as a path or a URL.
        raw: Whether to add each element's bytes, in hex.
        all: Whether to add watermarks and the other control elements.
        named: Whether to print a tuple or a row whose fields have names as an object.
        subtasks: Only the records that these receiving subtasks hold.
        channels: Only the records from these sending subtasks.
        contains: Only the records that hold this text, number or UUID.
        where: Only the records that match this condition, such as `"cents>100"`, or any of several.
        **description: `operator`, `gate`, `gates`, `job`, `plan`, `jar`, `senders`, `path_map` and `storage_options`:
            see `inspect`.

    Yields:
        Many whole lines at a time, in UTF-8.
    """
    selectors = Selectors(subtasks, channels, contains, where)
    has_printed = False
    with open_source(source, description, uses_keys=False) as opened:
        printer = _Printer(opened, selectors, LineStyle(raw=raw, control=all, named=named))
        for operator_input in selectors.prepare(opened):
            for lines in printer.print(operator_input):
                has_printed = True
                yield lines
    selectors.finish(opened.path, found=has_printed)
    printer.thrown.warn()


class _Printer:
    def __init__(self, source: Source, selectors: Selectors, style: LineStyle) -> None:
        self.thrown = UnreadRecords("the job's code threw on", 'Each has an "error" in the place of its "value"')
        self._source = source
        self._selectors = selectors
        self._style = style

    def print(self, operator_input: AnyInput) -> Iterator[bytes]:
        needs_python = self._selectors.where.is_given or any(map(job_code_of, operator_input.gates_in_flight))
        pieces = self._in_batches(operator_input) if needs_python else self._natively(operator_input)
        text = bytearray()
        try:
            for piece in pieces:
                text += piece
                if len(text) >= _ENOUGH_TEXT:
                    yield bytes(text)
                    text.clear()
        except (SpillError, OSError):
            if text:
                yield bytes(text)
            raise
        if text:
            yield bytes(text)

    def _in_batches(self, operator_input: AnyInput) -> Iterator[bytes]:
        for batch in self._selectors.batches(self._source, operator_input, style=self._style):
            yield from lines_of(batch, self._style)
            if batch.code:
                texts = batch.texts(named=self._style.named)
                for (origin, offset, element), text in zip(batch, texts, strict=True):
                    if isinstance(text, Thrown):
                        self.thrown.add(batch.gate, origin.address(offset, element), text.cause)

    def _natively(self, operator_input: AnyInput) -> Iterator[bytes]:
        out = Text()

        def open_stream(subtask: int, channel: Channel) -> LineStream:
            place = place_of(self._source, operator_input, subtask, channel)
            spec = operator_input.gates[channel[0]].typed_spec
            return self._style.stream(out, spec, head_of(place), place.address, self._selectors.text.needles_for(spec))

        try:
            for _ in feed_table(operator_input.channels, self._selectors.wants_channel, open_stream):
                yield out.take()
        except (SpillError, OSError):
            yield out.take()
            raise
