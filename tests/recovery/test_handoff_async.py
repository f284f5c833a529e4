"""The hand-off in an event loop."""

import asyncio
import copy
import pickle
import threading
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.contracts.asynchronous import Valve, in_a_loop, settle, started
from support.contracts.handoff import Clock, Unreliable, collect

from spill import StoreError, UsageError
from spill.recovery import HandOff
from spill.recovery.sqlite import SqliteSnapshotStore


class Watched(Unreliable):
    def __init__(self, store):
        super().__init__(store)
        self.real, self.load = store, self._load
        self.valve, self.threads = Valve(), set()

    def _load(self, partition, key):
        self._enter()
        return self.real.load(partition, key)

    def save(self, partition, snapshots):
        self._enter()
        super().save(partition, snapshots)

    def _enter(self):
        self.threads.add(threading.current_thread())
        self.valve.pass_through()


class Group:
    """A commit waits for `go`, and sets `reached` first."""

    def __init__(self):
        self.commits, self.go, self.reached = [], asyncio.Event(), asyncio.Event()
        self.go.set()

    async def __call__(self, offsets):
        self.reached.set()
        await asyncio.sleep(0)
        await self.go.wait()
        self.commits.append(offsets)


@pytest.fixture
def store(tmp_path):
    with SqliteSnapshotStore(tmp_path / "state.db") as real:
        yield (store := Watched(real))
        store.valve.open()


@pytest.fixture
def group():
    return Group()


@pytest.fixture
def owner(store, group):
    def owner(commit=group, clock=None, **options):
        handoff = HandOff(store, collect, commit, clock=clock or Clock(), **options)
        handoff.assign([0, 1])
        return handoff

    return owner


async def feed(handoff, keys, start=1, partition=0):
    return [await handoff.process_async(partition, offset, key, offset) for offset, key in enumerate(keys, start)]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda commit: commit,
        partial,
        lambda commit: commit.__call__,
        lambda commit: lambda offsets: commit(offsets),
        lambda commit: lambda offsets: asyncio.create_task(commit(offsets)),
        lambda commit: commit.commits.append,
    ],
    ids=["object", "partial", "method", "lambda", "task", "plain"],
)
@in_a_loop
async def test_the_commit_is_awaited_and_the_store_is_called_off_the_loop(owner, store, group, wrap):
    async with owner(wrap(group)) as handoff:
        assert await feed(handoff, "aba") == [True] * 3
        await handoff.flush_async()
        assert group.commits == [{0: 4}]
        await feed(handoff, "b", 4)
    assert (group.commits[1:], store.real.load(0, b"b"), len(handoff)) == ([{0: 5}], (4, b"[2,4]"), 0)
    assert threading.current_thread() not in store.threads
    assert await feed(owner(), "ababa") == [False] * 4 + [True]


@in_a_loop
async def test_nothing_is_committed_while_the_save_is_under_way(owner, store, group):
    await feed(handoff := owner(), "a")
    store.valve.shut()
    (flush,) = await started(handoff.flush_async())
    await store.valve.reached()
    assert not group.reached.is_set()
    store.valve.open()
    await flush
    assert group.commits == [{0: 2}]


@in_a_loop
async def test_it_flushes_and_unloads_when_that_is_due(owner, group):
    handoff = owner(clock=(clock := Clock()), save_every=5, idle_after=10, max_keys=2)
    await feed(handoff, "abcab")
    assert (len(handoff), group.commits) == (2, [])
    clock.now = 5
    await feed(handoff, "a", 6)
    assert group.commits == [{0: 6}]
    clock.now = 10
    await handoff.tick_async()
    assert (len(handoff), group.commits[1:]) == (1, [{0: 7}])
    assert [handoff.state(0, key) for key in "abc"] == [[1, 4, 6], [2, 5], [3]]


@pytest.mark.parametrize(
    ("name", "arguments"), [("process", (0, 2, "a", 2)), ("tick", ()), ("flush", ()), ("revoke", ([0],)), ("close", ())]
)
@pytest.mark.parametrize("why", ["would never await", "cannot wait for"])
@in_a_loop
async def test_a_plain_call_that_cannot_wait_is_refused_and_changes_nothing(owner, store, group, name, arguments, why):
    await feed(handoff := owner(group if why == "would never await" else group.commits.append), "a")
    store.valve.shut()
    (other,) = await started(handoff.process_async(1, 1, "a", 1))
    with pytest.raises(UsageError, match=f"`{name}` {why}: use `{name}_async`"):
        getattr(handoff, name)(*arguments)
    store.valve.open()
    await other
    await handoff.close_async()
    assert group.commits == [{0: 2, 1: 2}]


def test_with_is_refused_for_a_commit_that_must_be_awaited(owner):
    with pytest.raises(UsageError, match="use `async with`"), owner():
        pytest.fail("the block ran")


@in_a_loop
async def test_a_failed_save_commits_only_the_other_partitions_and_is_tried_again(owner, store, group):
    await feed(handoff := owner(), "a"), await feed(handoff, "b", partition=1)
    store.failing = {0}
    with pytest.raises(StoreError, match="disk is full"):
        await handoff.flush_async()
    store.failing = set()
    await handoff.flush_async()
    assert (group.commits, store.real.load(0, b"a")) == ([{1: 2}, {0: 2, 1: 2}], (1, b"[1]"))


