"""The JSON line of one element. The kernel writes it, unless only the job's code can read the value."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spill.errors import ElementError
from spill.operations.reading.batches import Batch, timestamp_of
from spill.records.elements import LENGTH_SIZE, is_record, value_bytes
from spill.records.forms._lines import LineStream
from spill.records.forms._readable import readable_text
from spill.records.forms._text import Text
from spill.records.job_code import Thrown
from spill.records.spec import UNTYPED, GateSpec
from spill.sources.places import Place


class LineStyle(NamedTuple):
    raw: bool = False
    control: bool = False
    named: bool = False

    def stream(
        self, out: Text, spec: GateSpec | None, head: bytes, address: str | None = None, needles: Sequence[bytes] = ()
    ) -> LineStream:
        plan, prefix = spec.keyless_plan if spec else None, address.encode() if address else None
        return LineStream(out, plan, head, prefix, self.raw, self.control, needles, self.named)


def head_of(place: Place) -> bytes:
    """What each line of the channel starts with."""
    return json.dumps(place.facts).removesuffix("}").encode()


def job_line(head: bytes, element: bytes, text: bytes | Thrown, style: LineStyle) -> bytes:
    """A record's line, where `text` is what `JobCode.texts` gave for it."""
    timestamp = timestamp_of(element)
    parts = [head, b'"kind": "record"'] if style.control else [head]
    parts.append(b'"timestamp": null' if timestamp is None else b'"timestamp": %d' % timestamp)
    if isinstance(text, Thrown):
        readable = json.dumps(readable_text(value_bytes(element)), ensure_ascii=False)
        parts.append(f'"error": {json.dumps(text.cause)}, "text": {readable}'.encode())
    else:
        parts.append(b'"value": ' + text)
    if style.raw or isinstance(text, Thrown):
        parts.append(f'"element": "{element[LENGTH_SIZE:].hex()}"'.encode())
    return b", ".join(parts) + b"}\n"


def lines_of(batch: Batch, style: LineStyle) -> Iterator[bytes]:
    texts = batch.texts(named=style.named) if batch.code else [None] * len(batch)
    spec = UNTYPED if batch.code else batch.gate.typed_spec
    out = Text()
    stream = style.stream(out, spec, b"")
    last_origin, head = None, b""
    for (origin, offset, element), text in zip(batch, texts, strict=True):
        if origin is not last_origin:
            last_origin, head = origin, head_of(origin.place)
        if batch.code and is_record(element):
            assert text is not None
            line = job_line(head, element, text, style)
        else:
            try:
                stream.feed(element)
            except ElementError as report:
                raise origin.located(offset, report) from None
            line = head + out.take()
        address = origin.address(offset, element)
        yield b'%s, "at": "%s"}\n' % (line.removesuffix(b"}\n"), address.encode()) if address else line
