"""Any changed byte and any cut gives the original data or an error with the file, and `verify` finds each."""

import json
import shutil
from dataclasses import replace

import pytest
import xxhash
from support.runs import job, keyed_channels, restored, write_checkpoint
from support.sweeps import strides

from spill import CorruptionError, UnsupportedError, operations
from spill.checkpoint_files.chunks import ROW, Extent, chunks_in, extent_of
from spill.checkpoint_files.manifest import CheckpointManifest
from spill.checkpoints import Run, latest

FILES = [
    "run.json",
    *(f"checkpoint-2/{name}" for name in ("checkpoint.json", "index.bin", "part-0-1.bin", "part-1-0.bin")),
]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """With an older checkpoint beside the newest, which must never stand in for it."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    write_checkpoint(tmp_path, job(), {})
    write_checkpoint(tmp_path, job(1, 2), keyed_channels(1, 2, 6), keep=2)
    return tmp_path


def restore_and_forget(root):
    try:
        return restored(root, job(2, 1))
    finally:
        shutil.rmtree(root / "run-3", ignore_errors=True)


def assert_found(root, file, expected):
    try:
        assert restore_and_forget(root) == expected
    except CorruptionError as error:
        assert error.file == str(file)
    problems = operations.verify(root).problems
    assert problems and {problem.file for problem in problems} == {str(file)}


@pytest.mark.parametrize("name", FILES)
@strides(37)
def test_any_changed_byte(root, name, stride):
    file, expected = root / "run-2" / name, restore_and_forget(root)
    sound = file.read_bytes()
    assert len(expected[0][0]) == 6 and not operations.verify(root).problems
    for at in range(0, len(sound), stride):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        assert_found(root, file, expected)


@pytest.mark.parametrize("name", FILES)
@strides(37)
def test_any_cut_an_extension_and_a_missing_file(root, name, stride):
    file = root / "run-2" / name
    sound = file.read_bytes()
    for damaged in (*(sound[:size] for size in range(0, len(sound), stride)), sound + b"\n"):
        file.write_bytes(damaged)
        assert_found(root, file, expected=None)
    file.unlink()
    assert_found(root, file, expected=None)


def test_swapped_parts_and_a_misplaced_checkpoint(root):
    first, second = (root / f"run-2/checkpoint-2/part-0-{n}.bin" for n in range(2))
    shutil.copy(first, second)
    assert_found(root, second, expected=None)
    shutil.copytree(root / "run-1/checkpoint-1", root / "run-2/checkpoint-3")
    with pytest.raises(CorruptionError, match=r"describes checkpoint 1 of run 1-.*belongs elsewhere"):
        latest(root)


def test_a_restore_that_failed_can_be_repeated(root):
    file, run = root / "run-2/checkpoint-2/index.bin", Run(root, job())
    aside = file.rename(root / "aside")
    with pytest.raises(CorruptionError, match="missing"):
        run.restore("sink", 0)
    assert not list((root / "run-3/subtasks").iterdir())
    aside.rename(file)
    with run.restore("sink", 0) as sink:
        assert sink.spill.channels


def test_verify_names_every_damaged_place(root):
    file = root / "run-2/checkpoint-2/part-1-0.bin"
    data = file.read_bytes()
    file.write_bytes(data.replace(b"record", b"Record").replace(b"source", b"Source").replace(b"tool", b"Tool"))
    causes = "\n".join(map(str, operations.verify(root).problems))
    for what in ("subtask 0 of sink, gate 0, channel 0", "subtask 1 of sink, gate 0", "the state of", "the markers of"):
        assert what in causes


def rewrite(file, **changes):
    document = json.loads(file.read_bytes())
    del document["checksum"]
    body = json.dumps(document | changes).encode()[1:]
    file.write_bytes(b'{"checksum":"%s",' % xxhash.xxh3_64_hexdigest(body).encode() + body)


@pytest.mark.parametrize("name", FILES[:2])
def test_a_later_version_is_refused_and_a_new_field_passed_over(root, name):
    rewrite(root / "run-2" / name, added_later=1)
    assert latest(root).id == 2
    rewrite(root / "run-2" / name, version=2)
    with pytest.raises(UnsupportedError, match="has format version 2; this release reads 1"):
        Run(root, job())


@pytest.mark.parametrize("changes", [{"operators": []}, {"contents": []}, {"index_size": "9"}, {"kind": "run"}])
def test_a_manifest_that_no_writer_gives_is_damage(root, changes):
    rewrite(root / "run-2" / FILES[1], **changes)
    with pytest.raises(CorruptionError, match="description of the checkpoint is damaged"):
        latest(root)


@pytest.mark.parametrize(
    "change", [{"size": 1 << 31}, {"offset": 1 << 60}, {"gate": 1}, {"channel": 1}, {"subtask": 1}, {"stage": 4}, None]
)
def test_a_row_or_an_extent_that_no_writer_gives_is_damage(root, change):
    file, index = (root / "run-2" / name for name in FILES[1:3])
    manifest, data = CheckpointManifest.parse(file.read_bytes(), str(file)), bytearray(index.read_bytes())
    content = manifest.contents[0]
    offset, size, _ = content.parts[0].input
    extent = Extent(offset, 1 << 50, 0)
    if change:
        ROW.pack_into(data, offset, *next(chunks_in(data[offset : offset + size]))._replace(**change))
        extent = extent_of(data[offset : offset + size], offset)
    content = replace(content, parts=(replace(content.parts[0], input=extent), content.parts[1]))
    index.write_bytes(data)
    file.write_bytes(replace(manifest, contents=(content, manifest.contents[1])).seal())
    with pytest.raises(CorruptionError, match=r"cannot have|the file ends before"):
        restore_and_forget(root)
