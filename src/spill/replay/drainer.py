"""From disk into bounded channels, on a thread of its own.

The invariant: a buffer is delivered and committed in one step under the lock, and all waiting happens outside it.
So whoever holds the lock sees each byte either in a channel or on disk, and never waits on a full channel.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from itertools import tee
from typing import Any, Protocol

from spill.errors import UsageError
from spill.replay.notifier import Bell
from spill.replay.pending import Transit, require_among
from spill.replay.remainder import Held, Remainder, copied, pairs_of
from spill.runtime._exclusion import Mutex
from spill.runtime._lifetime import Finalizer
from spill.runtime.callbacks import is_future, require_started, require_sync, sync_result
from spill.runtime.closing import Closing
from spill.store.channel import ChannelInfo
from spill.store.reader import FetchedChannelStateReader, Segment
from spill.store.state import FetchedChannelState

log = logging.getLogger("spill")
BUFFER_SIZE = 32 * 1024
# How long a drainer that waits for room takes to notice that it was closed.
_PATIENCE = 0.05


class Channels(Protocol):
    """An engine's own bounded channels. The drainer calls both from its thread, and awaits neither."""

    def wait_for_room(self, channel: ChannelInfo, timeout: float, /) -> bool:
        """Wait up to `timeout` seconds, and return whether `channel` can take one buffer."""

    def accept(self, channel: ChannelInfo, data: bytes, /) -> None:
        """Take the buffer without blocking. If this raises, the buffer counts as not delivered."""


def check_positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}")
    return value


def check_state(state: object) -> None:
    if not isinstance(state, FetchedChannelState):
        raise UsageError(f"{state!r:.80} is no FetchedChannelState: FetchedChannelState.open(directory) gives one")


