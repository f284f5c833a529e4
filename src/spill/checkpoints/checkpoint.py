"""A complete checkpoint, as an engine sees it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spill.checkpoint_files import names
from spill.checkpoint_files.history import Place, current_history, names_in, open_place, read_steadily
from spill.errors import UsageError
from spill.files.disk import StrPath
from spill.files.locations import absolute, is_url
from spill.files.storage import Storage


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A complete checkpoint.

    Attributes:
        id: Its number.
        path: Its directory, which the commands open. That is there until the checkpoint is pruned.
        bytes: How much data is in flight in it.
        states: By operator, the state of each subtask.
        markers: By operator and then by name, the markers of all subtasks.
    """

    id: int
    path: Path
    bytes: int
    states: dict[str, list[Any]]
    markers: dict[str, dict[str, list[Any]]]


def latest(directory: StrPath) -> Checkpoint | None:
    """The newest complete checkpoint, or None if there is none. Inside a running job, use `Run.latest`.

    Args:
        directory: The job's directory of checkpoints. It is only read, and need not exist.

    Raises:
        CorruptionError: That checkpoint is damaged. An older one never takes its place.
    """
    root = local_root(directory)
    with Storage() as storage:
        return read_steadily(partial(current_history, storage, root), partial(read_newest, root))


def read_newest(root: str, history: list[Place]) -> Checkpoint | None:
    if not history:
        return None
    with Storage() as storage:
        stored = open_place(storage, root, history[-1])
        states, markers = {}, {}
        for name, number in stored.numbers.items():
            states[name], markers[name] = stored.all_states(number)
    size = sum(content.bytes for content in stored.manifest.contents)
    return Checkpoint(stored.manifest.checkpoint_id, Path(stored.path), size, states, markers)


def local_root(directory: StrPath) -> str:
    root = absolute(directory)
    if is_url(root):
        raise UsageError(f"{root}: an engine's checkpoints need a file system with atomic renames, not a URL")
    if Path(root).exists() and not Path(root).is_dir():
        raise UsageError(f"{root} is no directory")
    _refuse_pieces_of_a_job(Path(root))
    return root


def _refuse_pieces_of_a_job(root: Path) -> None:
    """They hold no run, so the job would start afresh and without its state."""
    with Storage() as storage:
        present = names_in(storage, str(root))
    if names.numbers_of(names.RUN, present):
        return
    copies = [root / names.name_of(names.COMPLETE, number) for number in names.numbers_of(names.COMPLETE, present)]
    is_a_run = names.RUN_RECORD in present and names.SUBTASKS in present
    if is_a_run or any((path / names.MANIFEST).exists() and (path / names.INDEX).exists() for path in (root, *copies)):
        raise UsageError(
            f"{root} is of one run or checkpoint, and is not a job's directory: give the one that has the run-R "
            "directories, and choose a checkpoint with `checkpoint_id=`"
        )
