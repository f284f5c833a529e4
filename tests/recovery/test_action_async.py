"""The action log in event loops. A valve holds the store's thread, so that each test meets the moment it is about."""

import asyncio
import multiprocessing
import random
import sqlite3
import subprocess
import sys
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from support.contracts.actions import never, returning, stored
from support.contracts.asynchronous import PATIENCE, Valve, in_a_loop, settle, started

from spill import StoreError, UsageError
from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore


class Watched(SqliteActionStore):
    """`commits` has the number of entries in each write. `refuse(entries)` may raise."""

    def __init__(self, path):
        super().__init__(path)
        self.valve, self.commits, self.threads = Valve(), [], set()
        self.refuse = lambda entries: None

    def append(self, key, value):
        return self.append_many([(key, value)])[0]

    def append_many(self, entries):
        self.threads.add(threading.current_thread())
        self.commits.append(len(entries))
        self.valve.pass_through()
        self.refuse(entries)
        return super().append_many(entries)


def as_released(store):
    return SimpleNamespace(append=store.append, offsets=store.offsets, read=store.read, trim=store.trim)


def disk_is_full(entries):
    raise StoreError("the disk is full")


@pytest.fixture
def store(tmp_path):
    with Watched(tmp_path / "log.db") as store:
        yield store
        store.valve.open()


@pytest.fixture
def log(store):
    return ActionLog(store, "long")


def run(log, key, call=None, sequence=1):
    return log.run_async(key, sequence, "e", "a", call or returning(key))


def restored(store, keys, markers=()):
    log = ActionLog(store, "long", markers)
    return [log.lookup(key, 1, "e", "a") for key in keys]


async def held_up(log, store, keys):
    """The first key's commit is in the store, and the others wait behind it."""
    store.valve.shut()
    first = await started(run(log, keys[0]))
    await store.valve.reached()
    return first + await started(*(run(log, key) for key in keys[1:]))


class Slow:
    """An action that returns once it is let go, and counts its calls."""

    def __init__(self):
        self.go, self.tokens = asyncio.Event(), []

    async def __call__(self, token):
        self.tokens.append(token)
        await self.go.wait()
        return len(self.tokens)


@in_a_loop
async def test_an_action_has_the_same_entry_and_idempotency_key_as_a_plain_one(log, store):
    async def echo(token):
        return (token,)

    with SqliteActionStore(":memory:") as other:
        expected = ActionLog(other, "long").run(1, 1, "e", "a", lambda token: (token,))
        assert await run(log, 1, echo) == expected == await run(log, 1, never) == log.run(1, 1, "e", "a", never)
        assert list(store.read(0, 0, 1)) == list(other.read(0, 0, 1))


@in_a_loop
async def test_an_action_may_give_any_awaitable_or_its_result(log):
    calls = [lambda _: 1, lambda _: asyncio.to_thread(int, 2), lambda _: asyncio.create_task(asyncio.sleep(0, 3))]
    assert [await run(log, key, call) for key, call in enumerate(calls)] == [1, 2, 3]


@in_a_loop
async def test_an_action_whose_body_would_not_run_is_refused(log, store):
    async def forgets_to_await(token):
        return asyncio.sleep(0)

    for call in (forgets_to_await, lambda _: (yield), "no function"):
        with pytest.raises(UsageError, match=r"would never|must be a function"):
            await run(log, 1, call)
    with pytest.raises(UsageError, match="use `run_async`"):
        log.run(1, 1, "e", "a", forgets_to_await)
    assert store.commits == []


@in_a_loop
async def test_calls_share_a_commit_off_the_loop_and_get_nothing_before_it(log, store):
    tasks = await held_up(log, store, range(1201))
    await settle()
    assert not any(task.done() for task in tasks)
    assert (log.lookup(0, 1, "e", "a"), log.lookup(1, 1, "e", "a"), len(log)) == (None, None, 0)
    store.valve.open()
    assert await asyncio.gather(*tasks) == restored(store, range(1201)) == list(range(1201))
    assert (store.commits, threading.current_thread() in store.threads) == ([1, 1000, 200], False)


