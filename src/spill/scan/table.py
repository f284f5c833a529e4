"""One operator's stored channels, wherever they are stored."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, runtime_checkable

from spill.scan._packs import Pack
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


class PackedBundles(NamedTuple):
    """`bundle_at(first + index)` is the pack's channel of that index, as a bundle."""

    pack: Pack
    first: int
    bundle_at: Callable[[int], Bundle]


@runtime_checkable
class PackingTable(Protocol):
    """A `ChannelTable` in which each bundle is one channel, and which can give many at once."""

    def packs(self) -> Iterator[PackedBundles]:
        """All channels, in the order of `bundles`."""
