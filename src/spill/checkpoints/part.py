"""One subtask's share of a checkpoint, while it is made."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from spill.arguments import check_integer
from spill.checkpoint_files import names
from spill.checkpoint_files.channels import PartFiles
from spill.checkpoint_files.chunks import PART_HEADER, ChunkFile, Stage, chunks_in
from spill.checkpoints.capture import Capture
from spill.checkpoints.checking import RecordCheck
from spill.checkpoints.completion import abandon, complete_if_last
from spill.checkpoints.directory import RunDirectory
from spill.checkpoints.job import Job
from spill.checkpoints.part_file import Author, Cut, PartWriter
from spill.checkpoints.values import Values
from spill.errors import CorruptionError, UsageError
from spill.files import disk
from spill.files.storage import Storage
from spill.runtime._exclusion import Mutex
from spill.runtime._lifetime import Finalizer
from spill.runtime.closing import Closing
from spill.scan.bundles import Channel

if TYPE_CHECKING:
    from typing_extensions import Buffer

log = logging.getLogger("spill")
Result = TypeVar("Result")


class Part(Closing):
    """One subtask's share of a checkpoint. Get one from `Subtask.begin`, add what is still in flight, and finish it.

    Any thread may call it. Closing or dropping it before `finish()` abandons the checkpoint. So does any error in one
    of its calls, so no checkpoint ever has a gap.
    """

    def __init__(self, directory: RunDirectory, job: Job, author: Author, captured: Capture, values: Values) -> None:
        self._directory = directory
        self._job = job
        self._author = author
        self._own = own = author.operator, author.subtask
        self._captured = captured._replace(held=[], live=[])
        self._values = values
        self._pid = os.getpid()
        self._mutex = Mutex()
        self._busy = False
        # Why no more calls are taken.
        self._ended: str | None = None
        self._channels = [job.channels_of(*own, gate) for gate in range(len(job.operators[author.operator].gates))]
        self._barriers: set[Channel] = set()
        self._path = directory.checkpoint(names.UNFINISHED, author.checkpoint_id)
        self._writer = PartWriter(f"{self._path}/{names.open_part_name(*own, author.run)}")
        self._finalizer = Finalizer(partial(_abandon_dropped, self._pid, self._title, self._path, self._writer.path))
        self._call(self._open, captured)

    def _open(self, captured: Capture) -> None:
        self._directory.require_current()
        with suppress(FileExistsError):
            os.mkdir(self._path)
        self._writer.create()
        self._add_input(Stage.HELD, captured.held)
        self._add_input(Stage.LIVE, captured.live)

    def arrived(self, channel: tuple[int, int], data: "Buffer") -> None:
        """Add a buffer that has come in since `begin`. It is ignored if the channel's `barrier` was reported.

        Args:
            channel: The `(gate, channel)` that it came from.
            data: The channel's next bytes, which may be cut anywhere. They are copied.
        """
        # Without the lock, so that the engine need not wait for a `finish` on another thread.
        if not (isinstance(channel, tuple) and channel in self._barriers):
            self._call(self._arrived, channel, data)

    def _arrived(self, channel: Channel, data: "Buffer") -> None:
        if (channel := self._job.check_channel(*self._own, channel)) not in self._barriers:
            self._writer.add((*self._own, *channel), Stage.LIVE, _bytes_of(data))

    def barrier(self, channel: tuple[int, int]) -> bool:
        """Report that this checkpoint's barrier has come in. Once one is reported, `finish` needs them all.

        Args:
            channel: The `(gate, channel)` that it came from.

        Returns:
            Whether each of the subtask's channels has had its barrier.
        """
        return self._call(self._barrier, channel)

    def _barrier(self, channel: Channel) -> bool:
        if (channel := self._job.check_channel(*self._own, channel)) in self._barriers:
            raise UsageError(f"{self._title} already has the barrier of gate {channel[0]}, channel {channel[1]}")
        self._barriers.add(channel)
        return len(self._barriers) == sum(map(len, self._channels))

    def unsent(self, operator: str, subtask: int, data: "Buffer", *, gate: int | None = None) -> None:
        """Add output that this subtask has produced, and that its barrier overtakes. Do so before it goes on.

        Args:
            operator: The name of the receiving operator.
            subtask: The receiving subtask.
            data: The next bytes for it. The first may start inside a record whose head was sent. They are copied.
            gate: The receiver's gate. It is needed if this operator feeds several of them.
        """
        self._call(self._unsent, operator, subtask, data, gate)

    def _unsent(self, name: str, subtask: int, data: "Buffer", gate: int | None) -> None:
        job = self._job
        receiver = job.find(name, subtask)
        sender = job.operators[self._author.operator].name
        fed = [number for number, each in enumerate(job.operators[receiver[0]].gates) if each.sender == sender]
        if gate is None and len(fed) > 1:
            raise UsageError(f"{sender} feeds the gates {fed} of {name}: choose one with `gate=`")
        gate = next(iter(fed), None) if gate is None else check_integer("gate", gate)
        if gate is None or gate not in fed:
            raise UsageError(f"{sender} does not feed {name if gate is None else f'gate {gate} of {name}'}")
        if view := _bytes_of(data):
            channel = job.check_channel(*receiver, (gate, self._author.subtask))
            self._writer.add((*receiver, *channel), Stage.UNSENT, view)

    def finish(self) -> bool:
        """Copy the rest of the replay, check the records, and sync the part. The last part completes the checkpoint.

        This is the call that takes time, so an engine may make it on another thread, and go on.

        Returns:
            Whether this call completed the checkpoint. Then it has also pruned the older ones.

        Raises:
            CorruptionError: A channel's bytes are no whole records, so a buffer was left out or handed over twice.
            MismatchError: A record does not fit its gate's type, or is with a subtask that does not own its key.
            LockedError: A newer run has taken over the directory.
        """
        return self._call(self._finish)

    def _finish(self) -> bool:
        self._require_barriers()
        if os.path.exists(f"{self._path}/{names.ABANDONED}"):
            self._end("another subtask has abandoned the checkpoint")
            return False
        for remainder in self._captured.remainders:
            self._add_input(Stage.REPLAY, remainder)
        self._captured.close()
        self._writer.flush()
        self._writer.seal(self._author, self._values, self._check_input())
        self._require_open()
        disk.rename(self._writer.path, f"{self._path}/{names.part_name(*self._own)}")
        completed = complete_if_last(self._directory, self._job, self._author.checkpoint_id)
        self._ended = "it has finished"
        self._finalizer.cancel()
        return completed

    def _require_barriers(self) -> None:
        if not self._barriers:
            return
        for gate, channels in enumerate(self._channels):
            for channel in channels:
                if (gate, channel) not in self._barriers:
                    raise UsageError(
                        f"{self._title} cannot finish without the barrier of gate {gate}, channel {channel}"
                    )

    def _add_input(self, stage: Stage, buffers: Iterable[tuple[Channel, bytes]]) -> None:
        for channel, data in buffers:
            self._writer.add((*self._own, *self._job.check_channel(*self._own, channel)), stage, memoryview(data))

    def _check_input(self) -> list[Cut]:
        writer, cuts = self._writer, []
        check = RecordCheck(self._job, self._author.operator, self._author.checkpoint_id)
        with Storage() as storage:
            file = ChunkFile(storage, writer.path, PART_HEADER, writer.size)
            chunks = (chunk for chunk in chunks_in(writer.table) if chunk.stage != Stage.UNSENT)
            for bundle in PartFiles(self._job.operators, lambda *_: file).bundles(chunks):
                if size := check.run(bundle, to_the_end=False):
                    cuts.append(Cut(*bundle.channel, size))
        return cuts

    def close(self) -> None:
        """Abandon the checkpoint, unless the part has finished. It is safe to repeat."""
        if os.getpid() == self._pid:
            self._mutex.run(self._end, "it is closed")

    def _end(self, reason: str) -> None:
        self._ended = self._ended or reason
        try:
            abandon(self._path, self._writer.path)
            self._finalizer.cancel()
        finally:
            self._captured.close()

    def _call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if os.getpid() != self._pid:
            raise UsageError(f"{self._title} cannot be used in a forked child: its file is the parent's")
        result: Result = self._mutex.run(self._guarded, work, arguments)
        return result

    def _guarded(self, work: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        self._require_open()
        try:
            if self._busy:  # from a signal handler or a key function
                raise UsageError(f"{self._title} was called from inside one of its own calls")
            self._busy = True
            result = work(*arguments)
            self._busy = False
            return result
        except BaseException as error:
            self._ended = self._ended or "it failed"  # first, since an interrupt may come again
            self.__exit__(None, error, None)
            if isinstance(error, FileNotFoundError | CorruptionError):
                self._directory.require_current()  # a newer run removes this one's files
            raise

    def _require_open(self) -> None:
        if self._ended:
            raise UsageError(f"{self._title} takes no more calls: {self._ended}")

    @property
    def _title(self) -> str:
        _, checkpoint_id, operator, subtask = self._author
        return f"the part of subtask {subtask} of {self._job.operators[operator].name} in checkpoint {checkpoint_id}"


def _bytes_of(data: "Buffer") -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def _abandon_dropped(pid: int, title: str, path: str, open_part: str) -> None:
    if os.getpid() == pid and os.path.exists(open_part):
        log.warning("%s was dropped before finish(), so that checkpoint is abandoned", title)
        with suppress(OSError):  # the next run clears it
            abandon(path, open_part)
