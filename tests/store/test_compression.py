import json
import random

import pytest
import zstandard
from support.command import AS_ORDERS, ORDERS, spill
from support.spills import by_channel, segments, write

from spill import FetchedChannelState
from spill._segment import NativeVerbatimHandler
from spill.store.manifest import Origin
from spill.store.writer import SpillWriter, WriteOptions


def unzstd(path):
    with zstandard.ZstdDecompressor().stream_reader(path.read_bytes(), read_across_frames=True) as frames:
        return frames.read()


@pytest.mark.parametrize("body", [bytes(5 << 19), random.Random(1).randbytes(5 << 19)], ids=["zeros", "noise"])
def test_the_frames_of_a_file_join_into_the_plain_file(tmp_path, body):
    buffers = [(0, 0, b"small"), (0, 1, body), (1, 0, b"end")]
    plain = write(tmp_path / "plain", buffers, max_file_size=2 << 20)
    packed = write(tmp_path / "packed", buffers, max_file_size=2 << 20, compression="zstd")
    assert [path.name for path in packed.files] == ["spill-segment-0.bin.zst", "spill-segment-1.bin.zst"]
    assert [unzstd(path) for path in packed.files] == [path.read_bytes() for path in plain.files]
    assert by_channel(packed) == by_channel(plain)


def test_a_snapshot_and_a_position_are_exact_at_every_byte(tmp_path):
    """Blocks are tiny here, so that positions fall on, before and after the ends of frames and files."""
    data = [(channel % 3, byte) for channel in range(7) for byte in random.Random(channel).randbytes(9 * channel)]
    options = WriteOptions(durable=True, compression="zstd", max_file_size=100)
    writer, handler = SpillWriter(tmp_path, {"": Origin()}, {}, options, block_size=40), NativeVerbatimHandler()
    handler._attach(writer.encoders[0], options.quota)
    for channel, byte in data:
        handler.recover((0, channel), bytes([byte]))

    def rest(reader):
        return [(channel, byte) for _, channel, body in segments(reader) for byte in body]

    done = 0
    with writer.finish()[0] as state, FetchedChannelState.open(tmp_path) as reopened, state.reader() as reader:
        for segment in reader:
            while segment.read(1):
                segment.commit()
                done += 1
                snapshot = reader.snapshot()
                position = json.loads(json.dumps(snapshot.position))
                assert rest(snapshot.reader()) == rest(reopened.reader(start=position)) == data[done:]
    assert done == len(data)


def test_the_command_compresses_each_subtask(tmp_path):
    for name, options in (("plain", ()), ("packed", ("--compression", "zstd"))):
        assert spill("rescale", ORDERS, *AS_ORDERS, "--parallelism", 3, "--out", tmp_path / name, *options).status == 0
    packed = sorted(tmp_path.glob("packed/*/spill-*"))
    assert len(packed) == 3
    assert [unzstd(path) for path in packed] == [path.read_bytes() for path in sorted(tmp_path.glob("plain/*/spill-*"))]
    assert spill("cat", tmp_path / "packed").lines == spill("cat", tmp_path / "plain").lines
