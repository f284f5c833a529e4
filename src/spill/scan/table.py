"""One operator's stored channels, wherever they are stored."""

from collections.abc import Callable, Iterator
from typing import Protocol

from spill.scan.bundles import Bundle, Channel

# Says whether a subtask's channel is wanted.
ChannelFilter = Callable[[int, Channel], bool]


class ChannelTable(Protocol):
    """It is only read, and knows nothing of types and keys."""

    def gates_in_flight(self) -> list[int]:
        """The gates that have data, sorted."""

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[Bundle]:
        """In the order of their subtasks."""

    def size(self) -> int:
        """About how many bytes all bundles hold."""
