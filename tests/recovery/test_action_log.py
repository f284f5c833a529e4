import json
import multiprocessing
import shutil
import sqlite3
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import DATA
from support.contracts.actions import ACTION, EVENT, ActionLogContract, never, older, owner, subtasks

from spill import StoreError, UnsupportedError, UsageError
from spill.recovery import ActionLog, Undo
from spill.recovery.sqlite import SqliteActionStore, SqliteTableStore


@pytest.fixture
def open_store(tmp_path):
    with ExitStack() as stack:
        yield lambda name="actions": stack.enter_context(SqliteActionStore(tmp_path / "log.db", name))


class TestOnSqlite(ActionLogContract):
    pass


def test_another_subtasks_entries_are_skipped_before_they_are_decoded(open_store, caplog):
    store = open_store()
    store.append(b"spill:1:127/128:[not json]", b"nor this")
    assert (len(ActionLog(store, "long", subtask=0, parallelism=2)), caplog.text) == (0, "")


def test_a_damaged_result_is_an_error_and_no_reason_to_run_again(open_store):
    store = open_store()
    ActionLog(store, "long").run(1, 0, "e", "a", lambda _: 1)
    ((_, key, _),) = store.read(0, 0, 1)
    store.append(key, b"j{")
    with pytest.raises(StoreError, match="offset 1 of partition 0"):
        ActionLog(store, "long").run(1, 0, "e", "a", never)


def test_an_older_entry_that_was_deleted_is_gone(open_store):
    store = open_store()
    store.append(older("(1,true)"), b"1")
    assert ActionLog(store, "tuple<int,boolean>").lookup((1, True), 1, EVENT, ACTION) == 1
    store.append(older("(1,true)"), None)
    assert len(ActionLog(store, "tuple<int,boolean>")) == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((1, 0, "e", "a", never), "key group 86"),
        (("1", 0, "e", "a", never), "does not fit long"),
        ((4, 0.5, "e", "a", never), "sequence number"),
    ],
)
def test_misuse_records_nothing(open_store, arguments, said):
    store = open_store()
    with pytest.raises(UsageError, match=said):
        ActionLog(store, "long", subtask=0, parallelism=2).run(*arguments)
    assert store.offsets() == {0: (0, 0)}


def test_the_max_parallelism_cannot_change(open_store):
    ActionLog(open_store(), "long").run(1, 0, "e", "a", lambda _: 1)
    with pytest.raises(UsageError, match="max parallelism of 128"):
        ActionLog(open_store(), "long", max_parallelism=256)


def test_logs_in_one_file_stay_apart_whatever_their_names(open_store):
    ActionLog(open_store("'; DROP TABLE spill_actions; --"), "long").run(1, 0, "e", "a", lambda _: 1)
    assert len(ActionLog(open_store(), "long")) == 0


def test_a_foreign_or_newer_file_is_refused_by_name(tmp_path):
    (tmp_path / "foreign").write_bytes(b"no database" * 100)
    with pytest.raises(StoreError, match="foreign"):
        SqliteActionStore(tmp_path / "foreign")
    SqliteActionStore(tmp_path / "newer").close()
    with closing(sqlite3.connect(tmp_path / "newer")) as sql, sql:
        sql.execute("UPDATE spill_formats SET version = 2")
    with pytest.raises(UnsupportedError, match="version 2"):
        SqliteActionStore(tmp_path / "newer")


def test_the_stored_sample_of_format_1_opens_whole(tmp_path):
    path = shutil.copy(DATA / "format-1" / "recovery.db", tmp_path)
    markers = json.loads((DATA / "format-1" / "markers.json").read_text())
    with SqliteActionStore(path) as store:
        log = ActionLog(store, "string", markers["actions"])
        assert [log.lookup("zoë", n, "order", "charge") for n in range(3)] == [None, {"paid": 1}, b"\x00"]
        assert log.run("zoë", 3, "order", "charge", str) == markers["next idempotency key"]
    with SqliteTableStore(path, "totals", key={"name": "string"}, columns={"total": "sum"}) as table:
        assert table.rows() == [{"name": "ada", "total": 1}, {"name": "zoë", "total": 12}]
        Undo(table, markers["undo"])
        assert table.rows() == [{"name": "zoë", "total": 5}]


STEPS = st.one_of(
    st.tuples(st.sampled_from(["act", "finish"]), st.integers(0, 5)),
    st.tuples(st.sampled_from(["checkpoint", "complete", "crash"]), st.integers(1, 4)),
)


