"""Short ways to write and read spills."""

import base64
import json
import os
from collections import defaultdict
from contextlib import contextmanager

import xxhash

from spill import FetchedChannelState, Gate, SpillingFanOutHandler, SpillingNoFilteringHandler
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.gate import spec_of
from spill.store.index import ENTRY
from spill.store.manifest import INDEX, checksum_of
from support import twin

KINDS_OF_SPILL = ["plain", "zstd", "unindexed", "bare"]


def write(directory, buffers, **options):
    """Spill `(gate, channel, buffer)`s verbatim, and return the state."""
    with SpillingNoFilteringHandler(directory, **options) as handler:
        for gate, channel, buffer in buffers:
            handler.recover((gate, channel), buffer)
        return handler.finish()


def spill_of_kind(kind, directory, buffers, **options):
    """A durable spill. One that is "unindexed" is as the first release wrote it, and a "bare" one as Flink does."""
    with write(directory, buffers, durable=True, compression="zstd" if kind == "zstd" else None, **options) as state:
        if kind == "bare":
            return FetchedChannelState.from_files(state.files)
    if kind == "unindexed":
        resign(directory, lambda document: document.pop("index"))
        (directory / INDEX).unlink(missing_ok=True)
    return FetchedChannelState.open(directory)


def segments(reader):
    """Read all that is left as `(gate, channel, body)`s, and close the reader."""
    with reader:
        return [(*segment.channel, segment.read()) for segment in reader]


def joined(pairs):
    channels = defaultdict(bytes)
    for channel, data in pairs:
        channels[channel] += data
    return dict(channels)


def by_channel(state):
    """Read a state into a dict from channel to bytes, and close it."""
    with state:
        return joined(((gate, channel), body) for gate, channel, body in segments(state.reader()))


def resign(directory, change):
    document = json.loads((directory / "manifest.json").read_bytes())
    del document["checksum"]
    change(document)
    (directory / "manifest.json").write_text(json.dumps({**document, "checksum": checksum_of(document)}))


def forge_index(directory, change):
    """Change the one page of an index that is in the manifest, and make its checksums true again."""

    def forge(document):
        index = document["index"]
        (chunk,) = index["chunks"]
        page = change(base64.b64decode(index["content"])[: chunk[1] * ENTRY.size])
        table = page[-ENTRY.size :][:16] + xxhash.xxh3_64_digest(page)
        chunk[1:] = len(page) // ENTRY.size, xxhash.xxh3_64_hexdigest(table)
        index["content"] = base64.b64encode(page + table).decode()

    resign(directory, forge)


@contextmanager
def counting_reads(monkeypatch):
    """Yields a list that gets the size of each read of a segment file."""

    def read(*arguments, real=os.preadv):
        sizes.append(real(*arguments))
        return sizes[-1]

    sizes = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "preadv", read)
        yield sizes


def fan_out(directory, gates, rescale, buffers, **options):
    """Route `(gate, channel, old_subtask, buffer)`s, and return what `twin.route` does."""
    with SpillingFanOutHandler(directory, gates, rescale, **options) as handler:
        for gate, channel, old_subtask, buffer in buffers:
            handler.recover((gate, channel), buffer, old_subtask)
        return [by_channel(state) for state in handler.finish().values()]


def native(gate: twin.Gate) -> Gate:
    key = gate.key and [".".join(map(str, path)) or "*" for path in gate.key]
    return Gate(
        str(gate.type), key, key_as=gate.key_as, partitioner=gate.partitioner, senders=gate.senders, hash=gate.hash
    )


def printed(type_, buffers, *, raw=False, control=False, needles=(), address=None):
    """What the JSON kernel writes for the buffers of gate 0, channel 0."""
    out, gate = Text(), type_ if isinstance(type_, Gate) else Gate(str(type_))
    stream = LineStream(out, spec_of(gate).plan, b'{"gate": 0, "channel": 0', address, raw, control, needles)
    for buffer in buffers:
        stream.feed(buffer)
    stream.end()
    return out.take().decode()
