"""A handler that has refused a buffer cannot finish, since its spill would have a gap."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.handlers import HANDLERS, LONGS, fanning_out, filtering, values_in

from spill import Gate, QuotaError, UsageError
from spill.files.locks import DirectoryLock

CHANNEL, RECORD = (0, 0), LONGS.encode(1)


def assert_ended(handler, directory):
    assert not directory.exists()
    for call in (lambda: handler.recover(CHANNEL, RECORD, 0), handler.finish):
        with pytest.raises(UsageError, match="it failed"):
            call()


@pytest.mark.parametrize("make", HANDLERS)
@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((CHANNEL, "text"), TypeError),
        ((CHANNEL, None), TypeError),
        ((CHANNEL, memoryview(RECORD * 2)[::2]), BufferError),
        (((0, -1), RECORD), UsageError),
        ((None, RECORD), UsageError),
        ((CHANNEL, RECORD, 1), UsageError),
        ((CHANNEL, RECORD * 10), QuotaError),
    ],
)
def test_any_refusal_ends_the_handler(scratch, make, arguments, error):
    with make(scratch, max_bytes=100) as handler:
        handler.recover(CHANNEL, RECORD, 0)
        with pytest.raises(error):
            handler.recover(*arguments)
        assert_ended(handler, scratch)


@pytest.mark.parametrize("make", HANDLERS)
@pytest.mark.parametrize("first", ["recover", "finish"])
@pytest.mark.parametrize("second", ["recover", "finish"])
def test_a_second_thread_ends_the_handler_for_both(scratch, make, first, second, monkeypatch):
    def write(*arguments, real=os.write):
        writing.set()
        refused.wait()
        return real(*arguments)

    writing, refused = threading.Event(), threading.Event()
    with make(scratch, max_file_size=1) as handler, ThreadPoolExecutor(1) as pool:
        other = (0, 1)
        calls = {"recover": lambda: handler.recover(other, RECORD), "finish": handler.finish}
        handler.recover(CHANNEL, RECORD)
        monkeypatch.setattr(os, "write", write)
        under_way = pool.submit(calls[first])
        writing.wait()
        try:
            with pytest.raises(UsageError, match="one thread at a time"):
                calls[second]()
        finally:
            refused.set()
        with pytest.raises(UsageError, match="one thread at a time"):
            under_way.result()
        assert_ended(handler, scratch)


@pytest.mark.parametrize("make", [filtering, fanning_out])
def test_a_key_function_that_hides_its_refused_call_ends_the_handler(scratch, make):
    def key(value):
        with pytest.raises(UsageError):
            handler.recover(CHANNEL, RECORD)
        return value

    with make(scratch, Gate("long", key=key, key_type="long")) as handler:
        with pytest.raises(UsageError, match="one thread at a time"):
            handler.recover(CHANNEL, RECORD)
        assert_ended(handler, scratch)


@pytest.mark.parametrize("make", HANDLERS)
def test_threads_may_take_turns(scratch, make):
    with make(scratch) as handler, ThreadPoolExecutor(1) as pool:
        handler.recover(CHANNEL, RECORD[:5])
        pool.submit(handler.recover, channel=CHANNEL, buffer=RECORD[5:], old_subtask=0).result()
        assert values_in(handler.finish()) == [1]


@pytest.mark.parametrize("make", HANDLERS)
def test_a_buffer_that_is_refused_during_finish_leaves_no_durable_spill(scratch, make, monkeypatch):
    def rename(*paths, real=os.rename):
        with pytest.raises(UsageError):
            handler.recover(CHANNEL, RECORD)
        real(*paths)

    monkeypatch.setattr(os, "rename", rename)
    with make(scratch, durable=True) as handler, pytest.raises(UsageError, match="one thread at a time"):
        handler.finish()
    assert not scratch.exists()


@pytest.mark.parametrize("make", HANDLERS)
def test_a_buffer_that_comes_once_the_spill_is_whole_is_only_too_late(scratch, make, monkeypatch):
    def release(lock, real=DirectoryLock.release):
        with pytest.raises(UsageError, match="takes no more calls"):
            handler.recover(CHANNEL, RECORD)
        real(lock)

    with make(scratch, durable=True) as handler:
        handler.recover(CHANNEL, RECORD)
        monkeypatch.setattr(DirectoryLock, "release", release)
        assert values_in(handler.finish()) == [1]
