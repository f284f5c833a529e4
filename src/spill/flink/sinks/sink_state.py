"""Where Flink's file sinks keep their unfinished files, in the items of their operator state.

A `blob` is an i32 length and that many bytes. `<x>` is an i32 version and a blob of x; `<x>*` is one version, an
i32 count and a blob for each x. `x?` is a bool, and x if it is set. (2+) marks what came with a version.

    item          blob of <bucket>, <collector>, <committable> or <requests>, by the state's name
    bucket        magic, <id>, utf path, i64 time, <in progress>?,
                  up to 2: i32 version of pending, [i64 checkpoint, [blob of pending]]
    collector     magic, <checkpoint>*; in version 1: magic, <committable>*
    checkpoint    i64 id, i32 subtasks (1+), <subtask>*
    subtask       i32 index (1+), <request>*, three i32 counts, or two (2+)
    request       <committable>, i32 retries, i32 state
    requests      magic, [i64 checkpoint, <compaction>*]
    compaction    magic, utf bucket id, <committable>*, <committable>*
    committable   magic, utf bucket id (2+), <pending>?, <in progress>? to clean up, (utf path)? (2+)
    in progress   magic, (utf path)? (2+), <the file system's own state>
    pending       magic, (utf path)? and i64 size (2+), <the file system's own state>

A bucket here is the sink's word for a folder. In its version 1, the file system's state stands bare in the place
of `in progress` and `pending`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from spill.errors import CorruptionError, UnsupportedError
from spill.flink.cursor import I32, I64, Cursor
from spill.flink.sinks.multipart import bucket_of
from spill.flink.sinks.upload_state import Form, UploadState, parse_upload

Role = Literal["in-progress", "pending"]


class _Serializer(NamedTuple):
    """Versions start at 1 where there is a magic number, and otherwise at 0."""

    newest_version: int
    magic_number: bytes = b""


# Each is named after its serializer in Flink.
_BUCKET_STATE = _Serializer(3, bytes.fromhex("1e764b79"))
_COMMITTABLE_COLLECTOR = _Serializer(2, bytes.fromhex("b91f252c"))
_CHECKPOINT = _Serializer(1)
_SUBTASK = _Serializer(2)
_REQUEST = _Serializer(0)
_REMAINING_REQUESTS = _Serializer(1, bytes.fromhex("a946be83"))
_COMPACTOR_REQUEST = _Serializer(1, bytes.fromhex("2fc61e19"))
_FILE_SINK_COMMITTABLE = _Serializer(2, bytes.fromhex("1e765c80"))
_IN_PROGRESS_FILE_RECOVERABLE = _Serializer(2, bytes.fromhex("b3a4073d"))
_PENDING_FILE_RECOVERABLE = _Serializer(2, bytes.fromhex("2c853c89"))
_S3_RECOVERABLE_VERSION = 1


class SinkFile(NamedTuple):
    role: Role
    form: Form
    bucket: str | None
    state: UploadState


class Other(NamedTuple):
    """State that is no S3 upload. `what` follows "it holds"."""

    what: str


class _Versioned(NamedTuple):
    version: int
    cursor: Cursor


_Found = Iterator[SinkFile | Other]
# All sinks share these states' names, so only a magic number tells whose an item is.
_OTHER_SINK = Other("state that is not a file sink's")


def files_in(name: str, item: Cursor) -> list[SinkFile | Other]:
    """`name` is one of `STATES`."""
    blob = _blob(item, "an item")
    content = _versioned(blob, "an item")
    _require_end(blob, "an item")
    _require_end(item, "an item")
    return list(STATES[name](content))


def _bucket(content: _Versioned) -> _Found:
    if not _is_from(content, _BUCKET_STATE):
        yield _OTHER_SINK
        return
    with _opened(content, "a bucket's state", _BUCKET_STATE) as (version, cursor):
        _versioned(cursor, "a bucket's id")
        folder = cursor.utf("a bucket's path")
        cursor.skip(I64.size, "a file's time of creation")
        read = _recoverable if version == 1 else _file
        if cursor.flag("the mark of an in-progress file"):
            yield read(_versioned(cursor, "an in-progress file"), "in-progress", folder)
        if version < 3:
            pending_version = cursor.number(I32, "the version of pending files")
            for _ in range(cursor.count(I64.size + I32.size, "checkpoints")):
                cursor.skip(I64.size, "a checkpoint id")
                for _ in range(cursor.count(I32.size, "pending files")):
                    yield read(_Versioned(pending_version, _blob(cursor, "a pending file")), "pending", folder)


def _collector(content: _Versioned) -> _Found:
    if not _is_from(content, _COMMITTABLE_COLLECTOR):
        yield _OTHER_SINK
        return
    with _opened(content, "a committer's state", _COMMITTABLE_COLLECTOR) as (version, cursor):
        yield from _each(cursor, "a committer's entries", _committable if version == 1 else _checkpoint)


def _checkpoint(content: _Versioned) -> _Found:
    with _opened(content, "a checkpoint's committables", _CHECKPOINT) as (version, cursor):
        subtask_count = I32.size if version >= 1 else 0
        cursor.skip(I64.size + subtask_count, "a checkpoint's header")
        yield from _each(cursor, "subtasks", _subtask)


def _subtask(content: _Versioned) -> _Found:
    with _opened(content, "a subtask's committables", _SUBTASK) as (version, cursor):
        if version >= 1:
            cursor.skip(I32.size, "a subtask's index")
        yield from _each(cursor, "commit requests", _request)
        counts = 3 if version < 2 else 2
        cursor.skip(counts * I32.size, "a subtask's counts")


def _request(content: _Versioned) -> _Found:
    with _opened(content, "a commit request", _REQUEST) as (_, cursor):
        yield from _committable(_versioned(cursor, "a committable"))
        cursor.skip(2 * I32.size, "a commit request's progress")


def _requests(content: _Versioned) -> _Found:
    with _opened(content, "a compactor's state", _REMAINING_REQUESTS) as (_, cursor):
        for _ in range(cursor.count(I64.size + 2 * I32.size, "checkpoints")):
            cursor.skip(I64.size, "a checkpoint id")
            yield from _each(cursor, "compactions", _compaction)


def _compaction(content: _Versioned) -> _Found:
    with _opened(content, "a compaction", _COMPACTOR_REQUEST) as (_, cursor):
        cursor.utf("a bucket's id")
        yield from _each(cursor, "files to compact", _committable)
        yield from _each(cursor, "files to pass on", _committable)


def _committable(content: _Versioned) -> _Found:
    if not _is_from(content, _FILE_SINK_COMMITTABLE):
        yield _OTHER_SINK
        return
    with _opened(content, "a committable", _FILE_SINK_COMMITTABLE) as (version, cursor):
        if version == 2:
            cursor.utf("a bucket's id")
        if cursor.flag("the mark of a pending file"):
            yield _file(_versioned(cursor, "a pending file"), "pending", None)
        # An earlier state of some upload, kept only so that its tail gets deleted. A restore needs nothing of it.
        if cursor.flag("the mark of a file to clean up"):
            _versioned(cursor, "a file to clean up")
        if version == 2 and cursor.flag("the mark of a compacted file"):
            cursor.utf("a compacted file's path")


def _file(content: _Versioned, role: Role, path: str | None) -> SinkFile | Other:
    serializer = _PENDING_FILE_RECOVERABLE if role == "pending" else _IN_PROGRESS_FILE_RECOVERABLE
    # Hive's sink shares the buckets, but renames files and has no uploads.
    if not _is_from(content, serializer):
        return Other("files of a writer that is not known here")
    with _opened(content, f"the {role} file", serializer) as (version, cursor):
        if version == 2:
            if cursor.flag("the mark of a path"):
                path = cursor.utf("a file's path")
            if role == "pending":
                cursor.skip(I64.size, "a file's size")
        return _recoverable(_versioned(cursor, "a file system's state"), role, path)


def _recoverable(content: _Versioned, role: Role, path: str | None) -> SinkFile | Other:
    bucket = bucket_of(path or "")
    try:
        if content.version != _S3_RECOVERABLE_VERSION:
            raise UnsupportedError(f"upload state of version {content.version}; this release reads version 1")
        form, state = parse_upload(content.cursor)
    except (CorruptionError, UnsupportedError):
        if bucket or path is None:
            raise
        scheme = re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", path)
        file_system = f"{scheme[0]}//" if scheme else "the default file system"
        return Other(f"files on {file_system}, not on S3")
    return SinkFile(role, form, bucket, state)


def _is_from(content: _Versioned, serializer: _Serializer) -> bool:
    cursor = content.cursor
    return cursor.data.startswith(serializer.magic_number, cursor.at, cursor.end)


@contextmanager
def _opened(content: _Versioned, what: str, serializer: _Serializer) -> Iterator[_Versioned]:
    """The block has to take every byte."""
    newest, magic = serializer
    oldest = 1 if magic else 0
    if not oldest <= content.version <= newest:
        raise UnsupportedError(f"{what} has version {content.version}; this release reads up to {newest}")
    if not _is_from(content, serializer):
        raise content.cursor.damage(f"{what} does not start with {magic.hex()}")
    content.cursor.skip(len(magic), what)
    yield content
    _require_end(content.cursor, what)


def _each(cursor: Cursor, what: str, read: Callable[[_Versioned], _Found]) -> _Found:
    version = cursor.number(I32, f"the version of {what}")
    for _ in range(cursor.count(I32.size, what)):
        yield from read(_Versioned(version, _blob(cursor, what)))


def _versioned(cursor: Cursor, what: str) -> _Versioned:
    return _Versioned(cursor.number(I32, f"the version of {what}"), _blob(cursor, what))


def _blob(cursor: Cursor, what: str) -> Cursor:
    start = cursor.blob(what)
    return Cursor(cursor.data, cursor.file, start, cursor.at)


def _require_end(cursor: Cursor, what: str) -> None:
    if cursor.at != cursor.end:
        raise cursor.damage(f"{cursor.end - cursor.at} trailing bytes follow {what}")


STATES: dict[str, Callable[[_Versioned], _Found]] = {
    "writer_raw_states": _bucket,
    "bucket-states": _bucket,  # StreamingFileSink, and SQL's filesystem connector
    "streaming_committer_raw_states": _collector,
    "remaining_compact_commit_raw_state": _committable,
    "remaining_requests_raw_state": _requests,
}
