"""A disk that is full, fails or runs short of descriptors gives an error with a path, and leaves nothing."""

import errno
import os
import resource
from contextlib import contextmanager
from itertools import count

import pytest
from support.command import files_of
from support.faults import GATE, OWNER, RECORDS, WRITERS, descriptors, failing, python, tree_of
from support.spills import by_channel, fan_out, write

from spill import (
    FetchedChannelState,
    QuotaError,
    Rescale,
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    UsageError,
    operations,
)

BODY = bytes(range(100))


@pytest.fixture(autouse=True)
def no_waiting_for_syncs(monkeypatch):
    def fsync(descriptor):
        os.fstat(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize("writer", WRITERS)
def test_each_failing_call_names_its_path_and_leaves_nothing(tmp_path, writer):
    source, parent = tmp_path / "source", tmp_path / "parent"
    write(source, RECORDS, durable=True, **OWNER).close()
    writer(tmp_path / "whole", source)
    parent.mkdir()
    before, reported = descriptors(), set()
    for step in count():
        try:
            with failing(step) as failed:
                writer(parent / "out", source)
        except OSError as error:
            assert (error.errno, os.path.isabs(error.filename)) == (errno.EIO, True)
            assert os.listdir(parent) == []
            reported.update(failed)
        else:
            assert failed in ([], ["flock"]), "only a failure to unlock is harmless"
            assert files_of(parent / "out") == files_of(tmp_path / "whole")
            (parent / "out").rename(tmp_path / str(step))
        assert descriptors() == before
        if not failed:
            break
    assert reported == {"open", "write", "fsync", "rename", "mkdir", "flock"}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize(("room", "name"), [(5, "spill-segment-0"), (50, "spill-segment-0"), (150, "manifest.json")])
def test_a_disk_that_fills_after_a_short_write_ends_the_spill(tmp_path, monkeypatch, code, room, name):
    def until_full(descriptor, data, real=os.write):
        nonlocal room
        if not room:
            raise OSError(code, os.strerror(code))
        room -= (written := real(descriptor, data[:room]))
        return written

    handler = SpillingNoFilteringHandler(tmp_path)
    handler.recover((0, 0), BODY)
    with monkeypatch.context() as patches, pytest.raises(OSError, match=name) as caught:
        patches.setattr(os, "write", until_full)
        handler.finish()
    assert caught.value.errno == code
    assert os.listdir(tmp_path) == []
    with pytest.raises(UsageError, match="it failed"):
        handler.finish()


def test_short_writes_and_reads_alone_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "write", lambda descriptor, data, real=os.write: real(descriptor, data[:7]))
    monkeypatch.setattr(os, "preadv", lambda descriptor, to, at, real=os.preadv: real(descriptor, [to[0][:7]], at))
    write(tmp_path, [(0, 0, BODY)], durable=True).close()
    assert by_channel(FetchedChannelState.open(tmp_path)) == {(0, 0): BODY}


@pytest.mark.parametrize(("size", "then"), [(9_000_000, ["UsageError"]), (1_600_000, [])], ids=["recover", "finish"])
def test_a_file_size_limit_is_an_error_and_no_signal(tmp_path, size, then):
    """Blocks are written a few behind, so it may be `finish()` that learns of the failure."""
    script = """if True:
        import resource, sys, spill
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
        handler = spill.SpillingNoFilteringHandler(sys.argv[1])
        for call in (lambda: handler.recover((0, 0), bytes(int(sys.argv[2]))), handler.finish):
            try:
                call()
            except (OSError, spill.UsageError) as error:
                print(type(error).__name__, getattr(error, "errno", ""), getattr(error, "filename", ""))
    """
    process = python(script, tmp_path, str(size), text=True)
    said = process.communicate()[0].split()
    assert said == ["OSError", str(errno.EFBIG), str(tmp_path / "spill-segment-0.bin"), *then]
    assert (process.returncode, os.listdir(tmp_path)) == (0, [])


