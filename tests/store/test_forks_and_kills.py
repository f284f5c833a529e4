"""Real processes that fork, or die by SIGKILL, while they hold a spill."""

import json
import os
import subprocess

import pytest
from support.faults import python
from support.spills import by_channel, segments, write

from spill import CorruptionError, FetchedChannelState, SpillError, SpillingNoFilteringHandler


@pytest.mark.parametrize("finish", [False, True], ids=["unfinished", "not durable"])
def test_a_killed_writers_files_are_cleared_and_never_mixed_in(tmp_path, finish):
    script = """if True:
        import sys, spill
        handler = spill.SpillingNoFilteringHandler(sys.argv[1], max_file_size=1)
        for channel in range(5):
            handler.recover((0, channel), b"old")
        state = sys.argv[2] == "True" and handler.finish()
        print(flush=True)
        input()
    """
    with python(script, tmp_path, finish) as process:
        process.stdout.readline()
        with pytest.raises(SpillError, match="is locked"):
            SpillingNoFilteringHandler(tmp_path)
        process.kill()
    assert len(os.listdir(tmp_path)) >= 4
    if not finish:
        with pytest.raises(CorruptionError, match="unfinished"):
            FetchedChannelState.open(tmp_path)
    state = write(tmp_path, [(0, 0, b"new")])
    assert sorted(os.listdir(tmp_path)) == ["manifest.json", "spill-segment-0.bin"]
    assert by_channel(state) == {(0, 0): b"new"}


def test_an_older_position_resumes_after_its_reader_went_on_and_was_killed(tmp_path):
    script = """if True:
        import json, sys, spill
        reader = spill.FetchedChannelState.open(sys.argv[1]).reader()
        first = next(reader)
        first.read(2)
        reader.commit()
        with reader.snapshot() as snapshot:
            position = snapshot.position
        first.read()
        for segment in reader:
            segment.read()
            segment.commit()
        print(json.dumps(position), flush=True)
        input()
    """
    write(tmp_path, [(0, n, b"body") for n in range(3)], durable=True, max_file_size=1).close()
    with python(script, tmp_path) as process:
        position = json.loads(process.stdout.readline())
        process.kill()
    with FetchedChannelState.open(tmp_path) as state:
        assert segments(state.reader(start=position)) == [(0, 0, b"dy"), (0, 1, b"body"), (0, 2, b"body")]


def test_a_forked_child_leaves_its_parents_files_bytes_and_position_alone(tmp_path):
    script = """if True:
        import os, random, sys, spill

        def fork(in_child):
            "The child leaves through all the parent's `with` blocks and exit handlers."
            if not (child := os.fork()):
                in_child()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0

        def refused(error, call, *arguments):
            try:
                call(*arguments)
            except error:
                return
            os._exit(1)

        data = random.randbytes(3 << 20)
        with spill.SpillingNoFilteringHandler(sys.argv[1]) as handler:
            handler.recover((0, 0), data[: 3 << 19])
            fork(lambda: None)
            fork(lambda: refused(spill.UsageError, handler.recover, (0, 0), data))
            fork(lambda: refused(spill.UsageError, handler.finish))
            refused(spill.SpillError, spill.SpillingNoFilteringHandler, sys.argv[1])
            handler.recover((0, 0), data[3 << 19 :])
            with handler.finish() as state, state.reader() as reader:
                found = next(reader).read()
                fork(lambda: [segment.read() for segment in reader])
                fork(state.discard)
                refused(spill.SpillError, spill.SpillingNoFilteringHandler, sys.argv[1])
                found += b"".join(segment.read() for segment in reader)
                print(found == data, *sorted(os.listdir(sys.argv[1])))
    """
    said = python(script, tmp_path, text=True).communicate()[0]
    assert (said, os.listdir(tmp_path)) == ("True manifest.json spill-segment-0.bin\n", [])


def test_an_orphan_does_not_keep_its_dead_parents_lock(tmp_path):
    script = """if True:
        import os, sys, spill
        handler = spill.SpillingNoFilteringHandler(sys.argv[1])
        if not os.fork():
            print(flush=True)
        sys.stdin.read()
    """
    with python(script, tmp_path) as process:
        process.stdout.readline()
        process.kill()
        process.wait()
        assert by_channel(write(tmp_path, [(0, 0, b"new")])) == {(0, 0): b"new"}


def test_a_forked_child_may_checkpoint_a_replay_and_drop_everything(tmp_path):
    script = """if True:
        import gc, os, sys, spill
        from support.engines import Engine
        from support.spills import write

        def refused(call, *arguments):
            try:
                call(*arguments)
            except spill.UsageError as error:
                return "forked" in str(error)

        gate = spill.Gate("long")
        data = gate.encode(7)
        handler = spill.SpillingNoFilteringHandler(sys.argv[1] + "/open")
        handler.recover((0, 0), bytes(2 << 20))
        with write(sys.argv[1] + "/done", [(0, 0, data)]) as state:
            replay, drainer = spill.Replay(state, buffer_size=5, capacity=1), spill.Drainer(state, Engine(0))
        decoder = spill.Decoder([gate])
        decoder.feed(*next(replay))
        if not (child := os.fork()):
            print(refused(next, replay), refused(drainer.wait), refused(drainer.checkpoint, list))
            print(*[record.value for buffer in replay.checkpoint() for record in decoder.feed(*buffer)])
            drainer.close()
            del handler, replay, drainer, state
            gc.collect()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        print(*[record.value for buffer in replay for record in decoder.feed(*buffer)])
        with replay, drainer, handler.finish() as state:
            print(sum(len(data) for _, data in spill.Replay(state)), len(os.listdir(sys.argv[1] + "/done")))
    """
    said = python(script, tmp_path, text=True).communicate()[0]
    assert said.splitlines() == ["True True True", "7", "7", f"{2 << 20} 2"]


def test_a_replay_that_is_closed_while_python_exits_does_not_hold_that_up(tmp_path):
    script = """if True:
        import sys, spill

        def buffers():
            with spill.Replay(spill.FetchedChannelState.open(sys.argv[1]), buffer_size=1, capacity=1) as replay:
                yield from replay

        # Kept by `sys`, since the drainer's thread does not keep that module's names from being cleared.
        next(sys.__dict__.setdefault("half_read", buffers()))
    """
    write(tmp_path, [(0, 0, b"abcdef")], durable=True).close()
    process = python(script, tmp_path, stderr=subprocess.PIPE)
    assert (*process.communicate(), process.returncode) == (b"", b"", 0)
