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
from spill.flink.cursor import I32, Cursor
from spill.flink.sinks.multipart import bucket_of
from spill.flink.sinks.upload_state import Form, UploadState, parse_upload, read_flag

Role = Literal["in-progress", "pending"]

_BUCKET, _COLLECTOR, _COMMITTABLE = b"\x1e\x76\x4b\x79", b"\xb9\x1f\x25\x2c", b"\x1e\x76\x5c\x80"
_REQUESTS, _COMPACTION = b"\xa9\x46\xbe\x83", b"\x2f\xc6\x1e\x19"
_FILES = {"in-progress": b"\xb3\xa4\x07\x3d", "pending": b"\x2c\x85\x3c\x89"}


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
    _end(blob, "an item")
    _end(item, "an item")
    return list(STATES[name](content))


def _bucket(content: _Versioned) -> _Found:
    if not _starts(content, _BUCKET):
        yield _OTHER_SINK
        return
    with _opened(content, "a bucket's state", 3, _BUCKET) as (version, cursor):
        _versioned(cursor, "a bucket's id")
        folder = cursor.utf("a bucket's path")
        cursor.skip(8, "a file's time of creation")
        read = _recoverable if version == 1 else _file
        if read_flag(cursor, "the mark of an in-progress file"):
            yield read(_versioned(cursor, "an in-progress file"), "in-progress", folder)
        if version < 3:
            pending_version = cursor.number(I32, "the version of pending files")
            for _ in range(cursor.count(12, "checkpoints")):
                cursor.skip(8, "a checkpoint id")
                for _ in range(cursor.count(4, "pending files")):
                    yield read(_Versioned(pending_version, _blob(cursor, "a pending file")), "pending", folder)


def _collector(content: _Versioned) -> _Found:
    if not _starts(content, _COLLECTOR):
        yield _OTHER_SINK
        return
    with _opened(content, "a committer's state", 2, _COLLECTOR) as (version, cursor):
        yield from _each(cursor, "a committer's entries", _committable if version == 1 else _checkpoint)


def _checkpoint(content: _Versioned) -> _Found:
    with _opened(content, "a checkpoint's committables", 1) as (version, cursor):
        cursor.skip(12 if version else 8, "a checkpoint's header")
        yield from _each(cursor, "subtasks", _subtask)


def _subtask(content: _Versioned) -> _Found:
    with _opened(content, "a subtask's committables", 2) as (version, cursor):
        cursor.skip(4 if version else 0, "a subtask's index")
        yield from _each(cursor, "commit requests", _request)
        cursor.skip(12 if version < 2 else 8, "a subtask's counts")


def _request(content: _Versioned) -> _Found:
    with _opened(content, "a commit request", 0) as (_, cursor):
        yield from _committable(_versioned(cursor, "a committable"))
        cursor.skip(8, "a commit request's progress")


def _requests(content: _Versioned) -> _Found:
    with _opened(content, "a compactor's state", 1, _REQUESTS) as (_, cursor):
        for _ in range(cursor.count(16, "checkpoints")):
            cursor.skip(8, "a checkpoint id")
            yield from _each(cursor, "compactions", _compaction)


def _compaction(content: _Versioned) -> _Found:
    with _opened(content, "a compaction", 1, _COMPACTION) as (_, cursor):
        cursor.utf("a bucket's id")
        yield from _each(cursor, "files to compact", _committable)
        yield from _each(cursor, "files to pass on", _committable)


def _committable(content: _Versioned) -> _Found:
    if not _starts(content, _COMMITTABLE):
        yield _OTHER_SINK
        return
    with _opened(content, "a committable", 2, _COMMITTABLE) as (version, cursor):
        if version == 2:
            cursor.utf("a bucket's id")
        if read_flag(cursor, "the mark of a pending file"):
            yield _file(_versioned(cursor, "a pending file"), "pending", None)
        # An earlier state of some upload, kept only so that its tail gets deleted. A restore needs nothing of it.
        if read_flag(cursor, "the mark of a file to clean up"):
            _versioned(cursor, "a file to clean up")
        if version == 2 and read_flag(cursor, "the mark of a compacted file"):
            cursor.utf("a compacted file's path")


def _file(content: _Versioned, role: Role, path: str | None) -> SinkFile | Other:
    # Hive's sink shares the buckets, but renames files and has no uploads.
    if not _starts(content, _FILES[role]):
        return Other("files of a writer that is not known here")
    with _opened(content, f"the {role} file", 2, _FILES[role]) as (version, cursor):
        if version == 2:
            path = cursor.utf("a file's path") if read_flag(cursor, "the mark of a path") else path
            cursor.skip(8 if role == "pending" else 0, "a file's size")
        return _recoverable(_versioned(cursor, "a file system's state"), role, path)


def _recoverable(content: _Versioned, role: Role, path: str | None) -> SinkFile | Other:
    bucket = bucket_of(path or "")
    try:
        if content.version != 1:
            raise UnsupportedError(f"upload state of version {content.version}; this release reads version 1")
        form, state = parse_upload(content.cursor)
    except (CorruptionError, UnsupportedError):
        if bucket or path is None:
            raise
        scheme = re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", path)
        return Other(f"files on {scheme[0] + '//' if scheme else 'the default file system'}, not on S3")
    return SinkFile(role, form, bucket, state)


def _starts(content: _Versioned, magic: bytes) -> bool:
    cursor = content.cursor
    return cursor.data.startswith(magic, cursor.at, cursor.end)


@contextmanager
def _opened(content: _Versioned, what: str, newest: int, magic: bytes = b"") -> Iterator[_Versioned]:
    """The block has to take every byte. Versions start at 1 where there is a magic number, and otherwise at 0."""
    if not bool(magic) <= content.version <= newest:
        raise UnsupportedError(f"{what} has version {content.version}; this release reads up to {newest}")
    if not _starts(content, magic):
        raise content.cursor.damage(f"{what} does not start with {magic.hex()}")
    content.cursor.skip(len(magic), what)
    yield content
    _end(content.cursor, what)


def _each(cursor: Cursor, what: str, read: Callable[[_Versioned], _Found]) -> _Found:
    version = cursor.number(I32, f"the version of {what}")
    for _ in range(cursor.count(4, what)):
        yield from read(_Versioned(version, _blob(cursor, what)))


def _versioned(cursor: Cursor, what: str) -> _Versioned:
    return _Versioned(cursor.number(I32, f"the version of {what}"), _blob(cursor, what))


def _blob(cursor: Cursor, what: str) -> Cursor:
    return Cursor(cursor.data, cursor.file, cursor.blob(what), cursor.at)


def _end(cursor: Cursor, what: str) -> None:
    if cursor.at != cursor.end:
        raise cursor.damage(f"{cursor.end - cursor.at} trailing bytes follow {what}")


STATES: dict[str, Callable[[_Versioned], _Found]] = {
    "writer_raw_states": _bucket,
    "bucket-states": _bucket,  # StreamingFileSink, and SQL's filesystem connector
    "streaming_committer_raw_states": _collector,
    "remaining_compact_commit_raw_state": _committable,
    "remaining_requests_raw_state": _requests,
}
