"""Feeds a stored input to a filtering handler."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from spill.records.spec import GateSpec
from spill.rescale.handlers import _RoutingHandler
from spill.rescale.ownership import Rescale, new_subtasks_among
from spill.rescale.routing import Routing
from spill.scan.bundles import Channel, feed_bundle
from spill.scan.table import ChannelFilter, ChannelTable
from spill.store.channel import ChannelInfo


def inherited_channels(gates: Mapping[int, GateSpec], rescale: Rescale, subtasks: range) -> ChannelFilter:
    """Picks the old channels that some of `subtasks` take over part of."""

    @cache
    def feeds(old_subtask: int, gate: int) -> bool:
        partitioner = gates[gate].partitioner if gate in gates else "hash"
        return bool(new_subtasks_among(rescale, partitioner, old_subtask, subtasks))

    return lambda old_subtask, channel: feeds(old_subtask, channel[0])


def feed(
    handler: _RoutingHandler[Any], channels: ChannelTable, advance: Callable[[int], None] | None = None
) -> list[int]:
    """Return how many records each subtask has had. `advance` gets the size of each piece.

    An error ends the handler, as one in `recover` does.
    """
    handler._alone(partial(_feed, handler, channels, advance))
    return handler._require_routing().records()


def _feed(handler: _RoutingHandler[Any], channels: ChannelTable, advance: Callable[[int], None] | None) -> None:
    routing = handler._require_routing()
    current = 0
    for part in channels.bundles(inherited_channels(routing._gates, handler._rescale, handler._subtasks)):
        if part.subtask != current:
            routing.retire(current := part.subtask)
        for size in feed_bundle(part, partial(lane_for, routing, part.subtask)):
            if advance:
                advance(size)


def lane_for(routing: Routing, old_subtask: int, channel: Channel) -> Any:
    return routing.lane(ChannelInfo(*channel), old_subtask)
