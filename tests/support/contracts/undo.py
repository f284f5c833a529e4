"""A backend subclasses `UndoContract` with two fixtures.

`make_table(partitioned=False)` gives a fresh `Table`, and `make_other_table` one more, of another name.
"""

import json
import random
from typing import Protocol

import numpy as np
import pytest

from spill import StoreError, UsageError
from spill.recovery import Bucket, Undo


class Table(Protocol):
    """Keyed by `id`, a long, and if partitioned by `day` too, in 4 buckets. It has `total`, `high` and `note`."""

    store: object

    def write(self, row):
        """Sum `total`, keep the highest `high` and the last `note`, and leave missing columns alone."""

    def rows(self):
        """The whole table as dicts, in any order."""

    def drop_day(self, day):
        """Drop a partition. The next write to it makes it anew."""


class Tampered:
    """A store with some methods replaced."""

    def __init__(self, store, **methods):
        self._store = store
        self.__dict__.update(methods)

    def __getattr__(self, name):
        return getattr(self._store, name)


def row(id_, amount, **more):
    return {"id": id_, "total": amount, "high": amount, "note": f"note {amount}", **more}


def content(table):
    return sorted(table.rows(), key=lambda found: (found.get("day"), found["id"]))


def checkpoint(table, parallelism=1):
    undos = [Undo(table.store, subtask=n, parallelism=parallelism) for n in range(parallelism)]
    return json.loads(json.dumps([undo.marker() for undo in undos])), content(table)


def released(marker):
    """As the first release wrote it."""
    return {field: marker[field] for field in ("version", "tool", "subtask", "parallelism", "bucket_count", "offsets")}


def busy(table, seed, count=25, **more):
    dice = random.Random(seed)
    for _ in range(count):
        if dice.random() < 0.2:
            table.store.delete({"id": dice.randrange(10), **more}, None)
            table.store.flush()
        else:
            table.write(row(dice.randrange(10), dice.randrange(1, 100), **more))


