import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from distributed import Client, LocalCluster
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, ORDERS, files_of, spill, spill_process

from spill import Gate, operations

pytestmark = pytest.mark.xdist_group("servers")


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_a_cluster_writes_the_same_bytes_as_one_process(cluster, tmp_path):
    arguments = "rescale", ORDERS, *AS_ORDERS, "-p", 5
    assert spill(*arguments, "-o", tmp_path / "alone").status == 0
    done = spill_process(*arguments, "-o", tmp_path / "out", "--scheduler", cluster.scheduler_address)
    assert done.status == 0, done.err
    assert files_of(tmp_path / "out") == files_of(tmp_path / "alone")
    wrong = spill_process(*arguments, "--key", 0, "-o", tmp_path / "wrong", "--scheduler", cluster.scheduler_address)
    assert (wrong.status, "would fit key 1" in wrong.err) == (1, True)


def test_a_worker_that_is_killed_midway_changes_nothing(cluster, tmp_path):
    # Local, so that it travels to the workers by value: they cannot import this module.
    def key_that_stalls_once(flag, value):
        if value[0] == 2500 and flag and not os.path.lexists(flag):
            try:
                os.symlink(str(os.getpid()), flag)
            except FileExistsError:
                return value[0]
            time.sleep(600)
        return value[0]

    def gate(flag):
        return Gate("tuple<long,bytes>", key=partial(key_that_stalls_once, flag), key_type="long")

    data = b"".join(gate(None).encode((n, bytes(3000))) for n in range(3000))
    source = write_checkpoint(tmp_path / "job", [Operator("a"), Operator("b", input={(0, 0, 0): data})])
    operations.rescale(source, tmp_path / "alone", 4, gates=gate(None))

    flag = tmp_path / "stalled"
    with ThreadPoolExecutor(1) as caller, Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        rescale = partial(operations.rescale, source, tmp_path / "out", 4, scheduler=cluster.scheduler_address)
        running = caller.submit(rescale, gates=gate(str(flag)))
        while not (flag.is_symlink() or running.done()):
            time.sleep(0.01)
        victim = int(os.readlink(flag))
        half_written = list(tmp_path.glob(".out.unfinished-*/spill-unit-*/subtask-*/spill-segment-0.bin"))
        assert victim in workers
        os.kill(victim, signal.SIGKILL)
        running.result()
    assert half_written
    assert files_of(tmp_path / "out") == files_of(tmp_path / "alone")
    assert sorted(os.listdir(tmp_path)) == ["alone", "job", "out", "stalled"]
