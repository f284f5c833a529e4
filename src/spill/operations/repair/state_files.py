"""The files of all other state: which come along into the new checkpoint, and which must stay where they are."""

import errno
import logging
import posixpath
import re
from dataclasses import dataclass, field

from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import StreamHandle, StreamKind
from spill.flink.state_files import is_file, path_at_restore, require_whole

log = logging.getLogger("spill")
_KEPT_TAIL = re.compile(r".*/((?:shared|taskowned)/.+)", re.DOTALL)


@dataclass(slots=True)
class Belongings:
    # By name in the new checkpoint: where the file is now, and whether a hard link will do.
    files: dict[str, tuple[str, bool]] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    # By the place of a path in `_metadata`, the name that it is to lead to.
    moved: dict[int, str] = field(default_factory=dict)
    must_survive: set[str] = field(default_factory=set)

    def free_name(self, name: str, source: str | None = None) -> str:
        """`name`, or a variant if that is another file's."""
        candidate, number = name, 0
        while self.files.get(candidate, (source,))[0] != source:
            candidate = f"{name}-{(number := number + 1)}"
        return candidate


def gather(checkpoint: Checkpoint, *, self_contained: bool) -> Belongings:
    found = Belongings()
    # Relative names cannot change, so they are given out first.
    for stream in sorted(checkpoint.metadata.state_files, key=lambda stream: stream.kind != StreamKind.RELATIVE):
        if stream.kind == StreamKind.RELATIVE:
            source = require_whole(checkpoint, stream, checkpoint.file_of(stream))
            found.files[posixpath.normpath(stream.path)] = source, False
        elif self_contained:
            source = require_whole(checkpoint, stream, checkpoint.file_of(stream))
            found.moved[stream.path_at] = name = found.free_name(_name_of(stream.path, "shared"), source)
            found.files.setdefault(name, (source, True))
        else:
            _require_in_place(checkpoint, stream, first=posixpath.dirname(stream.path) not in found.must_survive)
            found.must_survive.add(posixpath.dirname(stream.path))
    if self_contained:
        # Flink deletes the folders of merged files once it is done with them, so they must be the copy's own.
        for path, at in checkpoint.metadata.state_folders:
            found.moved[at] = _name_of(path, "taskowned")
            found.folders.add(found.moved[at])
    return found


def _name_of(path: str, otherwise_in: str) -> str:
    tail = _KEPT_TAIL.fullmatch(path)
    name = tail[1] if tail else f"{otherwise_in}/{posixpath.basename(path)}"
    return "/".join(re.sub(r"^\.{0,2}$|[\0\ud800-\udfff]", "_", step) for step in name.rstrip("/").split("/"))


def _require_in_place(checkpoint: Checkpoint, stream: StreamHandle, *, first: bool) -> None:
    """Flink will look where the path says, not in a copy of the job folder."""
    if (path := path_at_restore(checkpoint, stream)) is None:
        if first:
            log.warning("%s is in another store, so it was not checked to be there", posixpath.dirname(stream.path))
    elif not is_file(checkpoint, path):
        raise FileNotFoundError(
            errno.ENOENT,
            "Flink needs this file of the checkpoint's other state, but it is gone. If the job folder has a copy, "
            "add --self-contained; if only this machine sees it elsewhere, say where with --path-map",
            stream.path,
        )
    else:
        require_whole(checkpoint, stream, path)
