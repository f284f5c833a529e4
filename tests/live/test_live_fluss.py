"""Undo on a real Fluss cluster, and what its two stores have in common."""

import random
import socket
import subprocess
import sys
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import fluss_server
import pyarrow as pa
import pytest
from fluss_tables import TWO_AT_A_TIME, Cluster, Stalling, Table
from support.contracts.undo import Tampered, UndoContract, checkpoint, content, row
from support.manual import ROOT, examples, run_examples
from support.signal_points import at_every_point

from spill import StoreError, UnsupportedError, UsageError
from spill.recovery import ActionLog, Bucket, Undo
from spill.recovery.fluss import FlussActionStore, FlussTableStore
from spill.recovery.fluss.changelog import Changelog

pytestmark = pytest.mark.xdist_group("servers")

SHORT_LIVED = {"table.log.ttl": "1ms", "table.log.tiered.local-segments": "1"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        fluss_server.running(tmp_path_factory.mktemp("fluss")) as server,
        fluss_server.aggregation_tables(server.address) as create,
    ):
        yield server, create


@pytest.fixture
def cluster(server):
    with Cluster(*server) as cluster:
        yield cluster


@pytest.fixture
def make_other_table(make_table):
    return make_table


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class TestUndoOnAnAggregationTable(UndoContract):
    @pytest.fixture
    def make_table(self, cluster):
        return cluster.totals


class TestUndoOnAPlainTable(UndoContract):
    @pytest.fixture
    def make_table(self, cluster):
        return cluster.plain_totals


def test_a_missing_table_or_one_of_another_kind_is_refused(cluster):
    for store in (FlussActionStore, FlussTableStore):
        with pytest.raises(StoreError, match=r"fluss\.mistyped"):
            store(cluster.config, "fluss.mistyped")
    name = cluster.create({"id": pa.int64()})
    with pytest.raises(UnsupportedError, match="is no action log"):
        FlussActionStore(cluster.config, name)
    with pytest.raises(UnsupportedError, match="no primary key"):
        FlussTableStore(cluster.config, name)


def test_a_start_that_has_expired_is_an_error(cluster):
    noise = random.Random(0).randbytes(100_000)
    entries = cluster.create({"state_key": pa.binary(), "state_payload": pa.binary()}, properties=SHORT_LIVED)
    table = cluster.table({"id": pa.int64(), "data": pa.binary()}, properties=SHORT_LIVED)
    with FlussActionStore(cluster.config, entries) as store:
        log = ActionLog(store, "long")
        marker, (markers, _) = log.marker(), checkpoint(table)
        for n in range(8):
            log.run(1, n, "e", "a", lambda _: noise)
            table.write({"id": n, "data": noise})
        eventually(lambda: store.offsets()[0][0] and table.store.offsets(Bucket(None, 0))[0])
        with pytest.raises(StoreError, match="no longer holds offset 0"):
            ActionLog(store, "long", [marker])
        with pytest.raises(StoreError, match="out of range"):
            next(store.read(0, 0, 8))
    with pytest.raises(StoreError, match="no longer holds offset 0"):
        Undo(table.store, markers)
    with pytest.raises(StoreError, match="no longer holds offset 0"):
        table.store.poll(Bucket(None, 0), 0, 1)


def test_a_write_that_the_server_rejects_surfaces_however_late_the_flush(cluster):
    table = cluster.table({"id": pa.int64(), "total": pa.int64()})
    cluster.drop(table.name)

    def rejected():
        try:
            table.store.overwrite({"id": 1, "total": 1})
            time.sleep(0.2)  # pyfluss forgets a write that fails before its flush
            table.store.flush()
        except StoreError as error:
            return "could not write" in str(error)

    eventually(rejected)


