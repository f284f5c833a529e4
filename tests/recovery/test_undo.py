import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.contracts.undo import Tampered, UndoContract, checkpoint, released, row

from spill import Gate, StoreError, UsageError
from spill.recovery import Bucket, Undo
from spill.recovery.sqlite import SqliteTableStore

COLUMNS = {"total": "sum", "high": "max", "note": "last"}


@pytest.fixture
def make_table(tmp_path):
    def make(partitioned=False, name="totals"):
        key = {"day": "string", "id": "long"} if partitioned else {"id": "long"}
        layout = {"key": key, "columns": COLUMNS, "buckets": 4, "partition_by": "day" if partitioned else None}
        store = stack.enter_context(SqliteTableStore(tmp_path / "table.db", name, **layout))
        return SimpleNamespace(store=store, write=store.merge, rows=store.rows, drop_day=drop_day)

    def drop_day(day):
        with closing(sqlite3.connect(tmp_path / "table.db")) as sql, sql:
            for table, column in (("totals", "day"), ("spill_changes_totals", "part"), ("spill_buckets", "part")):
                sql.execute(f"DELETE FROM {table} WHERE {column} = ?", (day,))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def make_other_table(make_table):
    return partial(make_table, name="stock")


class TestOnSqlite(UndoContract):
    pass


def test_the_table_aggregates(make_table):
    table = make_table()
    table.store.merge(row(1, 5), row(1, 3), {"id": 1, "total": None})
    assert table.rows() == [{"id": 1, "total": 8, "high": 5, "note": "note 3"}]


def test_a_subtask_owns_the_buckets_of_its_own_keys(tmp_path):
    with SqliteTableStore(tmp_path / "db", "t", key={"name": "string"}, columns=COLUMNS) as store:
        undo, names = Undo(store, subtask=1, parallelism=3), [f"user {n}" for n in range(50)]
        owned = [undo.owns(store.bucket_of({"name": name})) for name in names]
    assert owned == [Gate("string", key=0).owner(name, 3) == 1 for name in names]


def test_a_start_that_the_log_no_longer_holds_is_refused(make_table):
    table = make_table()
    markers, _ = checkpoint(table)
    table.store.merge(row(1, 5), row(1, 5))
    table.store.trim(bucket := table.store.bucket_of({"id": 1}), 1)
    with pytest.raises(StoreError, match=f"{bucket} no longer holds offset 0"):
        Undo(table.store, markers)
    # The same, if it goes while the undo runs.
    with pytest.raises(StoreError, match="where a change at 0 was due"):
        Undo(Tampered(table.store, offsets=lambda bucket: (0, table.store.offsets(bucket)[1])), markers)


def test_changes_after_the_end_that_was_taken_at_the_start_are_left_alone(make_table):
    table = make_table()
    markers, _ = checkpoint(table)
    first, later = [n for n in range(40) if table.store.bucket_of({"id": n}) == Bucket(None, 0)][:2]
    table.write(row(first, 1))

    def poll(*arguments):
        table.write(row(later, 2))
        return table.store.poll(*arguments)

    Undo(Tampered(table.store, poll=poll), markers)
    assert table.rows() == [row(later, 2)]


def test_more_changes_than_one_poll_gives(make_table):
    table = make_table()
    table.store.merge(*(row(n, 1) for n in range(1500)))
    markers, before = checkpoint(table)
    table.store.merge(*(row(n, 2) for n in range(3000)), *(row(n, 3) for n in range(3000)))
    assert (Undo(table.store, markers).undone, table.rows()) == (3000, before)


def test_a_failed_flush_surfaces(make_table):
    table = make_table()
    markers, _ = checkpoint(table)
    table.write(row(1, 1))
    table.store._database.connection.execute(
        "CREATE TRIGGER no BEFORE DELETE ON totals BEGIN SELECT RAISE(FAIL, 'denied'); END"
    )
    with pytest.raises(StoreError, match=r"table\.db: denied"):
        Undo(table.store, markers)


def test_an_unknown_column_is_refused(make_table):
    table = make_table()
    markers, _ = checkpoint(table)
    table.write(row(1, 1))
    for misuse in (lambda: Undo(table.store, markers, columns=["totl"]), lambda: table.write({"id": 1, "totl": 1})):
        with pytest.raises(UsageError, match="no column 'totl'"):
            misuse()
    assert table.rows() == [row(1, 1)]


def test_names_and_values_stay_text(tmp_path):
    hostile = '"); DROP TABLE spill_tables; --'
    layout = {"key": {hostile: "string"}, "columns": {"kind": "last"}}
    with SqliteTableStore(tmp_path / "db", hostile, **layout) as store:
        marker = Undo(store).marker()
        store.merge({hostile: hostile, "kind": b"\0"})
        assert store.rows() == [{hostile: hostile, "kind": b"\0"}]
        assert (Undo(store, [marker]).undone, store.rows()) == (1, [])
    with pytest.raises(UsageError, match="was made as"):
        SqliteTableStore(tmp_path / "db", hostile, **layout, buckets=4)


