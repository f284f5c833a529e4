"""`_metadata` of every version, with every kind of state around the channels."""

import pytest
from support import handles, twin
from support.checkpoints import STATE_FILE, Operator, write_checkpoint
from support.command import spill
from support.jobs import TYPE, connect, one_edge, overwrite, printed

from spill import Gate, operations
from spill.files.storage import LocalFiles

FORMS = [(3, False), (4, False), (5, False), (6, False), (6, True)]


@pytest.mark.parametrize("storage", ["relative", "absolute", "segment", "inline"])
@pytest.mark.parametrize(("version", "merged"), FORMS)
def test_every_version_and_storage_gives_each_record_once(version, merged, storage, tmp_path):
    *operators, values = one_edge()
    form = {"version": version, "merged": merged, "storage": storage}
    checkpoint = write_checkpoint(tmp_path, operators, chunk_size=7, interleave=True, **form)
    assert printed(checkpoint) == values
    assert operations.inspect(checkpoint).operators[0].bytes == 12 * 26
    assert operations.verify(checkpoint).problems == []


@pytest.mark.parametrize("stream", handles.every_stream(), ids=lambda stream: f"tag-{stream[0]}")
def test_state_of_every_kind_is_walked_past_and_need_not_be_found(stream, tmp_path):
    sender, receiver, values = one_edge()
    others = [
        Operator(f"keyed-{n}", managed_keyed=h, raw_keyed=h) for n, h in enumerate(handles.every_keyed_handle(stream))
    ]
    for number, handle in enumerate(handles.every_operator_handle(stream)):
        others.append(Operator(f"listed-{number}", managed_operator=handle, raw_operator=handle))
    receiver.managed_keyed = handles.incremental(stream, [stream])
    checkpoint = write_checkpoint(tmp_path, [*others, sender, receiver])
    assert printed(checkpoint) == values
    assert spill("verify", checkpoint).status == 0


def test_finished_and_absent_subtasks_and_master_state_are_walked_past(tmp_path):
    sender, receiver = Operator("orders", 2, coordinator=handles.inline("splits", b"abc")), Operator("totals", 2)
    values = connect(sender, receiver)
    sender.parallelism, sender.finished_subtasks, sender.absent_subtasks = 4, (2,), (3,)
    operators = [Operator("done", 3, finished=True), Operator("half", 2, finished_subtasks=(0,)), sender, receiver]
    assert printed(write_checkpoint(tmp_path, operators, master=[b"hook", b""])) == values


def test_names_in_modified_utf8_are_read(tmp_path):
    sender, receiver, _ = one_edge()
    receiver.uid, receiver.name = "zoë🙂", "a\0b"
    (found,) = operations.inspect(write_checkpoint(tmp_path, [sender, receiver])).operators
    assert (found.operator, found.name) == ("zoë🙂", "a\0b")


@pytest.mark.parametrize("version", [-1, 2, 7])
def test_an_unknown_version_is_refused_by_its_number(version, tmp_path):
    checkpoint = write_checkpoint(tmp_path, one_edge()[:2])
    overwrite(checkpoint / "_metadata", 4, handles.i32(version))
    done = spill("inspect", checkpoint)
    assert done.status == 1
    assert f"metadata version {version} is not supported" in done.err


@pytest.mark.parametrize(
    ("place", "family"),
    [("coordinator", "a stream handle"), ("managed_operator", "an operator handle"), ("raw_keyed", "a keyed handle")],
)
def test_an_unknown_state_handle_is_refused_by_its_tag(place, family, tmp_path):
    done = spill("inspect", write_checkpoint(tmp_path, [Operator("new", **{place: bytes([99])})]))
    assert done.status == 1
    assert f"{family} has the unknown tag 99" in done.err


def test_an_unknown_channel_handle_is_refused_by_its_tag(tmp_path):
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): twin.watermark(1)})])
    path = checkpoint / "_metadata"
    path.write_bytes(path.read_bytes().replace(handles.i32(1) + b"\3", handles.i32(1) + b"\x09"))
    assert "an input channel handle has the unknown tag 9" in spill("inspect", checkpoint).err


def test_handles_nested_without_end_are_refused(tmp_path):
    stream = handles.NONE
    for _ in range(2000):
        stream = handles.key_groups_stream(stream)
    assert "nest deeper" in spill("inspect", write_checkpoint(tmp_path, [Operator("a", coordinator=stream)])).err


def test_a_chunk_larger_than_one_read_comes_whole(tmp_path):
    value = [1, "0123456" * 350_000]
    receiver = Operator("b", input={(0, 0, 0): Gate(TYPE).encode(value)})
    assert printed(write_checkpoint(tmp_path, [receiver], chunk_size=1 << 30)) == {(0, 0, 0): [value]}


def test_chunks_that_no_handle_names_are_skipped_at_a_fixed_cost(tmp_path, monkeypatch):
    kept, dropped = ([twin.record(TYPE, (number, key)) for number in range(200)] for key in "ab")
    both = Operator("b", input={(0, 0, 0): iter(kept), (0, 0, 1): iter(dropped)})
    path = write_checkpoint(tmp_path, [both], version=5, interleave=True) / "_metadata"
    data = path.read_bytes()
    stream = handles.relative_file(STATE_FILE, (path.parent / STATE_FILE).stat().st_size)
    head, second, tail = data.split(stream)
    assert second
    first = handles.i32(0) * 3 + handles.i32(200)
    path.write_bytes(head.replace(handles.i32(2) + first, handles.i32(1) + first) + stream + tail)

    reads, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda *arguments: reads.append(1) or read(*arguments))
    assert printed(path) == {(0, 0, 0): [[number, "a"] for number in range(200)]}
    assert len(reads) < 3 * 200
