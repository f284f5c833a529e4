"""The walk over every element that `inspect` and `verify` share."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from spill.errors import SpillError
from spill.records.keys import key_groups_of
from spill.records.spec import GateSpec
from spill.scan._tally import KeyCounts, Tally
from spill.scan.bundles import Bundle, Channel, feed_bundle, locate_error
from spill.scan.inputs import Input

Problem = SpillError | OSError


class Walked(NamedTuple):
    tallies: dict[Channel, Tally]
    sizes: Counter[Channel]
    # The channel is None for a problem of the files, which ends the walk of the whole part.
    problems: list[tuple[Channel | None, Problem]]


def tally_for(stored: Input, gate: GateSpec | None, subtask: int, counts: KeyCounts | None = None) -> Tally:
    if gate is None or not gate.is_keyed or not (groups := stored.max_parallelism):
        return Tally(gate.plan if gate else None)
    owned = range(groups)
    if stored.parallelism and not stored.ownerless:
        owned = key_groups_of(subtask, stored.parallelism, groups)
    return Tally(gate.plan, groups, owned, gate.group_of_bytes(groups), counts)


def unchecked_keys(stored: Input) -> list[str]:
    """Says which keys were given in vain."""
    if stored.max_parallelism:
        return []
    return [
        f"{stored.name_of(number)}: the key is not used, since the spill does not say its max parallelism"
        for number in stored.gates_in_flight()
        if number in stored.gates and stored.gates[number].is_keyed
    ]


def unreadable_records(stored: Input, gate: int, count: int) -> str:
    return (
        f"{stored.name_of(gate)}: {count:,} of the records hold what {stored.gates[gate].type:.200} does not describe, "
        "such as a POJO's subclass, unless that type is wrong. Their values and keys were not read"
    )


def walk(part: Bundle, open_tally: Callable[[Channel], Tally | None], advance: Callable[[int], None]) -> Walked:
    walked = Walked({}, Counter(), [])
    stops: list[tuple[Channel | None, Problem]] = []

    def open_stream(channel: Channel) -> Tally | None:
        if (tally := open_tally(channel)) is not None:
            walked.tallies[channel] = tally
        return tally

    def count(channel: Channel, data: bytes | memoryview) -> None:
        walked.sizes[channel] += len(data)

    try:
        for size in feed_bundle(part, open_stream, lambda channel, error: stops.append((channel, error)), count):
            advance(size)
    except (SpillError, OSError) as error:
        stops.append((None, error))
    for channel, tally in walked.tallies.items():
        walked.problems.extend((channel, locate_error(part, channel, report)) for report in tally.reports)
    walked.problems.extend(stops)
    return walked
