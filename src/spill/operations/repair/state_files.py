"""The files of all other state: which come along into the new checkpoint, and which must stay where they are."""

import errno
import logging
import posixpath
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import StreamHandle, StreamKind
from spill.flink.state_files import is_file, path_at_restore, require_whole

log = logging.getLogger("spill")
_KEPT_TAIL = re.compile(r".*/((?:shared|taskowned)/.+)", re.DOTALL)
# A step that is empty or leads upwards, or a character that no file's name can have.
_UNSAFE_IN_NAME = re.compile(r"^\.{0,2}$|[\0\ud800-\udfff]")


class FileCopy(NamedTuple):
    source: str
    may_link: bool


@dataclass(slots=True)
class StateFilePlan:
    # By their names in the new checkpoint.
    copies: dict[str, FileCopy] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    # By the place of a path in `_metadata`, the name that it is to lead to.
    new_names: dict[int, str] = field(default_factory=dict)
    must_survive: set[str] = field(default_factory=set)

    def free_name(self, name: str, source: str | None = None) -> str:
        """`name`, or a variant if that is taken by another file than `source`."""
        candidate, number = name, 0
        while candidate in self.copies and self.copies[candidate].source != source:
            number += 1
            candidate = f"{name}-{number}"
        return candidate


def plan_state_files(checkpoint: Checkpoint, *, self_contained: bool) -> StateFilePlan:
    plan = StateFilePlan()
    # Relative names cannot change, so they are given out first.
    for stream in sorted(checkpoint.metadata.state_files, key=lambda stream: stream.kind != StreamKind.RELATIVE):
        if stream.kind == StreamKind.RELATIVE:
            source = require_whole(checkpoint, stream, checkpoint.file_of(stream))
            plan.copies[posixpath.normpath(stream.path)] = FileCopy(source, may_link=False)
        elif self_contained:
            source = require_whole(checkpoint, stream, checkpoint.file_of(stream))
            name = plan.free_name(_new_name(stream.path, "shared"), source)
            plan.new_names[stream.path_at] = name
            plan.copies.setdefault(name, FileCopy(source, may_link=True))
        else:
            folder = posixpath.dirname(stream.path)
            _require_in_place(checkpoint, stream, first_in_folder=folder not in plan.must_survive)
            plan.must_survive.add(folder)
    if self_contained:
        # Flink deletes the folders of merged files once it is done with them, so they must be the copy's own.
        for path, at in checkpoint.metadata.state_folders:
            plan.new_names[at] = _new_name(path, "taskowned")
            plan.folders.add(plan.new_names[at])
    return plan


def _new_name(path: str, default_folder: str) -> str:
    tail = _KEPT_TAIL.fullmatch(path)
    name = tail[1] if tail else f"{default_folder}/{posixpath.basename(path)}"
    return "/".join(_UNSAFE_IN_NAME.sub("_", step) for step in name.rstrip("/").split("/"))


def _require_in_place(checkpoint: Checkpoint, stream: StreamHandle, *, first_in_folder: bool) -> None:
    """Flink will look where the path says, not in a copy of the job folder."""
    if (path := path_at_restore(checkpoint, stream)) is None:
        if first_in_folder:
            log.warning("%s is in another store, so it was not checked to be there", posixpath.dirname(stream.path))
    elif not is_file(checkpoint, path):
        raise FileNotFoundError(
            errno.ENOENT,
            "Flink needs this file of the checkpoint's other state, but it is gone. If the job folder has a copy, "
            "add `self_contained=True`; if only this machine sees it elsewhere, say where with `path_map=`",
            stream.path,
        )
    else:
        require_whole(checkpoint, stream, path)
