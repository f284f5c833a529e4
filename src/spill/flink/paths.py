"""Finding a checkpoint, and the files that its handles name, without leaving the job folder."""

import errno
import logging
import os
import posixpath
import re
from collections.abc import Mapping

from spill.errors import CorruptionError, SpillError, UsageError
from spill.files.locations import absolute, is_url, normalise
from spill.files.storage import Storage
from spill.flink.metadata.model import StreamHandle, StreamKind
from spill.quoting import shell_word

log = logging.getLogger("spill")

METADATA = "_metadata"
PathMap = Mapping[str, str | os.PathLike[str]]

_MOST_JOBS = 5
_CHECKPOINT_NAME = re.compile(r"chk-([0-9]+)")
_ROOTED = re.compile(r"(.*)/(chk-[0-9]+|shared|taskowned)/(.+)", re.DOTALL)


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
        if len(found) < 2 and storage.exists(file := f"{path}/{name}/{METADATA}"):
            if storage.of(file).size(file):
                found.append(file)
            elif not found:
                log.warning("%s is empty, so %s never completed, and is passed over", file, name)
    if found:
        return found
    if numbered or _CHECKPOINT_NAME.fullmatch(posixpath.basename(path)):
        raise SpillError(f"{path}: there is no {METADATA}, so no complete checkpoint")
    jobs = sorted(name for name in names if re.fullmatch(r"[0-9a-f]{32}", name))
    folders = " or ".join(f"{path}/{job}" for job in jobs[:_MOST_JOBS]) + (" or ..." if jobs[_MOST_JOBS:] else "")
    hint = f"; choose the folder of your job's id, such as {folders}" if jobs else ""
    raise SpillError(f"{path} holds no {METADATA}, no chk-N directory and no spill{hint}")


class Locator:
    def __init__(self, storage: Storage, metadata_path: str, checkpoint_id: int, path_map: PathMap | None) -> None:
        self._storage = storage
        self._metadata_path = metadata_path
        self._own_name = f"chk-{checkpoint_id}"
        self.folder = posixpath.dirname(metadata_path)
        self.job_folder = posixpath.dirname(self.folder if is_url(self.folder) else os.path.realpath(self.folder))
        pairs = [(normalise(old).rstrip("/"), absolute(new)) for old, new in (path_map or {}).items() if old]
        if len(pairs) < len(path_map or {}):
            raise UsageError("a path map needs a prefix to replace")
        self._map = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._found: dict[tuple[bool, str], str] = {}

    def own_folders(self) -> list[str]:
        """The checkpoint's folder, and those of its job that hold its other files."""
        real = self.folder if is_url(self.folder) else os.path.realpath(self.folder)
        in_job = posixpath.basename(real).startswith("chk-")
        return [self.folder, *(f"{self.job_folder}/{name}" for name in ("shared", "taskowned") if in_job)]

    def find(self, stream: StreamHandle) -> str:
        """The path at which the stream's file is now."""
        key = stream.kind == StreamKind.RELATIVE, stream.path
        if key not in self._found:
            self._found[key] = self._find(stream)
        return self._found[key]

    def _find(self, stream: StreamHandle) -> str:
        relative = stream.kind == StreamKind.RELATIVE
        written = stream.path if relative else normalise(stream.path)
        unsafe = ".." in written.split("/") or re.search(r"[\0\ud800-\udfff]", written)
        if unsafe or not written or (relative and written.startswith("/")):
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
            cause = f"--path-map puts the checkpoint's file {stream.path} here, but it is missing"
            raise FileNotFoundError(errno.ENOENT, cause, mapped)
        if relative:
            raise FileNotFoundError(errno.ENOENT, "The checkpoint names this file, but it is missing", written)
        rooted = _ROOTED.fullmatch(stream.path)
        prefix = rooted[1] if rooted else posixpath.dirname(stream.path)
        raise FileNotFoundError(
            errno.ENOENT,
            f"The checkpoint names this file, which is not in its job folder {self.job_folder}. "
            f"Say where it is with --path-map {shell_word(f'{prefix}=NEW')}, or map a shorter prefix",
            stream.path,
        )

    def mapped(self, path: str) -> str | None:
        for old, new in self._map:
            if path == old or path.startswith(f"{old}/"):
                return new + path[len(old) :]
        return None

    def _rerooted(self, path: str) -> list[str]:
        inside = [path] if path.startswith(f"{self.folder}/") else []
        if not (rooted := _ROOTED.fullmatch(path)):
            return inside
        _, kind, tail = rooted.groups()
        # The checkpoint's own directory may have been copied under another name.
        own = f"{self.folder}/{tail}" if kind == self._own_name else f"{self.folder}/{kind}/{tail}"
        return [*inside, own, f"{self.job_folder}/{kind}/{tail}"]

    def _inside_job_folder(self, path: str) -> str:
        if is_url(path):
            return path
        real = os.path.realpath(path)
        if os.path.commonpath([real, self.job_folder]) != self.job_folder:
            option = shell_word(f"{posixpath.dirname(path)}={posixpath.dirname(path)}")
            raise SpillError(f"{path} is a link that leads out of the job folder; allow it with --path-map {option}")
        return path