@in_a_loop
async def test_a_commit_is_bounded_in_bytes(log, store):
    tasks = await held_up(log, store, [0])
    tasks += await started(*(run(log, key, returning(bytes(200_000))) for key in range(1, 6)))
    store.valve.open()
    await asyncio.gather(*tasks)
    assert store.commits == [1, 2, 2, 1]


@in_a_loop
async def test_a_commit_that_is_too_large_is_halved_and_a_large_entry_goes_in_parts(log, store):
    def refuse(entries):
        if sum(len(key) + len(value) for key, value in entries) > 1000:
            raise ValueError("Message too large")

    store.refuse, large = refuse, random.Random(1).randbytes(5000)
    tasks = await held_up(log, store, range(50)) + await started(run(log, 50, returning(large)))
    store.valve.open()
    assert await asyncio.gather(*tasks) == restored(store, range(51), [log.marker()]) == [*range(50), large]


@in_a_loop
async def test_a_failed_commit_fails_all_its_calls_and_a_retry_only_records(log, store):
    tasks = await held_up(log, store, range(20))
    store.refuse = lambda entries: len(entries) > 1 and disk_is_full(entries)
    store.valve.open()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert list(map(str, outcomes)) == ["0"] + ["the disk is full"] * 19
    assert (log.lookup(1, 1, "e", "a"), restored(store, [1])) == (None, [None])
    store.refuse = lambda entries: None
    assert log.run(1, 1, "e", "a", never) == 1
    assert await asyncio.gather(*(run(log, key, never) for key in range(20))) == restored(store, range(20))
    assert store.offsets() == {0: (0, 20)}


@in_a_loop
async def test_a_store_that_places_too_few_entries_is_not_believed(store):
    (short := as_released(store)).append_many = lambda entries: store.append_many(entries)[1:]
    tasks = await held_up(log := ActionLog(short, "long"), store, range(3))
    store.valve.open()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert (list(map(type, outcomes)), len(log)) == ([int, StoreError, StoreError], 1)


@in_a_loop
async def test_a_store_without_append_many_is_called_for_each_entry_and_one_failure_stays_its_own(store):
    tasks = await held_up(ActionLog(as_released(store), "long"), store, range(5))
    store.refuse = lambda entries: entries[0][1] == b"j2" and disk_is_full(entries)
    store.valve.open()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert (list(map(str, outcomes)), store.commits) == (["0", "1", "the disk is full", "3", "4"], [1] * 5)


@in_a_loop
async def test_calls_in_line_at_an_outage_do_not_each_wait_for_their_own_failure(store):
    tasks = await held_up(log := ActionLog(as_released(store), "long"), store, range(100))
    store.refuse = disk_is_full
    store.valve.open()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert (set(map(str, outcomes)), store.commits) == ({"the disk is full"}, [1, 1])
    store.refuse = lambda entries: None
    assert await asyncio.gather(*(run(log, key, never) for key in range(100))) == list(range(100))


@pytest.mark.parametrize("how", ["subclass", "wrapper"])
@in_a_loop
async def test_an_append_of_the_users_own_is_never_bypassed(tmp_path, how):
    class Subclass(SqliteActionStore):
        def append(self, key, value):
            seen.append(value)
            return super().append(key, value)

    class Wrapper:
        def __getattr__(self, name):
            return getattr(store, name)

        def append(self, key, value):
            seen.append(value)
            return store.append(key, value)

    seen = []
    with (Subclass if how == "subclass" else SqliteActionStore)(tmp_path / "log.db") as store:
        log = ActionLog(store if how == "subclass" else Wrapper(), "long")
        await asyncio.gather(*(run(log, key) for key in range(200)))
    assert len(seen) == 200


