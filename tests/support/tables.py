"""A table of channels that holds its bytes in memory."""

from typing import NamedTuple

from spill.scan.table import OneGate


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

    def of_gate(self, gate):
        return OneGate(self, gate)

    def bundles(self, wanted=None):
        self.reads += 1
        every = [MemoryBundle(subtask, (gate, 0), data) for (subtask, gate), data in sorted(self.held.items())]
        return (bundle for bundle in every if wanted is None or wanted(bundle.subtask, bundle.channel))
