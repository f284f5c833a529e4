"""From disk into an asyncio engine's own bounded queues.

The invariant: a buffer is put into its queue and committed in one step of the event loop. So a checkpoint on that loop
sees each byte either queued or on disk. Each queue has a task of its own, and one thread reads for them all.
"""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from spill._segment import check_channel
from spill.arguments import check_integer
from spill.errors import SpillError, UsageError
from spill.replay.drainer import BUFFER_SIZE, CLOSED_EARLY, NO_CHECKPOINT, check_state, copy_queued
from spill.replay.passing import TrackHeap, first_of, heap_of
from spill.replay.remainder import ChannelBuffers, Remainder, copy_buffers
from spill.runtime.closing import Closing
from spill.store.channel import ChannelInfo
from spill.store.position import Position, SpillOffset
from spill.store.reader import cursor_of
from spill.store.state import FetchedChannelState
from spill.store.tracks import Track, Tracks

if TYPE_CHECKING:
    from asyncio import Event, Queue

log = logging.getLogger("spill")
T = TypeVar("T")
# How many buffers all queues together have read ahead, though each has at least one.
_READ_AHEAD = 64


class _Buffer(NamedTuple):
    """`offset` and `ended` are those of its track after it."""

    channel: ChannelInfo
    data: bytes
    offset: SpillOffset
    ended: bool