class OnAConnection:
    """A user's store."""

    def __init__(self, sql):
        self.sql = sql
        sql.execute("CREATE TABLE IF NOT EXISTS log (key, value)")

    def append(self, key, value):
        with self.sql:
            return 0, self.sql.execute("INSERT INTO log VALUES (?, ?)", (key, value)).lastrowid

    def offsets(self):
        return {0: (1, 1 + self.sql.execute("SELECT count(*) FROM log").fetchone()[0])}

    def read(self, partition, start, end):
        return self.sql.execute("SELECT rowid, key, value FROM log WHERE rowid >= ? AND rowid < ?", (start, end))


@in_a_loop
async def test_a_store_on_a_connection_that_any_thread_may_use(tmp_path):
    with closing(sqlite3.connect(tmp_path / "own.db", check_same_thread=False)) as sql:
        log = ActionLog(store := OnAConnection(sql), "long")
        assert await asyncio.gather(*(run(log, key) for key in range(5))) == list(range(5))
        assert restored(store, range(5), [await log.marker_async()]) == list(range(5))


@in_a_loop
async def test_a_store_that_is_tied_to_its_thread_raises_its_error_and_still_serves_plain_calls(tmp_path):
    with closing(sqlite3.connect(tmp_path / "own.db")) as sql:
        log = ActionLog(store := OnAConnection(sql), "long")
        for call in (log.marker_async(), run(log, 1)):
            with pytest.raises(sqlite3.ProgrammingError, match="same thread"):
                await call
        assert [log.run(1, 1, "e", "a", never)] == restored(store, [1], [log.marker()]) == [1]


@in_a_loop
async def test_the_text_of_an_error_does_not_move_the_store_onto_the_loop(log, store):
    def busy(entries):
        raise StoreError("the row is locked by another thread")

    store.refuse = busy
    with pytest.raises(StoreError, match="locked"):
        await run(log, 1)
    store.refuse = lambda entries: None
    assert (await run(log, 1, never), store.commits, threading.current_thread() in store.threads) == (1, [1, 1], False)


@in_a_loop
async def test_logs_that_share_a_store_never_call_it_at_once():
    class Unsafe:
        def __init__(self):
            self.entries, self.inside = [], threading.Lock()

        def append(self, key, value):
            self.offsets()
            self.entries.append((key, value))
            return 0, len(self.entries) - 1

        def offsets(self):
            assert self.inside.acquire(blocking=False)
            time.sleep(0.0005)  # invites the other thread in
            self.inside.release()
            return {0: (0, len(self.entries))}

    store = Unsafe()
    first, second, third = (ActionLog(store, "long") for _ in range(3))
    tasks = await started(*(run(log, key) for key in range(50) for log in (first, second)))
    for key in range(50):
        third.run(key, 1, "e", "a", str)
    await asyncio.gather(*tasks)
    assert len(store.entries) == 150


@in_a_loop
async def test_the_first_commit_waits_for_a_plain_call_that_is_already_in_the_store(store):
    def trim(partition, offset):
        valve.pass_through()
        during_the_trim.extend(store.commits)

    (valve := Valve()).shut()
    (own := as_released(store)).trim, during_the_trim = trim, []
    log = ActionLog(own, "long")
    tasks = await started(asyncio.to_thread(log.trim, [log.marker()]))
    await valve.reached()
    tasks += await started(run(log, 1))
    await asyncio.wait(tasks, timeout=0.05)  # invites the store's thread in
    valve.open()
    assert (await asyncio.gather(*tasks), during_the_trim) == ([None, 1], [])


def test_logs_that_only_make_plain_calls_are_in_their_store_at_once(store):
    both = threading.Barrier(2)
    store.refuse = lambda entries: both.wait(PATIENCE)
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda key: ActionLog(store, "long").run(key, 1, "e", "a", lambda _: key), range(2))
        assert list(results) == [0, 1]