@settings(max_examples=settings().max_examples * 3 // 5)
@given(st.lists(STEPS, min_size=10, max_size=40))
def test_no_recorded_action_runs_twice_under_any_crashes_and_rescales(steps):
    with SqliteActionStore(":memory:") as store:
        logs, sequences, ran = subtasks(store, 2), [0] * 6, set()
        completed = pending = [log.marker() for log in logs], sequences[:]
        for step, number in steps:
            if step in ("act", "finish"):
                log, identity = logs[owner(number, len(logs))], (number, sequences[number])
                result = log.run(*identity, "e", "a", never if identity in ran else lambda _, i=identity: list(i))
                assert result == list(identity)
                ran.add(identity)
                if step == "finish":
                    log.done(*identity)
                    sequences[number] += 1
            elif step == "checkpoint":
                pending = [log.marker() for log in logs], sequences[:]
            elif step == "complete":
                completed = pending
                for log in logs:
                    log.complete(completed[0])
                logs[0].trim(completed[0])
            else:
                logs, sequences, pending = subtasks(store, number, completed[0]), completed[1][:], completed
            assert sum(map(len, logs)) == sum(sequence >= completed[1][key] for key, sequence in ran)


def test_an_empty_path_is_not_taken_for_a_temporary_database():
    with pytest.raises(UsageError, match="path is empty"):
        SqliteActionStore("")


def test_done_refuses_a_sequence_that_is_no_number(open_store):
    with pytest.raises(UsageError, match="sequence number is whole"):
        ActionLog(open_store(), "long").done(1, "1")


def finished(store, count):
    """A log with `count` records done, and its marker."""
    log = ActionLog(store, "long")
    for sequence in range(count):
        log.run(1, sequence, "e", "a", lambda _: "paid")
    log.done(1, count)
    return log, log.marker()


@pytest.mark.parametrize("other", ["name", "file", "file made anew", "log made anew"])
def test_another_logs_marker_trims_nothing(tmp_path, other):
    path = tmp_path / "log.db"
    with SqliteActionStore(path) as store:
        _, foreign = finished(store, 2)
    if other == "file made anew":
        path.unlink()
    elif other == "log made anew":
        with closing(sqlite3.connect(path)) as sql:
            sql.executescript("DELETE FROM spill_actions; DELETE FROM spill_action_logs")
    where = {"name": (path, "second"), "file": (tmp_path / "second.db",)}.get(other, (path,))
    with SqliteActionStore(*where) as store:
        log, _ = finished(store, 3)
        with pytest.raises(StoreError, match="another log, or one that was made anew"):
            log.trim([foreign])
        assert store.offsets() == {0: (0, 3)}


def test_a_marker_without_an_identity_trims_nothing_if_it_is_past_the_end(open_store):
    _, foreign = finished(open_store("longer"), 3)
    del foreign["identity"]
    log, _ = finished(open_store(), 2)
    with pytest.raises(StoreError, match="is it the same log"):
        log.trim([foreign])
    assert open_store().offsets() == {0: (0, 2)}


def test_a_log_that_is_made_anew_while_it_is_open_is_neither_marked_nor_trimmed(open_store, tmp_path):
    log, marker = finished(open_store(), 2)
    with closing(sqlite3.connect(tmp_path / "log.db")) as sql:
        sql.executescript("DELETE FROM spill_actions; DELETE FROM spill_action_logs")
    with pytest.raises(StoreError, match="has been deleted"):
        log.marker()
    finished(open_store(), 3)
    for use in (log.marker, lambda: log.trim([marker])):
        with pytest.raises(StoreError, match="made anew while it was open"):
            use()
    assert open_store().offsets() == {0: (0, 3)}


def test_a_copy_of_the_file_is_the_same_log(tmp_path):
    with SqliteActionStore(tmp_path / "log.db") as store:
        log, marker = finished(store, 1)
        log.run(2, 0, "e", "a", lambda _: "later")
    with SqliteActionStore(shutil.copy(tmp_path / "log.db", tmp_path / "backup.db")) as store:
        assert ActionLog(store, "long", [marker]).run(2, 0, "e", "a", never) == "later"


def test_a_released_file_gains_one_identity_and_keeps_its_version(tmp_path):
    path = shutil.copy(DATA / "format-1" / "recovery.db", tmp_path)
    with SqliteActionStore(path) as first, SqliteActionStore(path) as second:
        marker = ActionLog(first, "string").marker()
        assert (marker["version"], marker["identity"]) == (1, second.identity())
    with closing(sqlite3.connect(path)) as sql:
        assert sql.execute("SELECT version FROM spill_formats WHERE layout = 'actions'").fetchall() == [(1,)]


def test_a_store_without_an_identity_takes_any_marker_and_gives_one_without(open_store):
    _, marker = finished(store := open_store(), 1)
    plain = SimpleNamespace(append=store.append, offsets=store.offsets, read=store.read, trim=store.trim)
    assert marker == ActionLog(plain, "long", [marker]).marker() | {"identity": store.identity()}
    assert "identity" not in ActionLog(plain, "long").marker()


def test_a_marker_from_another_thread_lists_an_entry_that_has_just_reached_the_store(open_store):
    def append(key, value):
        place = store.append(key, value)
        marking.start()
        marking.join(0.2)  # it must not get through
        return place

    store, markers = open_store(), []
    log = ActionLog(SimpleNamespace(append=append, offsets=store.offsets), "long")
    marking = threading.Thread(target=lambda: markers.append(log.marker()))
    log.run(1, 1, "e", "a", lambda _: "paid")
    marking.join()
    assert ActionLog(store, "long", markers).run(1, 1, "e", "a", never) == "paid"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_records_does_not_lock_the_child_out(open_store):
    store, entered, forked = open_store(), threading.Event(), threading.Event()

    def append(key, value):
        if threading.current_thread() is not threading.main_thread():
            entered.set(), forked.wait()
        return store.append(key, value)

    log = ActionLog(SimpleNamespace(append=append, offsets=store.offsets), "long")
    (thread := threading.Thread(target=log.run, args=(1, 1, "e", "a", str))).start()
    entered.wait()
    (child := multiprocessing.get_context("fork").Process(target=log.run, args=(2, 1, "e", "a", str))).start()
    forked.set(), thread.join(), child.join(60), child.kill()
    assert (child.exitcode, len(ActionLog(store, "long"))) == (0, 2)
