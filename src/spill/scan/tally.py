"""The pass over every element that `inspect` and `verify` share."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from spill.errors import SpillError
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle, Channel, feed_bundle, locate_error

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