def test_numbers_from_numpy_columns_are_stored_as_numbers(make_table):
    table = make_table()
    table.write({"id": 1, "total": 5}, {"id": 2, "total": 1})
    table.write({"id": np.int64(1), "total": np.int64(7), "high": np.float32(0.5), "note": np.ma.masked})
    table.store.overwrite({"id": np.int32(3), "total": np.int16(4)})
    table.store.delete({"id": np.int64(2)})
    assert [tuple(found.values()) for found in table.rows()] == [(1, 12, 0.5, None), (3, 4, None, None)]


@pytest.mark.parametrize(
    "values",
    [{"total": np.nan}, {"total": -np.inf}, {"total": "7"}, {"high": "7"}, {"note": Decimal(1)}, {"note": np.ones(2)}],
)
def test_a_value_that_would_spoil_its_column_is_refused(values, make_table):
    table = make_table()
    table.write(first := {"id": 1, "total": np.inf, "high": 5, "note": "a"})
    with pytest.raises(UsageError, match=f"column '{min(values)}'"):
        table.write({"id": 2, "total": 1}, {"id": 1, **values})
    assert table.rows() == [first]


@pytest.mark.parametrize("values", [{"total": 1}, {"note": "x" * 1001}], ids=["sum", "length"])
def test_a_value_past_sqlites_limits_is_refused_and_nothing_is_written(values, make_table):
    table = make_table()
    table.write(first := {"id": 1, "total": 2**63 - 1, "high": 5, "note": "a"})
    table.store._database.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
    with pytest.raises(StoreError, match=r"too (large|big)"):
        table.write({"id": 2, "total": 1}, {"id": 1, **values})
    assert table.rows() == [first]


def test_an_undo_fails_if_another_threads_flush_lost_its_writes(make_table):
    table = make_table()
    markers, _ = checkpoint(table)
    table.write(row(1, 1))

    def flush():
        table.store._database.connection.execute("PRAGMA query_only = 1")
        with ThreadPoolExecutor(1) as other:
            assert isinstance(other.submit(table.write, row(2, 1)).exception(), StoreError)
        table.store._database.connection.execute("PRAGMA query_only = 0")
        table.store.flush()

    with pytest.raises(StoreError, match="were lost"):
        Undo(Tampered(table.store, flush=flush), markers)
    assert (Undo(table.store, markers).undone, table.rows()) == (1, [])


def test_an_undo_that_fails_midway_leaves_no_write_to_land_later(make_table):
    failing, next_owner = make_table(), make_table()
    markers, _ = checkpoint(failing)
    failing.store.merge(*(row(n, 1) for n in range(20)))
    silent = Tampered(
        failing.store, poll=lambda bucket, *rest: [] if bucket.number == 3 else failing.store.poll(bucket, *rest)
    )
    with pytest.raises(StoreError, match="silent"):
        Undo(silent, markers, timeout=0)
    Undo(next_owner.store, markers)
    next_owner.store.merge(*(row(n, 11) for n in range(20)))
    failing.store.close()
    assert next_owner.rows() == [row(n, 11) for n in range(20)]


@pytest.mark.parametrize("markers", [None, {"version": 1}, [None]])
def test_markers_are_a_list_of_markers(make_table, markers):
    with pytest.raises(UsageError, match="marker"):
        Undo(make_table().store, markers)


@pytest.mark.parametrize("fields", [{"table": 7}, {"table": ""}, {"partitions": ["a"]}, {"partitions": {"a": None}}])
def test_a_marker_with_a_damaged_identity_is_refused(make_table, fields):
    table = make_table()
    with pytest.raises(UsageError, match="is no marker of undo"):
        Undo(table.store, [Undo(table.store).marker() | fields])


def test_a_store_without_identities_works_with_either_kind_of_marker(make_table):
    table = make_table()
    needed = "key_columns", "bucket_count", "buckets", "offsets", "poll", "overwrite", "delete", "flush"
    store = SimpleNamespace(**{name: getattr(table.store, name) for name in needed})
    bare, full = Undo(store).marker(), Undo(table.store).marker()
    assert bare == released(full)
    for marker in (bare, full):
        table.write(row(1, 1))
        assert (Undo(store, [marker]).undone, table.rows()) == (1, [])


@pytest.mark.parametrize(
    ("method", "answers", "said"),
    [
        ("identity", ["a", "b"], "table was replaced"),
        ("partition_identities", [{"x": "a"}, {"x": "b"}], "'x' was made"),
    ],
)
def test_a_marker_never_pairs_an_identity_with_the_offsets_of_its_successor(make_table, method, answers, said):
    undo = Undo(Tampered(make_table().store, **{method: iter(answers).__next__}))
    with pytest.raises(StoreError, match=said):
        undo.marker()


@pytest.mark.parametrize("hidden", [False, True], ids=["coroutine function", "behind a lambda"])
@pytest.mark.parametrize(
    "method", ["buckets", "offsets", "poll", "overwrite", "delete", "flush", "identity", "partition_identities"]
)
def test_a_store_that_would_have_to_be_awaited_is_refused(make_table, method, hidden):
    async def never(*arguments):
        raise AssertionError

    table = make_table()
    table.write(row(1, 1))
    markers, _ = checkpoint(table)
    table.write(row(1, 1), row(2, 1))
    before = table.rows()
    store = Tampered(table.store, **{method: (lambda *arguments: never()) if hidden else never})
    with pytest.raises(UsageError, match=f"the store's {method} .* never be awaited"):
        Undo(store, markers)
    assert hidden or table.rows() == before