class Drainer(Closing):
    """Starts at once to deliver a spill into `channels`, in buffers of at most `buffer_size` bytes.

    `on_end` is called on the drainer's thread with the error that stopped it, or with None after the last buffer.
    It is not called if the drainer is closed first. A drainer that is dropped goes on to its end.
    """

    def __init__(
        self,
        state: FetchedChannelState,
        channels: Channels,
        *,
        buffer_size: int = BUFFER_SIZE,
        start: Mapping[str, Any] | None = None,
        on_end: Callable[[BaseException | None], None] | None = None,
    ) -> None:
        self._prepare(state, channels, buffer_size, start, on_end)
        self._start()

    def _prepare(
        self,
        state: FetchedChannelState,
        channels: Channels,
        buffer_size: int,
        start: Mapping[str, Any] | None,
        on_end: Callable[[BaseException | None], None] | None,
    ) -> None:
        check_state(state)
        for name in ("wait_for_room", "accept"):
            require_sync(f"channels.{name}", getattr(channels, name, None))
        if on_end:
            require_sync("on_end", on_end)
        self._buffer_size = check_positive("buffer_size", buffer_size)
        self._channels = channels
        self._on_end = on_end
        self._lock = Mutex()
        self._pid = os.getpid()
        self._closed = self._closed_itself = self._drained = self._ended = self._reported = False
        self._end = Bell()
        self._error: BaseException | None = None
        self._alarm: Finalizer | None = None
        self._transit = Transit()
        self._reader = state.reader(start=start)

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="spill-drainer", daemon=True)
        try:
            self._thread.start()
        except BaseException:
            self._closed = self._reported = True  # after an interrupt the thread may be running
            self._reader.close()
            raise

    def _run(self) -> None:
        try:
            self._drained = self._drain()
        except BaseException as error:
            self._error = error
        if self._on_end and not self._closed:
            try:
                require_started("on_end", self._on_end(self._error))
                self._reported = True
            except BaseException as error:
                self._error = self._error or error
        try:
            if self._error and not self._reported:
                self._alarm = Finalizer(
                    partial(log.error, "a drainer that nobody waited for failed: %s", repr(self._error))
                )
            self._reader._blocks.close()
            if self._closed_itself:
                self._reader.close()
        finally:
            self._ended = True
            self._end.ring()

    def _drain(self) -> bool:
        for segment in self._reader:
            while segment.remaining:
                data = segment.read(self._buffer_size)
                while not self._closed and not self._has_room(segment.channel):
                    pass
                if not self._lock.run(self._deliver_and_commit, segment, data):
                    return False
        return True

    def _has_room(self, channel: ChannelInfo) -> bool:
        answer = self._channels.wait_for_room(channel, _PATIENCE)
        return answer is True or sync_result("channels.wait_for_room", answer)

    def _deliver_and_commit(self, segment: Segment, data: bytes) -> bool:
        if self._closed:
            return False
        self._deliver(segment, data)
        segment.commit()
        return True

    def _deliver(self, segment: Segment, data: bytes) -> None:
        if self._transit.failure:
            raise self._transit.failure
        accept: Callable[[ChannelInfo, bytes], Any] = self._channels.accept
        result = accept(segment.channel, data)
        require_started("channels.accept", result)
        if is_future(result):
            self._transit.follow(result, data)

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether all was delivered in time. Raises the error that stopped the drainer, if one did."""
        self._require_parent()
        if not self._join(timeout):
            return False
        if self._error:
            self._mark_reported()
            raise self._error
        self._transit.under_way()  # raises if a future has failed
        if not self._drained:
            raise UsageError("the drainer was closed before it had delivered everything")
        return True

    def _join(self, timeout: float | None = None) -> bool:
        """An interrupted `Thread.join` may take a running thread for ended, so that is called only at the end."""
        if not self._ended:
            if threading.current_thread() is self._thread or (timeout is None and self._lock.held_here):
                raise UsageError("a drainer cannot be waited for from inside its own callbacks")
            self._end.wait(lambda: self._ended, timeout)
        if not self._ended:
            return False
        self._thread.join()
        return True

    def checkpoint(self, queued: Callable[[], Held], held: Held | None = None) -> Remainder:
        """All that the consumer has not finished with: `held`, then what is queued, then what is still on disk.

        `queued` is called while no delivery can happen, and gives the `(channel, data)` that wait in the channels.
        Take the channels' own locks inside it, not around this call: `accept` runs under the drainer's lock.
        A closed drainer has a checkpoint only if it had delivered everything.
        """
        self._require_parent()
        require_sync("queued", queued, generator=True)
        if self._lock.held_here:
            raise UsageError("a checkpoint cannot be taken from inside accept() or queued()")
        return self._lock.run(self._checkpoint, queued, copied(held))

    def _checkpoint(self, queued: Callable[[], Held], held: list[tuple[ChannelInfo, bytes]]) -> Remainder:
        in_transit = self._transit.under_way()
        rest = self._rest()
        try:
            if (waiting := queued()) is None:  # taken for nothing, a forgotten `return` would lose those buffers
                raise UsageError("queued() returned None: return the (channel, data) that wait, or an empty list")
            pairs, originals = tee(pairs_of(sync_result("queued", waiting, generator=True)))
            copies = copied(pairs)  # first, since a generator may reuse one buffer
            require_among(in_transit, (data for _, data in originals))
            return Remainder(held + copies, rest, self._buffer_size)
        except BaseException:
            if rest:
                rest.close()
            raise

    def _rest(self) -> FetchedChannelStateReader | None:
        try:
            return self._reader.snapshot().reader()
        except UsageError:  # closed, perhaps by another thread just now
            if self._drained:
                return None
            cause = "the drainer was closed before it had delivered everything: take the checkpoint before close()"
            raise UsageError(cause) from self._error

    def _in_parent(self) -> bool:
        return os.getpid() == self._pid

    def _require_parent(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("a replay cannot go on in a forked child: its thread is the parent's")

    def _mark_reported(self) -> None:
        self._reported = True
        if self._alarm:
            self._alarm.cancel()

    def close(self) -> None:
        """Stop the thread and release the grant. Raises an error that stopped it and that nobody has seen."""
        self._closed = True
        if threading.current_thread() is self._thread:  # from a callback, while the reader is still in use
            self._closed_itself = True
            return
        if self._in_parent() and not sys.is_finalizing():  # otherwise the thread is gone, and will never ring
            self._join()
        self._reader.close()
        unseen = None if self._reported else self._error
        self._mark_reported()
        if unseen:
            raise unseen

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and self._error and error is not self._error:
            error.add_note(f"The drainer had failed too: {self._error!r}")
        self._reported |= error is not None
        super().__exit__(kind, error, traceback)
