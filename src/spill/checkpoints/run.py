"""One run of a job, from a restore to the next."""

from collections.abc import Mapping
from functools import partial

from spill.arguments import check_integer
from spill.checkpoint_files.history import Place, current_history, open_place, read_steadily
from spill.checkpoint_files.names import MANIFEST
from spill.checkpoints.checkpoint import Checkpoint, local_root, read_newest
from spill.checkpoints.clearing import clear_earlier_runs
from spill.checkpoints.directory import RunDirectory, claim_run, find_run, record_run, require_newest
from spill.checkpoints.job import Job, Operator
from spill.checkpoints.restoring import require_restorable
from spill.checkpoints.subtask import Subtask
from spill.errors import UsageError
from spill.files.disk import StrPath
from spill.files.storage import Storage


class Run:
    """One run of a job. Start it once, in any process, and give it to each subtask by a fork, a pickle or `join`.

    Starting it settles which checkpoint all subtasks restore, shuts out every earlier run, and clears what those left
    half made. It holds nothing open, and the process that started it may end.

    Args:
        directory: The job's directory of checkpoints. It is created if need be.
        operators: Every operator of the job, by its name, with the parallelism that it has in this run.
        keep: How many complete checkpoints stay. The default is 1.
        checkpoint_id: A kept checkpoint to restore. The default is the newest. Those after it no longer count.
        join: The `id` of a run that another process has started with the same operators. No new run is started.

    Raises:
        CorruptionError: The checkpoint to restore is damaged. An older one never takes its place.
        MismatchError: The job lacks an operator or a gate that the checkpoint needs, or describes it differently.
        UsageError: The data in flight cannot be routed to these subtasks.
        LockedError: A newer run has taken over the directory.
    """

    def __init__(
        self,
        directory: StrPath,
        operators: Mapping[str, Operator],
        *,
        keep: int | None = None,
        checkpoint_id: int | None = None,
        join: str | None = None,
    ) -> None:
        root, self._job = local_root(directory), Job(operators)
        self._latest: tuple[Place, Checkpoint | None] | None = None
        if join is None:
            keep = 1 if keep is None else check_integer("keep", keep, least=1, most=(1 << 31) - 1)
            wanted = None if checkpoint_id is None else check_integer("checkpoint_id", checkpoint_id)
            self._directory = _start(root, self._job, keep, wanted)
        elif keep is not None or checkpoint_id is not None:
            raise UsageError("`keep=` and `checkpoint_id=` are for the process that starts a run, not for `join=`")
        else:
            self._directory = find_run(root, join)
            if self._directory.record.operators != self._job.operators:
                raise UsageError(
                    f"run {join} was started with other operators: {self._directory.record.operators!r:.500}"
                )

    @property
    def id(self) -> str:
        """What another process gives as `join`."""
        return self._directory.record.id

    @property
    def checkpoint_id(self) -> int | None:
        """The number of the checkpoint that this run restores, or None if the job starts afresh."""
        inherited = self._directory.record.inherited
        return inherited[-1].checkpoint_id if inherited else None

    def restore(self, operator: str, subtask: int) -> Subtask:
        """Restore one subtask. Each is restored once in a run, also if there is no checkpoint yet.

        Args:
            operator: The operator's name.
            subtask: The subtask's index, at this run's parallelism.

        Returns:
            The subtask, which the caller must close.

        Raises:
            CorruptionError: What this subtask needs of the checkpoint is damaged.
            LockedError: A newer run has taken over the directory.
        """
        return Subtask(self._directory, self._job, *self._job.find(operator, subtask))

    def latest(self) -> Checkpoint | None:
        """The newest complete checkpoint, or None. No restart goes back behind it, so its effects may be committed.

        It reads a checkpoint only once, and then returns the same object, so it is cheap to poll.

        Raises:
            LockedError: A newer run has taken over the directory.
        """
        known = self._latest
        return read_steadily(partial(self._directory.confirmed_history, known and known[0]), self._read_newest)

    def _read_newest(self, history: list[Place]) -> Checkpoint | None:
        if not history:
            return None
        known = self._latest
        if known is None or known[0] != history[-1]:
            self._latest = known = history[-1], read_newest(self._directory.root, history)
        return known[1]


def _start(root: str, job: Job, keep: int, checkpoint_id: int | None) -> RunDirectory:
    def choose() -> list[Place]:
        with Storage() as storage:
            find = partial(current_history, storage, root, checkpoint_id)
            return read_steadily(find, partial(_inherited, root, job, checkpoint_id))

    choose()  # a start that is refused leaves a running job alone
    number = claim_run(root)
    inherited = choose()
    require_newest(root, number)  # or those are a later run's
    directory = record_run(root, number, job.operators, keep, inherited)
    clear_earlier_runs(directory)
    return directory


def _inherited(root: str, job: Job, checkpoint_id: int | None, history: list[Place]) -> list[Place]:
    """The checkpoints that a new run takes over. It restores the last."""
    with Storage() as storage:
        # The newest must be there, so it is not passed over if it is missing.
        kept = [place for place in history[:-1] if storage.exists(f"{place.path(root)}/{MANIFEST}")] + history[-1:]
        if checkpoint_id is not None:
            ids = [place.checkpoint_id for place in kept]
            if checkpoint_id not in ids:
                raise UsageError(f"{root} has no checkpoint {checkpoint_id}; it keeps {ids or 'none'}")
            kept = kept[: ids.index(checkpoint_id) + 1]
        if kept:
            require_restorable(open_place(storage, root, kept[-1]), job)
    return kept
