"""Which checkpoints count: those that the newest run took over when it started, and then its own.

So whatever an earlier run completes after that is never found, and no lock is needed to keep that run out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from spill.checkpoint_files.documents import Document
from spill.checkpoint_files.job import StoredOperator, check_job
from spill.checkpoint_files.names import COMPLETE, MANIFEST, RUN, RUN_RECORD, name_of, numbers_of
from spill.checkpoint_files.reader import StoredCheckpoint
from spill.errors import CorruptionError
from spill.files.storage import Storage

Result = TypeVar("Result")


class Place(NamedTuple):
    """Where a complete checkpoint lies."""

    run: int
    checkpoint_id: int

    def path(self, root: str) -> str:
        return f"{run_path(root, self.run)}/{name_of(COMPLETE, self.checkpoint_id)}"


@dataclass(frozen=True)
class RunRecord(Document):
    """`run.json`. `id` is the run's number, a dash and random digits. The run restores the last of `inherited`."""

    KIND = "run"

    id: str
    keep: int
    inherited: tuple[Place, ...]
    operators: tuple[StoredOperator, ...]

    @property
    def number(self) -> int:
        return number_in(self.id)

    def check(self) -> None:
        check_job(self.operators)
        if self.keep < 1 or not all(0 <= place.run < self.number for place in self.inherited):
            raise ValueError("it keeps no checkpoint, or takes one over from a run that is not earlier")


def number_in(run_id: str) -> int:
    return int(run_id.partition("-")[0])


def run_path(root: str, number: int) -> str:
    return f"{root}/{name_of(RUN, number)}"


def names_in(storage: Storage, path: str) -> list[str]:
    try:
        return storage.of(path).names(path)
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_run(storage: Storage, root: str, number: int) -> RunRecord | None:
    path = f"{run_path(root, number)}/{RUN_RECORD}"
    try:
        record = RunRecord.parse(b"".join(storage.pieces(path)), path)
    except FileNotFoundError:
        return None
    if record.number != number:
        raise CorruptionError(path, 0, f"it describes run {record.number}")
    return record


def history_of(storage: Storage, root: str, record: RunRecord) -> list[Place]:
    """Oldest first. Those that were taken over may have been pruned since."""
    return [*record.inherited, *_completed_by(storage, root, record.number)]


def _completed_by(storage: Storage, root: str, run: int) -> list[Place]:
    return [Place(run, number) for number in numbers_of(COMPLETE, names_in(storage, run_path(root, run)))]


def current_history(storage: Storage, root: str, wanted: int | None = None) -> list[Place]:
    """That of the newest run that got as far as its record. If it completed `wanted`, the record may be damaged."""
    while True:
        # A run that starts meanwhile may remove the record that is looked for.
        runs = _runs_in(storage, root)
        try:
            history = _newest_history(storage, root, runs, wanted)
        except CorruptionError:
            if _runs_in(storage, root) == runs:
                raise
        else:
            if _runs_in(storage, root) == runs:
                return history


def _runs_in(storage: Storage, root: str) -> list[tuple[int, bool]]:
    """Each with whether it has its record."""
    numbers = numbers_of(RUN, names_in(storage, root))
    return [(number, storage.exists(f"{run_path(root, number)}/{RUN_RECORD}")) for number in numbers]


def _newest_history(storage: Storage, root: str, runs: list[tuple[int, bool]], wanted: int | None) -> list[Place]:
    for number, has_record in reversed(runs):
        try:
            if has_record and (record := read_run(storage, root, number)):
                return history_of(storage, root, record)
            if _completed_by(storage, root, number):
                raise CorruptionError(f"{run_path(root, number)}/{RUN_RECORD}", 0, "this file of the run is missing")
        except CorruptionError:
            own = _completed_by(storage, root, number)
            if all(place.checkpoint_id != wanted for place in own):
                raise
            return own
    return []


def open_place(storage: Storage, root: str, place: Place) -> StoredCheckpoint:
    checkpoint = StoredCheckpoint(storage, place.path(root))
    manifest = checkpoint.manifest
    if not manifest.run.startswith(f"{place.run}-") or manifest.checkpoint_id != place.checkpoint_id:
        cause = f"it describes checkpoint {manifest.checkpoint_id} of run {manifest.run:.40}, which belongs elsewhere"
        raise CorruptionError(f"{checkpoint.path}/{MANIFEST}", 0, cause)
    return checkpoint


def read_steadily(find: Callable[[], list[Place]], read: Callable[[list[Place]], Result]) -> Result:
    """A checkpoint may be pruned while it is read. That is no damage if the history has moved on."""
    history = find()
    while True:
        try:
            return read(history)
        except CorruptionError:
            before, history = history, find()
            if history[-1:] == before[-1:]:
                raise
