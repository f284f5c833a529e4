"""Runs a table's channels through kernels, and makes no bundle for a small one unless it has an error."""

from collections.abc import Callable, Iterator
from functools import partial

from spill.errors import ElementError
from spill.records._elements import ElementStream
from spill.scan.bundles import Channel, feed_bundle, locate_error
from spill.scan.table import ChannelFilter, ChannelTable, PackingTable


def feed_table(
    table: ChannelTable, wanted: ChannelFilter | None, open_stream: Callable[[int, Channel], ElementStream]
) -> Iterator[int]:
    """As `feed_bundle` for each of the table's bundles. `open_stream` gets the subtask too."""
    if not isinstance(table, PackingTable):
        for bundle in table.bundles(wanted):
            yield from feed_bundle(bundle, partial(open_stream, bundle.subtask))
        return
    for pack, first, bundle_at in table.packs(wanted):
        for position, (subtask, channel, data, complete) in enumerate(pack, first):
            if data is None:
                yield from feed_bundle(bundle_at(position), partial(open_stream, subtask))
                continue
            stream = open_stream(subtask, channel)
            try:
                stream.feed(data)
                if complete:
                    stream.end()
            except ElementError as report:
                raise locate_error(bundle_at(position), channel, report) from None
            yield len(data)
