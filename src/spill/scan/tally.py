"""The pass over every element that `inspect` and `verify` share."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from spill.errors import SpillError
from spill.scan._channel_counts import ChannelCounts
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle, Channel, feed_bundle, locate_error
from spill.scan.table import ChannelTable, PackedBundles, PackingTable

Problem = SpillError | OSError


class BundleTally(NamedTuple):
    tallies: dict[Channel, Tally]
    sizes: Counter[Channel]
    # The channel is None for a problem of the files, which ends the pass over the whole bundle.
    problems: list[tuple[Channel | None, Problem]]


def tally_bundle(
    bundle: Bundle, open_tally: Callable[[Channel], Tally | None], advance: Callable[[int], None]
) -> BundleTally:
    """`advance` gets the size of each piece."""
    result = BundleTally({}, Counter(), [])
    fatal_problems: list[tuple[Channel | None, Problem]] = []

    def open_stream(channel: Channel) -> Tally | None:
        if (tally := open_tally(channel)) is not None:
            result.tallies[channel] = tally
        return tally

    def end_channel(channel: Channel, error: SpillError) -> None:
        fatal_problems.append((channel, error))

    def count_bytes(channel: Channel, data: bytes | memoryview) -> None:
        result.sizes[channel] += len(data)

    try:
        for size in feed_bundle(bundle, open_stream, end_channel, count_bytes):
            advance(size)
    except (SpillError, OSError) as error:
        fatal_problems.append((None, error))
    for channel, tally in result.tallies.items():
        result.problems.extend((channel, locate_error(bundle, channel, report)) for report in tally.reports)
    result.problems.extend(fatal_problems)
    return result


class TallyTaker(Protocol):
    """What `tally_table` asks for tallies, and gives them back to, in the order of the channels."""

    def open_tally(self, subtask: int, gate: int, *, counts_keys: bool) -> Tally | None:
        """Without `counts_keys` it is for a channel whose keys another tally has counted."""

    def take_sound(self, subtask: int, gate: int, channels: int, size: int, tally: Tally) -> None:
        """One tally has counted so many channels, and found nothing wrong."""

    def take_bundle(self, bundle: Bundle, found: BundleTally) -> None: ...


def tally_table(
    table: ChannelTable, taker: TallyTaker, advance: Callable[[int], None], rows: ChannelCounts | None = None
) -> None:
    """`rows` gets each channel that goes to `take_sound`."""
    if isinstance(table, PackingTable):
        for packed in table.packs():
            _tally_pack(packed, taker, advance, rows)
    else:
        for bundle in table.bundles():
            _tally_alone(bundle, taker, advance, counts_keys=True)


def _tally_pack(
    packed: PackedBundles, taker: TallyTaker, advance: Callable[[int], None], rows: ChannelCounts | None
) -> None:
    pack, index = packed.pack, 0
    while index < len(pack):
        subtask, gate, _ = pack.place(index)
        tally = taker.open_tally(subtask, gate, counts_keys=True) if pack.has(index) else None
        channels, failed = 0, False
        if type(tally) is Tally:  # a class derived from it has its own way to take a buffer
            channels, size, failed = tally.count_pack(pack, index, rows)
            taker.take_sound(subtask, gate, channels, size, tally)
            advance(size)
            index += channels
        if failed or not channels:
            _tally_alone(packed.bundle_at(packed.first + index), taker, advance, counts_keys=not failed)
            index += 1


def _tally_alone(bundle: Bundle, taker: TallyTaker, advance: Callable[[int], None], *, counts_keys: bool) -> None:
    def open_tally(channel: Channel) -> Tally | None:
        return taker.open_tally(bundle.subtask, channel[0], counts_keys=counts_keys)

    taker.take_bundle(bundle, tally_bundle(bundle, open_tally, advance))
