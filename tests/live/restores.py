"""Compares `spill` with what a real Flink delivered from the same checkpoint."""

import json
from collections import defaultdict

from flink import identity
from support.command import spill

_PRINTED = ("timestamp", "value", "row_kind", "element")


def by_channel(lines, old_places):
    """Each old channel's records in their order, under the place where they arrived. No more order is promised."""
    channels = defaultdict(list)
    for line in lines:
        place = line["operator"], line["subtask"], line["gate"], line["channel"]
        # As text, since 1 == True and 0.0 == -0.0.
        printed = json.dumps({name: line.get(name) for name in _PRINTED}, sort_keys=True)
        channels[place, old_places.get(identity(line))].append(printed)
    return channels


def assert_same_records(got, delivered, unchanged):
    """`unchanged` is Flink's restore without a rescale, which tells each record's old channel."""
    assert delivered, "nothing was in flight"
    old_places = {identity(line): (line["subtask"], line["channel"]) for line in unchanged}
    ours, theirs = by_channel(got, old_places), by_channel(delivered, old_places)
    assert ours.keys() == theirs.keys()
    for channel, records in theirs.items():
        for our, their in zip(ours[channel], records, strict=True):
            assert our == their


def rescaled(checkpoint, operator, parallelism, out, *options):
    """The records that `spill rescale` gives to each subtask."""
    done = spill("rescale", checkpoint, *options, "--parallelism", parallelism, "--out", out)
    assert done.status == 0, done.err
    return [
        line | {"operator": operator, "subtask": subtask}
        for subtask in range(parallelism)
        for line in spill("cat", "--raw", out / f"subtask-{subtask}").lines
    ]
