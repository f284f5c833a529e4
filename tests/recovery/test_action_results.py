"""Actions that would not run, and results that a store does not take as they are."""

import asyncio
import itertools
import json
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support.command import DATA
from support.contracts.actions import never, owner, stored, subtasks

from spill import StoreError, UsageError
from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore

LARGE = random.Random(1).randbytes(5000)


class Limited:
    """A user's store, with no identity. It deals entries out to three partitions, and fails once `appends` are made."""

    def __init__(self, limit=1000, appends=float("inf")):
        self.limit, self.appends = limit, appends
        self.partitions, self.firsts = [[], [], []], [0, 0, 0]
        self._turns = itertools.cycle((2, 1, 0))

    def append(self, key, value):
        if len(key) + len(value) > self.limit:
            raise ValueError("Message too large")
        if self.appends <= 0:
            raise ConnectionError
        self.appends -= 1
        self.partitions[partition := next(self._turns)].append((key, value))
        return partition, len(self.partitions[partition]) - 1

    def offsets(self):
        return {n: (self.firsts[n], len(entries)) for n, entries in enumerate(self.partitions)}

    def read(self, partition, start, end):
        return ((offset, *self.partitions[partition][offset]) for offset in range(start, end))

    def trim(self, partition, offset):
        self.firsts[partition] = offset

    def count(self):
        return sum(map(len, self.partitions))


async def coroutine(token):
    never(token)


async def async_generator(token):
    yield never(token)


def generator(token):
    yield never(token)


class AsyncCallable:
    async def __call__(self, token):
        never(token)


class Awaitable:
    def __await__(self):
        return asyncio.sleep(0).__await__()


@pytest.mark.parametrize("wrap", [lambda call: call, partial, lambda call: lambda token: call(token)])
@pytest.mark.parametrize("call", [coroutine, async_generator, generator, AsyncCallable(), lambda _: Awaitable()])
def test_an_action_whose_body_would_not_run_is_refused_and_not_recorded(call, wrap):
    log = ActionLog(store := Limited(), "long")
    with pytest.raises(UsageError, match="would never"):
        log.run(1, 1, "e", "a", wrap(call))
    assert (store.count(), log.run(1, 1, "e", "a", lambda _: "ran")) == (0, "ran")


@pytest.mark.parametrize("method", ["append", "offsets", "read", "trim"])
def test_an_async_store_is_refused_before_any_action(method):
    setattr(store := Limited(), method, coroutine)
    with pytest.raises(UsageError, match=f"the store's {method} is a coroutine function"):
        ActionLog(store, "long")


@pytest.mark.parametrize("result", [{60: "a", "60": "b"}, [{"deep": {None: 1, "null": 2}}], {True: 1, "true": 2}])
def test_a_result_that_json_would_collapse_is_refused_each_time_and_does_not_run_again(result):
    log = ActionLog(store := Limited(), "long")
    for attempt in (lambda: log, lambda: log, lambda: ActionLog(store, "long")):
        with pytest.raises(UsageError, match=r"the action ran, .* merge two keys"):
            attempt().run(1, 1, "e", "a", never if store.count() else lambda _: result)


def test_keys_that_stay_apart_come_back_as_json_gives_them():
    assert ActionLog(Limited(), "long").run(1, 1, "e", "a", lambda _: {60: (1,), "61": 2}) == {"60": [1], "61": 2}


def test_a_retry_does_not_repeat_an_action_whose_result_is_unfit():
    log = ActionLog(store := Limited(), "long")
    for attempt, call in (
        (lambda: log, lambda _: {1, 2}),
        (lambda: log, never),
        (lambda: ActionLog(store, "long"), never),
    ):
        with pytest.raises(UsageError, match=r"the action ran, .* neither bytes nor fit for JSON"):
            attempt().run(1, 1, "e", "a", call)


def test_a_retry_does_not_repeat_an_action_that_returned_a_future():
    log, effects = ActionLog(store := Limited(), "long"), []
    with ThreadPoolExecutor(1) as pool:
        for attempt in (lambda: log, lambda: log, lambda: ActionLog(store, "long")):
            with pytest.raises(UsageError, match=r"the action ran, .* returned a future"):
                attempt().run(1, 1, "e", "a", partial(pool.submit, effects.append))
    assert len(effects) == 1