def test_a_table_that_was_made_anew_takes_neither_old_markers_nor_an_old_store(cluster):
    old = cluster.table(columns := {"id": pa.int64(), "total": pa.int64()})
    undo = Undo(old.store)
    markers = [undo.marker()]
    cluster.make_anew(old.name, columns, ["id"])
    with Cluster(cluster.server) as restarted:
        table = Table(restarted, old.name)
        table.write({"id": 1, "total": 5})
        with pytest.raises(StoreError, match="another table"):
            Undo(table.store, markers)
        for call in (undo.marker, lambda: Undo(old.store, markers)):
            with pytest.raises(StoreError, match="made anew while it was open"):
                call()
        assert table.rows() == [{"id": 1, "total": 5}]


def test_after_an_interrupt_the_next_flush_still_waits_for_the_writes(cluster):
    table, totals = cluster.table({"id": pa.int64(), "total": pa.int64()}), iter(range(1000))

    def attempt(interrupted):
        table.store.overwrite(written := {"id": 1, "total": next(totals)})
        interrupted(table.store.flush)
        table.store.flush()
        assert table.rows() == [written]

    assert at_every_point(attempt) > 20


def test_after_an_interrupt_the_next_flush_still_reports_a_failed_write(cluster):
    table = cluster.table(columns := {"id": pa.int64(), "total": pa.int64()})
    cluster.make_anew(table.name, columns, ["id"])
    table.store.offsets(Bucket(None, 0))  # the client learns of the new table, and from now on rejects each write
    table.store.overwrite({"id": 1, "total": 1})

    def interrupt(frame, event, argument):
        if event == "c_return" and argument.__qualname__ == "SimpleQueue.get":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        table.store.flush()
    with pytest.raises(StoreError, match="could not write"):
        table.store.flush()
    table.store.flush()


