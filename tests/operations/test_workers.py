import os
import shutil
import signal
import sys
import tempfile
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import active_children, get_context

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CORPUS, ORDER_TYPE, ORDERS, files_of, spill, spill_process

from spill import Gate, MismatchError, SpillError, UsageError, operations
from spill.operations.rescale import scheduling
from spill.operations.rescale.executors import local_processes
from spill.operations.rescale.units import UnitWriter, split
from spill.rescale.routing import Routing

GATE = Gate(ORDER_TYPE, key=1)


class Inline(Executor):
    """Runs each unit through `run(call)` as it is submitted."""

    def __init__(self, run):
        self.run = run

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(self.run(lambda: function(*arguments)))
        except Exception as error:
            future.set_exception(error)
        return future


def alone(tmp_path, source=ORDERS, parallelism=5, **description):
    operations.rescale(source, tmp_path / "alone", parallelism, **description or {"gates": GATE})
    return files_of(tmp_path / "alone")


@pytest.mark.parametrize(("parallelism", "count", "units"), [(5, 2, 2), (3, 8, 3), (5000, 1, 5), (1, 4, 1)])
def test_units_cover_each_subtask_once(parallelism, count, units):
    ranges = split(parallelism, count)
    assert (len(ranges), [subtask for each in ranges for subtask in each]) == (units, list(range(parallelism)))


