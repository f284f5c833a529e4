"""What S3 knows of an upload, and the steps that finish it.

S3 forgets an upload once it is completed or aborted, and answers alike for both. An object at its key proves
nothing, not even with the right size. The proof is the object's ETag: the MD5 of its parts' MD5s, and their count.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spill.errors import StoreError
from spill.files.remote import RemoteFiles
from spill.files.remote_errors import s3_response

Status = Literal["open", "committed", "gone", "damaged", "unknown"]

_MOST_AT_ONCE = 8 << 20
_MD5 = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class S3Recoverable:
    """What a checkpoint says of an upload. `UploadState` describes the fields."""

    key: str
    upload_id: str
    parts: tuple[tuple[int, str], ...]
    size: int
    tail_name: str | None = None
    tail_length: int | None = None


class Finding(NamedTuple):
    status: Status
    reason: str | None = None


class _UploadClosedError(StoreError):
    """The upload was completed or aborted."""


def bucket_of(url: str) -> str | None:
    found = re.match(r"s3[apn]?://(?:[^/]*@)?([\w.-]+)(?:/|\Z)", url, re.IGNORECASE | re.ASCII)
    return found[1] if found else None


class Multipart:
    """One upload in one bucket."""

    def __init__(self, remote: RemoteFiles, bucket: str, state: S3Recoverable) -> None:
        self._remote = remote
        self._bucket = bucket
        self._state = state
        self._url = f"s3://{bucket}/{state.key}"

    def examine(self) -> Finding:
        """Only reads."""
        try:
            defect = self._defect()
        except _UploadClosedError:
            return self._examine_closed()
        return Finding("damaged", defect) if defect else Finding("open")

    def commit(self) -> bool:
        try:
            if defect := self._defect():
                raise StoreError(f"{self._url} cannot be committed: {defect}")
            parts = [{"PartNumber": number, "ETag": etag} for number, etag in self._all_parts()]
            self._on_upload("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except _UploadClosedError:  # at any step: an answer may have been lost, or another caller was quicker
            finding = self._examine_closed()
        else:
            return True
        if finding.status != "committed":
            raise StoreError(f"{self._url} cannot be committed: {finding.reason}")
        return False

    def _all_parts(self) -> list[tuple[int, str]]:
        """Sends the last part. Its number is fixed, so a repeat replaces it.

        The tail's object stays: the checkpoint still names it, and a repeat needs it for its proof.
        """
        state = self._state
        parts = sorted(state.parts)
        number = parts[-1][0] + 1 if parts else 1
        if state.tail_name is not None:
            source = {"Bucket": self._bucket, "Key": state.tail_name}
            copied = self._on_upload("upload_part_copy", PartNumber=number, CopySource=source)
            return [*parts, (number, copied["CopyPartResult"]["ETag"])]
        if parts:
            return parts
        # S3 completes no upload without a part.
        empty = self._on_upload("upload_part", PartNumber=number, Body=b"")
        return [(number, empty["ETag"])]

    def _defect(self) -> str | None:
        """What an open upload lacks. Parts that the job sent after the checkpoint do no harm."""
        state, stored = self._state, self._stored_parts()
        for number, etag in state.parts:
            if number not in stored:
                return f"the upload is open, but lacks part {number}"
            if _unquoted(stored[number]["ETag"]) != _unquoted(etag):
                return f"the upload is open, but part {number} has been replaced since the checkpoint"
        size = sum(stored[number]["Size"] for number, _ in state.parts)
        if size != state.size:
            return f"the upload is open, but its parts have {size} bytes, not {state.size}"
        defect = self._tail_defect()
        return f"the upload is open, but {defect}" if defect else None

    def _tail_defect(self) -> str | None:
        name, length = self._state.tail_name, self._state.tail_length
        if name is None:
            return None
        if (tail := self._head(name)) is None:
            return f"its tail {name} is missing"
        if tail["ContentLength"] != length:
            return f"its tail {name} has {tail['ContentLength']} bytes, not {length}"
        return None

    def _stored_parts(self) -> dict[int, dict[str, Any]]:
        stored: dict[int, dict[str, Any]] = {}
        after = 0
        while True:
            page = self._on_upload("list_parts", PartNumberMarker=after)
            stored.update((part["PartNumber"], part) for part in page.get("Parts", ()))
            if not page.get("IsTruncated") or max(stored, default=0) <= after:
                return stored
            after = max(stored)

    def _examine_closed(self) -> Finding:
        """Whether it was completed or aborted."""
        state = self._state
        if (found := self._head(state.key)) is None:
            return Finding("gone", "the upload was aborted, as by a lifecycle rule, or its object has been deleted")
        size, etag = state.size + (state.tail_length or 0), _unquoted(found["ETag"])
        other = "the upload was aborted, or finished with later data: the object at its key has"
        if found["ContentLength"] != size:
            return Finding("gone", f"{other} {found['ContentLength']} bytes, not {size}")

        unproven = "the upload is closed and an object of the right size is at its key, but"
        if defect := self._tail_defect():
            return Finding("unknown", f"{unproven} they cannot be compared: {defect}")
        digests = [_unquoted(etag) for _, etag in sorted(state.parts)]
        if not all(map(_MD5.fullmatch, digests)):
            return Finding("unknown", f"{unproven} this store's ETags are no MD5s, so it may be another")
        if state.tail_name is not None or not digests:
            digests.append(self._tail_digest())
        if etag == f"{_md5(map(bytes.fromhex, digests))}-{len(digests)}":
            return Finding("committed")
        # Under S3's own AES256 an ETag is still an MD5. Under a key from elsewhere it is not.
        if found.get("ServerSideEncryption", "AES256") != "AES256" or "SSECustomerAlgorithm" in found:
            return Finding("unknown", f"{unproven} its encryption hides whether it has the same bytes")
        return Finding("gone", f"{other} the same size, but another ETag")

    def _tail_digest(self) -> str:
        """From its bytes, since the tail's own ETag depends on how it was put."""
        url, length = f"s3://{self._bucket}/{self._state.tail_name}", self._state.tail_length or 0
        return _md5(self._remote.read(url, at, _MOST_AT_ONCE) for at in range(0, length, _MOST_AT_ONCE))

    def _head(self, key: str) -> dict[str, Any] | None:
        try:
            return self._call("head_object", key)
        except FileNotFoundError:
            return None

    def _on_upload(self, method: str, **arguments: Any) -> dict[str, Any]:
        return self._call(method, self._state.key, UploadId=self._state.upload_id, **arguments)

    def _call(self, method: str, key: str, **arguments: Any) -> dict[str, Any]:
        def call() -> dict[str, Any]:
            try:
                answer: dict[str, Any] = self._remote.filesystem.call_s3(
                    method, Bucket=self._bucket, Key=key, **arguments
                )
            except OSError as error:
                # s3fs raises the same for a missing bucket, which rather hints at a wrong endpoint.
                if s3_response(error).get("Error", {}).get("Code") == "NoSuchUpload":
                    raise _UploadClosedError from None
                raise
            return answer

        return self._remote.attempt(f"s3://{self._bucket}/{key}", call)


def _unquoted(etag: str) -> str:
    """The Hadoop-based file system stores an ETag without its quotes, and the native one with them."""
    return etag.strip('"').lower()


def _md5(pieces: Iterable[bytes]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
