"""Ctrl-C at any point of a SQLite store, an action log, an undo or a hand-off."""

import asyncio
import itertools
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from support.contracts.actions import never, returning
from support.contracts.handoff import Clock, Unreliable, collect, feed
from support.signal_points import at_every_point
from support.sweeps import long, strides

from spill import StoreError
from spill.recovery import ActionLog, HandOff, Undo
from spill.recovery.sqlite import SqliteActionStore, SqliteSnapshotStore, SqliteTableStore


def open_table(path):
    return SqliteTableStore(path, "totals", key={"id": "long"}, columns={"total": "sum"}, buckets=1)


def assert_free(path, store, read):
    """Neither another connection nor another thread has to wait."""
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
    assert not store._database.lock.held
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(read).result()


def test_an_append_is_whole_or_absent_and_leaves_the_store_free(tmp_path):
    with SqliteActionStore(path := tmp_path / "db") as store:

        def attempt(interrupted):
            before = store.offsets()[0][1]
            interrupt = interrupted(lambda: store.append(b"key", b"value"))
            end = assert_free(path, store, store.offsets)[0][1]
            assert end == before + 1 or (interrupt and end == before)
            assert len(list(store.read(0, 0, end))) == end

        assert at_every_point(attempt) > 40


@pytest.mark.parametrize("heir", ["thread", "task"])
@strides(11)
def test_an_interrupted_action_holds_up_no_other_caller(heir, stride):
    with SqliteActionStore(":memory:") as store, ThreadPoolExecutor(1) as thread:
        log, numbers = ActionLog(store, "long"), itertools.count()

        def attempt(interrupted):
            step = 1, next(numbers), "e", "a"
            interrupt = interrupted(lambda: log.run(*step, lambda _: "paid"))
            if heir == "thread":
                again = thread.submit(log.run, *step, lambda _: "paid")
            else:
                again = thread.submit(asyncio.run, log.run_async(*step, returning("paid")))
            assert again.result(60) == "paid", interrupt
            assert ActionLog(store, "long", [log.marker()]).run(*step, never) == "paid"
            log.done(*step[:2], earlier=False)
            log.complete([log.marker()])

        assert at_every_point(attempt, stride) > 100


def test_an_interrupt_as_the_stores_thread_starts_leaves_it_working_and_able_to_end():
    def attempt(interrupted):
        with SqliteActionStore(":memory:") as store:
            log, markings = ActionLog(store, "long"), []
            interrupted(lambda: markings.extend(map(ActionLog.marker_async, [log])))
            assert asyncio.run(log.run_async(1, 1, "e", "a", returning("paid"))) == "paid"
            assert [asyncio.run(marking)["version"] for marking in markings] in ([], [1])

    assert at_every_point(attempt) > 20
    for thread in threading.enumerate():
        if thread.name == "spill-store":
            thread.join(60)
            assert not thread.is_alive()


@pytest.mark.parametrize("earlier", [True, False])
def test_an_interrupted_done_loses_no_entry_and_can_be_repeated(earlier):
    with SqliteActionStore(":memory:") as store:
        for sequence in range(12):
            ActionLog(store, "long").run(1, sequence, "e", "a", lambda _: "paid")

        def attempt(interrupted):
            log = ActionLog(store, "long")
            log.done(1, 0)
            interrupted(lambda: log.done(1, 2, earlier=earlier))
            assert [log.lookup(1, sequence, "e", "a") for sequence in range(12)] == ["paid"] * 12
            log.done(1, 2, earlier=earlier)
            assert log.marker()["partitions"][0]["unfinished"] == [1] * (not earlier) + list(range(3, 12))

        assert at_every_point(attempt) > 30


SIGNALS = """
import random, signal, sys, threading
from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore, SqliteTableStore

log = ActionLog(SqliteActionStore(":memory:"), "long")
table = SqliteTableStore(":memory:", "t", key={"id": "long"}, columns={"total": "sum"}, buckets=1)

def use(n):
    log.run(1, n, "e", "a", str), log.done(1, n), len(log), log.complete([log.marker()])
    table.overwrite({"id": 1, "total": n}), table.flush()

class Interrupt(BaseException):
    pass

def interrupt(*arguments):
    global fired
    fired = True
    raise Interrupt

signal.signal(signal.SIGALRM, interrupt)
for n in range(int(sys.argv[1])):
    fired = False
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
        while not fired:  # Python drops an exception that it raises in a finalizer
            use(n)
    except Interrupt:
        pass
    (other := threading.Thread(target=use, args=(n,), daemon=True)).start()
    other.join(60)
    assert not other.is_alive(), f"a lock is held after {n + 1} signals"
"""