class TestTheSameActionTwice:
    @in_a_loop
    async def test_it_runs_once_and_is_recorded_once(self, log, store):
        slow = Slow()
        tasks = await started(run(log, 1, slow), run(log, 1, slow))
        store.valve.shut(), slow.go.set()
        await store.valve.reached()
        tasks += await started(run(log, 1, slow))
        await settle()
        assert not any(task.done() for task in tasks)
        store.valve.open()
        assert (await asyncio.gather(*tasks), len(slow.tokens), store.commits) == ([1, 1, 1], 1, [1])

    @in_a_loop
    async def test_the_second_runs_it_if_the_first_is_cancelled(self, log):
        slow = Slow()
        first, second = await started(run(log, 1, slow), run(log, 1, slow))
        first.cancel()
        await asyncio.wait([first])
        slow.go.set()
        assert (await second, len(set(slow.tokens))) == (2, 1)

    @in_a_loop
    async def test_the_second_runs_it_if_the_first_fails(self, log):
        async def fail(token):
            await settle()
            raise ConnectionError

        outcomes = await asyncio.gather(run(log, 1, fail), run(log, 1), return_exceptions=True)
        assert list(map(type, outcomes)) == [ConnectionError, int]

    @in_a_loop
    async def test_cancelling_the_second_leaves_the_first_alone(self, log):
        slow = Slow()
        first, second = await started(run(log, 1, slow), run(log, 1, never))
        second.cancel()
        await asyncio.wait([second])
        slow.go.set()
        assert (await first, second.cancelled()) == (1, True)

    @in_a_loop
    async def test_a_task_waits_for_a_thread(self, log):
        (valve := Valve()).shut()
        (thread,) = await started(asyncio.to_thread(log.run, 1, 1, "e", "a", lambda _: valve.pass_through() or "paid"))
        await valve.reached()
        (task,) = await started(run(log, 1, never))
        valve.open()
        assert (await task, await thread) == ("paid", "paid")

    @in_a_loop
    async def test_a_call_that_could_only_wait_for_itself_is_refused(self, log):
        slow = Slow()
        (task,) = await started(run(log, 1, slow))
        with pytest.raises(UsageError, match="already running on this thread"):
            log.run(1, 1, "e", "a", never)
        with pytest.raises(UsageError, match="already running on this thread"):
            await run(log, 2, lambda _: run(log, 2))
        slow.go.set()
        assert await task == 1

    def test_an_action_that_was_left_in_a_closed_loop_is_taken_over(self, log):
        with closing(asyncio.new_event_loop()) as loop:
            loop.set_exception_handler(lambda *_: None)
            (task,) = loop.run_until_complete(started(run(log, 1, Slow())))
        assert (log.run(1, 1, "e", "a", lambda _: "paid"), task.done()) == ("paid", False)


class TestCancellation:
    @in_a_loop
    async def test_it_reaches_a_running_action_and_nothing_is_recorded(self, log, store):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run(log, 1, Slow()), 0.01)
        assert store.commits == []
        assert await run(log, 1) == 1

    @in_a_loop
    async def test_it_waits_for_the_commit_of_an_action_that_has_returned(self, log, store):
        tasks = await held_up(log, store, range(3))
        tasks[0].cancel(), tasks[1].cancel()
        await settle()
        assert not any(task.done() for task in tasks)
        store.valve.open()
        await asyncio.wait(tasks)
        assert ([task.cancelled() for task in tasks], restored(store, range(3))) == ([True, True, False], [0, 1, 2])

    @in_a_loop
    async def test_a_second_one_ends_the_wait_but_not_the_commit(self, log, store):
        tasks = await held_up(log, store, range(2))
        for _ in range(2):
            tasks[1].cancel()
            await settle()
        assert tasks[1].cancelled()
        tasks += await started(run(log, 1, never))
        store.valve.open()
        assert (await tasks[2], store.commits) == (1, [1, 1])

    @in_a_loop
    async def test_a_result_that_comes_together_with_it_is_recorded(self, log, store):
        answer = asyncio.Future()
        (task,) = await started(run(log, 1, lambda _: answer))
        answer.set_result("paid"), task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), restored(store, [1])) == (True, ["paid"])

    @in_a_loop
    async def test_a_failure_that_nobody_hears_is_logged_and_the_result_kept(self, log, store, caplog):
        (task,) = await held_up(log, store, [1])
        task.cancel()
        store.refuse = disk_is_full
        store.valve.open()
        await asyncio.wait([task])
        assert task.cancelled() and "not recorded: the disk is full" in caplog.text
        store.refuse = lambda entries: None
        assert await run(log, 1, never) == 1


