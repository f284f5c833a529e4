"""Damage gives `CorruptionError` or the same data: never other data, and never a clean early end."""

import os

import pytest
import xxhash
import zstandard
from support.faults import OWNER, python
from support.spills import by_channel, resign, segments, write
from support.sweeps import strides

from spill import CorruptionError, FetchedChannelState, Gate

BUFFERS = [(0, 0, b"first"), (0, 1, b"second" * 5), (1, 0, b"third"), (0, 0, b"fourth" * 4), (0, 1, b"last")]


@pytest.fixture(params=[None, "zstd"])
def state(request, tmp_path):
    with write(tmp_path, BUFFERS, durable=True, compression=request.param, max_file_size=40, **OWNER) as state:
        assert len(state.files) == 3
        yield state


def is_intact(directory, damaged):
    """Whether the spill reads whole. If not, it gave only true data, and then named the damaged file."""
    found = []
    try:
        with FetchedChannelState.open(directory) as state, state.reader() as reader:
            found.extend((*segment.channel, segment.read()) for segment in reader)
    except CorruptionError as error:
        assert (error.file, found) == (str(damaged), BUFFERS[: len(found)])
        return False
    assert found == BUFFERS
    return True


@strides(7)
def test_any_changed_byte_is_found_or_harmless(state, tmp_path, stride):
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        with path.open("r+b", buffering=0) as file:
            for at, byte in list(enumerate(content))[::stride]:
                for other in {*(byte ^ 1 << bit for bit in range(8)), 0, ord(" ")} - {byte}:
                    os.pwrite(file.fileno(), bytes([other]), at)
                    assert not is_intact(tmp_path, path) or (path.name, byte) == ("manifest.json", ord("\n"))
                os.pwrite(file.fileno(), bytes([byte]), at)
    assert is_intact(tmp_path, None)


def test_any_cut_is_found_or_harmless(state, tmp_path):
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        for size in reversed(range(len(content))):
            os.truncate(path, size)
            assert is_intact(tmp_path, path) == ((path.name, content[size:]) == ("manifest.json", b"\n"))
        path.write_bytes(content + bytes(12))
        assert not is_intact(tmp_path, path)
        path.write_bytes(content)


def test_no_position_resumes_in_a_spill_that_was_cut(state):
    positions = []
    with state.reader() as reader:
        for segment in reader:
            for size in (1, -1):
                segment.read(size)
                segment.commit()
                with reader.snapshot() as snapshot:
                    positions.append(snapshot.position)
    for path in state.files:
        content = path.read_bytes()
        for size in reversed(range(len(content))):
            os.truncate(path, size)
            for position in positions:
                with pytest.raises(CorruptionError, match=f"{path.name}, byte {size}:"):
                    segments(state.reader(start=position))
        path.write_bytes(content)


def test_a_zeroed_tail_is_named_by_its_block(tmp_path):
    with write(tmp_path, [(0, 0, b"x" * (3 << 19))]) as state, state.files[0].open("r+b", buffering=0) as file:
        file.seek(-100, os.SEEK_END)
        file.write(bytes(100))
        with pytest.raises(CorruptionError) as caught:
            segments(state.reader())
        assert (caught.value.file, caught.value.offset) == (str(state.files[0]), 1 << 20)


def test_zeros_after_a_bare_file_are_no_empty_segment(tmp_path):
    (tmp_path / "bare").write_bytes(bytes(11) + b"\1x" + bytes(12))
    with pytest.raises(CorruptionError, match="bare, byte 13:"):
        by_channel(FetchedChannelState.from_files([tmp_path / "bare"]))


@pytest.mark.parametrize("size", range(1, 15))
def test_a_bare_file_cut_inside_a_segment_is_refused(tmp_path, size):
    (tmp_path / "bare").write_bytes((bytes(11) + b"\3abc")[:size])
    with pytest.raises(CorruptionError, match="bare, byte 0:"):
        by_channel(FetchedChannelState.from_files([tmp_path / "bare"]))


@pytest.mark.parametrize("bare", [False, True])
def test_a_file_cut_under_its_reader_is_an_error(tmp_path, bare):
    with write(tmp_path, [(0, 0, bytes(3 << 20))]) as state:
        source = FetchedChannelState.from_files(state.files) if bare else state
        with source.reader() as reader, pytest.raises(CorruptionError, match="ends early"):
            next(reader).read()
            os.truncate(state.files[0], 1 << 20)
            segments(reader)


