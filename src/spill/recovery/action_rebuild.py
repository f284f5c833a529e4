"""Reads from a store the entries that a restored subtask needs."""

import logging
from collections.abc import Iterator

from spill.errors import StoreError, UnsupportedError, UsageError
from spill.recovery import agents, entries
from spill.recovery.action_index import ActionIndex, Entry
from spill.recovery.action_keys import OwnedKeys
from spill.recovery.action_markers import LogMarker, needed_by, require_all, require_within
from spill.recovery.entries import Place, place_text
from spill.recovery.fragments import Fragments
from spill.recovery.stores import ActionStore, offsets_of
from spill.scan.owned import Groups

log = logging.getLogger("spill")

_MOST_WARNINGS = 10

# Place, key and value.
_Stored = tuple[Place, bytes, bytes | None]


def rebuild(store: ActionStore, keys: OwnedKeys, markers: list[LogMarker]) -> ActionIndex:
    if markers:
        require_all(markers, keys.groups)
    needed = needed_by(markers, keys.groups)
    index = ActionIndex()
    fragments = Fragments()
    agents_keys = agents.AgentsKeys(keys.gate, keys.max_parallelism)
    ours: list[tuple[int, _Stored]] = []
    # By stored key, so that the latest entry of each wins.
    theirs: dict[bytes, tuple[agents.AgentsKey | agents.Unsupported, Place, bytes]] = {}
    for place, key, value in _read(store, keys.groups, markers):
        group, groups, hash = entries.grouping_of(key) or (None, keys.max_parallelism, keys.hash)
        if hash != keys.hash:
            _refuse_other_hash(store, keys, markers, hash, place)
        if groups != keys.max_parallelism:
            raise UsageError(f"the log was written with a max parallelism of {groups}, not {keys.max_parallelism}")
        parsed = agents_keys.parse(key, value) if group is None else None
        owner = parsed.owner if parsed else group
        if (owner is not None and owner not in keys.groups) or not needed(owner, place):
            continue
        if group is not None:
            if not fragments.collect(place, key, value):
                ours.append((group, (place, key, value)))
        elif parsed is None:
            _keep_unreadable(index, place, key, value)
        elif value is None or agents.has_only_started(value):
            theirs.pop(key, None)
        else:
            theirs[key] = parsed, place, value
    _load_ours(index, ours, fragments, keys.type_text)
    for key, (parsed, place, value) in theirs.items():
        if isinstance(parsed, agents.Unsupported):
            raise UnsupportedError(
                f"the entry of Flink Agents at {place_text(place)} cannot be looked up, so its action would run again: "
                f"{parsed.cause}: {key!r:.200}"
            )
        index.add_from_agents(parsed, place, value)
    if theirs:
        index.agents_keys = agents_keys
    if len(index.unreadable) > _MOST_WARNINGS:
        log.warning("keeping %d entries in all that cannot be parsed", len(index.unreadable))
    return index


def _refuse_other_hash(store: ActionStore, keys: OwnedKeys, markers: list[LogMarker], hash: str, place: Place) -> None:
    groupings = (entries.grouping_of(key) for _, key, _ in _read(store, keys.groups, markers))
    if any(grouping and grouping.hash == keys.hash for grouping in groupings):
        raise UsageError(
            f"the log has entries under the hash {keys.hash!r}, and from {place_text(place)} on also under {hash!r}, "
            "so its subtasks were not all given the same `hash=`. It opens again once the entries of the wrong one "
            "are removed from the store, and their actions then run again"
        )
    keys.require_hash(hash)


def _read(store: ActionStore, groups: Groups, markers: list[LogMarker]) -> Iterator[_Stored]:
    held = offsets_of(store)
    # A subtask that owns no key group still holds the entries that have no known owner.
    own = [marker for marker in markers if marker.overlaps(groups)] or markers
    require_within(own, held)
    for partition, (first, end) in sorted(held.items()):
        start = min((marker.start(partition) for marker in own), default=first)
        if start < first:
            raise StoreError(f"partition {partition} no longer holds offset {start}: it starts at {first}")
        if start < end:
            for offset, key, value in store.read(partition, start, end):
                yield (partition, offset), key, value


def _load_ours(index: ActionIndex, ours: list[tuple[int, _Stored]], fragments: Fragments, own_type: str) -> None:
    other_types = set()
    for group, stored in ours:
        places, key, value = fragments.join(*stored)
        decoded = entries.decode_key(key)
        if decoded is None:
            _keep_unreadable(index, *stored)
            continue
        key_type, name, step = decoded
        if key_type != own_type:
            other_types.add(key_type)
        elif value is None:
            index.remove(name, step)
        else:
            index.add(name, step, Entry(places, value, group))
    for key_type in sorted(other_types):
        log.warning("the log also has keys of type %.80r, which are other keys than those of %s", key_type, own_type)


def _keep_unreadable(index: ActionIndex, place: Place, key: bytes, value: bytes | None) -> None:
    index.unreadable.append((key, value))
    if len(index.unreadable) <= _MOST_WARNINGS:
        log.warning("keeping an entry that cannot be parsed, at %s: %.80r", place_text(place), key)