class AsyncDrainer(Closing):
    """Puts a spill into an engine's own `asyncio.Queue`s, as `(channel, data)`. It starts at once.

    A full queue holds up no other. Create and use the drainer on the thread of the running event loop, which it
    never blocks with a read. It keeps the spill's files alive until it is closed.

    Args:
        state: The spill.
        queues: One queue for all channels, or a dict with the queue of each `(gate, channel)`. Channels may share one.
        buffer_size: The most bytes in one buffer.
        start: A saved `position` in this spill. The default is the beginning.
    """

    def __init__(
        self,
        state: FetchedChannelState,
        queues: "Queue[Any] | Mapping[Any, Queue[Any]]",
        *,
        buffer_size: int = BUFFER_SIZE,
        start: Mapping[str, Any] | None = None,
    ) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        check_state(state)
        self._buffer_size = check_integer("buffer_size", buffer_size, least=1)
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("an AsyncDrainer needs a running event loop: create it in a coroutine") from None
        self._home = os.getpid(), threading.get_ident()
        self._queues = queues
        for queue in self._all_queues():
            _check_queue(queue)
        # The channels that have more. None until they are known.
        self._unfinished: set[ChannelInfo] | None = None
        # One for each channel, and None for all, so that a channel's end wakes only those who wait for it.
        self._changed: dict[ChannelInfo | None, Event] = defaultdict(asyncio.Event)
        self._waiters = 0
        self._error: BaseException | None = None
        self._error_seen = self._error_logged = False
        self._stopped = False
        self._cursor = cursor_of(state.reader(start=start))
        try:
            if state.directory is not None:  # bare files would have to be read for their channels
                for channel in state.channels:
                    if self._cursor.channels is None or channel in self._cursor.channels:
                        self._queue_of(channel)
        except BaseException:
            self._cursor.close()
            raise
        self._tracks = Tracks(self._cursor)
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="spill-drainer")
        self._tasks: list[asyncio.Task[None]] = []
        self._start(self._open())

    def _all_queues(self) -> "list[Queue[Any]]":
        queues = self._queues.values() if isinstance(self._queues, Mapping) else [self._queues]
        return list({id(queue): queue for queue in queues}.values())

    def _queue_of(self, channel: ChannelInfo) -> "Queue[Any]":
        try:
            return _check_queue(self._queues[channel] if isinstance(self._queues, Mapping) else self._queues)
        except KeyError:
            raise UsageError(f"the spill has data for {channel}, but `queues` has no queue for it") from None

    def _start(self, work: Any) -> None:
        task = self._loop.create_task(work, name="spill-drainer")
        task.add_done_callback(self._on_task_done)
        self._tasks.append(task)

    async def _on_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await self._loop.run_in_executor(self._reader, work, *arguments)

    async def _open(self) -> None:
        tracks = await self._on_thread(self._tracks.open, lambda: self._stopped) or []
        by_queue: dict[Queue[Any], list[Track]] = defaultdict(list)
        for track in tracks:
            if not track.ended:
                by_queue[self._queue_of(track.channel)].append(track)
        self._unfinished = {track.channel for track in tracks if not track.ended}
        for queue, its_tracks in by_queue.items():
            self._start(self._fill(queue, heap_of(its_tracks), max(1, _READ_AHEAD // len(by_queue))))
        self._on_progress(self._changed.keys() - self._unfinished)

    async def _fill(self, queue: "Queue[Any]", heap: TrackHeap, read_ahead: int) -> None:
        assert self._unfinished is not None
        while first_of(heap):
            buffers, error = await self._on_thread(self._read, heap, read_ahead)
            for channel, data, offset, ended in buffers:
                await queue.put((channel, data))
                self._tracks.commit(channel, offset, ended)
                if ended:
                    self._unfinished.remove(channel)
                    self._on_progress([channel])
            if error:
                raise error

    def _read(self, heap: TrackHeap, count: int) -> tuple[list[_Buffer], Exception | None]:
        """The next buffers, and an error that came after them."""
        buffers: list[_Buffer] = []
        try:
            while len(buffers) < count and (track := first_of(heap)):
                data = self._tracks.read(track, self._buffer_size)
                buffers.append(_Buffer(track.channel, data, track.offset, track.ended))
        except (SpillError, OSError) as error:
            return buffers, error
        return buffers, None

    def _on_progress(self, ended: Iterable[ChannelInfo | None]) -> None:
        self._wake(ended)
        if not self._unfinished:
            self._stop(self._tracks.damage)

    def _wake(self, channels: Iterable[ChannelInfo | None]) -> None:
        for channel in channels:
            if event := self._changed.pop(channel, None):
                event.set()

    def _on_task_done(self, task: Any) -> None:
        if task.cancelled() or task.exception():
            self._stop(None if task.cancelled() else task.exception())

    def _stop(self, error: BaseException | None) -> None:
        if self._stopped:
            return
        self._stopped, self._error = True, error
        self._log_unheard_error()
        if not self._loop.is_closed():
            self._wake(list(self._changed))
            if not self._is_complete:
                for task in self._tasks:
                    task.cancel()
        try:
            self._reader.submit(self._tracks.close)
        except RuntimeError:  # there is no thread: the interpreter is exiting, or could not start one
            self._tracks.close()
        self._reader.shutdown(wait=False)

    def _log_unheard_error(self) -> None:
        """The engine may be waiting on its queues, for data that will never come."""
        if self._error and not (self._waiters or self._error_seen or self._error_logged):
            self._error_logged = True
            log.error("a drainer has failed: %r", self._error)

    @property
    def _is_complete(self) -> bool:
        return self._has_replayed(None)

    def _has_replayed(self, channel: ChannelInfo | None) -> bool:
        if self._unfinished is None or self._tracks.damage:
            return False
        return not self._unfinished if channel is None else channel not in self._unfinished

    def _require_home(self) -> None:
        if (os.getpid(), threading.get_ident()) != self._home:
            raise UsageError("an AsyncDrainer is used only in the process and on the thread of its event loop")

    async def wait(self, channel: tuple[int, int] | None = None) -> None:
        """Wait until all is in the queues. If an error stopped the drainer first, this raises it.

        Args:
            channel: Wait only for this `(gate, channel)`, which can then switch to live data. It need not have any
                data in the spill.
        """
        self._require_home()
        wanted = None if channel is None else ChannelInfo(*check_channel(channel))
        self._waiters += 1
        try:
            while not self._has_replayed(wanted):
                if self._error:
                    self._error_seen = True
                    raise self._error
                if self._stopped:
                    raise UsageError(CLOSED_EARLY)
                await self._changed[wanted].wait()
        finally:
            self._waiters -= 1
            self._log_unheard_error()

    def checkpoint(
        self, held: ChannelBuffers | None = None, *, queued: Callable[[], ChannelBuffers] | None = None
    ) -> Remainder:
        """Capture all that the consumer has not finished with: `held`, then what is queued, then what is on disk.

        A closed drainer has a checkpoint only if it had delivered everything.

        Args:
            held: The bytes that the consumer has taken but not used, by channel, such as `Decoder.held`.
            queued: Returns the `(channel, data)` that wait in the queues. By default they are all that the queues
                hold, live data too, so this is needed only if those hold anything else.

        Returns:
            The buffers to store. `held` and the queued ones are copied. The caller must close it.
        """
        self._require_home()
        queued = queued or self._queued
        copies = copy_buffers(held) + copy_queued(queued, [])
        if self._is_complete:
            return Remainder(copies, None, self._buffer_size)
        try:
            return Remainder(copies, self._tracks.rest(), self._buffer_size)
        except UsageError:
            raise UsageError(NO_CHECKPOINT) from self._error

    def _queued(self) -> Iterator[tuple[tuple[int, int], Any]]:
        for queue in self._all_queues():
            # A queue has no public way to look inside, and taking all out and putting it back would wake its tasks.
            for item in vars(queue)["_queue"]:
                try:
                    channel, data = item
                    yield check_channel(channel), memoryview(data)
                except (TypeError, ValueError):
                    cause = f"a queue holds {item!r:.80}, which is no (channel, data): give the checkpoint `queued=`"
                    raise UsageError(cause) from None

    def close(self) -> None:
        """Stop at once, and release the grant. If an error stopped the drainer that nobody has seen, this raises it."""
        self._require_home()
        self._stop(None)
        self._cursor.close()
        unseen, self._error_seen = None if self._error_seen else self._error, True
        if unseen:
            raise unseen

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self._error and not self._error_seen:  # it must not replace a cancellation
            error.add_note(f"The drainer had failed too: {self._error!r}")
            self._error_seen = True
        super().__exit__(kind, error, traceback)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def async_start_of(drainer: AsyncDrainer) -> Position:
    """As `start_of` for a `Drainer`."""
    cursor = drainer._cursor  # noqa: SLF001
    return cursor.position_at(cursor.committed)


def _check_queue(queue: object) -> "Queue[Any]":
    import asyncio

    if not isinstance(queue, asyncio.Queue) or isinstance(queue, asyncio.LifoQueue | asyncio.PriorityQueue):
        raise UsageError(f"`queues` needs asyncio.Queues, which are first in, first out, and not {queue!r:.80}")
    return queue
