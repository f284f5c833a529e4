"""Answers from S3 that the live tests' server does not give. Nothing here opens a connection."""

import json
from unittest import mock

import pytest
from support.command import spill
from support.upload_states import bucket, committer, in_progress, legacy, sink_checkpoint

from spill import StoreError, UnsupportedError, operations
from spill.files import remote
from spill.flink import UploadState

STATE = UploadState("out/part-0", "id", ((1, "0" * 32), (2, "1" * 32)), 20)


@pytest.fixture
def s3(monkeypatch):
    """Each S3 method is an attribute."""
    methods = mock.Mock(spec=["list_parts", "head_object", "complete_multipart_upload"])
    client = mock.Mock(call_s3=lambda method, **arguments: getattr(methods, method)(**arguments))
    monkeypatch.setattr(remote, "_filesystem", lambda *_: client)
    monkeypatch.setattr(remote, "_PAUSES", (0,))
    return methods


def checkpoint_of(folder, *states):
    return sink_checkpoint(folder, *(bucket(in_progress(legacy(state))) for state in states))


def no_such_upload():
    error = FileNotFoundError("The specified upload does not exist")
    error.__cause__ = Exception()
    error.__cause__.response = {"Error": {"Code": "NoSuchUpload"}}
    return error


def page(number, etag, more=False):
    return {"Parts": [{"PartNumber": number, "ETag": f'"{etag}"', "Size": 10}], "IsTruncated": more}


def test_parts_are_listed_page_by_page(s3, tmp_path):
    pages = {0: page(*STATE.parts[0], more=True), 1: page(*STATE.parts[1])}
    s3.list_parts.side_effect = lambda **arguments: pages[arguments["PartNumberMarker"]]
    outcome = spill("uploads", checkpoint_of(tmp_path, STATE))
    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, "1 upload: 1 open")


def test_an_upload_that_lacks_a_part_is_not_completed(s3):
    s3.list_parts.return_value = page(*STATE.parts[0])
    with pytest.raises(StoreError, match="lacks part 2"):
        STATE.commit("lake")
    s3.complete_multipart_upload.assert_not_called()


@pytest.mark.parametrize(
    ("state", "encryption", "status", "reason"),
    [
        (STATE, "AES256", "gone", "another ETag"),
        (STATE, "aws:kms", "unknown", "its encryption hides"),
        (UploadState("out/part-0", "id", ((1, "opaque"),), 20), "AES256", "unknown", "no MD5s"),
    ],
)
def test_an_object_that_cannot_be_proven_is_never_called_committed(s3, tmp_path, state, encryption, status, reason):
    s3.list_parts.side_effect = no_such_upload()
    s3.head_object.return_value = {"ContentLength": 20, "ETag": f'"{"2" * 32}-2"', "ServerSideEncryption": encryption}
    assert [upload.status for upload in operations.uploads(checkpoint_of(tmp_path, state)).uploads] == [status]
    with pytest.raises(StoreError, match=reason):
        state.commit("s3a://lake/")


def test_a_dead_endpoint_is_not_tried_for_every_upload(s3, tmp_path):
    s3.list_parts.side_effect = ConnectionError("refused")
    outcome = spill("uploads", checkpoint_of(tmp_path, *[STATE] * 100))
    assert (outcome.status, outcome.out.splitlines()[-1]) == (1, "100 uploads: 100 unknown")
    assert s3.list_parts.call_count <= 2 * remote._REQUESTS_AT_ONCE


def test_an_upload_without_a_bucket_is_unknown(s3, tmp_path):
    checkpoint = sink_checkpoint(tmp_path, committer(legacy(STATE)), name="streaming_committer_raw_states")
    assert operations.uploads(checkpoint).problems == ["out/part-0: the checkpoint names no S3 bucket for it"]
    assert not s3.mock_calls


def test_without_the_extra_uploads_are_still_listed(monkeypatch, tmp_path):
    monkeypatch.setattr(remote, "_filesystem", mock.Mock(side_effect=UnsupportedError("s3:// needs the extra")))
    outcome = spill("uploads", "--json", checkpoint_of(tmp_path, STATE))
    (upload,) = json.loads(outcome.out)["uploads"]
    assert (outcome.status, upload["status"], upload["reason"]) == (1, "unknown", "s3:// needs the extra")