@pytest.mark.parametrize("signals", [100, long(3000)])
def test_real_signals_leave_no_lock_held(signals):
    """Python 3.14 raises one between the taking of a lock in a `with` statement and its block."""
    done = subprocess.run([sys.executable, "-c", SIGNALS, str(signals)], capture_output=True, text=True)
    assert (done.returncode, "Exception in thread" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("call", ["save", "load"])
def test_snapshots_are_saved_together_and_leave_the_store_free(tmp_path, call):
    with SqliteSnapshotStore(path := tmp_path / "db") as store:
        store.save(0, {b"a": (0, b"0"), b"b": (0, b"0")})

        def attempt(interrupted):
            snapshots = dict.fromkeys([b"a", b"b"], (store.newest_offset(0) + 1, b"1"))
            interrupt = interrupted(lambda: store.save(0, snapshots) if call == "save" else store.load(0, b"a"))
            assert assert_free(path, store, lambda: store.load(0, b"a")) == store.load(0, b"b"), interrupt

        assert at_every_point(attempt) > 25


@strides(7)
def test_an_opening_leaves_the_file_free_and_fit_to_open(tmp_path, stride):
    def attempt(interrupted):
        path = tmp_path / f"{next(numbers)}.db"
        interrupt = interrupted(lambda: SqliteSnapshotStore(path).close())
        with SqliteSnapshotStore(path) as store:
            assert assert_free(path, store, lambda: store.load(0, b"a")) is None, interrupt

    numbers = itertools.count()
    assert at_every_point(attempt, stride) > 50


@strides(7)
def test_buffered_writes_outlast_an_interrupted_flush(tmp_path, stride):
    with open_table(path := tmp_path / "db") as table:

        def attempt(interrupted):
            table.merge({"id": 1, "total": 1}, {"id": 2, "total": 1})
            table.overwrite({"id": 1, "total": 7})
            table.delete({"id": 2})
            interrupt = interrupted(table.flush)
            assert assert_free(path, table, table.rows) == [{"id": 1, "total": 7}], interrupt

        assert at_every_point(attempt, stride) > 100


@strides(31)
def test_an_interrupted_undo_leaves_no_write_to_land_later_and_can_run_again(tmp_path, stride):
    with open_table(path := tmp_path / "db") as first, open_table(path) as second:
        for table in (first, second):
            table._database.connection.execute("PRAGMA synchronous = OFF")  # there are thousands of commits to come

        def attempt(interrupted):
            second.overwrite({"id": 1, "total": 5})
            markers = [Undo(second).marker()]
            second.merge({"id": 1, "total": 1})
            interrupt = interrupted(lambda: Undo(first, markers))
            Undo(second, markers)
            second.merge({"id": 1, "total": 10})
            assert assert_free(path, first, first.rows) == [{"id": 1, "total": 15}], interrupt

        assert at_every_point(attempt, stride) > 300


class Snapshots(dict):
    def load(self, partition, key):
        return self.get(key)

    def save(self, partition, snapshots):
        for key, snapshot in snapshots.items():
            self[key] = max(snapshot, self.get(key, snapshot))


def states_of(store, committed, keys):
    """As the next owner finds them, once it has read on to the end."""
    with HandOff(store, collect, lambda offsets: None) as successor:
        successor.assign([0])
        feed(successor, keys[committed.get(0, 0) :], committed.get(0, 0))
        return [successor.state(0, key) for key in "ab"]


@pytest.mark.parametrize("then", ["retry", "flush and retry", "close"])
@pytest.mark.parametrize("options", [{}, {"max_keys": 1}, {"save_every": 0}], ids=str)
def test_an_interrupted_record_is_folded_once(options, then):
    def attempt(interrupted):
        store, committed = Snapshots(), {}
        with HandOff(store, collect, committed.update, clock=Clock(), **options) as handoff:
            handoff.assign([0])
            feed(handoff, "ab", 0)
            interrupted(lambda: handoff.process(0, 2, "a", 2))
            if then == "flush and retry":
                handoff.flush()
            if then != "close":
                feed(handoff, "aab", 2)
        assert states_of(store, committed, "abaab") == [[0, 2, 3], [1, 4]]

    assert at_every_point(attempt) > 50


@pytest.mark.parametrize("call", ["flush", "revoke", "lose"])
def test_a_partition_that_comes_back_after_an_interrupt_has_its_other_owners_records(call):
    def attempt(interrupted):
        store, committed = Snapshots(), {}
        handoff = HandOff(store, collect, committed.update, clock=Clock())
        handoff.assign([0])
        feed(handoff, "ab", 0)
        interrupted(handoff.flush if call == "flush" else lambda: getattr(handoff, call)([0]))
        assert states_of(store, committed, "abab") == [[0, 2], [1, 3]]
        if 0 in handoff._states.partitions:
            handoff.revoke([0])
        handoff.assign([0])
        feed(handoff, "ab", 4)
        assert [handoff.state(0, key) for key in "ab"] == [[0, 2, 4], [1, 3, 5]]

    assert at_every_point(attempt) > 10


def test_a_failed_save_does_not_swallow_an_interrupt_in_the_commit():
    def commit(offsets):
        raise KeyboardInterrupt

    handoff = HandOff(store := Unreliable(Snapshots()), collect, commit)
    handoff.assign([0, 1])
    feed(handoff, "a"), feed(handoff, "b", partition=1)
    store.failing = {0}
    with pytest.raises(KeyboardInterrupt), suppress(StoreError):
        handoff.flush()


def test_a_call_from_within_a_call_is_refused_and_leaves_the_outer_one_whole(tmp_path):
    class Handler(dict):
        """Stands for a signal handler that uses the store."""

        def items(self):
            with pytest.raises(StoreError, match="within one of its own calls"):
                store.load(0, b"a")
            return super().items()

    with SqliteSnapshotStore(tmp_path / "db") as store:
        store.save(0, Handler({b"a": (1, b"1")}))
        assert store.load(0, b"a") == (1, b"1")
