"""What is dropped without `close()` gives back its thread, its descriptors and its files."""

import gc
import os
import struct
import subprocess
import sys

import pytest
from support.engines import Engine, drainers
from support.faults import descriptors
from support.handlers import HANDLERS, LONGS, values_in, verbatim
from support.spills import joined, write

from spill import CorruptionError, Drainer, FetchedChannelState, Replay, read_batches, read_records

BUFFERS = [(0, n % 2, LONGS.encode(n)) for n in range(20)]


def collect():
    gc.collect()
    for thread in drainers():
        thread.join()
    gc.collect()


def started(items):
    next(items)
    return items


def in_a_cycle(holder):
    holder.itself = holder
    return holder


def failed_replay(state):
    os.truncate(state.files[1], 1)
    replay = Replay(state)
    with pytest.raises(CorruptionError):
        list(replay)
    return replay


def ended_drainer(state):
    drainer = Drainer(state, Engine(capacity=100))
    drainer.wait()
    return drainer


HOLDERS = {
    "replay": lambda state: started(Replay(state, capacity=1)),
    "unused replay": Replay,
    "replay in a cycle": lambda state: in_a_cycle(Replay(state, capacity=1)),
    "failed replay": failed_replay,
    "checkpoint": lambda state: started(Replay(state, capacity=1).checkpoint()),
    "reader": lambda state: started(state.reader()),
    "segment": lambda state: next(state.reader()),
    "snapshot": lambda state: state.reader().snapshot(),
    "records": lambda state: started(read_records(state)),
    "batches": lambda state: started(read_batches(state, batch_size=1)),
    "ended drainer": ended_drainer,
}


@pytest.mark.parametrize("make", HOLDERS.values(), ids=HOLDERS)
def test_the_files_stay_while_it_is_held_and_go_when_it_is_dropped(scratch, make):
    collect()
    before = descriptors()
    with write(scratch, BUFFERS, gates=[LONGS], max_file_size=50) as state:
        holder = make(state)
    gc.collect()
    assert scratch.exists()
    del holder
    collect()
    assert (scratch.exists(), descriptors()) == (False, before)


def test_a_loop_that_is_left_early_needs_no_collector(scratch):
    with write(scratch, BUFFERS) as state:
        for _ in Replay(state, capacity=1):
            break
    assert not scratch.exists()


def test_a_dropped_reader_leaves_a_durable_spill_alone(scratch):
    with write(scratch, BUFFERS, gates=[LONGS], durable=True) as state:
        state.reader()
    collect()
    assert sorted(os.listdir(scratch)) == ["manifest.json", "spill-segment-0.bin"]


def test_a_dropped_state_keeps_its_files_but_not_its_lock(scratch):
    write(scratch, BUFFERS, gates=[LONGS])
    collect()
    assert values_in(FetchedChannelState.open(scratch)) == list(range(20))
    assert values_in(write(scratch, BUFFERS[:1], gates=[LONGS])) == [0]


def test_a_dropped_drainer_delivers_everything(scratch):
    engine = Engine()
    with write(scratch, BUFFERS) as state:
        Drainer(state, engine, on_end=engine.end)
    gc.collect()
    assert joined(engine) == joined(((gate, channel), data) for gate, channel, data in BUFFERS)
    collect()
    assert not scratch.exists()


@pytest.mark.parametrize("seen", [False, True])
def test_a_dropped_drainers_error_is_logged_unless_it_was_seen(scratch, caplog, seen):
    with write(scratch, BUFFERS) as state:
        drainer = Drainer(state, Engine(fail_at=0))
    if seen:
        with pytest.raises(ConnectionError):
            drainer.wait()
    del drainer
    collect()
    assert ("the channel broke" in caplog.text, scratch.exists()) == (not seen, False)


@pytest.mark.parametrize("make", HANDLERS)
def test_a_dropped_handler_removes_its_files_unless_it_has_finished(scratch, make):
    collect()
    before, handler = descriptors(), make(scratch)
    handler.recover((0, 0), LONGS.encode(1) * 300_000)
    del handler
    assert (scratch.exists(), descriptors()) == (False, before)

    handler = make(scratch)
    handler.recover((0, 0), LONGS.encode(1))
    result = handler.finish()
    del handler
    collect()
    assert values_in(result) == [1]


def test_an_owner_in_a_cycle_can_still_use_them_while_it_is_finalized(tmp_path):
    class Owner:
        def __del__(self):
            with self.replay.checkpoint() as rest:
                seen.extend([list(rest), list(self.replay), values_in(self.handler.finish())])

    owner, seen = in_a_cycle(Owner()), []
    with write(tmp_path / "read", BUFFERS) as state:
        owner.replay = Replay(state, capacity=1)
    owner.handler = verbatim(tmp_path / "written")
    owner.handler.recover((0, 0), LONGS.encode(1))
    del owner
    collect()
    buffers = [((gate, channel), data) for gate, channel, data in BUFFERS]
    assert (seen, os.listdir(tmp_path)) == ([buffers, buffers, [1]], [])


EXIT_HANDLER = """
import atexit, sys

@atexit.register  # before the import, so it runs after any exit handler that the import brings
def read_on():
    with open(sys.executable, "rb"):  # takes the lowest descriptor that is free
        print(set(segment.read()))
        try:
            spill.SpillingNoFilteringHandler(sys.argv[2])
        except spill.SpillError:
            print("locked")

import spill
segment = next(spill.FetchedChannelState.from_files([sys.argv[1]]).reader())
handler = spill.SpillingNoFilteringHandler(sys.argv[2])
"""


def test_an_exit_handler_still_has_its_descriptors_and_its_locks(tmp_path):
    (tmp_path / "bare").write_bytes(struct.pack(">iii", 0, 0, 3 << 20) + b"\7" * (3 << 20))
    command = [sys.executable, "-c", EXIT_HANDLER, tmp_path / "bare", tmp_path / "written"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout.split(), done.stderr) == (["{7}", "locked"], "")
