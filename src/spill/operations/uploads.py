"""Lists the unfinished S3 uploads in a checkpoint, and asks S3 about each. It changes nothing."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from spill.errors import SpillError
from spill.files.locations import Location
from spill.files.remote import RemoteFiles
from spill.files.storage import Storage
from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import Operator, id_of_uid
from spill.flink.paths import PathMap
from spill.flink.sinks.multipart import Finding, Multipart, Status
from spill.flink.sinks.operator_state import read_items
from spill.flink.sinks.sink_state import STATES, Other, Role, SinkFile, files_in
from spill.flink.sinks.upload_state import Form, UploadState


@dataclass(frozen=True, slots=True)
class Upload:
    """A restore resumes an upload whose `role` is "in-progress", and commits one that is "pending".

    `bucket` comes from the path that the sink keeps beside the state. `reason` explains any `status` but "open"
    and "committed".
    """

    operator: str
    subtask: int
    role: Role
    form: Form
    bucket: str | None
    state: UploadState
    status: Status
    reason: str | None


@dataclass(frozen=True, slots=True)
class Uploads:
    """`problems` has a line for state that could not be read, and for each upload that a restore may fail on.

    `notes` has one for sink state that was passed over because it holds no S3 upload.
    """

    checkpoint: str
    uploads: list[Upload] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def uploads(
    checkpoint: Location,
    *,
    operator: str | None = None,
    offline: bool = False,
    path_map: PathMap | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Uploads:
    """The uploads of all file sinks, or of the one that `operator` names. With `offline`, S3 is not asked about them.

    `storage_options` go to s3fs, for the checkpoint and the uploads alike.
    """
    with Checkpoint(checkpoint, path_map, Storage(storage_options)) as opened:
        found = Uploads(opened.locator.folder)
        chosen = opened.operators if operator is None else _sink(opened, opened.operator(operator))
        for each in chosen:
            _collect(opened, each, found)
        if left := sum(_has_items(each) for each in opened.operators if each not in chosen):
            found.notes.append(f"operators with sink state that were not asked for: {left}")
    found.uploads.sort(key=lambda upload: (upload.bucket or "", upload.state.key, upload.operator, upload.subtask))
    if found.uploads and not offline:
        findings = _ask(found.uploads, storage_options)
        found.uploads[:] = (
            replace(upload, status=finding.status, reason=finding.reason)
            for upload, finding in zip(found.uploads, findings, strict=True)
        )
        found.problems.extend(_obstacles(found.uploads))
    return found


def _sink(checkpoint: Checkpoint, writer: Operator) -> list[Operator]:
    """A sink is several operators. Its uid names the writer, and Flink derives the others' from that."""
    uid = writer.uid
    derived = f"Sink Committer: {uid}", f"{uid}: FileSinkCompactorCoordinator", f"{uid}: FileSinkCompactorOperator"
    ids = {id_of_uid(text) for text in derived} if uid else set()
    return [writer, *(operator for operator in checkpoint.operators if operator.id in ids)]


def _has_items(operator: Operator) -> bool:
    return any(handle.states.get(name) for handle in operator.managed_state for name in STATES)


def _collect(checkpoint: Checkpoint, operator: Operator, found: Uploads) -> None:
    others = set()
    for subtask, thing in _contents(checkpoint, operator):
        if isinstance(thing, SinkFile):
            found.uploads.append(Upload(operator.label, subtask, *thing, "unknown", "S3 was not asked"))
        elif isinstance(thing, Other):
            others.add(thing.what)
        else:
            found.problems.append(f"{operator}, subtask {subtask}: its state could not be read: {_said(thing)}")
    found.notes.extend(f"{operator} holds {what}" for what in sorted(others))
    compacts = any(name.startswith("remaining_") for h in operator.managed_state for name in STATES.keys() & h.states)
    if compacts and operator.inputs:
        found.problems.append(f"{operator} has files to compact in flight; their uploads are not listed")


def _contents(checkpoint: Checkpoint, operator: Operator) -> Iterator[tuple[int, SinkFile | Other | Exception]]:
    for handle in operator.managed_state:
        for name in sorted(STATES.keys() & handle.states):
            try:
                for item in read_items(checkpoint, handle, name, partial(files_in, name)):
                    yield from ((handle.subtask, thing) for thing in (item if isinstance(item, list) else [item]))
            except (SpillError, OSError) as error:
                yield handle.subtask, error


def _ask(listed: list[Upload], storage_options: Mapping[str, Any] | None) -> list[Finding]:
    unreachable: set[str] = set()

    def ask(upload: Upload) -> Finding:
        if upload.bucket is None:
            return Finding("unknown", "the checkpoint names no S3 bucket for it")
        # Each request to a dead endpoint takes all its retries, and there may be thousands.
        if upload.bucket in unreachable:
            return Finding("unknown", "S3 did not answer for another upload in this bucket")
        try:
            return Multipart(remote, upload.bucket, upload.state).examine()
        except (SpillError, OSError) as error:
            if isinstance(error, ConnectionError):
                unreachable.add(upload.bucket)
            return Finding("unknown", _said(error))

    try:
        remote = RemoteFiles("s3", storage_options)
    except (SpillError, OSError) as error:
        return [Finding("unknown", _said(error))] * len(listed)
    with closing(remote):
        return list(remote.threads.map(ask, listed))


def _obstacles(listed: list[Upload]) -> Iterator[str]:
    for upload in listed:
        where = f"s3://{upload.bucket}/{upload.state.key}" if upload.bucket else upload.state.key
        if upload.reason:
            yield f"{where}: {upload.reason}"
        elif upload.status == "committed" and upload.role == "in-progress":
            yield f"{where}: the upload is committed, so a restored job cannot go on writing to it"


def _said(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
