"""A spill's files live exactly as long as its grants."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.spills import segments, write

from spill import FetchedChannelState, FetchedChannelStateReader, FetchedChannelStateSnapshot, UsageError

BUFFERS = [(0, 0, b"abc")]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=20))
def test_the_files_go_when_the_last_holder_closes(tmp_path, steps):
    holders = [write(tmp_path, BUFFERS)]
    for derive, choice in steps:
        if not holders:
            break
        holder = holders[choice % len(holders)]
        if not derive:
            holders.remove(holder)
            holder.close()
            holder.close()
        elif isinstance(holder, FetchedChannelStateReader):
            holders.append(holder.snapshot())
        else:
            holders.append(holder.reader())
            if isinstance(holder, FetchedChannelStateSnapshot):
                holders.remove(holder)
                holder.close()
        assert bool(os.listdir(tmp_path)) == bool(holders)
    for holder in holders:
        assert (tmp_path / "spill-segment-0.bin").exists()
        holder.close()
    assert not os.listdir(tmp_path)


def test_an_acquired_grant_outlives_the_state(tmp_path):
    with write(tmp_path, BUFFERS) as state:
        state.acquire()
    assert segments(state.reader()) == BUFFERS
    state.release()
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("call", [FetchedChannelState.acquire, FetchedChannelState.reader])
def test_no_grant_is_given_after_the_last(tmp_path, call):
    state = write(tmp_path, BUFFERS)
    state.release()
    with pytest.raises(UsageError, match="last grant was released"):
        call(state)


def test_a_release_too_many_cannot_take_a_readers_grant(tmp_path):
    state = write(tmp_path, BUFFERS)
    reader = state.reader()
    state.release()
    with pytest.raises(UsageError, match="more often"):
        state.release()
    assert segments(reader) == BUFFERS


def test_threads_may_acquire_and_release_together(tmp_path):
    def hold(_):
        for _ in range(500):
            state.acquire()
            state.release()

    with write(tmp_path, BUFFERS) as state, ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, range(4)))
        assert segments(state.reader()) == BUFFERS
    assert not os.listdir(tmp_path)


def test_a_durable_spill_stays_until_it_is_discarded_and_its_readers_close(tmp_path):
    (tmp_path / "notes").write_text("not the spill's")
    write(tmp_path, BUFFERS, durable=True).close()
    FetchedChannelState.open(tmp_path).close()
    state = FetchedChannelState.open(tmp_path)
    reader = state.reader()
    state.discard()
    assert segments(reader) == BUFFERS
    assert os.listdir(tmp_path) == ["notes"]