class TestCheckpoints:
    @in_a_loop
    async def test_an_async_marker_is_of_the_moment_of_its_call(self, log, store):
        await run(log, 8), await run(log, 9)
        tasks = await held_up(log, store, range(3))
        log.done(8, 1), log.done(1, 1)
        marking = log.marker_async()
        log.done(9, 1), log.done(2, 1)
        store.valve.open()
        marker = stored(await marking)
        await asyncio.gather(*tasks)
        assert restored(store, [8, 9, 0, 1, 2], [marker]) == [None, 9, 0, None, 2]
        log.complete([marker])
        assert len(log) == 3

    @in_a_loop
    async def test_a_plain_marker_waits_for_the_commits_in_line(self, store):
        log = ActionLog(as_released(store), "long")
        tasks = await started(*(run(log, key) for key in range(50)))
        assert log.marker()["partitions"] == [{"partition": 0, "end": 50, "unfinished": list(range(50))}]
        await asyncio.gather(*tasks)

    @in_a_loop
    async def test_a_running_action_outlives_a_checkpoint_and_the_done_of_a_later_record(self, log, store):
        slow = Slow()
        (task,) = await started(run(log, 1, slow))
        log.done(1, 900)
        log.complete([first := await log.marker_async()]), log.trim([first])
        slow.go.set()
        await task
        assert restored(store, [1], [first]) == restored(store, [1], [log.marker()]) == [1]

    @in_a_loop
    async def test_a_record_that_is_done_alone_while_its_action_runs_is_not_listed_for_ever(self, log):
        slow = Slow()
        (task,) = await started(run(log, 1, slow))
        log.done(1, 1, earlier=False)
        slow.go.set()
        await task
        log.complete([log.marker()])
        assert len(log) == 0

    @in_a_loop
    async def test_a_done_does_not_make_an_unrecorded_action_run_again(self, log, store):
        store.refuse = disk_is_full
        with pytest.raises(StoreError):
            await run(log, 1)
        store.refuse = lambda entries: None
        log.done(1, 900)
        assert await run(log, 1, never) == 1


@in_a_loop
async def test_closing_a_store_waits_for_the_commits_in_line(tmp_path):
    with SqliteActionStore(tmp_path / "log.db") as store:
        log = ActionLog(store, "long")
        tasks = await started(*(run(log, key, returning(bytes(400_000))) for key in range(20)))
    assert await asyncio.gather(*tasks) == [bytes(400_000)] * 20
    with pytest.raises(StoreError, match="closed"):
        await run(log, 20)


def test_a_program_that_ends_during_a_commit_finishes_it(tmp_path):
    program = """if True:
        import asyncio, sys, threading
        from spill.recovery import ActionLog
        from spill.recovery.sqlite import SqliteActionStore

        class Late(SqliteActionStore):
            def append(self, key, value):
                threading.main_thread().join()
                return super().append(key, value)

        loop = asyncio.new_event_loop()
        task = loop.create_task(ActionLog(Late(sys.argv[1]), "long").run_async(1, 1, "e", "a", lambda _: "paid"))
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "log.db"], check=True, capture_output=True)
    with SqliteActionStore(tmp_path / "log.db") as store:
        assert restored(store, [1]) == ["paid"]


def test_a_program_ends_although_a_loop_on_a_daemon_thread_is_busy():
    program = """if True:
        import asyncio, itertools, threading
        from spill.recovery import ActionLog
        from spill.recovery.sqlite import SqliteActionStore

        async def work():
            for key in itertools.count():
                await log.run_async(key, 1, "e", "a", str)
                if key == 10:
                    is_busy.set()

        log, is_busy = ActionLog(SqliteActionStore(":memory:"), "long"), threading.Event()
        threading.Thread(target=asyncio.run, args=(work(),), daemon=True).start()
        is_busy.wait()
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)


