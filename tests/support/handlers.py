"""Each kind of handler, made so that it keeps every record of `LONGS`."""

from spill import (
    ChannelStateFilteringHandler,
    Gate,
    Rescale,
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
    read_records,
)

LONGS = Gate("long", key=0)


def verbatim(directory, gate=LONGS, **options):
    return SpillingNoFilteringHandler(directory, gates=[gate], **options)


def filtering(directory, gate=LONGS, **options):
    return SpillingWithFilteringHandler(directory, ChannelStateFilteringHandler([gate], Rescale(1, 1, 4), 0), **options)


def fanning_out(directory, gate=LONGS, **options):
    return SpillingFanOutHandler(directory, [gate], Rescale(1, 2, 4), **options)


HANDLERS = [verbatim, filtering, fanning_out]


def values_in(result):
    """The sorted values in what a `finish()` gave, which this closes."""
    values = []
    for state in result.values() if isinstance(result, dict) else [result]:
        with state:
            values += [record.value for record in read_records(state)]
    return sorted(values)