def test_a_failing_read_names_its_file(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    state = write(tmp_path, [(0, 0, BODY)])
    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(OSError, match=r"spill-segment-0\.bin"):
        by_channel(state)


def test_a_file_that_cannot_be_removed_is_named_and_the_others_go(tmp_path):
    state = write(tmp_path, [(0, n, BODY) for n in range(3)], max_file_size=1)
    with failing(2), pytest.raises(OSError) as caught:
        state.close()
    assert [str(path) for path in tmp_path.iterdir()] == [caught.value.filename]
    assert by_channel(write(tmp_path, [(0, 0, b"new")])) == {(0, 0): b"new"}


def test_refused_spills_do_not_shrink_the_quota(tmp_path):
    for _ in range(100):
        with pytest.raises(QuotaError):
            write(tmp_path, [(0, 0, BODY), (0, 1, b"!")], max_bytes=len(BODY))
    assert os.listdir(tmp_path) == []
    assert by_channel(write(tmp_path, [(0, 0, BODY)], max_bytes=len(BODY))) == {(0, 0): BODY}


def test_a_fan_outs_quota_counts_the_bodies_of_all_subtasks(tmp_path):
    buffers = [(gate, channel, 0, buffer) for gate, channel, buffer in RECORDS]
    size = sum(len(buffer) for *_, buffer in buffers)
    with pytest.raises(QuotaError):
        fan_out(tmp_path, [GATE], Rescale(1, 3, 16), buffers, max_bytes=size - 1)
    assert os.listdir(tmp_path) == []
    routed = fan_out(tmp_path, [GATE], Rescale(1, 3, 16), buffers, max_bytes=size)
    assert sum(len(body) for channels in routed for body in channels.values()) == size


def test_64_descriptors_serve_2000_files(tmp_path):
    with limited(resource.RLIMIT_NOFILE, 64):
        state = write(tmp_path, [(0, n, b"x") for n in range(2000)], max_file_size=1, durable=True)
        bare = FetchedChannelState.from_files(state.files)
        assert len(state.files) == 2000
        assert by_channel(state) == by_channel(bare) == {(0, n): b"x" for n in range(2000)}


def test_64_descriptors_serve_1000_subtasks_in_and_out(tmp_path):
    records = [(0, 0, GATE.encode((n, ""))) for n in range(3000)]
    write(tmp_path / "one", records, durable=True, **OWNER | {"max_parallelism": 1024}).close()
    with limited(resource.RLIMIT_NOFILE, 64):
        operations.rescale(tmp_path / "one", tmp_path / "many", 1000)
        done = operations.rescale(tmp_path / "many", tmp_path / "few", 2)
    assert sum(share.records for share in done.subtasks) == 3000


def test_a_wide_fan_out_that_fails_leaves_nothing_but_foreign_files(tmp_path):
    (tmp_path / "subtask-7").mkdir()
    (tmp_path / "subtask-7/notes").write_bytes(b"mine")
    with SpillingFanOutHandler(tmp_path, [GATE], Rescale(1, 40, 64), durable=True) as handler:
        handler.recover((0, 0), b"".join(GATE.encode((n, "")) for n in range(500)))
        with failing(200), pytest.raises(OSError, match="subtask-"):
            handler.finish()
    assert tree_of(tmp_path) == {"subtask-7": {"notes": b"mine"}}


@pytest.mark.parametrize("when", ["writing", "finishing", "finished", "reading"])
def test_an_abort_leaves_no_file_and_no_descriptor(tmp_path, monkeypatch, when):
    def stop(now):
        if now == when:
            raise KeyboardInterrupt

    before = descriptors()
    monkeypatch.setattr(os, "rename", lambda *paths, real=os.rename: stop("finishing") or real(*paths))
    with pytest.raises(KeyboardInterrupt), SpillingNoFilteringHandler(tmp_path / "spill") as handler:
        handler.recover((0, 0), bytes(2 << 20))
        stop("writing")
        with handler.finish() as state:
            stop("finished")
            with state.reader() as reader, reader.snapshot():
                next(reader).read(1)
                stop("reading")
    assert (os.listdir(tmp_path), descriptors()) == ([], before)