def test_swapped_files_are_found(tmp_path):
    state = write(tmp_path, [(0, 0, b"a"), (0, 1, b"b")], max_file_size=1)
    for path, content in zip(state.files, [path.read_bytes() for path in state.files[::-1]], strict=True):
        path.write_bytes(content)
    with pytest.raises(CorruptionError, match="checksum"):
        by_channel(state)


def test_a_missing_middle_file_is_named_and_the_rest_is_removed(tmp_path):
    state = write(tmp_path, BUFFERS, max_file_size=1)
    state.files[2].unlink()
    with pytest.raises(CorruptionError, match=r"spill-segment-2\.bin, byte 0: .* missing"):
        by_channel(state)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"parallelism": 0},
        {"parallelism": 17},
        {"max_parallelism": 1 << 40},
        {"subtask": -1},
        {"subtask": 1},
        {"channels": [[0, -1]]},
        {"channels": [[1 << 31, 0]]},
    ],
)
def test_a_manifest_with_a_true_checksum_and_impossible_numbers_is_refused(tmp_path, fields):
    write(tmp_path, BUFFERS, durable=True, **OWNER).close()
    resign(tmp_path, lambda document: document.update(fields))
    with pytest.raises(CorruptionError, match="the manifest is damaged"):
        FetchedChannelState.open(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.pop("subtask"),
        lambda document: document.update(durable=1),
        lambda document: document.update(parallelism=True),
        lambda document: document.update(checkpoint_id=float("nan")),
        lambda document: document.update(operator=7),
        lambda document: document.update(channels=[[0, 0, 0]]),
        lambda document: document["gates"][0].pop("key"),
        lambda document: document["gates"][0].update(gate="0"),
        lambda document: document["gates"][0].update(senders=1 << 70),
        lambda document: document["files"][0].update(blocks=[[1.0, 1.0, "0"]]),
    ],
)
def test_a_manifest_with_a_true_checksum_and_a_wrong_field_is_refused(tmp_path, change):
    write(tmp_path, BUFFERS, durable=True, gates=[Gate("long")]).close()
    resign(tmp_path, change)
    with pytest.raises(CorruptionError, match=r"manifest\.json, byte 0: the manifest is damaged"):
        FetchedChannelState.open(tmp_path)


def test_a_manifest_may_hold_any_text_any_checkpoint_id_and_unknown_fields(tmp_path):
    def extend(document):
        for fields in (document, document["gates"][0], document["files"][0]):
            fields.update({"later": float("nan"), "\udc80": None})

    write(tmp_path, BUFFERS, durable=True, gates=[Gate("long")], operator="\udc80", checkpoint_id=1 << 70).close()
    resign(tmp_path, extend)
    assert is_intact(tmp_path, None)


@pytest.mark.parametrize(
    "forge",
    [
        lambda plain: zstandard.compress(plain)[:-1],
        lambda plain: zstandard.compress(plain) + b"!",
        lambda plain: zstandard.compress(plain + bytes(1 << 22)),
        lambda plain: zstandard.ZstdCompressor(write_content_size=False).compress(plain),
        lambda plain: plain,
    ],
)
def test_a_block_with_a_true_checksum_must_be_one_frame_of_its_size(tmp_path, forge):
    with write(tmp_path, BUFFERS, durable=True, compression="zstd") as state:
        plain = zstandard.decompress(state.files[0].read_bytes())
        state.files[0].write_bytes(frame := forge(plain))
    blocks = [[len(plain), len(frame), xxhash.xxh3_64_hexdigest(frame)]]
    resign(tmp_path, lambda document: document["files"][0].update(blocks=blocks))
    with pytest.raises(CorruptionError, match="zstd frame"):
        by_channel(FetchedChannelState.open(tmp_path))


def test_a_huge_length_in_a_tiny_file_is_refused_without_allocating_it(tmp_path):
    script = """if True:
        import pathlib, resource, sys, spill
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
        path = pathlib.Path(sys.argv[1])
        for length in (2**31 - 1, 2**30 - 1):
            # As a segment's length, and as that of a record in a sound segment.
            for content in (length.to_bytes(12) + b"x", (5).to_bytes(12) + length.to_bytes(4) + b"\\1"):
                path.write_bytes(content)
                try:
                    list(spill.read_records(spill.FetchedChannelState.from_files([path]), [spill.Gate("bytes")]))
                except spill.CorruptionError:
                    print("refused")
    """
    assert python(script, tmp_path / "bare").communicate()[0].split() == [b"refused"] * 4
