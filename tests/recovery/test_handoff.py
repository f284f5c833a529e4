import asyncio
import shutil
import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.contracts.handoff import Clock, HandOffContract, Unreliable, collect, feed

from spill import StoreError, UnsupportedError, UsageError
from spill.recovery.handoff import HandOff
from spill.recovery.sqlite.snapshots import SqliteSnapshotStore

# Never write it anew: every later release has to read what version 1 wrote.
SAMPLE = Path(__file__).parents[1] / "data" / "format-1" / "snapshots.db"


class Group:
    def __init__(self):
        self.offsets = {}
        self.commit, self.committed = self.offsets.update, self.offsets.copy


@pytest.fixture
def open_store(tmp_path):
    with ExitStack() as stack:
        yield lambda *name: stack.enter_context(SqliteSnapshotStore(tmp_path / "state.db", *name))


@pytest.fixture
def group():
    return Group()


@pytest.fixture
def handoff(open_store, group):
    handoff = HandOff(open_store(), collect, group.commit, clock=Clock())
    handoff.assign([0])
    return handoff


class TestOnSqlite(HandOffContract):
    pass


def edit(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_snapshots_of_version_1_still_open(tmp_path, open_store, group):
    shutil.copy(SAMPLE, tmp_path / "state.db")
    with HandOff(open_store(), collect, group.commit) as handoff:
        handoff.assign([0, 3])
        assert handoff.state(3, b"\xff") == [{"zoë": [2.5, None]}]
        assert feed(handoff, "ababa") == [False] * 4 + [True]
        assert [handoff.state(0, key) for key in "ab"] == [[1, 3, 5], [2, 4]]


def test_a_later_version_is_refused(tmp_path, open_store):
    open_store()
    edit(tmp_path / "state.db", "UPDATE spill_formats SET version = 2")
    with pytest.raises(UnsupportedError, match="snapshots have version 2"):
        open_store()


@pytest.mark.parametrize("damage", ["state = x'ff'", "state = x'5b'", "state = 7", "last_offset = 'seven'"])
def test_a_damaged_snapshot_names_its_key(tmp_path, open_store, handoff, damage):
    open_store().save(0, {b"a": (0, b"[0]")})
    edit(tmp_path / "state.db", f"UPDATE spill_snapshots SET {damage}")
    with pytest.raises(StoreError, match="partition 0: the snapshot of key b'a'"):
        feed(handoff, "a")


def test_names_keep_the_snapshots_in_one_file_apart(open_store):
    open_store("it's").save(0, {b"a": (1, b"1")})
    assert [open_store(name).load(0, b"a") for name in ("it's", "other")] == [(1, b"1"), None]


def test_a_state_that_is_not_json_fails_its_own_record(handoff, group):
    feed(handoff, "a")
    with pytest.raises(UsageError, match="after record 2 is not JSON"):
        handoff.process(0, 2, "a", object())
    handoff.close()
    assert group.committed() == {0: 2}


def test_a_record_may_come_again_but_not_late(handoff, group):
    feed(handoff, "ab", 5)
    assert feed(handoff, "a", 5) == [False]
    with pytest.raises(UsageError, match="record 4 is new"):
        feed(handoff, "c", 4)
    handoff.close()
    assert group.committed() == {0: 7}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda handoff: handoff.process(0, -1, "a", 1), "an offset is"),
        (lambda handoff: handoff.process(0, 2**63, "a", 1), "an offset is"),
        (lambda handoff: handoff.process(0, 1, 7, 1), "not int"),
        (lambda handoff: handoff.assign(["0"]), "a partition is"),
        (lambda handoff: handoff.assign([0]), "assigned already"),
        (lambda handoff: (handoff.close(), handoff.close(), handoff.assign([1])), "closed"),
        (lambda handoff: HandOff(None, collect, print, max_keys=0), "max_keys"),
        (lambda handoff: HandOff(None, collect, print, save_every=float("nan")), "save_every"),
    ],
)
def test_misuse_is_refused(handoff, misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(handoff)


def test_the_newest_offset_is_that_of_one_name_and_partition(open_store):
    store = open_store()
    store.save(0, {b"a": (7, b"1"), b"b": (0, b"1")})
    store.save(1, {b"a": (0, b"1")})
    assert [*map(store.newest_offset, range(3)), open_store("other").newest_offset(0)] == [7, 0, None, None]


async def never(*arguments):
    raise AssertionError


def handoff_with(store, group, name, function):
    given = {"fold": collect, "commit": group.commit, "clock": Clock(), "load": store.load, "save": store.save}
    given[name] = function
    return HandOff(SimpleNamespace(load=given.pop("load"), save=given.pop("save")), **given)


@pytest.mark.parametrize("name", ["fold", "clock", "load", "save"])
def test_a_coroutine_function_is_refused_at_once(open_store, group, name):
    with pytest.raises(UsageError, match=f"{name} is a coroutine function"):
        handoff_with(open_store(), group, name, never)


@pytest.mark.parametrize("name", ["fold", "commit", "clock", "load", "save"])
def test_a_coroutine_behind_a_lambda_is_refused_and_nothing_is_committed(open_store, group, name):
    with (
        pytest.raises(UsageError, match=f"{name} returned an awaitable"),
        handoff_with(open_store(), group, name, lambda *arguments: never()) as handoff,
    ):
        handoff.assign([0])
        feed(handoff, "a")
    assert group.committed() == {}


def test_a_commit_may_start_a_task(open_store, group):
    async def commit(offsets):
        group.commit(offsets)

    async def job():
        async with asyncio.TaskGroup() as tasks:
            with HandOff(open_store(), collect, lambda offsets: tasks.create_task(commit(offsets))) as handoff:
                handoff.assign([0])
                feed(handoff, "a")

    asyncio.run(job())
    assert group.committed() == {0: 2}


class Member:
    """An owner of both partitions. Nothing tells it of the others, so any of them may be stale."""

    def __init__(self, store, group, clock, max_keys):
        self.store, self.group = Unreliable(store), group
        self.fold_fails = self.commit_fails = False
        self.handoff = HandOff(self.store, self.fold, self.commit, idle_after=3, max_keys=max_keys, clock=clock)
        self.next = {}

    def fold(self, state, record):
        state = state or []
        state.append(record)
        if self.fold_fails:
            raise StoreError("the fold failed")
        return state

    def commit(self, offsets):
        if self.commit_fails:
            raise StoreError("the commit failed")
        self.group.commit(offsets)

    def read(self, partition, keys, count):
        if partition not in self.next:
            self.handoff.assign([partition])
            self.next[partition] = self.group.committed().get(partition, 0)
        for offset in range(self.next[partition], len(keys))[:count]:
            self.handoff.process(partition, offset, keys[offset], offset)
            self.next[partition] = offset + 1


def offsets_of(key, keys):
    return [offset for offset, other in enumerate(keys) if other == key]


_STEPS = st.tuples(
    st.sampled_from(["read"] * 5 + ["flush", "wait", "revoke", "lose", "crash"]),
    st.integers(0, 1),
    st.integers(0, 1),
    st.integers(1, 4),
    st.sampled_from([None] * 3 + ["save", "fold", "commit"]),
)


@given(st.tuples(*[st.text("abcd", min_size=20, max_size=40)] * 2), st.integers(1, 6), st.lists(_STEPS, min_size=30))
def test_no_history_of_faults_folds_a_record_twice_or_misses_one(logs, max_keys, steps):
    with SqliteSnapshotStore(":memory:") as store:
        group, clock = Group(), Clock()
        members = [Member(store, group, clock, max_keys) for _ in range(2)]
        for step, who, partition, count, fault in steps:
            member = members[who]
            member.store.failing, member.store.keeps = {partition} if fault == "save" else set(), count - 1
            member.fold_fails, member.commit_fails = fault == "fold", fault == "commit"
            with suppress(StoreError) if fault else ExitStack():
                if step == "read":
                    member.read(partition, logs[partition], count)
                elif step == "flush":
                    member.handoff.flush()
                elif step == "wait":
                    clock.now += count
                    member.handoff.tick()
                elif step == "crash":
                    members[who] = Member(store, group, clock, max_keys)
                else:
                    member.next.pop(partition, None)
                    getattr(member.handoff, step)([partition])

            assert len(member.handoff) <= max_keys
            for number, committed in group.committed().items():
                for offset, key in enumerate(logs[number][:committed]):
                    assert store.load(number, key.encode())[0] >= offset

        last = Member(store, group, clock, max_keys)
        for partition, keys in enumerate(logs):
            last.read(partition, keys, len(keys))
            for key in set(keys):
                assert last.handoff.state(partition, key) == offsets_of(key, keys)
