"""Removes what no restore can need. Only files with our names go, no link is followed, and a directory goes if empty.

A failure here loses nothing, so it is logged, and the next clearing tries again.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from spill.checkpoint_files import names
from spill.checkpoint_files.history import Place, read_run, run_path
from spill.checkpoints.directory import RunDirectory
from spill.errors import SpillError
from spill.files import disk
from spill.files.storage import Storage
from spill.store.directory import clear

log = logging.getLogger("spill")


def clear_earlier_runs(directory: RunDirectory, kept: Sequence[Place] | None = None) -> None:
    """All that they left half made. Their complete checkpoints go only if `kept` says which stay."""
    for number in names.numbers_of(names.RUN, _names_in(directory.root, follow=True)):
        if number < directory.record.number:
            with _tolerant():
                _clear_run(directory.root, number, kept)


def prune(directory: RunDirectory, history: Sequence[Place], subtask_count: int) -> None:
    """After a checkpoint of this run has completed, which shows that each subtask is done with its restore."""
    kept = history[-directory.record.keep :]
    for place in history[: -directory.record.keep]:
        if place.run == directory.record.number:
            discard(directory.path, names.COMPLETE, place.checkpoint_id)
    present = _names_in(directory.path)
    for checkpoint_id in names.numbers_of(names.UNFINISHED, present):
        # Each subtask is past that number, so no part of it is still to be begun.
        if checkpoint_id < history[-1].checkpoint_id and _is_stuck(directory, checkpoint_id, subtask_count):
            discard(directory.path, names.UNFINISHED, checkpoint_id)
    _empty_discarded(directory.path, present)
    clear_earlier_runs(directory, kept)


def _is_stuck(directory: RunDirectory, checkpoint_id: int, subtask_count: int) -> bool:
    files = _names_in(directory.checkpoint(names.UNFINISHED, checkpoint_id))
    return not any(map(names.OPEN_PART.fullmatch, files)) and len(finished_parts(files)) < subtask_count


def finished_parts(files: list[str]) -> list[str]:
    return list(filter(names.PART.fullmatch, files))


def discard(run: str, kind: str, checkpoint_id: int) -> None:
    """It is renamed first, so that no directory with the name of a complete checkpoint ever lacks a file."""
    path, discarded = (f"{run}/{names.name_of(each, checkpoint_id)}" for each in (kind, names.DISCARDED))
    if _is_directory(path):
        with _tolerant():
            disk.rename(path, discarded)
            _empty_discarded(run, [os.path.basename(discarded)])


def _empty_discarded(run: str, present: list[str]) -> None:
    for checkpoint_id in names.numbers_of(names.DISCARDED, present):
        path = f"{run}/{names.name_of(names.DISCARDED, checkpoint_id)}"
        with _tolerant():
            ours = list(filter(names.is_checkpoint_file, _names_in(path)))
            if names.MANIFEST in ours:
                disk.sync(run)  # or a power cut could bring its old name back without its files
            for name in ours:
                disk.remove(f"{path}/{name}")
            disk.remove_if_empty(Path(path))


def _clear_run(root: str, number: int, kept: Sequence[Place] | None) -> None:
    run = run_path(root, number)
    present = _names_in(run)
    if not _is_directory(run) or not _is_ours(root, number):
        return
    _empty_discarded(run, present)
    for checkpoint_id in names.numbers_of(names.UNFINISHED, present):
        discard(run, names.UNFINISHED, checkpoint_id)
    for checkpoint_id in names.numbers_of(names.COMPLETE, present):
        if kept is not None and Place(number, checkpoint_id) not in kept:
            discard(run, names.COMPLETE, checkpoint_id)
    _clear_subtasks(f"{run}/{names.SUBTASKS}")
    if not names.numbers_of(names.COMPLETE, _names_in(run)):
        disk.remove(f"{run}/{names.UNFINISHED_RUN_RECORD}")
        disk.remove(f"{run}/{names.RUN_RECORD}")
        disk.remove_if_empty(Path(run))


def _is_ours(root: str, number: int) -> bool:
    """Other programs have a `run-1/run.json` too."""
    with Storage() as storage, suppress(SpillError):
        read_run(storage, root, number)
        return True
    return False


def _clear_subtasks(path: str) -> None:
    for name in _names_in(path):
        if names.SUBTASK.fullmatch(name) and _is_directory(f"{path}/{name}"):
            clear(Path(path, name), durable=False)
            disk.remove_if_empty(Path(path, name))
        elif name.endswith(names.RESTORED_SUFFIX) and names.SUBTASK.fullmatch(name.removesuffix(names.RESTORED_SUFFIX)):
            disk.remove(f"{path}/{name}")
    disk.remove_if_empty(Path(path))


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _names_in(path: str, *, follow: bool = False) -> list[str]:
    with _tolerant():
        if follow or _is_directory(path):
            return os.listdir(path)
    return []


@contextmanager
def _tolerant() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # another process was first
    except OSError as error:
        log.warning("what is left of an old checkpoint or run could not be removed: %s", error)
