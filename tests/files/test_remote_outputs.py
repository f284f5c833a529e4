"""Stores whose URLs name a host. fsspec's own rules for HDFS run here over a local folder for each host."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper, HadoopFileSystem
from pyarrow import fs as arrow
from support.command import CORPUS, ORDER_TYPE, ORDERS, files_of

from spill import Gate, UsageError, operations

GATE = Gate(ORDER_TYPE, key=1)


@pytest.fixture
def hdfs(tmp_path):
    class Hdfs(HadoopFileSystem):
        before_put = staticmethod(lambda path: None)

        def __init__(self, host="default", port=8020, **options):
            (root := tmp_path / f"{host}-{port}").mkdir(exist_ok=True)
            ArrowFSWrapper.__init__(self, arrow.SubTreeFileSystem(str(root), arrow.LocalFileSystem()))

        def put_file(self, local, remote, **options):
            Hdfs.before_put(remote)
            return super().put_file(local, remote, **options)

        def _make_entry(self, info):
            entry = super()._make_entry(info)
            return entry | {"name": "/" + entry["name"].lstrip("/")}

    fsspec.register_implementation("hdfs", Hdfs, clobber=True)
    yield Hdfs
    fsspec.register_implementation("hdfs", HadoopFileSystem, clobber=True)


def test_each_url_goes_to_its_own_host(hdfs, tmp_path):
    shutil.copytree(ORDERS, tmp_path / "a.invalid-8020" / "jobs" / "1")
    operations.rescale("hdfs://a.invalid/jobs/1", "hdfs://b.invalid:9000/jobs/1/out", 2, gates=GATE)
    operations.rescale(ORDERS, tmp_path / "local", 2, gates=GATE)
    assert files_of(tmp_path / "b.invalid-9000" / "jobs" / "1" / "out") == files_of(tmp_path / "local")
    assert operations.verify("hdfs://b.invalid:9000/jobs/1/out").records == 2216


@pytest.mark.parametrize("host", ["a.invalid", "b.invalid"])
def test_a_repair_brings_the_other_state_within_a_host_and_across_two(host, hdfs, tmp_path):
    shutil.copytree(CORPUS / "rocksdb" / "job", tmp_path / "a.invalid-8020" / "job")
    operations.repair("hdfs://a.invalid/job", f"hdfs://{host}/out", self_contained=True)
    assert files_of(tmp_path / f"{host}-8020" / "out" / "shared") == files_of(CORPUS / "rocksdb" / "job" / "shared")


@pytest.mark.parametrize("workers", [nullcontext, lambda: ThreadPoolExecutor(1)])
@pytest.mark.parametrize("failing", ["rescale.json", "subtask-1/manifest.json"])
def test_a_failure_removes_what_the_run_wrote_and_nothing_else(failing, workers, hdfs, tmp_path):
    root = tmp_path / "a.invalid-8020"
    operations.rescale(ORDERS, "hdfs://a.invalid/spills/run", 2, gates=GATE)
    before, others = files_of(root), ["notes.txt", "subtask-0/notes.txt", "subtask-2/manifest.json"]

    def fail(path):
        if path.endswith(failing):
            for name in others:
                (file := root / "backup" / "spills" / "run" / name).parent.mkdir(parents=True, exist_ok=True)
                file.touch()
            raise PermissionError("quota exceeded")

    hdfs.before_put = fail
    with pytest.raises(PermissionError), workers() as executor:
        operations.rescale(ORDERS, "hdfs://a.invalid/backup/spills/run", 2, gates=GATE, executor=executor)
    assert sorted(map(str, files_of(root / "backup" / "spills" / "run"))) == others
    assert before.items() <= files_of(root).items()


@pytest.mark.parametrize("cut", [True, False])
def test_an_output_stays_after_a_failure_only_if_its_last_file_is_whole(cut, hdfs, tmp_path):
    operations.rescale(ORDERS, tmp_path / "local", 2, gates=GATE)
    out, whole = tmp_path / "a.invalid-8020" / "out", (tmp_path / "local" / "rescale.json").read_bytes()

    def fail(path):
        if path.endswith("rescale.json"):
            (out / "rescale.json").write_bytes(whole[:100] if cut else whole)
            raise PermissionError("quota exceeded")

    hdfs.before_put = fail
    with pytest.raises(PermissionError):
        operations.rescale(ORDERS, "hdfs://a.invalid/out", 2, gates=GATE)
    assert files_of(out) == ({} if cut else files_of(tmp_path / "local"))


@pytest.mark.parametrize(
    ("out", "options", "said"),
    [
        ("hdfs://a.invalid/run?2", {}, "another place"),
        ("hdfs://a.invalid/run", {"host": "b.invalid"}, "names one host"),
        ("hdfs://a.invalid:port/run", {}, "hdfs://a.invalid:port"),
        ("hdfs://A.invalid:8020//job/./shared/out", {}, "lies inside"),
    ],
)
def test_a_url_that_would_lead_elsewhere_is_refused(out, options, said, hdfs, tmp_path):
    source = shutil.copytree(ORDERS, tmp_path / "a.invalid-8020" / "job")
    with pytest.raises(UsageError, match=said):
        location = source if options else "hdfs://a.invalid/job"
        operations.rescale(location, out, 2, gates=GATE, storage_options=options)
    assert len(files_of(tmp_path)) == len(files_of(ORDERS))
