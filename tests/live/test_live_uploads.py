"""Upload state against real Flink, and its commit against a real S3 server."""

import itertools
import json
import os
import random
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import pytest
from file_sinks import CASES, FileSinks, lines, open_uploads, words
from s3_server import s3_server
from support.command import spill, spill_process
from support.manual import ROOT, examples, run_examples
from support.upload_states import EXAMPLES, bucket, in_progress, legacy, sink_checkpoint

from spill import StoreError, operations
from spill.files.remote import RemoteFiles
from spill.flink import UploadState

pytestmark = pytest.mark.xdist_group("servers")

PART = random.Random(0).randbytes(5 << 20)
SHAPES = {"parts": ([PART, b"last"], b""), "tail": ([], b"tail"), "both": ([PART], b"tail"), "empty": ([], b"")}
NAMES = (f"made/zoë {number}+%20?" for number in itertools.count())


class Crash(BaseException):
    """Not an `Exception`, so that nothing retries it."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, mock.patch.dict(os.environ, server.environment):
        server.filesystem().mkdir("lake")
        yield server


@pytest.fixture(scope="module")
def files(server):
    return server.filesystem()


@pytest.fixture(scope="module")
def sinks(server, tmp_path_factory):
    return {version: FileSinks(version, tmp_path_factory.mktemp("sinks"), server) for version in ("2.3.0", "1.20.5")}


def call(files, method, state, **arguments):
    return files.call_s3(method, Bucket="lake", Key=state.key, UploadId=state.upload_id, **arguments)


def put(files, key, data):
    files.call_s3("put_object", Bucket="lake", Key=key, Body=data)


def content(files, state):
    return files.cat_file(f"lake/{state.key}")


def begin(files, parts, tail, key=None):
    key = key or next(NAMES)
    state = UploadState(key, files.call_s3("create_multipart_upload", Bucket="lake", Key=key)["UploadId"], (), 0)
    sent = [(n, call(files, "upload_part", state, PartNumber=n, Body=part)["ETag"]) for n, part in enumerate(parts, 1)]
    state = replace(state, parts=sent, size=sum(map(len, parts)))
    if tail:
        state = replace(state, tail_name=f"{key}_tmp_{state.upload_id[-16:]}", tail_length=len(tail))
        put(files, state.tail_name, tail)
    return state


def examined(state, folder, path="s3://lake/made", **options):
    found = operations.uploads(sink_checkpoint(folder, bucket(in_progress(legacy(state), path))), **options)
    assert bool(found.problems) == (found.uploads[0].status != "open")
    return found.uploads[0]


def test_flinks_serializers_agree_in_both_directions(sinks):
    states = list(EXAMPLES.values())
    writing = [f"write {form} {words(state)}" for form in ("legacy", "native") for state in states]
    written = [bytes.fromhex(line) for line in sinks["2.3.0"].serializers(writing)]
    assert list(map(UploadState.from_bytes, written)) == states * 2
    migrated = [UploadState.from_bytes(data).to_bytes() for data in written[: len(states)]]
    assert migrated == written[len(states) :]

    reading = [("native", migrated), ("legacy", migrated), ("native", written[: len(states)])]
    read = sinks["2.3.0"].serializers(f"read {form} {data.hex()}" for form, each in reading for data in each)
    assert read == [*map(words, states), *["refused"] * 2 * len(states)]


@pytest.mark.parametrize("case", CASES)
def test_a_real_sinks_uploads_are_listed_migrated_and_committed(case, sinks, files):
    version, form, *settings = CASES[case]
    checkpoint = sinks[version].capture(form, f"s3://lake/{case}", "s3://lake/checkpoints", *settings)
    before = files.find("lake", detail=True), open_uploads(files, "lake", case)
    outcome = spill_process("uploads", "--json", checkpoint)
    assert (outcome.status, outcome.err) == (0, "")
    assert (files.find("lake", detail=True), open_uploads(files, "lake", case)) == before

    listed = {upload["state"]["key"].split("/")[1]: upload for upload in json.loads(outcome.out)["uploads"]}
    states = {name: UploadState(**upload["state"]) for name, upload in listed.items()}
    assert {upload["form"] for upload in listed.values()} == {form}
    still_open = {states[name].key: states[name].upload_id for name in listed if listed[name]["status"] == "open"}
    assert still_open == before[1]
    assert listed.pop("compacting")["status"] in ("open", "committed")  # Flink was killed while at work on it
    assert {name: upload["status"] for name, upload in listed.items()} == {
        "large": "open",
        "small zoë": "open",
        "waiting": "open",
        "rolled": "committed",
        "older": "committed",
    }

    migrated = UploadState.from_bytes(states["large"].to_bytes())
    assert migrated.parts and migrated.tail_name
    assert [migrated.commit("lake"), migrated.commit("lake"), states["rolled"].commit("lake")] == [True, False, False]
    assert content(files, migrated) == lines(6000)

    call(files, "abort_multipart_upload", states["small zoë"])
    outcome = spill("uploads", checkpoint, "--operator", "small")
    assert (outcome.status, outcome.out.splitlines()[-1]) == (1, "1 upload: 1 gone")
    assert f"s3://lake/{states['small zoë'].key}: the upload was aborted" in outcome.err


def test_the_native_file_system_resumes_a_migrated_upload_but_drops_its_tail(sinks, files):
    """Why the manual says to commit an upload that has a tail. If Flink mends this, that advice can go."""
    state = begin(files, [PART], b"tail", "made/resumed")
    state = replace(state, parts=[(number, etag.strip('"')) for number, etag in state.parts])
    sinks["2.3.0"].resume("native", f"s3://lake/{state.key}", UploadState.from_bytes(legacy(state)).to_bytes())
    assert content(files, state) == PART + b"resumed\n"


@pytest.mark.parametrize(("shape", "failure"), [*((shape, Crash) for shape in SHAPES), ("both", ConnectionError)])
def test_commit_survives_losing_the_answer_to_any_request(shape, failure, files, monkeypatch):
    parts, tail = SHAPES[shape]
    real = RemoteFiles.attempt
    monkeypatch.setattr("spill.files.remote._PAUSES", (0, 0))
    for step in itertools.count():
        state, answers = begin(files, parts, tail), []

        def attempt(remote, url, request, step=step, answers=answers):
            def losing():
                answers.append(request())
                if len(answers) == step + 1:
                    raise failure
                return answers[-1]

            return real(remote, url, losing)

        with mock.patch.object(RemoteFiles, "attempt", attempt), suppress(Crash):
            state.commit("lake")
        was_open = bool(open_uploads(files, "lake", state.key))
        assert state.commit("lake") == was_open
        assert content(files, state) == b"".join(parts) + tail
        if len(answers) <= step:
            break
    assert step >= 3


@pytest.mark.parametrize(
    ("shape", "other"),
    [*((shape, "uploaded") for shape in SHAPES), ("both", "none"), ("both", "shorter"), ("tail", "put")],
)
def test_another_object_at_the_key_is_not_taken_for_the_commit(shape, other, files, tmp_path):
    parts, tail = SHAPES[shape]
    state = begin(files, parts, tail)
    call(files, "abort_multipart_upload", state)
    # The same size, and where it is uploaded also the same parts but for the last.
    pieces = [piece for piece in (*parts, tail) if piece] or [b"other"]
    pieces[-1] = pieces[-1].upper()
    if other == "uploaded":
        begin(files, pieces, b"", state.key).commit("lake")
    elif other != "none":
        put(files, state.key, b"".join(pieces) if other == "put" else b"x")
    with pytest.raises(StoreError, match="the upload was aborted"):
        state.commit("lake")
    assert examined(state, tmp_path).status == "gone"


def test_an_older_object_is_replaced_and_later_parts_are_left_out(files, tmp_path):
    state = begin(files, [PART], b"tail")
    put(files, state.key, PART + b"TAIL")
    for number in (2, 3):
        call(files, "upload_part", state, PartNumber=number, Body=b"after the checkpoint")
    assert examined(state, tmp_path / "before").status == "open"
    assert state.commit("s3://lake") is True
    assert content(files, state) == PART + b"tail"
    assert examined(state, tmp_path / "after").status == "committed"


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda files, state: files.call_s3("delete_object", Bucket="lake", Key=state.tail_name), "is missing"),
        (lambda files, state: put(files, state.tail_name, b"t"), "has 1 bytes, not 4"),
        (lambda files, state: call(files, "upload_part", state, PartNumber=1, Body=b"new"), "part 1 has been replaced"),
    ],
)
def test_an_upload_that_has_lost_something_stays_open(harm, reason, files, tmp_path):
    state = begin(files, [PART], b"tail")
    harm(files, state)
    with pytest.raises(StoreError, match=reason):
        state.commit("lake")
    assert examined(state, tmp_path).status == "damaged"
    assert not files.exists(f"lake/{state.key}")


def test_without_its_tail_a_closed_upload_cannot_be_proven(files, tmp_path):
    state = begin(files, [], b"tail")
    state.commit("lake")
    files.call_s3("delete_object", Bucket="lake", Key=state.tail_name)
    assert examined(state, tmp_path).status == "unknown"


def test_a_missing_bucket_or_a_denial_is_not_taken_for_an_abort(files, tmp_path, server):
    state = begin(files, [], b"tail")
    elsewhere = examined(state, tmp_path / "bucket", "s3://pond/made")
    assert (elsewhere.status, elsewhere.reason) == ("unknown", f"s3://pond/{state.key}: No such bucket")
    options = {"key": server.access_key, "secret": "not-the-secret", "endpoint_url": server.endpoint}
    denied = examined(state, tmp_path / "denied", storage_options=options)
    assert denied.status == "unknown"
    assert "denied" in denied.reason and "not-the-secret" not in denied.reason
    with pytest.raises(PermissionError):
        state.commit("lake", storage_options=options)


def test_the_manuals_example(files, tmp_path):
    state = begin(files, [], b"tail", "made/manual")
    checkpoint = sink_checkpoint(tmp_path / "job", bucket(in_progress(legacy(state), "s3://lake/made")))
    (code,) = examples(ROOT / "docs" / "uploads.md", "python", "live: uploads")
    run_examples(code.replace("s3://lake/checkpoints/5f3a/chk-7", str(checkpoint)), "python", tmp_path)
    assert content(files, state) == b"tail"
