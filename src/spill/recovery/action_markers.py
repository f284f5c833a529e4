"""The action log's markers.

A marker has each partition's end, and the offsets of the entries whose records the subtask had not finished. So a
restore needs an entry exactly if it is past that end or among those offsets; the checkpoint covers all others.

`key_groups` is [first, stop] in version 1. Version 2 has a list of such runs, and the `hash`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from spill.arguments import plain_integer
from spill.errors import StoreError, UsageError
from spill.recovery.action_keys import OwnedKeys
from spill.recovery.entries import Place
from spill.recovery.markers import Marker, new_marker, parse_markers, whole_number
from spill.scan.owned import Groups

Markers = Iterable[Mapping[Any, Any]]
# Of an entry's key group, or None if it has no known owner, and its place.
Needed = Callable[[int | None, Place], bool]

_TOOL = "the action log"


class LogMarker(NamedTuple):
    """A marker that has been checked. `ends` and `unfinished` are by partition."""

    groups: Groups
    ends: dict[int, int]
    unfinished: dict[int, frozenset[int]]
    # None for a marker that does not say.
    hash: str | None = None

    def overlaps(self, groups: Groups) -> bool:
        return any(True for _ in _common(self.groups, groups))

    def needs(self, partition: int, offset: int) -> bool:
        return offset >= self.ends.get(partition, 0) or offset in self.unfinished.get(partition, ())

    def start(self, partition: int) -> int:
        return min(self.unfinished.get(partition, ()), default=self.ends.get(partition, 0))


def _common(some: Groups, others: Groups) -> Iterable[int]:
    if isinstance(some, range) and isinstance(others, range):
        return range(max(some.start, others.start), min(some.stop, others.stop))
    fewer, more = sorted((some, others), key=len)
    return (group for group in fewer if group in more)


def make_marker(identity: str | None, keys: OwnedKeys, ends: Mapping[int, int], unfinished: Iterable[Place]) -> Marker:
    offsets: dict[int, list[int]] = {partition: [] for partition in ends}
    for partition, offset in unfinished:
        offsets[partition].append(plain_integer(offset))
    runs = _runs(keys.groups)
    is_as_in_flink = keys.hash == "flink" and isinstance(keys.groups, range)
    return new_marker(
        _TOOL,
        1 if is_as_in_flink else 2,
        **({"identity": identity} if identity else {}),
        **({"key_groups": runs[0]} if is_as_in_flink else {"hash": keys.hash, "key_groups": runs}),
        max_parallelism=keys.max_parallelism,
        partitions=[{"partition": n, "end": ends[n], "unfinished": sorted(offsets[n])} for n in sorted(ends)],
    )


def _runs(groups: Groups) -> list[list[int]]:
    if isinstance(groups, range):
        return [[groups.start, groups.stop]]
    firsts = sorted(group for group in groups if group - 1 not in groups)
    lasts = sorted(group for group in groups if group + 1 not in groups)
    return [[first, last + 1] for first, last in zip(firsts, lasts, strict=True)]


def parse_log_markers(markers: Markers, identity: str | None, keys: OwnedKeys) -> list[LogMarker]:
    """Identities are compared where both the marker and the store have one."""
    max_parallelism = keys.max_parallelism
    parse = partial(_parse, identity=identity, max_parallelism=max_parallelism)
    parsed = parse_markers(markers, _TOOL, parse, partial(_parse_older, max_parallelism=max_parallelism))
    for marker in parsed:
        if marker.hash is not None:
            keys.require_hash(marker.hash)
    if len(parsed) > 1 and all(len(marker.groups) == max_parallelism and not marker.unfinished for marker in parsed):
        # Older markers say nothing of owners, so only what lies before them all is covered.
        partitions = {partition for marker in parsed for partition in marker.ends}
        ends = {partition: min(marker.start(partition) for marker in parsed) for partition in partitions}
        return [LogMarker(range(max_parallelism), ends, {})]
    return parsed


def _parse(marker: Mapping[str, Any], identity: str | None, max_parallelism: int) -> LogMarker:
    if identity and marker.get("identity", identity) != identity:
        raise StoreError(
            f"the marker is from the log {marker['identity']!r:.100}, and this is {identity!r}: "
            "another log, or one that was made anew"
        )
    if marker["max_parallelism"] != max_parallelism:
        raise ValueError(f"its max parallelism is not {max_parallelism}")
    partitions = {whole_number(fields["partition"]): fields for fields in marker["partitions"]}
    is_version_1 = marker["version"] == 1
    bounds = [marker["key_groups"]] if is_version_1 else marker["key_groups"]
    runs = [range(whole_number(first), min(stop, max_parallelism)) for first, stop in bounds]
    return LogMarker(
        groups=runs[0] if len(runs) == 1 else frozenset().union(*runs),
        hash="flink" if is_version_1 else str(marker["hash"]),
        ends={number: whole_number(fields["end"]) for number, fields in partitions.items()},
        unfinished={
            number: frozenset(map(whole_number, fields["unfinished"])) for number, fields in partitions.items()
        },
    )


def _parse_older(marker: Mapping[Any, Any], max_parallelism: int) -> LogMarker:
    """It has only each partition's end."""
    ends = {int(partition): whole_number(end) for partition, end in marker.items()}
    return LogMarker(range(max_parallelism), ends, {})


def needed_by(markers: list[LogMarker], groups: Groups) -> Needed:
    owners: dict[int, list[LogMarker]] = {}
    for marker in markers:
        for group in _common(marker.groups, groups):
            owners.setdefault(group, []).append(marker)

    def needed(group: int | None, place: Place) -> bool:
        if group is None:  # every subtask held it, so one that no longer lists it has finished it
            return all(marker.needs(*place) for marker in markers)
        return group not in owners or any(marker.needs(*place) for marker in owners[group])

    return needed


def require_all(markers: list[LogMarker], groups: Groups) -> None:
    if missing := set(groups).difference(*(marker.groups for marker in markers)):
        raise UsageError(f"no marker is from the owner of key group {min(missing)}: give those of all old subtasks")


def require_within(markers: list[LogMarker], held: Mapping[int, tuple[int, int]]) -> None:
    """All that shows a marker without an identity to be another log's, or a copy of the log to be too old."""
    for marker in markers:
        for partition, marked in sorted(marker.ends.items()):
            _, end = held.get(partition, (0, 0))
            if marked > end:
                raise StoreError(
                    f"partition {partition} ends at {end}, before the marker's {marked}: is it the same log?"
                )
