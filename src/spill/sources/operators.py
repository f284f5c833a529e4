"""The two ends of an edge, in terms that suit every source."""

from typing import NamedTuple


class Receiver(NamedTuple):
    """The operator whose input is stored. Whatever a spill's writer did not know is None."""

    label: str | None = None
    id: str | None = None
    name: str | None = None
    parallelism: int | None = None
    max_parallelism: int | None = None
    # The name that `rescale.json` passes on from one rescale to the next. It is empty if the checkpoint had none.
    summary_name: str | None = None
    # Whether it is not known which subtask held the records.
    ownerless: bool = False

    def gate_title(self, number: int) -> str:
        """One of its gates, as a message names it."""
        return f"gate {number} of {self.label}" if self.label else f"gate {number}"


class Sender(NamedTuple):
    """The operator, and its partition, that feeds a gate. `title` names it in messages."""

    label: str
    title: str
    partition: int
    max_parallelism: int