def test_local_workers_write_the_same_bytes_as_one_process(tmp_path):
    done = spill_process("rescale", ORDERS, *AS_ORDERS, "-p", 5, "--workers", 2, "-o", tmp_path / "out")
    assert done.status == 0, done.err
    assert files_of(tmp_path / "out") == alone(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["alone", "out"]


@pytest.mark.parametrize("case", ["twin-edges", "two-inputs", "types-2.3", "file-merging", "no-uids", "pyflink"])
def test_any_executor_gives_the_same_bytes(case, tmp_path):
    job, source = CORPUS / case / "job.toml", CORPUS / case / "job"
    description = {"job": job, "senders": 1, "operator": operations.load_job(job)[-1].receiver}
    with ThreadPoolExecutor(3) as executor:
        operations.rescale(source, tmp_path / "out", 4, executor=executor, **description)
    assert files_of(tmp_path / "out") == alone(tmp_path, source, 4, **description)


def test_blocks_fall_alike_however_a_wide_fan_out_is_split(tmp_path):
    gate = Gate("tuple<long,bytes>", key=0)
    data = b"".join(gate.encode((n % 3, bytes(1000))) for n in range(3000))
    source = write_checkpoint(tmp_path / "job", [Operator("a"), Operator("b", input={(0, 0, 0): data})])
    operations.rescale(source, tmp_path / "out", 60, gates=gate, executor=Inline(lambda call: call()), workers=7)
    assert files_of(tmp_path / "out") == alone(tmp_path, source, 60, gates=gate)


def test_one_worker_takes_many_channels_in_several_units_and_writes_the_same_bytes(tmp_path, monkeypatch):
    expected, units, write = alone(tmp_path), [], UnitWriter.write
    monkeypatch.setattr(scheduling, "_CHANNELS_PER_UNIT", 1)
    monkeypatch.setattr(UnitWriter, "write", lambda *arguments: units.append(arguments[3]) or write(*arguments))
    operations.rescale(ORDERS, tmp_path / "out", 5, gates=GATE)
    assert (units, files_of(tmp_path / "out")) == ([range(1), range(1, 3), range(3, 5)], expected)


def test_spills_are_rescaled_by_workers_too(tmp_path):
    operations.rescale(ORDERS, tmp_path / "first", 4, gates=GATE)
    operations.rescale(tmp_path / "first", tmp_path / "out", 7, executor=Inline(lambda call: call()))
    assert files_of(tmp_path / "out") == alone(tmp_path, tmp_path / "first", 7, gates=None)


def test_a_unit_that_runs_twice_at_once_or_again_or_late_does_no_harm(tmp_path):
    calls = []

    def thrice(call):
        calls.append(call)
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.submit(call), pool.submit(call)
        assert first.result() == second.result()
        return call()

    operations.rescale(ORDERS, tmp_path / "out", 5, gates=GATE, executor=Inline(thrice))
    with pytest.raises(SpillError, match="the rescale has ended"):
        calls[0]()
    assert files_of(tmp_path / "out") == alone(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["alone", "out"]


def test_a_unit_reads_only_the_old_subtasks_that_feed_it(tmp_path, monkeypatch):
    gate, read = Gate("long", key=0), []
    held = {(n, 0, 0): b"".join(gate.encode(k) for k in range(200) if gate.owner(k, 4) == n) for n in range(4)}
    source = write_checkpoint(tmp_path / "job", [Operator("a"), Operator("b", 4, input=held)])
    lane = Routing.lane

    def watched(call):
        read.append(set())
        with monkeypatch.context() as patch:
            patch.setattr(Routing, "lane", lambda self, channel, old: read[-1].add(old) or lane(self, channel, old))
            return call()

    operations.rescale(source, tmp_path / "out", 8, gates=gate, executor=Inline(watched), workers=2)
    assert read == [{0, 1}, {2, 3}]
    assert read[0].isdisjoint(read[1])


def test_a_wrong_key_comes_back_from_a_worker_with_its_advice(tmp_path):
    with pytest.raises(MismatchError, match="would fit key 1"):
        operations.rescale(ORDERS, tmp_path / "out", 5, gates=Gate(ORDER_TYPE, key=0), workers=2)
    assert os.listdir(tmp_path) == []


def test_a_worker_that_dies_fails_the_rescale_and_leaves_nothing(tmp_path):
    pool = ProcessPoolExecutor(1, get_context("spawn"), os._exit, [1])
    with pool, pytest.raises(SpillError, match="a worker failed"):
        operations.rescale(ORDERS, tmp_path / "out", 5, gates=GATE, executor=pool)
    assert os.listdir(tmp_path) == []


def test_workers_keep_to_the_checkpoint_that_was_chosen(tmp_path):
    job = shutil.copytree(ORDERS, tmp_path / "job")

    def after_a_newer_one(call):
        shutil.copytree(CORPUS / "version-5" / "job" / "chk-1", job / "chk-9", dirs_exist_ok=True)
        return call()

    operations.rescale(job, tmp_path / "out", 5, gates=GATE, executor=Inline(after_a_newer_one))
    assert files_of(tmp_path / "out") == alone(tmp_path)


def test_a_source_that_changes_under_the_workers_is_refused(tmp_path):
    operators = [Operator("a"), Operator("b", input={(0, 0, 0): twin.record("long", 1)})]
    source = write_checkpoint(tmp_path / "job", operators)

    def after_a_change(call):
        shutil.rmtree(source)
        write_checkpoint(tmp_path / "job", operators, version=5)
        return call()

    with pytest.raises(SpillError, match="changed while it was read"):
        operations.rescale(source, tmp_path / "out", 2, gates=Gate("long", key=0), executor=Inline(after_a_change))


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        ("distributed", [ORDERS, "--scheduler", "127.0.0.1:1"], "dask"),
        ("fsspec", ["s3a://bucket/job"], "s3"),
    ],
)
def test_a_missing_extra_is_named(missing, arguments, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    done = spill("rescale", *arguments, *AS_ORDERS, "-p", 2, "-o", tmp_path / "out")
    assert (done.status, os.listdir(tmp_path)) == (1, [])
    assert f"channel-spill[{extra}]" in done.err


@pytest.mark.parametrize("url", ["s3://KEY:hush/hush@bucket/job", "s3a://bucket/job?X-Amz-Signature=hush"])
def test_a_url_with_a_secret_is_refused_without_repeating_it(url, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    for arguments in (["cat", url], ["rescale", ORDERS, *AS_ORDERS, "-p", 2, "-o", url]):
        done = spill(*arguments)
        assert (done.status, "hush" in done.err, "s3://bucket/job" in done.err) == (2, False, True)


def test_a_secret_in_a_checkpoints_own_path_reaches_no_message(tmp_path):
    operators = [Operator("a"), Operator("b", input={(0, 0, 0): twin.record("long", 1)})]
    source = write_checkpoint(tmp_path, operators, storage="absolute", origin="s3a://KEY:hush@bucket/job")
    (source / "channel-state").unlink()
    done = spill("cat", source)
    assert (done.status, "hush" in done.err, "s3a://bucket/job" in done.err) == (1, False, True)


def test_ctrl_c_does_not_reach_a_worker_even_while_it_starts(capfd):
    others = set(active_children())
    with local_processes(1) as pool:
        future = pool.submit(os.getpid)
        (worker,) = set(active_children()) - others
        os.kill(worker.pid, signal.SIGINT)
        assert future.result() == worker.pid
    assert capfd.readouterr().err == ""


def test_an_executor_that_takes_no_more_work_fails_the_rescale(tmp_path):
    with ThreadPoolExecutor(1) as ended:
        pass
    with pytest.raises(SpillError, match="a worker failed"):
        operations.rescale(ORDERS, tmp_path / "out", 5, gates=GATE, executor=ended)
    assert os.listdir(tmp_path) == []


def test_a_task_that_is_logged_shows_no_credentials(tmp_path):
    shown = []

    class Logging(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            shown.append(repr(function))
            return super().submit(function, *arguments)

    with Logging(1) as executor:
        operations.rescale(ORDERS, tmp_path / "o", 2, gates=GATE, executor=executor, storage_options={"secret": "hush"})
    assert ["hush" in text for text in shown] == [False, False]


@pytest.mark.parametrize("out", ["s3://", "s3a:///", "s3:/bucket/out"])
def test_half_a_url_is_not_taken_for_a_local_folder(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="no whole URL"):
        operations.rescale(ORDERS, out, 2, gates=GATE)
    assert os.listdir(tmp_path) == []


def test_output_that_lost_an_upload_is_not_marked_complete(tmp_path):
    memory, out = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}"

    def beside_a_run_that_fails(call):
        if memory.exists(lost := f"{out}/subtask-0/spill-segment-0.bin"):
            memory.rm(lost)
        return call()

    with pytest.raises(SpillError, match="was uploaded and is gone"):
        operations.rescale(ORDERS, out, 2, gates=GATE, executor=Inline(beside_a_run_that_fails))
    assert memory.find(out) == []


def test_a_unit_that_is_killed_before_its_upload_leaves_no_temporary_files(tmp_path, monkeypatch):
    pytest.importorskip("fsspec")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def killed(writer, *arguments):
        left.append(private := writer._unit_directory())
        (private.__enter__() / "half").touch()
        raise KeyboardInterrupt

    left = []
    monkeypatch.setattr(UnitWriter, "write", killed)
    with pytest.raises(KeyboardInterrupt):
        operations.rescale(ORDERS, f"memory://{tmp_path.name}", 2, gates=GATE)
    assert os.listdir(tmp_path) == []
