"""The action log on a real Fluss cluster."""

import asyncio
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fluss_server
import pyarrow as pa
import pytest
from fluss_tables import TWO_AT_A_TIME, Cluster, Stalling
from support.contracts.actions import ACTION, EVENT, ActionLogContract, never, older

from spill import StoreError, UsageError
from spill.recovery import ActionLog
from spill.recovery.fluss import FlussActionStore

pytestmark = pytest.mark.xdist_group("servers")

_FORKS = """
import asyncio, os, sys
from spill import UsageError
from spill.recovery import ActionLog
from spill.recovery.fluss import FlussActionStore

with FlussActionStore({"bootstrap.servers": sys.argv[1]}, sys.argv[2]) as store:
    log = ActionLog(store, "long")
    if os.fork() == 0:
        for run in (log.run, lambda *arguments: asyncio.run(log.run_async(*arguments))):
            try:
                run(1, 1, "e", "a", print)
            except UsageError as error:
                print("fork" in str(error))
        sys.exit()
    print(os.wait()[1], log.run(1, 1, "e", "a", lambda _: "parent"))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with fluss_server.running(tmp_path_factory.mktemp("fluss")) as server:
        yield server


@pytest.fixture
def cluster(server):
    with Cluster(server) as cluster:
        yield cluster


@pytest.fixture
def open_store(cluster):
    name = cluster.create_action_log(buckets=3)
    with ExitStack() as stack:
        yield lambda: stack.enter_context(FlussActionStore(cluster.config, name, buckets=3))


class TestActionLog(ActionLogContract):
    trims = False


def test_appends_from_several_writers_each_learn_their_own_place(open_store):
    stores = [open_store(), open_store()]
    with ThreadPoolExecutor(4) as pool:
        places = list(pool.map(lambda n: stores[n % 2].append(b"key %d" % (n % 7), b"%d" % n), range(60)))
    held = stores[0].offsets().items()
    found = {(bucket, offset): value for bucket, span in held for offset, _, value in stores[0].read(bucket, *span)}
    assert found == {place: b"%d" % n for n, place in enumerate(places)}
    assert len(found) == 60


def test_a_table_in_the_layout_of_flink_agents_is_read_and_continued(cluster):
    columns = {"state_key": pa.string(), "state_payload": pa.binary(), "agent_key": pa.string()}
    name = cluster.create(columns, bucket_count=2, bucket_keys=["agent_key"])
    cluster.append(name, [older(7).decode(), b'{"sent": true}', "7"])
    with FlussActionStore(cluster.config, name) as store:
        ActionLog(store, "long").run(7, 2, EVENT, ACTION, lambda _: "new")
        log = ActionLog(store, "long")
        assert [log.run(7, n, EVENT, ACTION, never) for n in (1, 2)] == [{"sent": True}, "new"]


def test_a_log_is_read_on_past_a_scanner_that_stalls_but_not_past_one_that_gives_nothing(cluster):
    name = cluster.create_action_log(buckets=1)
    with FlussActionStore(cluster.config, name) as store:
        entries = [(store.append(key, b"v")[1], key, b"v") for key in (b"a", b"b", b"c", b"d", b"e")]
    with FlussActionStore(cluster.config | TWO_AT_A_TIME, name, timeout=2) as store:
        real = store._table
        store._table = Stalling(real, polls=1)
        assert list(store.read(0, 0, 5)) == entries
        store._table = Stalling(real, polls=0)
        with pytest.raises(StoreError, match="silent for 2 s at 0"):
            list(store.read(0, 0, 5))


def test_a_store_serves_a_running_event_loop_and_closes_repeatably(open_store):
    async def use():
        with open_store() as store:
            assert store.append(b"key", b"value")[1] == 0
        return store

    store = asyncio.run(use())
    store.close()
    with pytest.raises(UsageError, match="closed"):
        store.offsets()


def test_a_result_past_the_servers_largest_request_is_recorded(cluster):
    result = random.Random(1).randbytes(101 * 2**20)
    with FlussActionStore(cluster.config, cluster.create_action_log(buckets=2)) as store:
        ActionLog(store, "long").run(1, 1, "e", "a", lambda _: result)
        is_same = ActionLog(store, "long").run(1, 1, "e", "a", never) == result
    assert is_same


def test_a_table_that_was_made_anew_takes_no_marker_of_the_old_one(cluster):
    name = cluster.create_action_log(buckets=1)
    with FlussActionStore(cluster.config, name) as before:
        marker = (old := ActionLog(before, "long")).marker()
        cluster.make_action_log_anew(name, buckets=1)
        with FlussActionStore(cluster.config, name) as store:
            with pytest.raises(StoreError, match="another log, or one that was made anew"):
                ActionLog(store, "long", [marker])
            with pytest.raises(StoreError):
                old.marker()


def test_a_forked_child_is_refused_before_its_action_runs(cluster):
    command = sys.executable, "-c", _FORKS, cluster.config["bootstrap.servers"], cluster.create_action_log(buckets=1)
    assert subprocess.check_output(command, text=True, timeout=120).split() == ["True", "True", "0", "parent"]


_EXITS = """
import asyncio, sys, threading, time
from spill.recovery.fluss import FlussActionStore

def lingering(loop, wake=asyncio.SelectorEventLoop._write_to_self):
    wake(loop)
    if threading.get_ident() != threading.main_thread().ident:
        for _ in range(300):
            time.sleep(0.001)

with FlussActionStore({"bootstrap.servers": sys.argv[1]}, sys.argv[2]):
    asyncio.SelectorEventLoop._write_to_self = lingering
"""


def test_a_process_ends_well_although_a_thread_of_pyfluss_lingers_over_its_last_answer(cluster):
    command = sys.executable, "-c", _EXITS, cluster.config["bootstrap.servers"], cluster.create_action_log(buckets=1)
    assert subprocess.run(command, timeout=120).returncode == 0
