"""Small spills of each kind, and a plain account of what a salvage must keep of them."""

import json
import shutil
import struct
from itertools import accumulate
from typing import NamedTuple
from unittest.mock import patch

from spill import (
    ChannelStateFilteringHandler,
    FetchedChannelState,
    Gate,
    Rescale,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
    operations,
)
from spill.rescale import base_handlers, handlers
from spill.store import index_writer, writer
from spill.store.manifest import checksum_of
from support.spills import by_channel, joined

GATE = Gate("tuple<long,string>", key=0)
INDEX = "channels.index"
HEADER = 12


def record(number, size=3):
    return GATE.encode((number, "x" * size))


def interleaved(channels, records, buffer_size, size=3):
    """Each channel's records in buffers that end anywhere, taken from the channels in turn."""
    streams = [b"".join(record(1000 * channel + n, size) for n in range(records)) for channel in range(channels)]
    starts = range(0, len(streams[0]), buffer_size)
    return [(0, channel, data[at : at + buffer_size]) for at in starts for channel, data in enumerate(streams)]


def channels_in(buffers):
    return joined(((gate, channel), data) for gate, channel, data in buffers)


def spill_of(directory, buffers, *, index="anywhere", block_size=1 << 20, chunk=1 << 14, routed=False, **options):
    """`index` is "file", "anywhere" or None. Small blocks are those of a wide fan-out.

    In a `routed` spill, a record that is larger than a block is one segment.
    """

    def small_writer(directory, origins, gates, options, _=None):
        return writer.SpillWriter(directory, origins, gates, options, block_size)

    sizes = {"MAX_CHUNK_ENTRIES": chunk, "BLOCK_SIZE": block_size, "_LEAST_FILE_SIZE": 0 if index == "file" else 4096}
    with (
        patch.object(base_handlers if routed else handlers, "SpillWriter", small_writer),
        patch.multiple(index_writer, **sizes),
    ):
        if routed:
            keep_all = ChannelStateFilteringHandler(options.pop("gates", [GATE]), Rescale(1, 1, 16), 0)
            handler = SpillingWithFilteringHandler(directory, keep_all, durable=True, **options)
        else:
            options = {"gates": [GATE], "max_parallelism": 16} | options
            handler = SpillingNoFilteringHandler(directory, durable=True, **options)
        with handler:
            for gate, channel, data in buffers:
                handler.recover((gate, channel), data)
            handler.finish().close()
    if index is None:  # as the releases before the index wrote it
        document = manifest_of(directory)
        del document["index"], document["checksum"]
        (directory / "manifest.json").write_text(json.dumps({**document, "checksum": checksum_of(document)}))
        (directory / INDEX).unlink(missing_ok=True)
    return directory


def manifest_of(directory):
    return json.loads((directory / "manifest.json").read_text())


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def contents(directory):
    return by_channel(FetchedChannelState.open(directory))


def salvaged(source, out, **options):
    """The new spill's channels, and the report by channel. The new spill must verify."""
    shutil.rmtree(out, ignore_errors=True)
    done = operations.repair(source, out, salvage=True, **options)
    verified = operations.verify(out)
    assert not verified.problems and not verified.doubts, verified
    return contents(out), {(each.gate, each.channel): each for each in done.salvaged}


def dropped_lines(out):
    return [json.loads(line) for line in (out / "dropped.jsonl").read_bytes().splitlines()]


class Segment(NamedTuple):
    """`start` and `end` are plain offsets in the file, and `before` counts the channel's bytes before it."""

    file: str
    start: int
    end: int
    channel: tuple[int, int]
    before: int


def segments_of(directory):
    """Of a sound spill."""
    found, sizes = [], {}
    for file in manifest_of(directory)["files"]:
        data = (directory / file["name"]).read_bytes()
        if file["name"].endswith(".zst"):
            import zstandard

            data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
        at = 0
        while at < len(data):
            gate, channel, length = struct.unpack_from(">iii", data, at)
            found.append(
                Segment(file["name"], at, at + HEADER + length, (gate, channel), sizes.get((gate, channel), 0))
            )
            sizes[gate, channel] = found[-1].before + length
            at = found[-1].end
    return found


def block_at(directory, name, stored_offset):
    """The plain start and end of the block that holds this byte of the file."""
    (blocks,) = (file["blocks"] for file in manifest_of(directory)["files"] if file["name"] == name)
    ends = zip(accumulate(block[0] for block in blocks), accumulate(block[1] for block in blocks), blocks, strict=True)
    return next((plain - block[0], plain) for plain, stored, block in ends if stored_offset < stored)


def whole_records(data):
    at = 0
    while at + 4 <= len(data) and (end := at + 4 + int.from_bytes(data[at : at + 4])) <= len(data):
        at = end
    return data[:at]


def kept_without(original, lost):
    """Each channel's whole records before the first of the `lost` segments that is its own."""
    ends = {segment.channel: segment.before for segment in reversed(lost)}
    kept = {channel: whole_records(data[: ends.get(channel)]) for channel, data in original.items()}
    return {channel: data for channel, data in kept.items() if data}