def test_a_store_can_be_closed_while_the_interpreter_shuts_down():
    program = """if True:
        import asyncio
        from spill.recovery import ActionLog
        from spill.recovery.sqlite import SqliteActionStore

        def logs():
            with SqliteActionStore(":memory:") as store:
                yield ActionLog(store, "long")

        log = next(left_open := logs())
        asyncio.run(log.run_async(1, 1, "e", "a", str))
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)


def test_every_result_that_was_handed_out_survives_a_kill(tmp_path):
    program = """if True:
        import asyncio, itertools, os, sys
        from spill.recovery import ActionLog
        from spill.recovery.sqlite import SqliteActionStore

        async def work():
            for key in keys:
                os.write(1, b"%d\\n" % await log.run_async(key, 1, "e", "a", lambda _: asyncio.sleep(0, key)))

        async def main():
            await asyncio.gather(*(work() for _ in range(100)))

        log, keys = ActionLog(SqliteActionStore(sys.argv[1]), "long"), itertools.count()
        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / "log.db"], stdout=subprocess.PIPE) as job:
        try:
            keys = [int(job.stdout.readline()) for _ in range(1000)]
        finally:
            job.kill()
        keys += map(int, job.stdout)
    with SqliteActionStore(tmp_path / "log.db") as store:
        assert restored(store, keys) == keys


def test_the_thread_ends_when_it_is_idle_and_keeps_nothing_alive(store):
    log = ActionLog(store, "long")
    for key in range(2):
        assert asyncio.run(run(log, key)) == key
        for thread in store.threads:
            thread.join(PATIENCE)
    assert [thread.is_alive() for thread in store.threads] == [False, False]
    index, log = weakref.ref(log._index), None
    assert index() is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@in_a_loop
async def test_a_forked_child_records_its_own_actions_and_not_those_in_line(log, store):
    def in_child():
        store.valve = Valve()
        with ThreadPoolExecutor(1) as thread:  # this thread's loop is the parent's
            assert thread.submit(asyncio.run, run(log, 9)).result() == 9

    tasks = await held_up(log, store, range(3))
    (child := multiprocessing.get_context("fork").Process(target=in_child)).start()
    child.join(PATIENCE), child.kill()
    assert (child.exitcode, store.offsets()) == (0, {0: (0, 1)})
    store.valve.open()
    assert (await asyncio.gather(*tasks), store.offsets()) == ([0, 1, 2], {0: (0, 4)})


def test_loops_threads_and_markers_at_once_run_each_action_once_and_lose_none():
    keys, calls = range(400), []

    def action(key):
        return lambda _: calls.append(key) or key

    async def later(key):
        await asyncio.sleep(0)
        return action(key)(None)

    async def in_tasks():
        return await asyncio.gather(*(run(log, key, lambda _, key=key: later(key)) for key in keys))

    def in_turn():
        return [log.run(key, 1, "e", "a", action(key)) for key in reversed(keys)][::-1]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with SqliteActionStore(":memory:") as store, ThreadPoolExecutor(4) as pool:
            log = ActionLog(store, "long")
            workers = [pool.submit(work) for work in [in_turn, lambda: asyncio.run(in_tasks())] * 2]
            markers = [log.marker()]
            while not all(worker.done() for worker in workers):
                markers.append(log.marker())
                log.complete(markers[-1:])
            assert [worker.result() for worker in workers] == [list(keys)] * 4
            assert (Counter(calls), store.offsets()) == (Counter(keys), {0: (0, len(keys))})
    finally:
        sys.setswitchinterval(interval)
    for marker in markers:
        (partition,) = marker["partitions"]
        assert partition["unfinished"] == list(range(partition["end"]))