class UndoContract:
    def test_a_store_takes_numpy_integers(self, make_table):
        table = make_table()
        table.store.overwrite(row(np.int64(1), np.int16(7)))
        table.store.flush()
        assert content(table) == [row(1, 7)]
        buckets = [Bucket(None, np.int8(number)) for number in range(4)]
        (bucket,) = (bucket for bucket in buckets if table.store.offsets(bucket)[1])
        assert table.store.poll(bucket, np.int8(0), 10)[0].offset == 0
        table.store.delete({"id": np.int8(1)}, None)
        table.store.flush()
        assert content(table) == []

    @pytest.fixture
    def table(self, make_table):
        return make_table()

    def test_equal_offsets_mean_nothing_to_do(self, table):
        table.write(row(1, 5))
        markers, before = checkpoint(table)
        assert Undo(Tampered(table.store, poll=None), markers).undone == 0
        assert checkpoint(table) == (markers, before)

    @pytest.mark.parametrize("change", ["insert", "update", "delete"])
    def test_exactly_one_change_after_the_checkpoint(self, table, change):
        table.write(row(1, 5))
        markers, before = checkpoint(table)
        if change == "delete":
            table.store.delete({"id": 1}, None)
            table.store.flush()
        else:
            table.write(row(2 if change == "insert" else 1, 7))
        assert content(table) != before
        assert Undo(table.store, markers).undone == 1
        assert content(table) == before == [row(1, 5)]

    def test_only_a_keys_first_change_counts_and_a_second_run_changes_nothing(self, table):
        busy(table, seed=1)
        markers, before = checkpoint(table)
        busy(table, seed=2)
        assert content(table) != before
        for _ in range(2):
            Undo(table.store, markers)
            assert content(table) == before

    def test_an_update_after_is_skipped_and_does_not_mark_its_key(self, table):
        table.write(row(1, 5))
        table.write(row(1, 6))
        (marker,), before = checkpoint(table)
        marker["offsets"] = [[*bucket, max(0, offset - 1)] for *bucket, offset in marker["offsets"]]
        table.write(row(1, 7))
        Undo(table.store, [marker])
        assert content(table) == before

    def test_a_crash_halfway_surfaces_and_another_run_completes_it(self, table):
        busy(table, seed=3)
        markers, before = checkpoint(table)
        busy(table, seed=4)
        written = []

        def overwrite(old):
            if len(written) == 2:
                raise StoreError("the disk is full")
            written.append(table.store.overwrite(old))
            table.store.flush()

        with pytest.raises(StoreError, match="disk is full"):
            Undo(Tampered(table.store, overwrite=overwrite), markers)
        Undo(table.store, markers)
        assert content(table) == before

    def test_a_writer_of_some_columns_restores_only_those(self, table):
        table.write(row(1, 5))
        markers, _ = checkpoint(table)
        for id_ in (1, 2, 3):
            table.write({"id": id_, "total": 10})
        for id_ in (1, 2):
            table.write({"id": id_, "high": 50})
        Undo(table.store, markers, columns=["total"])
        assert content(table) == [row(1, 5, high=50), {"id": 2, "total": None, "high": 50, "note": None}]

    def test_after_a_rescale_each_bucket_is_undone_by_exactly_one_subtask(self, table):
        busy(table, seed=5)
        markers, before = checkpoint(table, parallelism=2)
        for id_ in range(20):
            table.write(row(id_, 1))
        undos = [Undo(table.store, markers, subtask=n, parallelism=5) for n in range(5)]
        assert [sum(undo.owns(bucket) for undo in undos) for bucket in range(4)] == [1] * 4
        assert (sum(undo.undone for undo in undos), content(table)) == (20, before)

    def test_a_late_subtask_does_not_erase_what_an_early_one_has_written(self, table):
        markers, _ = checkpoint(table)
        for id_ in range(12):
            table.write(row(id_, 1))
        Undo(table.store, markers, subtask=0, parallelism=2)
        own = sorted(set(range(12)) - {found["id"] for found in table.rows()})
        for id_ in own:
            table.write(row(id_, 9))
        Undo(table.store, markers, subtask=1, parallelism=2)
        assert own and content(table) == [row(id_, 9) for id_ in own]

    def test_every_partition_is_undone_and_a_new_one_emptied(self, make_table):
        table = make_table(partitioned=True)
        busy(table, seed=6, count=8, day="monday")
        markers, before = checkpoint(table, parallelism=2)
        busy(table, seed=7, count=8, day="monday")
        table.write(row(1, 1, day="tuesday"))
        Undo(table.store, markers)
        assert before and content(table) == before

    @pytest.mark.parametrize(("offset", "error", "said"), [(-1, UsageError, "negative"), (99, StoreError, "bucket 3")])
    def test_an_impossible_offset_is_refused_before_any_write(self, table, offset, error, said):
        (marker,), _ = checkpoint(table)
        busy(table, seed=8, count=8)
        before = content(table)
        marker["offsets"] = [[*bucket, offset if bucket[1] == 3 else start] for *bucket, start in marker["offsets"]]
        with pytest.raises(error, match=said):
            Undo(table.store, [marker])
        assert content(table) == before

    def test_a_missing_marker_is_refused(self, table):
        markers, _ = checkpoint(table, parallelism=2)
        with pytest.raises(UsageError, match="each old subtask"):
            Undo(table.store, markers[1:])

    def test_a_log_that_stays_silent_times_out_and_names_the_bucket(self, table):
        markers, _ = checkpoint(table)
        claiming_more = Tampered(table.store, offsets=lambda bucket: (0, int(bucket.number == 2)))
        with pytest.raises(StoreError, match="bucket 2 stayed silent"):
            Undo(claiming_more, markers, timeout=0.2)

    def test_the_markers_of_another_table_are_refused_alone_or_among_its_own(self, table, make_other_table):
        own, foreign = checkpoint(table, parallelism=2)[0], checkpoint(make_other_table(), parallelism=2)[0]
        table.write(row(1, 5))
        for markers, error, said in [
            (foreign, StoreError, "another table"),
            ([released(own[0]), foreign[1]], StoreError, "another table"),
            ([own[0], foreign[1]], UsageError, "several tables"),
            (own + foreign, UsageError, "several tables"),
        ]:
            with pytest.raises(error, match=said):
                Undo(table.store, markers)
        assert content(table) == [row(1, 5)]

    @pytest.mark.parametrize("old", [1, 2])
    def test_markers_without_identities_work_alone_or_beside_others(self, make_table, old):
        table = make_table(partitioned=True)
        table.write(row(1, 5, day="monday"))
        markers, before = checkpoint(table, parallelism=2)
        busy(table, seed=9, count=8, day="monday")
        Undo(table.store, [*map(released, markers[:old]), *markers[old:]])
        assert content(table) == before

    def test_even_without_an_identity_a_marker_with_partitions_is_no_plain_tables(self, table, make_other_table):
        other = make_other_table(partitioned=True)
        other.write(row(1, 1, day="monday"))
        table.write(row(1, 5))
        for mine, theirs in ((table, other), (other, table)):
            with pytest.raises(StoreError, match="only one of the two has partitions"):
                Undo(mine.store, map(released, checkpoint(theirs)[0]))
            assert len(mine.rows()) == 1

    @pytest.mark.parametrize("writes", [1, 3], ids=["shorter", "longer"])
    def test_a_partition_that_was_made_anew_is_emptied_like_any_new_one(self, make_table, caplog, writes):
        table = make_table(partitioned=True)
        for day in ("monday", "monday", "tuesday"):
            table.write(row(1, 5, day=day))
        markers, _ = checkpoint(table, parallelism=2)
        table.drop_day("monday")
        for day in ["monday"] * writes + ["tuesday"]:
            table.write(row(1, 7, day=day))
        for _ in range(2):
            Undo(table.store, markers)
            assert content(table) == [row(1, 5, day="tuesday")]
        assert "partition 'monday' was dropped after the checkpoint" in caplog.text
