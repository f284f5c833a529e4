"""The recovery tools in an engine with its own hash, whose subtasks own key groups by a table."""

import json
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import twin
from support.command import DATA
from support.contracts.actions import ACTION, EVENT, never
from support.owned_spills import GROUPS, IN_PAIRS, ROUND_ROBIN

from spill import UnsupportedError, UsageError
from spill.recovery import ActionLog, Undo
from spill.recovery.sqlite import SqliteActionStore, SqliteTableStore

NAMES = [f"zoë-{number}" for number in range(24)]
SAMPLES = DATA / "format-2"
# A parallelism with its table, or with None for Flink's ranges.
OWNERSHIPS = st.integers(1, 4).flatmap(
    lambda count: st.tuples(st.just(count), st.none() | st.lists(st.integers(0, count - 1), min_size=12, max_size=12))
)


def owner(name, parallelism, table):
    return twin.owner(twin.kafka_partition("string", name, GROUPS), parallelism, GROUPS, table)


def logs(store, parallelism, table, markers=(), hash="kafka"):
    shared = {"parallelism": parallelism, "max_parallelism": GROUPS, "hash": hash, "owners": table}
    return [ActionLog(store, "string", markers, subtask=subtask, **shared) for subtask in range(parallelism)]


def undos(table, parallelism, owners, markers=()):
    return [
        Undo(table, markers, subtask=n, parallelism=parallelism, owners=owners or "ranges") for n in range(parallelism)
    ]


def markers_of(tools):
    return json.loads(json.dumps([tool.marker() for tool in tools]))


def totals(path, hash="kafka", key=None, **options):
    key = key or {"name": "string"}
    return SqliteTableStore(path, "totals", key=key, columns={"cents": "sum"}, buckets=GROUPS, hash=hash, **options)


@pytest.fixture
def store(tmp_path):
    with SqliteActionStore(tmp_path / "log.db") as store:
        yield store


@pytest.mark.parametrize(("hash", "table"), [("flink", ROUND_ROBIN), ("kafka", None)])
def test_a_log_without_the_engines_hash_or_table_refuses_its_keys(store, hash, table):
    tools = logs(store, 3, table, hash=hash)
    with pytest.raises(UsageError, match="the same `hash=` and `owners=` as the records are routed by"):
        for name in NAMES:
            tools[owner(name, 3, ROUND_ROBIN)].lookup(name, 0, "e", "a")


