"""Which SQLite table a marker belongs to."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.contracts.undo import released

from spill import StoreError, UsageError
from spill.recovery import Undo
from spill.recovery.sqlite import SqliteTableStore

SAMPLES = Path(__file__).parents[1] / "data" / "format-1"
CREATE = "CREATE TABLE totals (name TEXT NOT NULL, total, PRIMARY KEY (name));"
ROWS = [{"name": name, "total": 1} for name in "abc"]
REPLACEMENTS = {
    "dropped": "DROP TABLE totals",
    "dropped and created": f"DROP TABLE totals; {CREATE}",
    "renamed and created": f"ALTER TABLE totals RENAME TO old; {CREATE}",
    "without its changelog": "DELETE FROM totals; DROP TABLE spill_changes_totals",
    "dropped from the catalog": "DROP TABLE totals; DELETE FROM spill_tables",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "db"


def open_table(path, name="totals", **options):
    return SqliteTableStore(path, name, **{"key": {"name": "string"}, "columns": {"total": "sum"}, **options})


def open_days(path):
    return open_table(path, key={"day": "string", "name": "string"}, partition_by="day", buckets=2)


def edit(path, script):
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(script)


def first_marker(path, *rows):
    with open_table(path) as table:
        table.merge(*rows)
        return Undo(table).marker()


def assert_refused(path, marker, said="another table"):
    with open_table(path) as table:
        table.merge(*ROWS)
        before = table.rows()
        with pytest.raises(StoreError, match=said):
            Undo(table, [marker])
        assert table.rows() == before


def test_the_same_name_in_another_file_is_another_table(path, tmp_path):
    assert_refused(path, first_marker(tmp_path / "other"))


def test_a_file_that_is_made_anew_has_another_table(path):
    marker = first_marker(path)
    path.unlink()
    assert_refused(path, marker)


@pytest.mark.parametrize("script", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_a_table_that_is_made_anew_with_plain_sql_is_another_and_can_be_undone_itself(path, script):
    marker = first_marker(path, *ROWS)
    edit(path, script)
    own = first_marker(path)
    assert_refused(path, marker)
    assert_refused(path, released(marker), "no longer holds offset 1")
    with open_table(path) as table:
        assert (Undo(table, [own]).undone, table.rows()) == (3, [])


def test_a_dropped_table_may_come_back_in_another_shape_but_only_through_the_store(path):
    first_marker(path, *ROWS)
    edit(path, "DROP TABLE totals; CREATE TABLE totals (name TEXT, total)")
    with pytest.raises(UsageError, match="another primary key"):
        open_table(path)
    edit(path, "DROP TABLE totals")
    with open_days(path) as table:
        assert table.buckets() == []


def test_a_table_that_is_replaced_while_it_is_open_is_left_alone(path):
    with open_table(path) as stale:
        undo = Undo(stale)
        marker = undo.marker()
        edit(path, "DROP TABLE totals")
        with open_table(path) as table:
            table.merge(*ROWS)
            for call in (undo.marker, lambda: Undo(stale, [marker]), lambda: stale.merge(*ROWS)):
                with pytest.raises(StoreError, match="dropped or replaced while it was open"):
                    call()
            assert table.rows() == ROWS


@pytest.mark.parametrize("way", ["copy", "backup", "vacuum", "dump"])
def test_a_copy_of_the_file_takes_the_markers_of_the_original(path, tmp_path, way):
    with open_days(path) as table:
        table.merge(kept := {"day": "monday", "name": "a", "total": 1})
        marker = Undo(table).marker()
        table.merge(kept)
    copy = tmp_path / "copy"
    if way == "copy":
        shutil.copy(path, copy)
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        if way == "backup":
            source.backup(target)
        elif way == "vacuum":
            source.execute("VACUUM INTO ?", (str(copy),))
        elif way == "dump":
            target.executescript("\n".join(source.iterdump()))
    with open_days(copy) as table:
        assert (Undo(table, [marker]).undone, table.rows()) == (1, [kept])


def test_a_name_in_other_letters_and_other_changes_of_the_schema_leave_it_the_same(path):
    with open_table(path) as table:
        identity = table.identity()
        edit(path, "CREATE INDEX by_total ON totals (total); CREATE TABLE other (a); VACUUM")
        with open_table(path, "TOTALS") as again:
            assert table.identity() == again.identity() == identity


def test_a_file_of_version_1_gains_an_identity_and_keeps_all_that_it_had(path):
    def dump():
        with closing(sqlite3.connect(path)) as sql:
            return set(sql.iterdump())

    shutil.copy(SAMPLES / "recovery.db", path)
    before, marker = dump(), first_marker(path)
    assert before < dump()
    assert marker == first_marker(path) and marker["table"] and marker["version"] == 1
    with open_table(path) as table:
        Undo(table, json.loads((SAMPLES / "markers.json").read_text())["undo"])
        assert table.rows() == [{"name": "zoë", "total": 5}]


def test_a_partition_without_an_identity_gains_one_that_stays(path):
    with open_days(path) as table:
        table.merge({"day": "monday", "name": "a", "total": 1})
        edit(path, "DELETE FROM spill_partitions")
        gained = table.partition_identities()
        table.merge(*({"day": "monday", "name": name, "total": 1} for name in "abcdefgh"))
        assert gained == table.partition_identities() and gained["monday"]


def test_stored_identities_still_match_their_stored_marker(path):
    shutil.copy(SAMPLES / "table-identities.db", path)
    marker = json.loads((SAMPLES / "table-identities.json").read_text())
    with open_days(path) as table:
        assert (table.identity(), table.partition_identities()) == (marker["table"], marker["partitions"])
        Undo(table, [marker])
        assert table.rows() == [{"day": "monday", "name": "zoë", "total": 5}]
