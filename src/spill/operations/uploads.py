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
    """One unfinished S3 upload of a file sink.

    Attributes:
        operator: The uid of the operator that holds it, or its id if the uid is not known.
        subtask: The subtask that holds it.
        role: "in-progress" for an upload that a restore resumes, and "pending" for one that it commits.
        form: Which of Flink's S3 file systems wrote the state.
        bucket: The bucket, from the path that the sink keeps beside the state. It is None if that names none.
        state: The object's key, the upload's id and its parts.
        status: What S3 says of it, or "unknown" if S3 was not asked or did not answer.
        reason: Why it has that status. It is None for "open" and "committed".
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
    """What `uploads` found.

    Attributes:
        checkpoint: The directory that was read.
        uploads: Each upload, sorted by bucket and key.
        problems: A line for state that could not be read, and for each upload that a restore may fail on.
        notes: A line for sink state that was passed over, as when it holds no S3 upload.
    """

    checkpoint: str
    uploads: list[Upload] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        """All of it as one line of JSON, as `spill uploads --json` prints it."""
        return json.dumps(asdict(self))


def uploads(
    checkpoint: Location,
    *,
    operator: str | None = None,
    offline: bool = False,
    path_map: PathMap | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Uploads:
    """List the unfinished S3 uploads of a checkpoint's file sinks, and ask S3 about each. It changes nothing.

    Args:
        checkpoint: A `chk-N` directory, its `_metadata`, a job directory, or a URL of one.
        operator: Only this sink, named by its uid, its name, or its id or the start of that.
        offline: Whether to list the uploads without asking S3.
        path_map: For files that have moved: by the start of a path in the checkpoint, where that is now.
        storage_options: Options for s3fs, such as credentials, for the checkpoint and the uploads alike.

    Returns:
        The uploads, and what a restore may fail on.
    """
    names = [operator] if operator else []
    with Checkpoint(checkpoint, path_map, Storage(storage_options), names) as opened:
        found = Uploads(opened.locator.folder)
        chosen = opened.operators if operator is None else _sink_operators(opened, opened.operator(operator))
        for each in chosen:
            _collect(opened, each, found)
        if passed_over := sum(_has_sink_state(each) for each in opened.operators if each not in chosen):
            found.notes.append(f"operators with sink state that were not asked for: {passed_over}")
    found.uploads.sort(key=lambda upload: (upload.bucket or "", upload.state.key, upload.operator, upload.subtask))
    if found.uploads and not offline:
        findings = _ask_s3(found.uploads, storage_options)
        found.uploads[:] = (
            replace(upload, status=finding.status, reason=finding.reason)
            for upload, finding in zip(found.uploads, findings, strict=True)
        )
        found.problems.extend(_obstacles(found.uploads))
    return found


def _sink_operators(checkpoint: Checkpoint, writer: Operator) -> list[Operator]:
    """A sink is several operators. Its uid names the writer, and Flink derives the others' from that."""
    uid = writer.uid
    derived = f"Sink Committer: {uid}", f"{uid}: FileSinkCompactorCoordinator", f"{uid}: FileSinkCompactorOperator"
    ids = {id_of_uid(text) for text in derived} if uid else set()
    return [writer, *(operator for operator in checkpoint.operators if operator.id in ids)]


def _has_sink_state(operator: Operator) -> bool:
    return any(handle.states.get(name) for handle in operator.managed_state for name in STATES)


def _collect(checkpoint: Checkpoint, operator: Operator, found: Uploads) -> None:
    others = set()
    for subtask, item in _sink_items(checkpoint, operator):
        if isinstance(item, SinkFile):
            found.uploads.append(Upload(operator.label, subtask, *item, "unknown", "S3 was not asked"))
        elif isinstance(item, Other):
            others.add(item.what)
        else:
            found.problems.append(f"{operator}, subtask {subtask}: its state could not be read: {_message_of(item)}")
    found.notes.extend(f"{operator} holds {what}" for what in sorted(others))
    state_names = {name for handle in operator.managed_state for name in handle.states if name in STATES}
    is_compactor = any(name.startswith("remaining_") for name in state_names)
    if is_compactor and operator.inputs:
        found.problems.append(f"{operator} has files to compact in flight; their uploads are not listed")


def _sink_items(checkpoint: Checkpoint, operator: Operator) -> Iterator[tuple[int, SinkFile | Other | Exception]]:
    for handle in operator.managed_state:
        for name in sorted(STATES.keys() & handle.states):
            try:
                for item in read_items(checkpoint, handle, name, partial(files_in, name)):
                    for entry in item if isinstance(item, list) else [item]:
                        yield handle.subtask, entry
            except (SpillError, OSError) as error:
                yield handle.subtask, error


def _ask_s3(listed: list[Upload], storage_options: Mapping[str, Any] | None) -> list[Finding]:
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
            return Finding("unknown", _message_of(error))

    try:
        remote = RemoteFiles("s3", storage_options)
    except (SpillError, OSError) as error:
        return [Finding("unknown", _message_of(error))] * len(listed)
    with closing(remote):
        return list(remote.threads.map(ask, listed))


def _obstacles(listed: list[Upload]) -> Iterator[str]:
    for upload in listed:
        where = f"s3://{upload.bucket}/{upload.state.key}" if upload.bucket else upload.state.key
        if upload.reason:
            yield f"{where}: {upload.reason}"
        elif upload.status == "committed" and upload.role == "in-progress":
            yield f"{where}: the upload is committed, so a restored job cannot go on writing to it"


def _message_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
