"""Feeds a stored input to a filtering handler."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from spill.records.spec import GateSpec
from spill.rescale._filter import Lane
from spill.rescale.base_handlers import RoutingHandler, run_routing
from spill.rescale.handover import Handover, spreading
from spill.rescale.routing import Routing
from spill.scan.bundles import Channel
from spill.scan.feeding import feed_table
from spill.scan.table import ChannelFilter, ChannelTable, GateFilter


def inherited_channels(gates: Mapping[int, GateSpec], handover: Handover, subtasks: range) -> ChannelFilter:
    """Picks the old channels that some of `subtasks` take over part of."""

    @cache
    def feeds(old_subtask: int, gate: int) -> bool:
        partitioner = spreading(gates[gate]) if gate in gates else "hash"
        return handover.is_read_for(partitioner, old_subtask, subtasks)

    return GateFilter(feeds)


def feed(
    handler: RoutingHandler[Any], channels: ChannelTable, advance: Callable[[int], None] | None = None
) -> list[int]:
    """Return how many records each subtask has had. `advance` gets the size of each piece.

    An error ends the handler, as one in `recover` does.
    """
    return run_routing(handler, partial(_feed, channels, advance))


def _feed(channels: ChannelTable, advance: Callable[[int], None] | None, routing: Routing) -> list[int]:
    def open_lane(old_subtask: int, channel: Channel) -> Lane:
        routing.retire(old_subtask)
        return routing.lane(channel, old_subtask)

    for size in feed_table(channels, inherited_channels(routing.gates, routing.handover, routing.subtasks), open_lane):
        if advance:
            advance(size)
    return routing.records()
