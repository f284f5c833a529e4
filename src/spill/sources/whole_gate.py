"""All the records of a gate, for the rare question that a sample leaves open."""

from collections.abc import Iterator
from contextlib import suppress

from spill.errors import SpillError
from spill.records._elements import Splitter
from spill.records.elements import is_record, value_bytes
from spill.scan.bundles import Bundle, Channel, feed_bundle
from spill.scan.table import ChannelTable


def every_value(channels: ChannelTable, gate: int) -> Iterator[tuple[int, bytes]]:
    """The bytes of each record's value, with the subtask that held it."""
    for bundle in channels.of_gate(gate).bundles():
        for values in value_batches(bundle, gate):
            yield from ((bundle.subtask, value) for value in values)


def value_batches(bundle: Bundle, gate: int) -> Iterator[list[bytes]]:
    found: list[tuple[int, bytes]] = []

    def open_stream(channel: Channel) -> Splitter | None:
        return Splitter(found) if channel[0] == gate else None

    with suppress(SpillError):  # damage is for the real pass to report
        for _ in feed_bundle(bundle, open_stream, on_error=lambda channel, error: None):
            yield [value_bytes(element) for _, element in found if is_record(element)]
            found.clear()
