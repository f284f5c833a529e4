"""What a subtask has taken in and not processed, at the moment when it begins a checkpoint."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from spill.errors import UsageError
from spill.records.decoder import Decoder
from spill.replay.async_drainer import AsyncDrainer, async_start_of
from spill.replay.drainer import Drainer, start_of
from spill.replay.remainder import ChannelBuffers, Remainder, buffers_from, copy_buffers, pairs_of
from spill.replay.replay import Replay
from spill.store.channel import ChannelInfo
from spill.store.position import Position
from spill.store.state import FetchedChannelState, files_of

if TYPE_CHECKING:
    from typing_extensions import Buffer

Replays = Replay | Drainer | AsyncDrainer | Sequence[Replay] | Literal["done"]
Decoders = Decoder | Sequence[Decoder] | Mapping[tuple[int, int], bytes]
Buffers = ChannelBuffers | Callable[[], ChannelBuffers]
Copies = list[tuple[ChannelInfo, bytes]]


class Capture(NamedTuple):
    """In the order of each channel. The remainders are still on disk, and their holder closes them."""

    held: Copies
    remainders: list[Remainder]
    live: Copies

    def close(self) -> None:
        with ExitStack() as stack:
            for remainder in self.remainders:
                stack.push(remainder)


def capture(
    restored: FetchedChannelState,
    replay: Replays | None,
    decoder: Decoders | None,
    queued: Buffers | None,
    waiting: Buffers | None,
) -> Capture:
    held = _held_by(decoder)
    if isinstance(replay, Drainer):
        _require_each_once(restored, [start_of(replay)])
        return _of_drainer(replay, held, queued, waiting)
    if isinstance(replay, AsyncDrainer):
        _require_each_once(restored, [async_start_of(replay)])
        return _of_async_drainer(replay, held, queued, waiting)
    is_done = isinstance(replay, str) and replay == "done"
    replays = [] if is_done else _as_list(replay)
    if not all(isinstance(each, Replay) for each in replays):
        raise UsageError(f'`replay=` is a Replay, a list of them, a drainer, or "done", not {replay!r:.80}')
    if not is_done:
        _require_each_once(restored, [each.position for each in replays])
    live = _copies("queued", queued) + _copies("waiting", waiting)
    return Capture(held, [each.checkpoint() for each in replays], live)


def _as_list(given: object) -> list[Any]:
    if isinstance(given, list | tuple):
        return list(given)
    return [] if given is None else [given]


def _require_each_once(restored: FetchedChannelState, of_replays: list[Position]) -> None:
    """A channel whose replay is still to be made would be lost, and one that two replays have would be doubled."""
    channels, identity = restored.channels, files_of(restored).identity
    positions = [position for position in of_replays if position["spill"] == identity]
    if channels and not positions:
        raise UsageError(
            "the subtask was restored with records in flight, and `replay=` has no replay of its spill, so they "
            'would be lost: give that replay, also if it has finished, or "done" if all of them are processed'
        )
    counts = Counter(tuple(channel) for position in positions for channel in position.get("channels", channels))
    for channel in channels:
        if counts[channel] != 1:
            raise UsageError(
                f"{counts[channel]} of the replays have {channel}: give exactly one for each channel of the spill, "
                "also if it has finished or has not been read from"
            )


def _of_drainer(drainer: Drainer, held: Copies, queued: Buffers | None, waiting: Buffers | None) -> Capture:
    if not callable(queued) or not (waiting is None or callable(waiting)):
        raise UsageError(
            "a Drainer goes on delivering, so it needs `queued=`, and both that and `waiting=` must be functions "
            "that return the buffers"
        )
    live: list[Copies] = []

    def read_under_the_drainers_lock() -> Iterator[tuple[tuple[int, int], "Buffer"]]:
        live[:] = [_copies("waiting", waiting)]
        yield from pairs_of(buffers_from("queued", queued))
        live.append(_copies("waiting", waiting))

    # That lock keeps `channel_replayed` from moving buffers from the one to the other, but not `on_end`.
    while True:
        remainder = drainer.checkpoint(read_under_the_drainers_lock)
        if live[0] == live[1]:
            return Capture(held, [remainder], live[0])
        remainder.close()


def _of_async_drainer(drainer: AsyncDrainer, held: Copies, queued: Buffers | None, waiting: Buffers | None) -> Capture:
    if not (queued is None or callable(queued)):
        raise UsageError(
            "an AsyncDrainer reads its own queues: leave `queued=` out, or give a function that reads them"
        )
    live = _copies("waiting", waiting)
    return Capture(held, [drainer.checkpoint(queued=queued)], live)


def _held_by(decoder: Decoders | None) -> Copies:
    if decoder is None or isinstance(decoder, Mapping):
        return copy_buffers(decoder)
    held: Copies = []
    for each in _as_list(decoder):
        if not isinstance(each, Decoder):
            raise UsageError(f"`decoder=` is a Decoder, a list of them, or a dict of held bytes, not {each!r:.80}")
        held += copy_buffers(each.held)
    if len(dict(held)) < len(held):
        raise UsageError("two of the decoders hold the start of a record of the same channel")
    return held


def _copies(name: str, buffers: Buffers | None) -> Copies:
    return copy_buffers(buffers_from(name, buffers) if callable(buffers) else buffers)
