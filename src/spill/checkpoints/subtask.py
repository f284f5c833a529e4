"""A subtask of a run: what it starts from, and where it begins its checkpoints."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from spill.arguments import check_integer
from spill.checkpoint_files import names
from spill.checkpoint_files.history import open_place
from spill.checkpoints.capture import Buffers, Decoders, Replays, capture
from spill.checkpoints.directory import RunDirectory
from spill.checkpoints.job import Job
from spill.checkpoints.part import Part
from spill.checkpoints.part_file import Author
from spill.checkpoints.restoring import OperatorRestore
from spill.checkpoints.values import encode_values
from spill.errors import CorruptionError, UsageError
from spill.files import disk
from spill.files.storage import Storage
from spill.runtime._exclusion import Mutex
from spill.runtime.closing import Closing
from spill.store.state import FetchedChannelState

_LARGEST_ID = (1 << 63) - 1


class Subtask(Closing):
    """A restored subtask. Get one from `Run.restore`, in the process that runs it.

    Attributes:
        spill: The records in flight that it must process first, for a `Replay` or a drainer. It may be empty.
        states: The state of each of the operator's old subtasks, in their order. Without a checkpoint it is empty.
        markers: By name, the markers of all the operator's old subtasks, as `ActionLog` and `Undo` take them.
            Without a checkpoint, every name gives an empty list.
    """

    spill: FetchedChannelState
    states: list[Any]
    markers: dict[str, list[Any]]

    def __init__(self, directory: RunDirectory, job: Job, operator: int, subtask: int) -> None:
        self._directory = directory
        self._job = job
        self._own = operator, subtask
        self._title = f"subtask {subtask} of {job.operators[operator].name}"
        self._pid = os.getpid()
        self._mutex = Mutex()
        self._last_id = -1
        directory.require_current()
        try:
            self._restore_once(f"{directory.path}/{names.SUBTASKS}")
        except (FileNotFoundError, CorruptionError):
            directory.require_current()  # a newer run removes this one's files
            raise

    def _restore_once(self, folder: str) -> None:
        path = f"{folder}/{names.subtask_name(*self._own)}"
        try:
            disk.append(path + names.RESTORED_SUFFIX, b"", create=True)
        except FileExistsError:
            raise UsageError(
                f"{self._title} was already restored in run {self._directory.record.id}. The other subtasks may have "
                "gone on since, so start a new Run, and restore them all"
            ) from None
        try:
            disk.sync(folder)
            self._restore(path)
        except BaseException:
            disk.remove(path + names.RESTORED_SUFFIX)
            raise

    def _restore(self, path: str) -> None:
        root, record = self._directory
        operator, subtask = self._own
        self.states, self.markers = [], defaultdict(list)
        with Storage() as storage:
            checkpoint = open_place(storage, root, record.inherited[-1]) if record.inherited else None
            if checkpoint:
                self._last_id = checkpoint.manifest.checkpoint_id
                if (old := checkpoint.numbers.get(self._job.operators[operator].name)) is not None:
                    self.states, self.markers = checkpoint.all_states(old)
            self.spill = OperatorRestore(checkpoint, self._job, operator).write_spill(subtask, path)

    def begin(
        self,
        checkpoint_id: int,
        *,
        replay: Replays | None = None,
        decoder: Decoders | None = None,
        queued: Buffers | None = None,
        waiting: Buffers | None = None,
        state: Any = None,
        markers: Mapping[str, Any] | None = None,
    ) -> Part:
        """Begin this subtask's part of a checkpoint. Call it between two buffers, on the thread that processes them.

        All that is in memory is copied, and the rest of the replay is only noted, so the subtask may go on at once.

        Args:
            checkpoint_id: The checkpoint's number. It must be higher than the last that this subtask began or restored.
            replay: The `Replay`, `Drainer` or `AsyncDrainer` of `spill`, whether or not it has finished. A list of
                `Replay`s must have each channel of the spill once. It may be left out only if the spill is empty.
                "done" says that all of the spill is processed.
            decoder: The `Decoder`, or a list of them. A decoder of your own gives its held bytes, by channel.
            queued: The `(channel, data)` in the subtask's input queues, or a function that returns them. With a
                `Drainer` it must be a function: see `Drainer.checkpoint`. An `AsyncDrainer` needs none.
            waiting: Likewise, the live buffers that are kept out of those queues until their channel is replayed.
            state: The subtask's small state: bytes, or a JSON value. One that JSON would change, such as a tuple or
                a dict with integer keys, is refused.
            markers: The marker of each recovery tool, under a name of your choice.

        Returns:
            The part, which the caller must finish or close.

        Raises:
            LockedError: A newer run has taken over the directory.
        """
        if os.getpid() != self._pid:
            raise UsageError(f"{self._title} cannot be used in a forked child: restore it in the process that runs it")
        checkpoint_id = check_integer("checkpoint_id", checkpoint_id, most=_LARGEST_ID)
        values = encode_values(state, markers)
        captured = capture(self.spill, replay, decoder, queued, waiting)
        try:
            self._mutex.run(self._advance, checkpoint_id)
        except BaseException:
            captured.close()
            raise
        author = Author(self._directory.record.id, checkpoint_id, *self._own)
        return Part(self._directory, self._job, author, captured, values)

    def _advance(self, checkpoint_id: int) -> None:
        if checkpoint_id <= self._last_id:
            raise UsageError(f"{self._title} is past checkpoint {self._last_id}, so it cannot begin {checkpoint_id}")
        self._last_id = checkpoint_id

    def close(self) -> None:
        """Close `spill`. Its files go once no replay or part needs them. It is safe to repeat."""
        self.spill.close()
