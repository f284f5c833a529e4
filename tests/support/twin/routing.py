"""What each new subtask gets after a rescale."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from .elements import decode_element, split_whole, watermark_status
from .keys import group_of_record, owner


class Gate(NamedTuple):
    type: object = None  # only a hash gate needs a type and a key
    key: list | None = None
    key_as: str | None = None
    partitioner: str = "hash"
    senders: tuple | None = None  # their old and new parallelism
    hash: str = "flink"


@cache
def readers(partitioner, old_subtask, old, new, max_parallelism, tables=(None, None)):
    """Return the new subtasks that take over part of an old one. `tables` has the old owners and the new."""
    if not moves(partitioner, old, new, max_parallelism, tables):
        return (old_subtask,)
    if partitioner == "global":
        return (0,)
    if partitioner == "rebalance":
        return (old_subtask % new,)
    groups = [group for group in range(max_parallelism) if owner(group, old, max_parallelism, tables[0]) == old_subtask]
    return tuple(sorted({owner(group, new, max_parallelism, tables[1]) for group in groups}))


def moves(partitioner, old, new, max_parallelism, tables):
    before, after = (
        [owner(group, old, max_parallelism, table) for group in range(max_parallelism)] for table in tables
    )
    return old != new or (partitioner == "hash" and before != after)


def route(gates, old, new, max_parallelism, buffers, tables=(None, None)):
    """Route `(gate, channel, old_subtask, buffer)`s, given in order of arrival.

    Return a dict for each new subtask, from (gate, new channel) to bytes. Channels that get nothing are left out.
    """
    routers = [_Router(gate, old, new, max_parallelism, tables) for gate in gates]
    remainders = defaultdict(bytes)
    routed = [defaultdict(list) for _ in range(new)]
    for gate, channel, old_subtask, buffer in buffers:
        source = gate, old_subtask, channel
        elements, remainders[source] = split_whole(remainders[source] + bytes(buffer))
        for element in elements:
            for subtask, passed in routers[gate].deliver(old_subtask, channel, element):
                routed[subtask][gate, routers[gate].new_channel(channel)].append(passed)
    if cut := [source for source, remainder in remainders.items() if remainder]:
        raise ValueError(f"these (gate, old subtask, channel) end inside an element: {cut}")
    return [{channel: b"".join(elements) for channel, elements in channels.items()} for channels in routed]


class _Router:
    """One gate's rules, and the latest watermark and status of each (old subtask, old channel)."""

    def __init__(self, gate, old, new, max_parallelism, tables):
        self.tables = tables
        self.gate, self.old, self.new, self.max_parallelism = gate, old, new, max_parallelism
        same_senders = gate.senders is None or gate.senders[0] == gate.senders[1]
        self.unchanged = same_senders and not moves(gate.partitioner, old, new, max_parallelism, tables)
        self.watermarks = {}
        self.idle = {}

    def new_channel(self, channel):
        return channel % self.gate.senders[1] if self.gate.senders else channel

    def readers(self, old_subtask):
        return readers(self.gate.partitioner, old_subtask, self.old, self.new, self.max_parallelism, self.tables)

    def merged(self, subtask, channel):
        """Return every (old subtask, old channel) that shares a new channel of `subtask` with `channel`."""
        channels = range(self.new_channel(channel), *self.gate.senders) if self.gate.senders else [channel]
        return [(old, each) for old in range(self.old) if subtask in self.readers(old) for each in channels]

    def deliver(self, old_subtask, channel, element):
        """Yield each new subtask that gets something for this element, with what it gets."""
        if self.unchanged:
            yield old_subtask, element
            return
        gate = self.gate
        fields = decode_element(gate.type if gate.partitioner == "hash" else None, element)
        match fields["kind"]:
            case "record" if gate.partitioner == "hash":
                group = group_of_record(gate, fields["value"], fields["row_kind"], self.max_parallelism)
                yield owner(group, self.new, self.max_parallelism, self.tables[1]), element
            case "record":
                yield self.readers(old_subtask)[0], element
            case "watermark" | "internal_watermark":
                self.watermarks[old_subtask, channel] = fields["timestamp"], old_subtask, channel, element
                for subtask in self.readers(old_subtask):
                    latest = [self.watermarks.get(source) for source in self.merged(subtask, channel)]
                    if all(latest):
                        yield subtask, min(latest)[-1]
            case "watermark_status":
                self.idle[old_subtask, channel] = fields["idle"]
                for subtask in self.readers(old_subtask):
                    yield subtask, watermark_status(all(map(self.idle.get, self.merged(subtask, channel))))
