"""Tells an engine's checkpoints from Flink's and from spills, by the files that they hold."""

import posixpath
from contextlib import suppress
from functools import partial

from spill.checkpoint_files import names
from spill.checkpoint_files.history import (
    Place,
    current_history,
    names_in,
    open_place,
    read_run,
    read_steadily,
    run_path,
)
from spill.checkpoint_files.reader import StoredCheckpoint
from spill.errors import CorruptionError, SpillError, UsageError
from spill.files.storage import Storage
from spill.flink.paths import METADATA
from spill.sources.spills.directories import holds_spills

_FLINK_CHECKPOINT = "chk"
_MOST_NAMED = 5


def find_engine_checkpoint(storage: Storage, path: str) -> StoredCheckpoint | None:
    """The checkpoint at `path`, or the newest one in it. None means that `path` is something else."""
    folder, name = posixpath.split(path)
    if storage.exists(path):
        if _is_of_a_checkpoint(name):
            raise UsageError(f"{path} is one file of a checkpoint: give its directory, {folder}")
        if name == names.RUN_RECORD and names.numbers_of(names.RUN, [posixpath.basename(folder)]):
            raise UsageError(f"{path} describes one run of a job: give the directory {posixpath.dirname(folder)}")
        return None
    if storage.exists(f"{path}/{METADATA}"):
        return None
    present = names_in(storage, path)
    runs = names.numbers_of(names.RUN, present)
    if present and (names.numbers_of(_FLINK_CHECKPOINT, present) or holds_spills(storage, path)):
        # A user may keep a `checkpoint.json` or a `run-1` of their own beside those.
        if any(_is_recorded(storage, path, run) for run in runs):
            raise UsageError(f"{path} holds an engine's checkpoints beside Flink's or beside spills: give one of them")
        return None
    if any(map(names.is_checkpoint_file, present)):
        if names.numbers_of(names.UNFINISHED, [name]):
            raise SpillError(f"{path} is no complete checkpoint: it {_progress_of(storage, path)}")
        if names.numbers_of(names.DISCARDED, [name]):
            raise SpillError(f"{path} is no complete checkpoint: it is being removed")
    if any(map(_is_of_a_checkpoint, present)):
        return StoredCheckpoint(storage, path)
    if names.numbers_of(names.RUN, [name]) and _is_of_a_run(present):
        raise UsageError(f"{path} is one run of a job: give one of its checkpoints, or for the newest, {folder}")
    if not any(_is_of_a_run(names_in(storage, run_path(path, run))) for run in runs):
        return None
    return read_steadily(partial(current_history, storage, path), partial(_open_newest, storage, path))


def _is_recorded(storage: Storage, root: str, run: int) -> bool:
    with suppress(CorruptionError):
        return read_run(storage, root, run) is not None
    return False


def _is_of_a_checkpoint(name: str) -> bool:
    return name != names.ABANDONED and names.is_checkpoint_file(name)


def _is_of_a_run(present: list[str]) -> bool:
    return names.RUN_RECORD in present or bool(names.numbers_of(names.COMPLETE, present))


def _open_newest(storage: Storage, root: str, history: list[Place]) -> StoredCheckpoint:
    if history:
        return open_place(storage, root, history[-1])
    cause = f"{root} has no complete checkpoint yet"
    run = run_path(root, max(names.numbers_of(names.RUN, names_in(storage, root)), default=0))
    if begun := names.numbers_of(names.UNFINISHED, names_in(storage, run)):
        oldest = f"{run}/{names.name_of(names.UNFINISHED, begun[0])}"
        cause += f": checkpoint {begun[0]} {_progress_of(storage, oldest)}"
    raise SpillError(cause)


def _progress_of(storage: Storage, path: str) -> str:
    """Of an unfinished checkpoint. A subtask that takes no part holds up every checkpoint, and nothing else says so."""
    present = set(names_in(storage, path))
    if names.ABANDONED in present:
        return "was abandoned"
    root, run = posixpath.split(posixpath.dirname(path))
    numbers = names.numbers_of(names.RUN, [run])
    record = read_run(storage, root, numbers[0]) if numbers else None
    lacking = [
        f"subtask {subtask} of {operator.name}"
        for number, operator in enumerate(record.operators if record else ())
        for subtask in range(operator.parallelism)
        if names.part_name(number, subtask) not in present
    ]
    if len(lacking) > _MOST_NAMED:
        lacking[_MOST_NAMED:] = [f"and {len(lacking) - _MOST_NAMED} more"]
    return f"waits for {', '.join(lacking)}" if lacking else "is being made"
