"""Tells an engine's checkpoints from Flink's and from spills, by the files that they hold."""

import posixpath
from functools import partial

from spill.checkpoint_files import names
from spill.checkpoint_files.history import Place, current_history, names_in, open_place, read_steadily, run_path
from spill.checkpoint_files.reader import StoredCheckpoint
from spill.errors import SpillError, UsageError
from spill.files.storage import Storage
from spill.flink.paths import METADATA
from spill.sources.spills.directories import holds_spills

_FLINK_CHECKPOINT = "chk"


def find_engine_checkpoint(storage: Storage, path: str) -> StoredCheckpoint | None:
    """The checkpoint at `path`, or the newest one in it. None means that `path` is something else."""
    folder, name = posixpath.split(path)
    if storage.exists(path):
        if _is_of_a_checkpoint(name):
            raise UsageError(f"{path} is one file of a checkpoint: give its directory, {folder}")
        return None
    if storage.exists(f"{path}/{METADATA}"):
        return None
    present = names_in(storage, path)
    if any(map(_is_of_a_checkpoint, present)):
        if any(names.numbers_of(kind, [name]) for kind in (names.UNFINISHED, names.DISCARDED)):
            raise SpillError(f"{path} is no complete checkpoint: it is being made or removed, or was abandoned")
        return StoredCheckpoint(storage, path)
    if names.numbers_of(names.RUN, [name]) and _is_of_a_run(present):
        raise UsageError(f"{path} is one run of a job: give one of its checkpoints, or for the newest, {folder}")
    if not any(_is_of_a_run(names_in(storage, run_path(path, run))) for run in names.numbers_of(names.RUN, present)):
        return None
    if names.numbers_of(_FLINK_CHECKPOINT, present) or holds_spills(storage, path):
        raise UsageError(f"{path} holds an engine's checkpoints beside Flink's or beside spills: give the one you mean")
    return read_steadily(partial(current_history, storage, path), partial(_open_newest, storage, path))


def _is_of_a_checkpoint(name: str) -> bool:
    return name == names.MANIFEST or bool(names.PART.fullmatch(name) or names.OPEN_PART.fullmatch(name))


def _is_of_a_run(present: list[str]) -> bool:
    return names.RUN_RECORD in present or bool(names.numbers_of(names.COMPLETE, present))


def _open_newest(storage: Storage, root: str, history: list[Place]) -> StoredCheckpoint:
    if not history:
        raise SpillError(f"{root} has no complete checkpoint yet")
    return open_place(storage, root, history[-1])
