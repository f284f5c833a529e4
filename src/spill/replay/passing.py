"""The drain behind `Drainer`, which passes a full channel by and comes back to it.

The invariant: a buffer is delivered and committed in one step under the lock, and all waiting happens outside it.
So whoever holds the lock sees each byte either delivered or on disk, and never waits on a full channel.

Two phases alternate. *In order*, the drain serves the channel whose next byte is first on the disk, and waits a
moment if that is full. *Passing*, it serves whichever others have room. While nothing is full for long, the files are
therefore read from front to back, and each compressed block once.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heapreplace
from time import monotonic
from typing import Protocol

from spill.replay.drain import POLL_INTERVAL, Drain, OnEnd
from spill.replay.notifier import Notifier
from spill.store.channel import ChannelInfo
from spill.store.cursor import SpillCursor
from spill.store.position import SpillOffset
from spill.store.tracks import Track, Tracks

# The wait in order, in seconds. It doubles while no channel has room, up to `POLL_INTERVAL`.
_LEAST_PATIENCE = 0.0001
# How long the drain passes channels by before it asks the first again.
_PASSING_TIME = 0.005
# While the first channel keeps up, it is served this many times as long as the last passing took. Passing is the
# dearer of the two: it may decompress a block for each buffer.
_TURN_IN_ORDER = 4
# Asking all channels takes time, so it is spaced by these seconds for each: at least, while the first channel takes
# buffers, and at most.
_LEAST_SPACING, _FLOWING_SPACING, _MOST_SPACING = 0.00001, 0.0001, 0.0005

# Tracks by the offset that they had when they were last sorted.
TrackHeap = list[tuple[SpillOffset, Track]]


class Destination(Protocol):
    def wait_for_room(self, channel: ChannelInfo, timeout: float) -> bool: ...

    def deliver(self, channel: ChannelInfo, data: bytes) -> None:
        """Take a buffer without blocking."""

    def channel_replayed(self, channel: ChannelInfo) -> None: ...


def heap_of(tracks: Iterable[Track]) -> TrackHeap:
    heap = [(track.offset, track) for track in tracks if not track.ended]
    heapify(heap)
    return heap


def first_of(heap: TrackHeap) -> Track | None:
    """The track whose next byte is first on the disk. Tracks only move forward, so each is sorted anew at the top."""
    while heap:
        offset, track = heap[0]
        if track.ended:
            heappop(heap)
        elif offset is track.offset:
            return track
        else:
            heapreplace(heap, (track.offset, track))
    return None


class PassingDrain(Drain):
    def __init__(self, cursor: SpillCursor, destination: Destination, buffer_size: int, on_end: OnEnd | None) -> None:
        super().__init__(cursor, buffer_size, on_end)
        self.tracks = Tracks(cursor)
        self._destination = destination
        self._unfinished: dict[ChannelInfo, Track] = {}
        # The channels that were said to have room, among them None for all.
        self._woken: set[ChannelInfo | None] = set()
        self._wake_up = Notifier()
        self._gets_woken = False

    def wake(self, channel: ChannelInfo | None) -> None:
        self._gets_woken = True
        self._woken.add(channel)  # even one that has ended: the room that it made may be shared with others
        self._wake_up.notify_all()

    def _deliver_all(self) -> bool:
        try:
            if (tracks := self.tracks.open(lambda: self._stopping)) is None:
                return False
            self._unfinished = {track.channel: track for track in tracks}
            for track in tracks:
                if track.ended and not self._stopping:
                    self.lock.run(self._retire, track)
            self._serve(heap_of(tracks))
        finally:
            self.tracks.close()
        if self._unfinished:
            return False
        if self.tracks.damage:
            raise self.tracks.damage
        return True

    def _serve(self, heap: TrackHeap) -> None:
        patience = _LEAST_PATIENCE
        lively: set[Track] = set()  # those that were passed to since all were last asked
        asked_all_at = moved_at = turn = 0.0
        served_at, all_woken = monotonic(), False
        while self._unfinished and not self._stopping:
            moved = self._serve_in_order(heap, patience, turn)
            now, count = monotonic(), len(self._unfinished)
            moved_at = now if moved else moved_at
            if moved_at > asked_all_at:
                interval = count * _FLOWING_SPACING
            else:
                interval = max(count * _LEAST_SPACING, min((now - served_at) / 2, count * _MOST_SPACING))
            woken = [self._woken.pop() for _ in range(len(self._woken))]
            all_woken |= None in woken
            if (all_woken and not moved) or now - asked_all_at >= interval:
                served = lively = self._pass_by(self._unfinished.values())
                asked_all_at, all_woken = monotonic(), False
            else:
                served = self._pass_by(lively | {self._unfinished[each] for each in woken if each in self._unfinished})
                lively |= served
            turn = _TURN_IN_ORDER * (monotonic() - now)
            if moved or served:
                patience, served_at = _LEAST_PATIENCE, monotonic()
            else:
                patience = min(2 * patience, POLL_INTERVAL)

    def _serve_in_order(self, heap: TrackHeap, patience: float, turn: float) -> bool:
        """Go on until the first channel is full and the patience is used up. Return whether anything was delivered.

        For `turn` seconds, each buffer earns the next a short wait.
        """
        moved, began = False, monotonic()
        deadline = began + patience
        while (track := first_of(heap)) and not self._stopping:
            now = monotonic()
            if moved and now - began < turn:
                deadline = now + _LEAST_PATIENCE
            left = max(0.0, deadline - now)
            # A wake-up call could not end a wait inside the engine.
            if self._offer(track, 0.0 if self._gets_woken else left):
                moved = True
                continue
            if left and (left := deadline - monotonic()) > 0:
                self._wake_up.wait(lambda: bool(self._woken), left)
                moved |= self._offer(track, 0.0)
            break
        return moved

    def _pass_by(self, tracks: Iterable[Track]) -> set[Track]:
        """Serve these while they have room, and return those that took a buffer."""
        served: set[Track] = set()
        heap, deadline = heap_of(tracks), monotonic() + _PASSING_TIME
        while (track := first_of(heap)) and not self._stopping:
            has_had_its_turn = track in served and monotonic() > deadline
            if not has_had_its_turn and self._offer(track, 0.0):
                served.add(track)
            else:
                heappop(heap)
        return served

    def _offer(self, track: Track, timeout: float) -> bool:
        """Deliver the track's next buffer if its channel has room."""
        if self._stopping or not self._destination.wait_for_room(track.channel, timeout):
            return False
        data = self.tracks.read(track, self.buffer_size)
        return self.lock.run(self._deliver_and_commit, track, data)

    def _deliver_and_commit(self, track: Track, data: bytes) -> bool:
        if self._stopping:
            return False
        self._destination.deliver(track.channel, data)
        self.tracks.commit(track.channel, track.offset, track.ended)
        if track.ended:
            self._retire(track)
        return True

    def _retire(self, track: Track) -> None:
        """Under the lock, so that a checkpoint never sees an engine halfway through its switch to live data."""
        del self._unfinished[track.channel]
        if not self.tracks.damage:
            self._destination.channel_replayed(track.channel)
