"""From disk into an engine's own bounded channels."""

from collections.abc import Callable, Mapping
from itertools import tee
from typing import Any, Protocol

from spill._segment import check_channel
from spill.arguments import check_integer
from spill.errors import UsageError
from spill.replay.passing import PassingDrain
from spill.replay.pending import PendingDeliveries, require_queued
from spill.replay.remainder import ChannelBuffers, Remainder, buffers_from, copy_buffers, pairs_of
from spill.runtime.callbacks import is_future, require_started, require_sync, sync_result
from spill.runtime.closing import Closing
from spill.store.channel import ChannelInfo
from spill.store.cursor import SpillCursor
from spill.store.position import Position
from spill.store.reader import cursor_of
from spill.store.state import FetchedChannelState

BUFFER_SIZE = 32 * 1024
CLOSED_EARLY = "the drainer was closed before it had delivered everything"
NO_CHECKPOINT = f"{CLOSED_EARLY}: take the checkpoint before close()"


class Channels(Protocol):
    """An engine's own bounded channels. A `Drainer` calls both methods from its thread, and awaits neither.

    A third method is optional. `channel_replayed(channel)` is called once for each channel that the spill has, after
    its last buffer was accepted, so that the channel can switch to live data. Like `accept`, it must not block.
    """

    def wait_for_room(self, channel: ChannelInfo, timeout: float, /) -> bool:
        """Wait until a channel can take one buffer, and return whether it can. After True, it gets one.

        Args:
            channel: A channel for which the spill has more.
            timeout: The most seconds to wait. With 0, still look for room. After False, the drainer serves the other
                channels, and asks again later.
        """

    def accept(self, channel: ChannelInfo, data: bytes, /) -> None:
        """Take a buffer without blocking. If this raises, the buffer counts as not delivered.

        Args:
            channel: The channel that has just reported room.
            data: Its next bytes, which the engine may keep. They may end inside a record.
        """


def check_state(state: object) -> None:
    if not isinstance(state, FetchedChannelState):
        raise UsageError(f"{state!r:.80} is no FetchedChannelState: FetchedChannelState.open(directory) gives one")


class _EngineChannels:
    """A caller's `Channels` as a drain's destination. What they return is checked, and their futures are followed."""

    def __init__(self, channels: Channels) -> None:
        for name in ("wait_for_room", "accept"):
            require_sync(f"channels.{name}", getattr(channels, name, None))
        self._channels = channels
        self._on_replayed = getattr(channels, "channel_replayed", None)
        if self._on_replayed is not None:
            require_sync("channels.channel_replayed", self._on_replayed)
        self.pending = PendingDeliveries()

    def wait_for_room(self, channel: ChannelInfo, timeout: float) -> bool:
        answer = self._channels.wait_for_room(channel, timeout)
        return answer is True or sync_result("channels.wait_for_room", answer)

    def deliver(self, channel: ChannelInfo, data: bytes) -> None:
        if self.pending.failure:
            raise self.pending.failure
        accept: Callable[[ChannelInfo, bytes], Any] = self._channels.accept
        result = accept(channel, data)
        require_started("channels.accept", result)
        if is_future(result):
            self.pending.add(result, data)

    def channel_replayed(self, channel: ChannelInfo) -> None:
        if self._on_replayed is not None:
            if self.pending.failure:
                raise self.pending.failure
            require_started("channels.channel_replayed", self._on_replayed(channel))


