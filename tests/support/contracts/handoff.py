"""A backend subclasses `HandOffContract` with two fixtures.

Each call of `open_store` connects to one fresh `SnapshotStore`. `group` is a fresh place for the offsets of
partitions 0 and 1, with `commit(offsets)` and `committed()`.
"""

import pytest

from spill import StoreError, UsageError
from spill.recovery.handoff import HandOff


def collect(state, record):
    """A state lists its records, so one that is repeated, missed or out of order shows."""
    return [*(state or []), record]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Unreliable:
    """A store whose saves fail for the partitions in `failing`, after `keeps` of the snapshots were written."""

    def __init__(self, store):
        self.load, self._save = store.load, store.save
        self.failing, self.keeps = set(), 0

    def save(self, partition, snapshots):
        if partition not in self.failing:
            return self._save(partition, snapshots)
        self._save(partition, dict(list(snapshots.items())[: self.keeps]))
        raise StoreError("the disk is full")


def feed(handoff, keys, start=1, partition=0):
    """A record for each letter of `keys`, whose value is its offset."""
    return [handoff.process(partition, offset, key, offset) for offset, key in enumerate(keys, start)]


class HandOffContract:
    @pytest.fixture
    def clock(self):
        return Clock()

    @pytest.fixture
    def owner(self, open_store, group, clock):
        def owner(store=None, fold=collect, commit=group.commit, **options):
            handoff = HandOff(store or open_store(), fold, commit, clock=clock, **options)
            handoff.assign([0, 1])
            return handoff

        return owner

    @pytest.mark.parametrize("leave", [lambda handoff: handoff.revoke([0]), HandOff.close], ids=["revoke", "close"])
    def test_the_next_owner_starts_past_the_records_that_the_last_flush_saved(self, owner, group, leave):
        first = owner()
        feed(first, "ab")
        first.flush()
        assert group.committed() == {0: 3}
        feed(first, "ab", 3)
        leave(first)
        assert (len(first), group.committed()) == (0, {0: 5})
        assert [owner().state(0, key) for key in "ab"] == [[1, 3], [2, 4]]

    def test_a_revoke_commits_although_every_key_is_unloaded(self, owner, group, clock):
        handoff = owner(save_every=100, idle_after=10)
        feed(handoff, "abab")
        clock.now = 10
        handoff.tick()
        assert (len(handoff), group.committed()) == (0, {})
        handoff.revoke([0])
        assert group.committed() == {0: 5}
        assert owner().state(0, "b") == [2, 4]

    def test_the_snapshots_are_saved_before_the_commit(self, owner, open_store):
        seen = []
        with owner(commit=lambda offsets: seen.append((offsets, open_store().load(0, b"a")))) as handoff:
            feed(handoff, "aa")
        assert seen == [({0: 3}, (2, b"[1,2]"))]

    def test_it_flushes_now_and_then_with_or_without_records(self, owner, group, clock):
        handoff = owner(save_every=5)
        feed(handoff, "a")
        clock.now = 4.9
        feed(handoff, "a", 2)
        assert group.committed() == {}
        clock.now = 5
        feed(handoff, "a", 3)
        assert group.committed() == {0: 3}
        clock.now = 10
        handoff.tick()
        assert group.committed() == {0: 4}

    def test_only_idle_keys_are_unloaded_and_they_come_back_whole(self, owner, clock):
        handoff = owner(save_every=100, idle_after=10)
        feed(handoff, "ab")
        clock.now = 9
        feed(handoff, "a", 3)
        clock.now = 10
        handoff.tick()
        assert len(handoff) == 1
        feed(handoff, "b", 4)
        assert [handoff.state(0, key) for key in "abc"] == [[1, 3], [2, 4], None]

    def test_memory_holds_at_most_max_keys(self, owner):
        handoff, sizes = owner(max_keys=3), []
        for offset in range(20):
            handoff.process(0, offset, str(offset % 10), offset)
            sizes.append(len(handoff))
        assert max(sizes) == 3
        assert [handoff.state(0, str(key)) for key in range(10)] == [[key, key + 10] for key in range(10)]

    def test_a_store_that_stays_down_stops_the_records_and_not_the_bound(self, owner, open_store, group):
        store = Unreliable(open_store())
        handoff, store.failing = owner(store, max_keys=2), {0}
        with pytest.raises(StoreError):
            feed(handoff, "abc")
        assert (len(handoff), handoff.state(0, "c")) == (2, None)
        store.failing = set()
        feed(handoff, "c", 3)
        handoff.close()
        assert ([owner().state(0, key) for key in "abc"], group.committed()) == ([[1], [2], [3]], {0: 4})

    def test_a_failed_flush_commits_nothing_past_it_and_is_tried_again(self, owner, open_store, group):
        store = Unreliable(open_store())
        handoff = owner(store)
        feed(handoff, "ab")
        handoff.flush()
        feed(handoff, "ab", 3), feed(handoff, "a", 7, partition=1)
        store.failing = {0}
        with pytest.raises(StoreError, match="disk is full"):
            handoff.flush()
        assert group.committed() == {0: 3, 1: 8}
        store.failing = set()
        handoff.flush()
        assert (group.committed(), owner().state(0, "b")) == ({0: 5, 1: 8}, [2, 4])

    def test_a_revoke_that_saves_only_half_gives_the_partition_up_uncommitted(self, owner, open_store, group):
        store = Unreliable(open_store())
        first, store.failing, store.keeps = owner(store), {0}, 1
        feed(first, "abab")
        with pytest.raises(StoreError):
            first.revoke([0])
        assert (len(first), group.committed()) == (0, {})
        second = owner()
        assert feed(second, "abab") == [False, True, False, True]
        assert [second.state(0, key) for key in "ab"] == [[1, 3], [2, 4]]

    def test_a_lost_partition_saves_and_commits_nothing(self, owner, group):
        with owner() as handoff:
            feed(handoff, "a"), feed(handoff, "a", partition=1)
            handoff.lose([0])
            handoff.revoke([0])
            with pytest.raises(UsageError, match="partition 0 is not assigned"):
                feed(handoff, "a", 2)
        assert (group.committed(), [owner().state(n, "a") for n in (0, 1)]) == ({1: 2}, [None, [1]])

    def test_a_crash_between_flush_and_commit_folds_no_record_twice(self, owner, group):
        def crash(offsets):
            raise SystemExit

        first = owner(commit=crash)
        feed(first, "aba", 0)
        with pytest.raises(SystemExit):
            first.flush()
        with owner() as second:
            assert feed(second, "abab", 0) == [False, False, False, True]
        assert (group.committed(), [owner().state(0, key) for key in "ab"]) == ({0: 4}, [[0, 2], [1, 3]])

    def test_a_stale_owner_cannot_overwrite_a_newer_snapshot(self, owner, group):
        stale = owner()
        feed(stale, "ab")
        with owner() as successor:
            feed(successor, "aba")
        stale.flush()
        last = owner()
        assert feed(last, "ab", group.committed()[0]) == [False, True]
        assert [last.state(0, key) for key in "ab"] == [[1, 3], [2, 4]]

    def test_a_partition_that_comes_back_has_what_its_other_owner_folded(self, owner):
        first = owner()
        feed(first, "a")
        first.revoke([0])
        with owner() as second:
            feed(second, "a", 2)
        first.assign([0])
        feed(first, "a", 3)
        assert first.state(0, "a") == [1, 2, 3]

    def test_a_fold_that_raises_changes_nothing_and_cannot_be_passed(self, owner, group):
        def fold(state, record):
            state = state or []
            state.append(record)
            if record == "poison":
                raise ZeroDivisionError
            return state

        handoff = owner(fold=fold)
        feed(handoff, "a")
        with pytest.raises(ZeroDivisionError):
            handoff.process(0, 2, "a", "poison")
        with pytest.raises(UsageError, match="record 2 failed"):
            feed(handoff, "b", 3)
        handoff.flush()
        assert (group.committed(), owner().state(0, "a")) == ({0: 2}, [1])
        assert feed(handoff, "ab", 2) == [True, True]
        assert handoff.state(0, "a") == [1, 2]

    def test_any_key_and_offsets_with_gaps_survive(self, owner, group):
        keys = [b"", b"\0", b"\0\0", b"\xff", "zoë", "\ud800", "'; DROP TABLE spill_snapshots; --"]
        with owner() as first:
            for number, key in enumerate(keys):
                first.process(0, number << 40, key, {"n": number})
        second = owner()
        assert [second.state(0, key) for key in keys] == [[{"n": number}] for number in range(len(keys))]
        assert group.committed() == {0: (6 << 40) + 1}