@pytest.mark.parametrize(("append", "error"), [(lambda *_: coroutine(""), UsageError), (lambda *_: None, TypeError)])
def test_an_append_that_gives_no_place_is_not_taken_for_done(append, error):
    (store := Limited()).append = append
    with pytest.raises(error):
        ActionLog(store, "long").run(1, 1, "e", "a", lambda _: "paid")


def test_an_error_that_is_not_about_size_is_not_met_with_parts():
    def append(key, value):
        keys.append(key)
        raise TimeoutError("the request took too long")

    (store := Limited()).append, keys = append, []
    with pytest.raises(TimeoutError):
        ActionLog(store, "long").run(1, 1, "e", "a", lambda _: LARGE)
    assert len(keys) == 1


@pytest.mark.parametrize(("result", "appends"), [("small", 0), (LARGE, 0), (LARGE, 3)], ids=["small", "large", "part"])
def test_a_retry_after_the_store_has_failed_only_records(result, appends):
    log = ActionLog(store := Limited(appends=appends), "long")
    with pytest.raises(ConnectionError):
        log.run(1, 1, "e", "a", lambda _: result)
    store.appends = 100
    assert log.run(1, 1, "e", "a", never) == ActionLog(store, "long").run(1, 1, "e", "a", never) == result


@pytest.mark.parametrize("event", ["e", "e" * 3000], ids=["result", "key"])
def test_an_entry_in_parts_is_one_entry_through_checkpoints_trims_and_rescales(event):
    logs = subtasks(store := Limited(), 2)
    assert logs[owner(1, 2)].run(1, 1, event, "a", lambda _: LARGE) == LARGE
    for width in (3, 1):
        logs[0].trim(markers := [stored(log.marker()) for log in logs])
        logs = subtasks(store, width, markers)
        assert [len(log) for log in logs] == [number == owner(1, width) for number in range(width)]
        assert logs[owner(1, width)].run(1, 1, event, "a", never) == LARGE
    logs[0].done(1, 1)
    logs[0].trim([logs[0].marker()])
    assert all(first == end for first, end in store.offsets().values())


def test_a_crash_between_any_two_parts_leaves_nothing_half_recorded():
    ActionLog(whole := Limited(), "long").run(1, 1, "e", "a", lambda _: LARGE)
    assert whole.count() > 5
    for appends in range(whole.count()):
        with pytest.raises(ConnectionError):
            ActionLog(store := Limited(appends=appends), "long").run(1, 1, "e", "a", lambda _: LARGE)
        store.appends, store.limit = 100, 700
        log = ActionLog(store, "long")
        assert (len(log), log.run(1, 1, "e", "a", lambda _: LARGE[::-1])) == (0, LARGE[::-1])
        assert ActionLog(store, "long").run(1, 1, "e", "a", never) == LARGE[::-1]


def test_a_missing_part_is_an_error_and_no_reason_to_run_again():
    ActionLog(store := Limited(), "long").run(1, 1, "e", "a", lambda _: LARGE)
    store.trim(2, 1)
    with pytest.raises(StoreError, match="no longer holds all its parts"):
        ActionLog(store, "long").run(1, 1, "e", "a", never)


def test_a_store_that_takes_no_part_at_all_has_the_last_word():
    with pytest.raises(ValueError, match="too large"):
        ActionLog(Limited(limit=20), "long").run(1, 1, "e", "a", lambda _: LARGE)


def test_a_result_past_sqlites_own_limit_is_recorded():
    with SqliteActionStore(":memory:") as store:
        store._database.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
        ActionLog(store, "long").run(1, 1, "e", "a", lambda _: LARGE)
        assert ActionLog(store, "long").run(1, 1, "e", "a", never) == LARGE


def test_the_stored_sample_with_parts_and_an_identity_opens_whole(tmp_path):
    marker = json.loads((DATA / "action-parts" / "marker.json").read_text())
    with SqliteActionStore(shutil.copy(DATA / "action-parts" / "log.db", tmp_path)) as store:
        log = ActionLog(store, "long", [marker])
        assert (store.identity(), len(log)) == (marker["identity"], 3)
        assert [log.lookup(1, 1, event, "a") for event in ("e", "e" * 2000)] == [bytes(range(256)) * 10, "long key"]
        with pytest.raises(UsageError, match="merge two keys"):
            log.lookup(1, 2, "e", "a")
