"""Finding a checkpoint, and the files that its handles name, without leaving the job folder."""

import errno
import logging
import os
import posixpath
import re
from collections.abc import Mapping

from spill.arguments import argument
from spill.errors import CorruptionError, SpillError, UsageError
from spill.files.locations import absolute, is_url, normalise
from spill.files.storage import Storage
from spill.flink.metadata.model import StreamHandle, StreamKind

log = logging.getLogger("spill")

METADATA = "_metadata"
PathMap = Mapping[str, str | os.PathLike[str]]

_MOST_JOBS = 5
_CHECKPOINT_NAME = re.compile(r"chk-([0-9]+)")
_JOB_ID = re.compile(r"[0-9a-f]{32}")
_IN_JOB_FOLDER = re.compile(r"(?P<job_folder>.*)/(?P<folder>chk-[0-9]+|shared|taskowned)/(?P<name>.+)", re.DOTALL)
_NOT_IN_A_NAME = re.compile(r"[\0\ud800-\udfff]")


def can_name_a_file(path: str) -> bool:
    return _NOT_IN_A_NAME.search(path) is None


def find_metadata(storage: Storage, location: str | os.PathLike[str]) -> list[str]:
    """The `_metadata` of a `chk-N` directory, or that file itself. For a job directory, its newest two."""
    path = absolute(location)
    for candidate in (f"{path}/{METADATA}", path):
        if storage.exists(candidate):
            return [candidate]
    names = storage.of(path).names(path)
    numbered = sorted((int(match[1]), name) for name in names if (match := _CHECKPOINT_NAME.fullmatch(name)))
    found: list[str] = []
    for _, name in reversed(numbered):
        file = f"{path}/{name}/{METADATA}"
        if len(found) < 2 and storage.exists(file):
            if storage.of(file).size(file):
                found.append(file)
            elif not found:
                log.warning("%s is empty, so %s never completed, and is passed over", file, name)
    if found:
        return found
    if numbered or _CHECKPOINT_NAME.fullmatch(posixpath.basename(path)):
        raise SpillError(f"{path}: there is no {METADATA}, so no complete checkpoint")
    folders = [f"{path}/{name}" for name in sorted(names) if _JOB_ID.fullmatch(name)]
    if len(folders) > _MOST_JOBS:
        folders[_MOST_JOBS:] = ["..."]
    hint = f"; choose the folder of your job's id, such as {' or '.join(folders)}" if folders else ""
    raise SpillError(f"{path} holds no {METADATA}, no chk-N directory and no spill{hint}")


class Locator:
    """Finds the files that one checkpoint names: where the path map puts them, or else in its job folder."""

    def __init__(self, storage: Storage, metadata_path: str, checkpoint_id: int, path_map: PathMap | None) -> None:
        self._storage = storage
        self._metadata_path = metadata_path
        self._own_name = f"chk-{checkpoint_id}"
        self.folder = posixpath.dirname(metadata_path)
        self._real_folder = self.folder if is_url(self.folder) else os.path.realpath(self.folder)
        self.job_folder = posixpath.dirname(self._real_folder)
        pairs = [(normalise(old).rstrip("/"), absolute(new)) for old, new in (path_map or {}).items() if old]
        if len(pairs) < len(path_map or {}):
            raise UsageError("a path map needs a prefix to replace")
        self._map = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._found: dict[tuple[bool, str], str] = {}

    def own_folders(self) -> list[str]:
        """The checkpoint's folder, and those of its job that hold its other files."""
        if not posixpath.basename(self._real_folder).startswith("chk-"):
            return [self.folder]
        return [self.folder, f"{self.job_folder}/shared", f"{self.job_folder}/taskowned"]

    def find(self, stream: StreamHandle) -> str:
        """The path at which the stream's file is now."""
        key = stream.kind == StreamKind.RELATIVE, stream.path
        if key not in self._found:
            self._found[key] = self._find(stream)
        return self._found[key]

    def _find(self, stream: StreamHandle) -> str:
        relative = stream.kind == StreamKind.RELATIVE
        written = stream.path if relative else normalise(stream.path)
        leads_out = ".." in written.split("/") or (relative and written.startswith("/"))
        if leads_out or not written or not can_name_a_file(written):
            cause = f"the path {stream.path!r:.300} is no file's, or leads out of the job folder"
            raise CorruptionError(self._metadata_path, stream.path_at, cause)
        if relative:
            written = f"{self.folder}/{written}"
        # A prefix may cover more than it was meant for, such as the copy that is being read.
        if (mapped := self.mapped(written)) and self._storage.exists(mapped):
            return mapped
        candidates = [written] if relative else self._rerooted(written)
        for path in candidates:
            if self._storage.exists(path):
                return self._inside_job_folder(path)
        if mapped:
            cause = f"`path_map=` puts the checkpoint's file {stream.path} here, but it is missing"
            raise FileNotFoundError(errno.ENOENT, cause, mapped)
        if relative:
            raise FileNotFoundError(errno.ENOENT, "The checkpoint names this file, but it is missing", written)
        in_job = _IN_JOB_FOLDER.fullmatch(stream.path)
        prefix = in_job["job_folder"] if in_job else posixpath.dirname(stream.path)
        raise FileNotFoundError(
            errno.ENOENT,
            f"The checkpoint names this file, which is not in its job folder {self.job_folder}. "
            f"Say where it is with {argument('path_map', {prefix: 'NEW'})}, or map a shorter prefix",
            stream.path,
        )

    def mapped(self, path: str) -> str | None:
        for old, new in self._map:
            if path == old or path.startswith(f"{old}/"):
                return new + path[len(old) :]
        return None

    def _rerooted(self, path: str) -> list[str]:
        inside = [path] if path.startswith(f"{self.folder}/") else []
        in_job = _IN_JOB_FOLDER.fullmatch(path)
        if not in_job:
            return inside
        folder, name = in_job["folder"], in_job["name"]
        # The checkpoint's own directory may have been copied under another name.
        own = f"{self.folder}/{name}" if folder == self._own_name else f"{self.folder}/{folder}/{name}"
        return [*inside, own, f"{self.job_folder}/{folder}/{name}"]

    def _inside_job_folder(self, path: str) -> str:
        if is_url(path):
            return path
        real = os.path.realpath(path)
        if os.path.commonpath([real, self.job_folder]) != self.job_folder:
            folder = posixpath.dirname(path)
            remedy = argument("path_map", {folder: folder})
            raise SpillError(f"{path} is a link that leads out of the job folder; allow it with {remedy}")
        return path
