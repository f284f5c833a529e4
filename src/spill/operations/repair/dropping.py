"""Reads a channel record by record, and drops those that match."""

from collections.abc import Callable, Iterator

from spill.errors import ElementError
from spill.flink.channels import ChannelBundle
from spill.operations.repair.dropped_log import DroppedLog
from spill.operations.repair.removals import Removals, first_bytes
from spill.operations.repair.selection import ChannelMatcher
from spill.records._elements import Splitter
from spill.records.elements import is_record
from spill.scan.bundles import locate_error
from spill.sources.resolved import ResolvedGate


def drop_matches(
    bundle: ChannelBundle,
    gate: ResolvedGate,
    matcher: ChannelMatcher,
    removals: Removals,
    dropped_log: DroppedLog,
    advance: Callable[[int], None],
) -> None:
    try:
        for offset, element in records_of(bundle, removals.end_of(bundle), advance):
            if matcher.matches(offset, element):
                removals.drop(bundle, offset, len(element))
                dropped_log.write_record(bundle, gate, offset, element)
            else:
                dropped_log.updates.gap()
    except ElementError as report:
        raise locate_error(bundle, bundle.channel, report) from None
    dropped_log.updates.gap()


def records_of(
    bundle: ChannelBundle, end: int, advance: Callable[[int], None] | None = None
) -> Iterator[tuple[int, bytes]]:
    """The offset and the element of each record before `end`."""
    found: list[tuple[int, bytes]] = []
    splitter = Splitter(found)
    for data in first_bytes(bundle.located_pieces(), end):
        splitter.feed(data)
        yield from ((offset, element) for offset, element in found if is_record(element))
        found.clear()
        if advance:
            advance(len(data))
    if bundle.complete:
        splitter.end()