@settings(max_examples=settings().max_examples // 4)
@given(OWNERSHIPS, OWNERSHIPS)
def test_each_needed_result_reaches_its_keys_new_owner_alone(before, after):
    with SqliteActionStore(":memory:") as store:
        old = logs(store, *before)
        finished, unfinished, later = NAMES[:8], NAMES[8:16], NAMES[16:]
        for name in finished + unfinished:
            old[owner(name, *before)].run(name, 0, "e", "a", lambda _, name=name: name)
        for name in finished:
            old[owner(name, *before)].done(name, 0)
        markers = markers_of(old)
        for name in later:
            old[owner(name, *before)].run(name, 0, "e", "a", lambda _, name=name: name)
        old[0].trim(markers)

        new = logs(store, *after, markers)
        assert [new[owner(name, *after)].run(name, 0, "e", "a", never) for name in NAMES[8:]] == NAMES[8:]
        assert sum(map(len, new)) == 16
        for name in NAMES:
            new[owner(name, *after)].done(name, 0)
        for log in new:
            log.complete([log.marker()])
        assert sum(map(len, new)) == 0


@pytest.mark.parametrize(("written", "opened"), [("kafka", "flink"), ("flink", "kafka"), ("kafka", "identity")])
def test_a_log_is_refused_under_another_hash_by_its_markers_or_else_by_its_entries(store, written, opened):
    log = ActionLog(store, "long", hash=written)
    log.run(1, 0, "e", "a", lambda _: 1)
    log.done(1, 0)
    for markers in ([], [log.marker()]):
        with pytest.raises(UsageError, match=f"written with the hash '{written}', not '{opened}'"):
            ActionLog(store, "long", markers, hash=opened)


def test_a_restore_needs_the_marker_of_each_of_its_key_groups(store):
    markers = markers_of(logs(store, 3, ROUND_ROBIN))
    with pytest.raises(UsageError, match="no marker is from the owner of key group 1"):
        logs(store, 3, IN_PAIRS, markers[::2])


def test_a_large_result_is_stored_in_parts_under_another_hash(store, monkeypatch):
    monkeypatch.setattr("spill.recovery.fragments._LARGEST_WHOLE", 1000)
    ActionLog(store, "string", hash="kafka").run("ada", 0, "e", "a", lambda _: bytes(5000))
    log = ActionLog(store, "string", hash="kafka")
    assert (log.run("ada", 0, "e", "a", never), log.unreadable) == (bytes(5000), [])
    assert store.offsets()[0][1] > 2


def test_an_engine_with_a_function_of_its_own_puts_the_key_group_before_the_key(store):
    def log_of(subtask):
        owned = {"subtask": subtask, "parallelism": 3, "max_parallelism": GROUPS, "owners": ROUND_ROBIN}
        return ActionLog(store, "tuple<int,string>", hash="identity", **owned)

    log_of(1).run((4, "ada"), 0, "e", "a", lambda _: 7)
    assert (log_of(1).lookup((4, "ada"), 0, "e", "a"), log_of(1).lookup((4, "bob"), 0, "e", "a")) == (7, None)
    with pytest.raises(UsageError, match="key group 4, and this subtask owns 0, 3, 6, 9"):
        log_of(0).lookup((4, "ada"), 0, "e", "a")


def test_a_subtask_that_owns_nothing_does_not_finish_the_entries_that_have_no_owner(store):
    markers = markers_of(logs(store, 4, ROUND_ROBIN))
    store.append(f"ada_0_{EVENT}_{ACTION}".encode(), b"{}")
    markers = markers_of(logs(store, 4, ROUND_ROBIN, markers))
    assert logs(store, 1, None, markers)[0].lookup("ada", 0, EVENT, ACTION) == {}


def test_the_key_group_of_an_entry_of_agents_is_not_trusted_under_another_hash(store):
    store.append(f"1_0_{EVENT}_{ACTION}_{'A' * 43}=".encode(), b"{}")
    with pytest.raises(UnsupportedError, match="only a hash of its key"):
        ActionLog(store, "string", subtask=0, parallelism=3, max_parallelism=GROUPS, hash="kafka", owners=ROUND_ROBIN)


def restore_one_by_one(table, owners_of_undo):
    """Each subtask writes as soon as its own undo is done, while the next has yet to start."""
    markers = markers_of(undos(table, 3, owners_of_undo))
    for subtask in range(3):
        Undo(table, markers, subtask=subtask, parallelism=3, owners=owners_of_undo)
        table.merge(*({"name": name, "cents": 1} for name in NAMES if owner(name, 3, ROUND_ROBIN) == subtask))
    return {row["name"] for row in table.rows()}


@pytest.mark.parametrize(
    ("hash", "owners", "all_survive"),
    [("kafka", ROUND_ROBIN, True), ("flink", ROUND_ROBIN, False), ("kafka", None, False)],
)
def test_a_late_undo_spares_sound_writes_only_with_the_engines_hash_and_table(tmp_path, hash, owners, all_survive):
    with totals(tmp_path / "job.db", hash) as table:
        assert (restore_one_by_one(table, owners) == set(NAMES)) == all_survive


@settings(max_examples=settings().max_examples // 4)
@given(OWNERSHIPS, OWNERSHIPS)
def test_each_key_is_undone_by_its_new_owner_alone(before, after):
    with totals(":memory:") as table:
        table.merge(*({"name": name, "cents": 1} for name in NAMES[:16]))
        rows, markers = table.rows(), markers_of(undos(table, *before))
        table.merge(*({"name": name, "cents": 5} for name in NAMES[8:]))
        owners = [owner(name, *after) for name in NAMES[8:]]
        assert [undo.undone for undo in undos(table, *after, markers)] == list(map(owners.count, range(after[0])))
        assert table.rows() == rows


def test_markers_taken_under_different_tables_undo_nothing(tmp_path):
    with totals(tmp_path / "job.db") as table:
        table.merge(*({"name": name, "cents": 1} for name in NAMES))
        mixed = markers_of([*undos(table, 3, ROUND_ROBIN)[:2], undos(table, 3, IN_PAIRS)[2]])
        with pytest.raises(UsageError, match="different `owners=`"):
            Undo(table, mixed)
        assert len(table.rows()) == len(NAMES)


def test_a_table_of_owners_needs_a_subtask_and_one_owner_for_each_bucket(store, tmp_path):
    with pytest.raises(UsageError, match="`owners=` needs `subtask=` and `parallelism=`"):
        ActionLog(store, "string", max_parallelism=GROUPS, owners=ROUND_ROBIN)
    with totals(tmp_path / "job.db") as table, pytest.raises(UsageError, match="has 2 owners, but the table has 12"):
        undos(table, 2, [0, 1])


@pytest.mark.parametrize(("made", "opened"), [("kafka", "flink"), ("flink", "kafka"), ("kafka", "identity")])
def test_a_table_is_refused_under_another_hash(tmp_path, made, opened):
    totals(tmp_path / "job.db", made, {"id": "long"}).close()
    with pytest.raises(UsageError, match="was made as"):
        totals(tmp_path / "job.db", opened, {"id": "long"})


def test_under_identity_the_first_key_column_is_the_bucket(tmp_path):
    key = {"day": "string", "shard": "int", "name": "string"}
    with totals(tmp_path / "job.db", "identity", key, partition_by="day") as table:
        assert table.bucket_of({"day": "monday", "shard": 11, "name": "ada"}) == ("monday", 11)
        with pytest.raises(UsageError, match="has no key group"):
            table.merge({"day": "monday", "shard": 12, "name": "ada", "cents": 1})
        assert table.rows() == []


@pytest.mark.parametrize(("hash", "message"), [("kafka", "one key column"), ("identity", "'name' is string")])
def test_a_key_that_the_hash_cannot_take_is_refused(tmp_path, hash, message):
    with pytest.raises(UsageError, match=message):
        totals(tmp_path / "job.db", hash, {"name": "string", "id": "long"})


def test_the_stored_log_table_and_markers_of_version_2_still_restore(tmp_path):
    path, markers = shutil.copy(SAMPLES / "recovery.db", tmp_path), json.loads((SAMPLES / "markers.json").read_text())
    with ExitStack() as stack:
        store, table = stack.enter_context(SqliteActionStore(path)), stack.enter_context(totals(path))
        (log,) = logs(store, 1, None, markers["actions"])
        assert [log.lookup(name, 0, "e", "a") for name in NAMES[:6]] == [None, None, *NAMES[2:6]]
        Undo(table, markers["undo"])
        assert table.rows() == [{"name": name, "cents": 1} for name in NAMES[:4]]


def test_an_undo_that_is_given_no_owners_after_a_table_is_refused(tmp_path):
    with totals(tmp_path / "job.db") as table:
        markers = markers_of(undos(table, 3, ROUND_ROBIN))
        table.merge({"name": "ada", "cents": 5})
        for subtask in range(3):
            with pytest.raises(UsageError, match="taken under a table of owners"):
                Undo(table, markers, subtask=subtask, parallelism=3)
        assert table.rows() == [{"name": "ada", "cents": 5}]


def test_a_log_that_was_written_under_two_hashes_says_so(store):
    for log in [ActionLog(store, "string", hash=hash) for hash in ("kafka", "flink")]:
        log.run("ada", 1, EVENT, ACTION, str)
    for hash in ("kafka", "flink"):
        with pytest.raises(UsageError, match="not all given the same `hash=`"):
            ActionLog(store, "string", hash=hash)
