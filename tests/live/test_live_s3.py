import json
import os
import secrets
from itertools import product
from unittest import mock

import pytest
from relay import relay_to
from s3_server import s3_server
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CORPUS, ORDER_TYPE, ORDERS, files_of, spill, spill_process
from support.manual import ROOT, examples, run_examples

from spill import Gate, SequentialChannelStateReader, operations, read_records

pytestmark = pytest.mark.xdist_group("servers")

STATE_FILE = "e31b4eab-3a23-44ee-88b8-2cfa305652ad"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def relay(server):
    """The product reaches the server only through this."""
    with relay_to(server.port) as relay:
        endpoints = dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], relay.endpoint)
        with mock.patch.dict(os.environ, server.environment | endpoints):
            yield relay


class Bucket:
    def __init__(self, server, name=None):
        self.s3, self.name = server.filesystem(), name or f"b{secrets.token_hex(4)}"
        self.s3.mkdir(self.name)

    def upload(self, directory, prefix="job"):
        self.s3.pipe({f"{self.name}/{prefix}/{path}": data for path, data in files_of(directory).items()})
        return f"s3://{self.name}/{prefix}"

    def files(self, prefix):
        root = f"{self.name}/{prefix}/"
        return {path.removeprefix(root): self.s3.cat_file(path) for path in self.s3.find(root)}


@pytest.fixture
def bucket(server):
    return Bucket(server)


def local(tmp_path, source=ORDERS, *arguments):
    assert spill("rescale", source, *(arguments or AS_ORDERS), "-p", 5, "-o", tmp_path / "local").status == 0
    return {str(path): data for path, data in files_of(tmp_path / "local").items()}


def gets(relay):
    return [path for method, path in relay.requests if method == "GET" and "?" not in path]


@pytest.mark.parametrize(
    ("case", "scheme", "tail"),
    [("orders", "s3", ""), ("file-merging", "s3a", "/chk-3/"), ("two-inputs", "s3p", "/chk-2/_metadata")],
)
def test_a_checkpoint_in_s3_gives_the_same_spills_as_the_local_copy(case, scheme, tail, bucket, relay, tmp_path):
    url = bucket.upload(CORPUS / case / "job").replace("s3", scheme, 1) + tail
    job = ("--job", CORPUS / case / "job.toml")
    done = spill("rescale", url, *job, "-p", 5, "-o", tmp_path / "out")
    assert done.status == 0, done.err
    local(tmp_path, CORPUS / case / "job", *job)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "local")
    assert len(gets(relay)) == 2  # _metadata, and the channel state


def test_no_file_of_keyed_state_is_touched(bucket, relay):
    url = bucket.upload(CORPUS / "rocksdb" / "job")
    found = json.loads(spill("inspect", url, "--json").out)
    assert found["operators"] == json.loads(spill("inspect", CORPUS / "rocksdb" / "job", "--json").out)["operators"]
    touched = {path.rpartition("/")[2] for _, path in relay.requests if "?" not in path}
    assert touched == {"job", "_metadata", "5477e345-3290-4fb8-a1a7-a1d6ae41b4f3"}


def test_large_channel_state_is_fetched_in_few_requests(bucket, relay, tmp_path):
    gate = Gate("tuple<long,bytes>", key=0)
    held = {
        (subtask, 0, sender): b"".join(
            gate.encode((n, bytes(2000))) for n in range(6000) if gate.owner((n, b""), 2) == subtask
        )
        for subtask in range(2)
        for sender in range(2)
    }
    source = write_checkpoint(tmp_path / "job", [Operator("a", 2), Operator("b", 2, input=held)], interleave=True)
    assert operations.verify(bucket.upload(source.parent), gates=gate) == operations.verify(source, gates=gate)
    chunks = sum(map(len, held.values())) // (32 * 1024)
    assert len(gets(relay)) < chunks * 0.75
    relay.requests.clear()
    source = write_checkpoint(tmp_path / "plain", [Operator("a", 2), Operator("b", 2, input=held)])
    assert operations.verify(bucket.upload(source.parent, "plain"), gates=gate).records == 12_000
    assert len(gets(relay)) < 20