def test_a_forked_child_is_refused_at_once_and_leaves_the_parents_store_working(cluster):
    program = """if True:
        import os, signal, sys
        from spill import UsageError
        from spill.recovery.fluss import FlussTableStore
        open_store = lambda: FlussTableStore({"bootstrap.servers": sys.argv[1]}, sys.argv[2])
        with open_store() as store:
            if not os.fork():
                signal.alarm(60)
                for call in (store.identity, store.flush, lambda: store.overwrite({"id": 2}), open_store):
                    try:
                        call()
                    except UsageError as error:
                        print("fork" in str(error))
                sys.exit()
            print(os.wait()[1])
            store.overwrite({"id": 1, "total": 5})
            store.flush()
    """
    table = cluster.table({"id": pa.int64(), "total": pa.int64()})
    command = [sys.executable, "-c", program, cluster.config["bootstrap.servers"], table.name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["True"] * 4 + ["0"], done.stderr
    assert table.rows() == [{"id": 1, "total": 5}]


def test_a_row_that_does_not_fit_is_an_error(cluster):
    table = cluster.table({"id": pa.int64(), "total": pa.int64()})
    with pytest.raises(StoreError, match="could not write: Field 'total'"):
        table.store.overwrite({"id": 1, "total": "many"})


@pytest.mark.parametrize("columns", [None, ["total"]])
def test_a_crash_between_the_delete_and_the_write_is_mended_by_the_next_undo(cluster, columns):
    table = cluster.totals()
    table.write(row(1, 5))
    table.write({"id": 2, "total": 6})
    markers, before = checkpoint(table)
    for id_ in (1, 2):
        table.write({"id": id_, "total": 10})
    Undo(Tampered(table.store, overwrite=lambda old: table.store.delete(old, columns)), markers, columns=columns)
    assert content(table) == ([row(1, 5, total=None)] if columns else [])
    with FlussTableStore(cluster.config, table.name) as restarted:
        Undo(restarted, markers, columns=columns)
    assert content(table) == before


@pytest.mark.parametrize("some_columns", [False, True])
def test_each_aggregate_function_is_restored_and_goes_on_from_there(cluster, some_columns):
    numbers = "sum", "product", "max", "min", "first_value", "last_value"
    numbers += "first_value_ignore_nulls", "last_value_ignore_nulls"
    kinds = dict.fromkeys(numbers, "bigint") | {"listagg": "string", "bool_and": "boolean", "bool_or": "boolean"}
    table = cluster.aggregation(1, "id:bigint:key", "other:bigint:sum", *(f"{f}:{t}:{f}" for f, t in kinds.items()))

    def write(id_, n):
        table.write(dict.fromkeys(numbers, n) | {"id": id_, "listagg": str(n), "bool_and": n > 4, "bool_or": n > 6})

    for id_ in (1, 2):
        table.write({"id": id_, "other": 1})
        write(id_, 5)
    markers, before = checkpoint(table)
    write(1, 3), write(1, 7)
    assert content(table)[0]["sum"] == 15
    Undo(table.store, markers, columns=list(kinds) if some_columns else None)
    assert content(table) == before
    write(1, 6), write(2, 6)
    undone, undisturbed = content(table)
    assert undone | {"id": 2} == undisturbed


def test_values_of_each_type_come_back_as_they_were(cluster):
    values = {
        "single": (pa.float32(), 0.1),
        "money": (pa.decimal128(38, 4), Decimal("1234567890123456789012345678901234.5678")),
        "date": (pa.date32(), date(1960, 2, 29)),
        "local": (pa.timestamp("us"), datetime(2024, 1, 2, 3, 4, 5, 678901)),
        "instant": (pa.timestamp("us", "UTC"), datetime(2024, 1, 2, 3, 4, 5, 678901, UTC)),
        "items": (pa.list_(pa.int32()), [1, None]),
        "pairs": (pa.map_(pa.string(), pa.int64()), [("a", 1)]),
        "nested": (pa.struct([("name", pa.string())]), {"name": "zoë"}),
    }
    table = cluster.table({"id": pa.int64()} | {name: kind for name, (kind, _) in values.items()})
    table.write({"id": 1} | {name: value for name, (_, value) in values.items()})
    markers, before = checkpoint(table)
    table.write({"id": 1} | dict.fromkeys(values))
    Undo(table.store, markers)
    assert content(table) == before
    assert None not in before[0].values()


@pytest.mark.parametrize("history", ["_", "_" * 40, "_u", "u_", "i_d__", "_i_u_"])
def test_writes_that_change_nothing_leave_gaps_which_undo_passes(cluster, history):
    table = cluster.table({"id": pa.int64(), "total": pa.int64()})
    table.write({"id": 1, "total": 5})
    markers, before = checkpoint(table)
    for step in history:
        if step in "iu":
            table.write({"id": 1 if step == "u" else 2, "total": 7})
        else:
            table.store.delete({"id": 2 if step == "d" else 99}, None)
            table.store.flush()
    assert table.store.offsets(Bucket(None, 0)) == (0, 1 + len(history) + history.count("u"))
    for _ in range(3):
        assert Undo(table.store, markers).undone == len(set(history) & set("iu"))
        assert content(table) == before


@pytest.mark.parametrize("stalled", ["one fetch", "all fetches"])
def test_a_change_that_is_slow_to_arrive_is_not_taken_for_a_gap(cluster, monkeypatch, stalled):
    table = cluster.table({"id": pa.int64(), "total": pa.int64()})
    markers, _ = checkpoint(table)
    table.write({"id": 1, "total": 5})
    table.store.delete({"id": 99}, None)
    table.store.flush()
    monkeypatch.setattr(Changelog, "_fetch" if stalled == "one fetch" else "_records", lambda *_: [])
    with pytest.raises(StoreError, match=r"bucket 0 stayed silent for 0\.5 s at offset 0"):
        Undo(table.store, markers, timeout=0.5)


def test_an_undo_goes_on_past_a_scanner_that_stalls(cluster):
    table = cluster.table({"id": pa.int64(), "total": pa.int64()})
    markers, _ = checkpoint(table)
    for number in range(5):
        table.write({"id": number, "total": 5})
    table.store.flush()
    with FlussTableStore(cluster.config | TWO_AT_A_TIME, table.name) as store:
        store._table = Stalling(store._table, polls=1)
        assert Undo(store, markers, timeout=2).undone == 5
    assert not content(table)


def test_more_changes_than_one_poll_or_one_flush_takes(cluster):
    table = cluster.totals()
    table.write(*(row(n, 1) for n in range(3000)))
    markers, before = checkpoint(table)
    table.write(*(row(n, 2) for n in range(6000)))
    assert (Undo(table.store, markers).undone, content(table)) == (6000, before)


@pytest.mark.parametrize(
    ("properties", "said"),
    [
        ({"table.merge-engine": "first_row"}, "'table.merge-engine' is 'first_row'"),
        (
            {"table.merge-engine": "versioned", "table.merge-engine.versioned.ver-column": "total"},
            "'table.merge-engine' is 'versioned'",
        ),
        ({"table.merge-engine": "aggregation"}, "'table.delete.behavior' is 'ignore'"),
        ({"table.delete.behavior": "ignore"}, "'table.delete.behavior' is 'ignore'"),
        ({"table.delete.behavior": "disable"}, "'table.delete.behavior' is 'disable'"),
        ({"table.changelog.image": "WAL"}, "'table.changelog.image' is 'wal'"),
    ],
)
def test_an_option_under_which_undo_would_be_wrong_is_refused_by_name(cluster, properties, said):
    with pytest.raises(UnsupportedError, match=said):
        cluster.table({"id": pa.int64(), "total": pa.int64()}, properties=properties)


@pytest.mark.parametrize(
    ("kind", "generated"),
    [(pa.int64(), "odd"), (pa.timestamp("ns"), None), (pa.list_(pa.timestamp("ns", "UTC")), None)],
)
def test_a_column_that_cannot_be_written_back_is_refused_by_name(cluster, kind, generated):
    with pytest.raises(UnsupportedError, match="column 'odd'"):
        cluster.table({"id": pa.int64(), "odd": kind}, generated=generated)


def test_a_server_that_never_answers_is_an_error_without_the_password():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        config = {
            "bootstrap.servers": f"127.0.0.1:{mute.getsockname()[1]}",
            "security.protocol": "sasl",
            "security.sasl.username": "user",
            "security.sasl.password": "open sesame",
        }
        with pytest.raises(StoreError, match="could not connect") as caught:
            FlussActionStore(config, "fluss.actions", timeout=0.3)
    assert "sesame" not in str(caught.value)
    with pytest.raises(UsageError, match=r"bad config.*\*\*\*"):
        FlussActionStore(config | {"writer.retries": "open sesame"}, "fluss.actions")


def test_a_config_that_could_lose_writes_is_refused(cluster):
    with pytest.raises(UsageError, match=r"'writer\.acks' must be 'all'"):
        FlussTableStore(cluster.config | {"writer.acks": "0"}, "fluss.totals")


def test_pyfluss_is_optional():
    program = (
        "import sys, spill.recovery; assert 'fluss' not in sys.modules; sys.modules['fluss'] = None\n"
        "from spill.recovery.fluss import FlussTableStore; FlussTableStore({}, 'fluss.totals')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.endswith("UnsupportedError: Fluss needs pyfluss: pip install 'channel-spill[fluss]'\n")


def test_the_manuals_example(cluster, tmp_path):
    (code,) = examples(ROOT / "docs" / "fluss.md", "python", "live: fluss")
    real = {
        "localhost:9123": cluster.config["bootstrap.servers"],
        "shop.actions": cluster.create_action_log(buckets=4),
        "shop.totals": cluster.totals().name,
    }
    for shown, name in real.items():
        code = code.replace(f'"{shown}"', f'"{name}"')
    assert run_examples(code, "python", tmp_path) == "paid\n"