class Drainer(Closing):
    """Delivers a spill into an engine's own channels, on a thread that starts at once.

    A full channel holds up no other: the drainer passes it by, and comes back to it. It keeps the spill's files alive
    until it is closed. A drainer that is dropped goes on to its end.

    Args:
        state: The spill.
        channels: Where the buffers go, each channel's in order.
        buffer_size: The most bytes in one buffer.
        start: A saved `position` in this spill. The default is the beginning.
        on_end: Called on the drainer's thread with the error that stopped it, or with None after the last buffer.
            It is not called if the drainer is closed first.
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
        check_state(state)
        self._channels = _EngineChannels(channels)
        if on_end:
            require_sync("on_end", on_end)
        buffer_size = check_integer("buffer_size", buffer_size, least=1)
        self._drain = PassingDrain(cursor_of(state.reader(start=start)), self._channels, buffer_size, on_end)
        self._drain.start()

    def wake(self, channel: tuple[int, int] | None = None) -> None:
        """Say that a full channel has room again, so that the drainer need not find out by asking.

        It never blocks, so any thread may call it, under any lock, and also after the end.

        Args:
            channel: The `(gate, channel)`. By default, the drainer asks every channel.
        """
        self._drain.wake(None if channel is None else ChannelInfo(*check_channel(channel)))

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until all is delivered. If an error stopped the drainer, this raises it.

        Args:
            timeout: The most seconds to wait. The default is no limit.

        Returns:
            Whether all was delivered in time.
        """
        drain = self._drain
        drain.require_parent()
        if not drain.join(timeout):
            return False
        if drain.error:
            drain.mark_error_seen()
            raise drain.error
        self._channels.pending.buffers()  # raises if a future has failed
        if not drain.complete:
            raise UsageError(CLOSED_EARLY)
        return True

    def checkpoint(self, queued: Callable[[], ChannelBuffers], held: ChannelBuffers | None = None) -> Remainder:
        """Capture all that the consumer has not finished with: `held`, then what is queued, then what is on disk.

        A closed drainer has a checkpoint only if it had delivered everything.

        Args:
            queued: Returns the `(channel, data)` that wait in the channels. It is called while no delivery can
                happen. Take the channels' own locks inside it, not around this call, because `accept` runs under
                the drainer's lock.
            held: The bytes that the consumer has taken but not used, by channel, such as `Decoder.held`.

        Returns:
            The buffers to store. `held` and the queued ones are copied. The caller must close it.
        """
        self._drain.require_parent()
        require_sync("queued", queued, generator=True)
        if self._drain.lock.held_here:
            raise UsageError("a checkpoint cannot be taken from inside accept(), channel_replayed() or queued()")
        return self._drain.lock.run(self._checkpoint, queued, copy_buffers(held))

    def _checkpoint(self, queued: Callable[[], ChannelBuffers], held: list[tuple[ChannelInfo, bytes]]) -> Remainder:
        pending = self._channels.pending.buffers()
        rest = self._undelivered()
        try:
            return Remainder(held + copy_queued(queued, pending), rest, self._drain.buffer_size)
        except BaseException:
            if rest:
                rest.close()
            raise

    def _undelivered(self) -> SpillCursor | None:
        try:
            return self._drain.tracks.rest()
        except UsageError:  # closed, perhaps by another thread just now
            if self._drain.complete:
                return None
            raise UsageError(NO_CHECKPOINT) from self._drain.error

    def close(self) -> None:
        """Stop the thread and release the grant. If an error stopped it that nobody has seen, this raises it."""
        self._drain.close()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            failure = self._drain.error
            if failure and failure is not error:
                error.add_note(f"The drainer had failed too: {failure!r}")
            self._drain.stop_quietly()
        super().__exit__(kind, error, traceback)


def start_of(drainer: Drainer) -> Position:
    """The one door behind the public class. The position names the spill and the channels that it delivers."""
    cursor = drainer._drain.cursor  # noqa: SLF001
    return cursor.position_at(cursor.committed)


def copy_queued(queued: Callable[[], ChannelBuffers], pending: list[bytes]) -> list[tuple[ChannelInfo, bytes]]:
    pairs, originals = tee(pairs_of(buffers_from("queued", queued)))
    copies = copy_buffers(pairs)  # first, since a generator may reuse one buffer
    require_queued(pending, (data for _, data in originals))
    return copies