def test_many_small_channels_among_large_ones_are_fetched_in_few_requests(bucket, relay, tmp_path):
    record = Gate("bytes").encode(bytes(100))
    sender, receiver = Operator("a", 60), Operator("b", 60)
    for subtask, channel in product(range(60), repeat=2):
        data = record * (1000 if subtask == channel else 30)
        receiver.input[subtask, 0, channel], sender.output[channel, 0, subtask] = data[:500], data[500:]
    source = write_checkpoint(tmp_path / "job", [sender, receiver], storage="by_subtask")
    assert operations.verify(bucket.upload(source.parent)) == operations.verify(source)
    assert len(gets(relay)) < 3600 / 5


@pytest.mark.parametrize("workers", [1, 2])
def test_spills_go_to_s3_with_their_mark_last_and_are_read_from_there(workers, bucket, relay, tmp_path):
    out = f"s3a://{bucket.name}/out"
    done = spill_process("rescale", bucket.upload(ORDERS), *AS_ORDERS, "-p", 5, "-o", out, "--workers", workers)
    assert done.status == 0, done.err
    assert bucket.files("out") == local(tmp_path)
    assert [path for method, path in relay.requests if method == "PUT"][-1] == f"/{bucket.name}/out/rescale.json"
    assert spill("cat", f"{out}/subtask-3").lines == spill("cat", tmp_path / "local" / "subtask-3").lines
    assert spill("verify", out) == spill("verify", tmp_path / "local")
    assert spill("inspect", out) == spill("inspect", tmp_path / "local")
    for source, name in ((out, "a"), (tmp_path / "local", "b")):
        assert spill("rescale", source, "-p", 2, "-o", tmp_path / name).status == 0
    assert files_of(tmp_path / "a") == files_of(tmp_path / "b")
    assert "is not empty" in spill("rescale", ORDERS, *AS_ORDERS, "-p", 2, "-o", out).err

    bucket.s3.pipe_file(f"{bucket.name}/out/subtask-1/spill-segment-0.bin", bytes(100))
    assert f"s3://{bucket.name}/out/subtask-1/spill-segment-0.bin, byte 100" in spill("verify", out).out


