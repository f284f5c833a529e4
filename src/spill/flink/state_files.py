"""Looks for the files of a checkpoint's keyed and operator state. Their content is never read."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from spill.errors import CorruptionError, SpillError
from spill.files.locations import is_url, normalise
from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import StreamHandle, StreamKind
from spill.flink.paths import can_name_a_file


class StateFile(NamedTuple):
    """A `copy` lies in the job folder but not at the path where Flink will look. `outside` is the reverse."""

    path: str
    status: Literal["present", "copy", "outside", "missing", "unchecked", "damaged"]
    cause: SpillError | OSError | None = None


def require_whole(checkpoint: Checkpoint, stream: StreamHandle, file: str) -> str:
    size, needed = checkpoint.storage.of(file).size(file), stream.start + stream.size
    if size < needed:
        raise CorruptionError(
            file, size, f"this file of keyed or operator state ends here, but should have {needed} bytes"
        )
    return file


def path_at_restore(checkpoint: Checkpoint, stream: StreamHandle) -> str | None:
    """Where this machine sees the absolute path that Flink will use, or None if that is in another store."""
    written = normalise(stream.path)
    if mapped := checkpoint.locator.mapped(written):
        return mapped
    return written if _store_of(written) in ("", _store_of(checkpoint.path)) else None


def is_file(checkpoint: Checkpoint, path: str) -> bool:
    return can_name_a_file(path) and checkpoint.storage.exists(path)


def check_state_files(checkpoint: Checkpoint, others: Sequence[StreamHandle] = ()) -> list[StateFile]:
    """One for each file, however many handles name it. `others` are looked for too."""
    # Of the segments of one file, the last says how long it has to be.
    by_end = sorted([*checkpoint.metadata.state_files, *others], key=lambda stream: stream.start + stream.size)
    streams = {(stream.kind == StreamKind.RELATIVE, stream.path): stream for stream in by_end}.values()
    look_for = partial(_look_for, checkpoint)
    if is_url(checkpoint.path):
        found = checkpoint.storage.remote(checkpoint.path).threads.map(look_for, streams)
    else:
        found = map(look_for, streams)
    return sorted(found, key=lambda file: file.path)


def _look_for(checkpoint: Checkpoint, stream: StreamHandle) -> StateFile:
    relative = stream.kind == StreamKind.RELATIVE
    path = f"{checkpoint.locator.folder}/{stream.path}" if relative else stream.path
    place = path if relative else path_at_restore(checkpoint, stream)
    try:
        in_place = place is not None and is_file(checkpoint, place)
        file = place if place and in_place else checkpoint.file_of(stream)
        size, needed = checkpoint.storage.of(file).size(file), stream.start + stream.size
    except FileNotFoundError:
        if place is None:
            return StateFile(path, "unchecked", SpillError("it is in another store; say where with `path_map=`"))
        return StateFile(path, "missing")
    except (SpillError, OSError) as error:
        return StateFile(path, "unchecked", error)
    if size < needed or (size > needed and stream.kind != StreamKind.SEGMENT):
        cause = f"this file of keyed or operator state has {size} bytes, but should have {needed}"
        return StateFile(path, "damaged", CorruptionError(file, min(size, needed), cause))
    if relative:
        return StateFile(path, "present")
    if not in_place:
        return StateFile(path, "copy")
    return StateFile(path, "present" if _is_in_job_folder(checkpoint, stream) else "outside")


def _is_in_job_folder(checkpoint: Checkpoint, stream: StreamHandle) -> bool:
    try:
        checkpoint.file_of(stream)
    except (SpillError, OSError):
        return False
    return True


def _store_of(path: str) -> str:
    """A URL up to its host or bucket, a scheme that has no host, or nothing for a local path."""
    if is_url(path):
        scheme, _, rest = path.partition("://")
        return f"{scheme}://{rest.partition('/')[0]}"
    return path.partition("/")[0]
