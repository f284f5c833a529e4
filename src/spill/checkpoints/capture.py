"""What a subtask has taken in and not processed, at the moment when it begins a checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from spill.errors import UsageError
from spill.records.decoder import Decoder
from spill.replay.drainer import Drainer
from spill.replay.remainder import ChannelBuffers, Remainder, copy_buffers
from spill.replay.replay import Replay
from spill.runtime.callbacks import require_sync, sync_result
from spill.store.channel import ChannelInfo

Replays = Replay | Drainer | Sequence[Replay]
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
    replay: Replays | None, decoder: Decoders | None, queued: Buffers | None, waiting: Buffers | None
) -> Capture:
    held = _held_by(decoder)
    if isinstance(replay, Drainer):
        return _of_drainer(replay, held, queued, waiting)
    replays = [] if replay is None else list(replay) if isinstance(replay, list | tuple) else [replay]
    if not all(isinstance(each, Replay) for each in replays):
        raise UsageError(f"`replay=` is a Replay, a list of them, or a drainer, not {replay!r:.80}")
    if len(set(map(id, replays))) < len(replays):
        raise UsageError("`replay=` has one Replay twice")
    live = _copies("queued", queued) + _copies("waiting", waiting)
    return Capture(held, [each.checkpoint() for each in replays], live)


def _of_drainer(drainer: Drainer, held: Copies, queued: Buffers | None, waiting: Buffers | None) -> Capture:
    if not callable(queued) or not (waiting is None or callable(waiting)):
        raise UsageError(
            "a Drainer goes on delivering, so it needs `queued=`, and both that and `waiting=` must be functions "
            "that return the buffers: they are called while it is paused"
        )
    live: Copies = []

    def while_paused() -> ChannelBuffers:
        live.extend(_copies("waiting", waiting))
        return _result("queued", queued)

    return Capture(held, [drainer.checkpoint(while_paused)], live)


def _held_by(decoder: Decoders | None) -> Copies:
    if decoder is None or isinstance(decoder, Mapping):
        return copy_buffers(decoder)
    decoders = decoder if isinstance(decoder, list | tuple) else [decoder]
    held: Copies = []
    for each in decoders:
        if not isinstance(each, Decoder):
            raise UsageError(f"`decoder=` is a Decoder, a list of them, or a dict of held bytes, not {each!r:.80}")
        held += copy_buffers(each.held)
    if len(dict(held)) < len(held):
        raise UsageError("two of the decoders hold the start of a record of the same channel")
    return held


def _copies(name: str, buffers: Buffers | None) -> Copies:
    return copy_buffers(_result(name, buffers) if callable(buffers) else buffers)


def _result(name: str, function: Callable[[], ChannelBuffers]) -> ChannelBuffers:
    require_sync(name, function, generator=True)
    buffers = sync_result(name, function(), generator=True)
    if buffers is None:  # taken for nothing, a forgotten `return` would lose those buffers
        raise UsageError(f"{name}() returned None: return the (channel, data) that wait, or an empty list")
    return buffers
