from typing import NamedTuple


class ChannelInfo(NamedTuple):
    """One input channel of a subtask. A plain `(gate, channel)` pair is accepted wherever this is.

    Attributes:
        gate: The number of the operator's input, from 0.
        channel: The number of the channel in that gate, which is the index of the sending subtask.
    """

    gate: int
    channel: int

    def __str__(self) -> str:
        return f"gate {self.gate}, channel {self.channel}"