@in_a_loop
async def test_a_revoke_whose_commit_fails_raises_and_gives_the_partition_up(owner):
    async def fail(offsets):
        raise ConnectionError

    await feed(handoff := owner(fail), "a")
    with pytest.raises(ConnectionError):
        await handoff.revoke_async([0])
    handoff.assign([0])
    assert await feed(handoff, "a") == [False]


@in_a_loop
async def test_a_revoke_from_another_task_waits_its_turn_and_commits_last(owner, group):
    await feed(handoff := owner(), "a")
    group.go.clear()
    (flush,) = await started(handoff.flush_async())
    await group.reached.wait()
    process, revoke, late = await started(
        handoff.process_async(0, 2, "a", 2), handoff.revoke_async([0]), handoff.process_async(0, 2, "a", 2)
    )
    await settle()
    assert not (process.done() or revoke.done())
    group.go.set()
    await asyncio.gather(flush, process, revoke)
    assert group.commits == [{0: 2}, {0: 3}]
    with pytest.raises(UsageError, match="given up before record 2"):
        await late


@pytest.mark.parametrize("at", ["load", "turn"])
@in_a_loop
async def test_no_record_gets_past_one_whose_call_is_under_way_or_was_cancelled(owner, store, group, at):
    handoff = owner()
    store.valve.shut()
    before = await started(handoff.process_async(1, 1, "a", 1)) if at == "turn" else []
    (task,) = await started(handoff.process_async(0, 1, "a", 1))
    for _ in ("under way", "cancelled"):
        with pytest.raises(UsageError, match="must come again before 2"):
            await feed(handoff, "b", 2)
        task.cancel()
        await asyncio.wait([task])
    store.valve.open()
    await asyncio.gather(*before)
    assert (await feed(handoff, "aa"), handoff.state(0, "a")) == ([True, True], [1, 2])


@in_a_loop
async def test_a_partition_that_is_lost_and_back_during_a_load_does_not_get_the_old_record(owner, store):
    handoff = owner()
    store.valve.shut()
    (task,) = await started(handoff.process_async(0, 1, "a", 1))
    handoff.lose([0]), handoff.assign([0])
    store.valve.open()
    with pytest.raises(UsageError, match="given up before record 1"):
        await task
    assert len(handoff) == 0


@in_a_loop
async def test_a_partition_that_is_lost_during_its_revoke_is_not_committed_nor_lost_once_more(owner, store, group):
    await feed(handoff := owner(), "a")
    store.valve.shut()
    (revoke,) = await started(handoff.revoke_async([0]))
    handoff.lose([0]), handoff.assign([0])
    store.valve.open()
    await revoke
    assert (group.commits, await feed(handoff, "aa")) == ([], [False, True])


@in_a_loop
async def test_a_cancelled_revoke_gives_the_partition_up_uncommitted(owner, store, group):
    await feed(handoff := owner(), "a")
    store.valve.shut()
    (revoke,) = await started(handoff.revoke_async([0]))
    revoke.cancel()
    await asyncio.wait([revoke])
    assert (revoke.cancelled(), len(handoff), group.commits) == (True, 0, [])


@in_a_loop
async def test_a_commit_that_awaits_the_hand_off_is_refused(owner):
    await feed(handoff := owner(lambda offsets: handoff.flush_async()), "a")
    with pytest.raises(UsageError, match="would wait for itself"):
        await handoff.flush_async()


def test_one_event_loop_may_follow_another(owner):
    async def both(start):
        await asyncio.gather(feed(handoff, "ab", start), feed(handoff, "ab", start, partition=1))

    handoff = owner(max_keys=1)
    asyncio.run(both(1)), asyncio.run(both(3))
    assert [handoff.state(partition, "a") for partition in (0, 1)] == [[1, 3]] * 2


class InADict(dict):
    def load(self, partition, key):
        return self.get((partition, key))

    def save(self, partition, snapshots):
        self.update({(partition, key): snapshot for key, snapshot in snapshots.items()})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda parts: pickle.loads(pickle.dumps(parts))])
def test_a_hand_off_can_be_copied_with_its_store(duplicate):
    (handoff := HandOff(store := InADict(), collect, len)).assign([0])
    handoff.process(0, 1, "a", 1)
    other, its_store = duplicate((handoff, store))
    asyncio.run(feed(other, "ab", 2)), other.close()
    assert (store, its_store) == ({}, {(0, b"a"): (2, b"[1,2]"), (0, b"b"): (3, b"[3]")})


@settings(max_examples=settings().max_examples * 2 // 5)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6)), min_size=10, max_size=30), st.integers(1, 3))
def test_cancellations_anywhere_fold_no_record_twice_and_miss_none(records, max_keys):
    keys = [key for key, _ in records]

    async def commit(offsets):
        await asyncio.sleep(0)
        assert all(store.load(0, key.encode())[0] >= offset for offset, key in enumerate(keys[: offsets[0]]))

    async def job():
        async with HandOff(store, collect, commit, max_keys=max_keys, clock=(clock := Clock())) as handoff:
            handoff.assign([0])
            for offset, (key, turns) in enumerate(records):
                clock.now += turns
                task = asyncio.create_task(handoff.process_async(0, offset, key, offset))
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
                await handoff.process_async(0, offset, key, offset)

    with SqliteSnapshotStore(":memory:") as store:
        asyncio.run(job())
        (last := HandOff(store, collect, print)).assign([0])
        for key in set(keys):
            assert last.state(0, key) == [offset for offset, other in enumerate(keys) if other == key]