def test_one_subtask_restores_with_its_own_storage_options(bucket, server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    options = {"key": server.access_key, "secret": server.secret_key}
    gate = Gate(ORDER_TYPE, key=1)
    reader = SequentialChannelStateReader(bucket.upload(ORDERS), 2, parallelism=5, gates=gate, storage_options=options)
    with reader.read_input_data(tmp_path / "out") as state:
        assert len(list(read_records(state))) == 282
        assert server.secret_key.encode() not in (state.directory / "manifest.json").read_bytes()


def test_a_repair_in_s3_has_the_store_copy_the_other_state(bucket, relay, tmp_path):
    url, out = bucket.upload(CORPUS / "rocksdb" / "job"), f"s3a://{bucket.name}/repaired"
    done = spill("repair", url, "--drop", "timestamp=1700000000624", "--self-contained", "-o", out)
    assert f"flink run -s {out} " in done.out, done.err
    assert not [path for path in gets(relay) if "/shared/" in path]
    assert [path for method, path in relay.requests if method == "PUT"][-1].endswith("/repaired/_metadata")
    repaired, original = bucket.files("repaired"), bucket.files("job")
    assert {n: data for n, data in original.items() if n.startswith("shared/")}.items() < repaired.items()
    assert repaired["_metadata"].count(f"{out}/shared/".encode()) == 16
    dropped = repaired["dropped.jsonl"].count(b"\n")
    assert dropped and len(spill("cat", out).lines) == 2425 - dropped


def test_state_under_another_prefix_is_found_through_a_path_map(bucket, tmp_path):
    gate = Gate("long")
    operators = [Operator("a"), Operator("b", input={(0, 0, 0): gate.encode(7)})]
    source = write_checkpoint(tmp_path / "job", operators, storage="absolute", origin="s3a://elsewhere/ab12/job")
    url = bucket.upload(source.parent, "ab12/job")
    (source / "channel-state").unlink()
    assert "--path-map s3a://elsewhere/ab12/job=NEW" in spill("cat", source).err
    assert (
        spill("cat", source, "--type", "long", "--path-map", f"s3a://elsewhere/ab12/job={url}").lines[0]["value"] == 7
    )


def test_a_connection_that_breaks_halfway_is_tried_again(bucket, relay, tmp_path):
    breaks = iter([30_000, 10])
    relay.cut = lambda method, path: next(breaks, None) if method == "GET" and STATE_FILE in path else None
    assert spill("cat", bucket.upload(ORDERS)).lines == spill("cat", ORDERS).lines
    assert sum(STATE_FILE in path for path in gets(relay)) == 3


def test_a_connection_that_keeps_breaking_is_an_error_and_never_damage_to_salvage(bucket, relay, tmp_path):
    relay.cut = lambda method, path: 30_000 if method == "GET" and STATE_FILE in path else None
    done = spill("repair", bucket.upload(ORDERS), "--salvage", "-o", tmp_path / "out")
    assert (done.status, os.listdir(tmp_path)) == (1, [])
    assert f"{STATE_FILE}: The request failed 4 times" in done.err


def test_a_failed_upload_leaves_no_objects(bucket, relay):
    relay.cut = lambda method, path: 0 if method == "PUT" and "subtask-3" in path else None
    done = spill("rescale", ORDERS, *AS_ORDERS, "-p", 5, "-o", f"s3://{bucket.name}/out")
    assert (done.status, bucket.files("out")) == (1, {})
    assert "subtask-3" in done.err


@pytest.mark.parametrize("failures", [1, 100])
def test_a_large_copy_that_fails_leaves_no_open_upload(failures, bucket, relay, monkeypatch):
    monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", 0)
    url, out = bucket.upload(CORPUS / "rocksdb" / "job"), f"s3://{bucket.name}/repaired"
    name = min(bucket.files("job/shared"))

    def attempts():
        return sum(method == "POST" and f"{name}?uploads" in path for method, path in relay.requests)

    relay.cut = lambda method, path: 0 if name in path and "partNumber" in path and attempts() <= failures else None
    done = spill("repair", url, "--self-contained", "-o", out)
    assert (done.status, bool(bucket.files("repaired"))) == ((0, True) if failures == 1 else (1, False)), done.err
    assert attempts() > 1
    listed = bucket.s3.call_s3("list_multipart_uploads", Bucket=bucket.name, Prefix=f"repaired/shared/{name}")
    assert listed.get("Uploads", []) == []


def test_verify_looks_for_the_other_state_in_s3(bucket):
    url = bucket.upload(CORPUS / "rocksdb" / "job")
    assert spill("verify", url).out.startswith("Sound")
    bucket.s3.rm_file(f"{url}/shared/{(name := min(bucket.files('job/shared')))}")
    done = spill("verify", url)
    assert done.status == 1 and f"{name}: This file of keyed or operator state is missing" in done.out


@pytest.mark.parametrize(
    ("changes", "path", "said"),
    [
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "{}/job", "no usable credentials"),
        ({"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "{}/job", "Access is denied"),
        ({"AWS_PROFILE": "nobody"}, "{}/job", "no usable credentials"),
        ({}, "{}/other", "No such object"),
        ({}, "no-such-bucket/job", "No such bucket"),
        ({}, "no bucket!/job", "s3://no bucket!"),
    ],
)
def test_each_failure_has_a_clear_message_without_secrets(changes, path, said, bucket, server, monkeypatch):
    bucket.upload(ORDERS)
    for name, value in changes.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    done = spill("inspect", f"s3://{path.format(bucket.name)}")
    assert done.status and said in done.err and done.err.count("\n") == 1
    assert not any(secret in done.err for secret in (server.secret_key, "a-wrong-secret"))


def test_an_absent_state_file_is_named(bucket):
    url = bucket.upload(ORDERS)
    bucket.s3.rm_file(f"{url}/chk-2/{STATE_FILE}")
    done = spill("cat", url)
    assert (done.status, done.err) == (
        1,
        f"spill: {url}/chk-2/{STATE_FILE}: The checkpoint names this file, but it is missing\n",
    )


def test_the_manuals_example(server, tmp_path):
    bucket = Bucket(server, "checkpoints")
    bucket.upload(ORDERS, "orders")
    (example,) = examples(ROOT / "docs" / "scaling.md", "sh", "live: s3")
    assert run_examples(example, "sh", tmp_path).endswith("Sound: 10 channels, 2,216 records, 84.9 kB\n")
