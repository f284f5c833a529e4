"""A run's directory, and how a run takes over from the one before it.

A new run first makes its directory, and then looks for the newest checkpoint. An old run first completes a checkpoint,
and then looks for a newer run. So either the new run finds that checkpoint, or the old run learns that it is replaced,
before it has pruned anything or told its engine.
"""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spill.checkpoint_files import names
from spill.checkpoint_files.history import Place, RunRecord, history_of, number_in, read_run, run_path
from spill.checkpoint_files.job import StoredOperator
from spill.errors import LockedError, UsageError
from spill.files import disk
from spill.files.storage import Storage

_RANDOM_BYTES = 8


class RunDirectory(NamedTuple):
    root: str
    record: RunRecord

    @property
    def path(self) -> str:
        return run_path(self.root, self.record.number)

    def checkpoint(self, kind: str, checkpoint_id: int) -> str:
        return f"{self.path}/{names.name_of(kind, checkpoint_id)}"

    def require_current(self) -> None:
        with Storage() as storage:
            record = read_run(storage, self.root, self.record.number)
        require_newest(self.root, self.record.number)
        if record is None or record.id != self.record.id:
            raise LockedError(f"{self.path} was removed, or is another run's by now: this run must stop")

    def confirmed_history(self, synced: Place | None = None) -> list[Place]:
        """The checkpoints that neither a power cut nor another run can take back. `synced` is known to be safe."""
        with Storage() as storage:
            history = history_of(storage, self.root, self.record)
        if history and history[-1] != synced:
            with suppress(FileNotFoundError):  # the next line says why
                disk.sync(self.path)
        self.require_current()
        return history


def require_newest(root: str, number: int) -> None:
    if (newest := _newest_run(root)) > number:
        raise LockedError(f"run {newest} has taken over {root}, so run {number} must stop")


def _newest_run(root: str) -> int:
    return max(names.numbers_of(names.RUN, os.listdir(root)), default=0)


def claim_run(root: str) -> int:
    """From here on, no earlier run confirms a checkpoint."""
    disk.make_directories(Path(root))
    while True:
        number = _newest_run(root) + 1
        with suppress(FileExistsError):
            os.mkdir(run_path(root, number))
            return number


def record_run(
    root: str, number: int, operators: tuple[StoredOperator, ...], keep: int, inherited: list[Place]
) -> RunDirectory:
    record = RunRecord(f"{number}-{secrets.token_hex(_RANDOM_BYTES)}", keep, tuple(inherited), operators)
    directory = RunDirectory(root, record)
    path = directory.path
    try:
        if inherited:  # whoever completed it may have died before that was safe
            disk.sync(run_path(root, inherited[-1].run))
        os.mkdir(f"{path}/{names.SUBTASKS}")
        disk.append(f"{path}/{names.UNFINISHED_RUN_RECORD}", record.seal(), create=True)
        disk.sync(f"{path}/{names.UNFINISHED_RUN_RECORD}")
        disk.rename(f"{path}/{names.UNFINISHED_RUN_RECORD}", f"{path}/{names.RUN_RECORD}")
        disk.sync(path)
        disk.sync_ancestors(Path(path))
    except FileNotFoundError:
        require_newest(root, number)
        raise
    directory.require_current()
    return directory


def find_run(root: str, run_id: str) -> RunDirectory:
    if not isinstance(run_id, str) or not re.fullmatch("[0-9]{1,18}-[0-9a-f]+", run_id):
        raise UsageError(f"`join=` is the `id` of a Run, not {run_id!r:.80}")
    with Storage() as storage:
        record = read_run(storage, root, number_in(run_id))
    require_newest(root, number_in(run_id))
    if record is None or record.id != run_id:
        raise UsageError(f"{root} has no run {run_id}")
    return RunDirectory(root, record)
