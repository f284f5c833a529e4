"""A table of channels that holds its bytes in memory."""

from typing import NamedTuple


class MemoryBundle(NamedTuple):
    subtask: int
    channel: tuple
    data: bytes
    complete: bool = True

    def pieces(self):
        yield self.channel, self.data


class MemoryTable:
    """`held` has the bytes by (subtask, gate). `reads` counts the passes."""

    def __init__(self, held):
        self.held = held
        self.reads = 0

    def gates_in_flight(self):
        return sorted({gate for _, gate in self.held})

    def bundles(self, wanted):
        self.reads += 1
        every = [MemoryBundle(subtask, (gate, 0), data) for (subtask, gate), data in sorted(self.held.items())]
        return (bundle for bundle in every if wanted(bundle.subtask, bundle.channel))
