"""The lanes of a filtering handler, for buffers that come in any order of channels and old subtasks."""

from spill._segment import check_channel
from spill.errors import ElementError, SpillError, UsageError
from spill.records.open_layouts import warn_if_open
from spill.rescale._filter import Lane
from spill.rescale.routing import Routing, check_subtask
from spill.store.channel import ChannelInfo


class LaneTable:
    """`by_source` has the lanes so far, by channel and old subtask."""

    def __init__(self, routing: Routing) -> None:
        self.routing = routing
        self.by_source: dict[tuple[tuple[int, int], int | None], Lane] = {}
        # With more old owners, the check of each record's owner finds a key that is read from the wrong bytes.
        handover = routing.handover
        is_unchecked = handover.had_one_owner and handover.moves_keys and handover.new.parallelism > 1
        self._unchecked = dict(routing.gates) if is_unchecked else {}

    def lane(self, channel: tuple[int, int], old_subtask: int | None) -> Lane:
        old_parallelism = self.routing.handover.old.parallelism
        if old_subtask is None and old_parallelism > 1:
            raise UsageError("recover() needs old_subtask: the subtask whose checkpoint held this buffer")
        old_subtask = 0 if old_subtask is None else check_subtask("old_subtask", old_subtask, old_parallelism)
        channel = ChannelInfo(*check_channel(channel))
        if (channel, old_subtask) not in self.by_source:
            self.by_source[channel, old_subtask] = self.routing.lane(channel, old_subtask)
            gate = self._unchecked.pop(channel.gate, None)
            if gate and gate.is_keyed:
                warn_if_open(channel.gate, gate)
        return self.by_source[channel, old_subtask]

    def end(self) -> None:
        """Raise if a channel ends inside an element."""
        for (channel, old_subtask), lane in self.by_source.items():
            try:
                lane.end()
            except ElementError as error:
                raise locate(error, channel, old_subtask) from None


def locate(error: ElementError, channel: tuple[int, int], old_subtask: int | None) -> SpillError:
    return error.located(f"{ChannelInfo(*channel)} of old subtask {old_subtask or 0}")
