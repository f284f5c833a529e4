"""The entries that an action log holds in memory."""

import os
import threading
import weakref
from typing import Any, NamedTuple

from spill.errors import UnsupportedError
from spill.recovery import agents
from spill.recovery.action_markers import Needed
from spill.recovery.entries import Place, Step, place_text


class Entry(NamedTuple):
    # Its own place, and then those of its fragments.
    places: list[Place]
    value: bytes
    # None for one of Agents' whose owner is not known.
    group: int | None


# A key's bytes for our entries, and its text for Agents'.
_Name = bytes | agents.Name
_Entries = dict[_Name, dict[Step, Entry]]


class ActionIndex:
    """Once threads share it, each call needs `lock`. An entry is unfinished until its record is processed."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.unreadable: list[tuple[bytes, bytes | None]] = []
        # None unless the log has entries of Agents.
        self.agents_keys: agents.AgentsKeys | None = None
        self._unfinished: _Entries = {}
        self._finished: _Entries = {}
        # Of actions that ran: the value that the store has yet to take.
        self._unrecorded: dict[bytes, dict[Step, bytes]] = {}
        self._doubts: dict[Step, list[agents.AgentsKey]] = {}
        # Names with two readings, for which a lookup has settled that they begin with a key group.
        self._claimed: set[_Name] = set()
        _indexes.add(self)

    def __len__(self) -> int:
        held = (*self._unfinished.values(), *self._finished.values())
        return sum(map(len, held)) + len(self.unreadable)

    def add(self, name: _Name, step: Step, entry: Entry) -> None:
        self._unfinished.setdefault(name, {})[step] = entry

    def add_from_agents(self, key: agents.AgentsKey, place: Place, value: bytes) -> None:
        self.add(key.name, key.step, Entry([place], value, key.owner))
        if key.doubt:
            self._doubts.setdefault(key.step, []).append(key)

    def remove(self, name: _Name, step: Step) -> None:
        _discard(self._unfinished, name, step)

    def unrecorded(self, name: bytes, step: Step) -> bytes | None:
        return self._unrecorded.get(name, {}).get(step)

    def add_unrecorded(self, name: bytes, step: Step, value: bytes) -> None:
        self._unrecorded.setdefault(name, {})[step] = value

    def remove_unrecorded(self, name: bytes, step: Step) -> None:
        _discard(self._unrecorded, name, step)

    def find(self, name: _Name, step: Step) -> Entry | None:
        return self._unfinished.get(name, {}).get(step) or self._finished.get(name, {}).get(step)

    def find_from_agents(self, key: Any, group: int, step: Step) -> Entry | None:
        if self.agents_keys is None:
            return None
        step = agents.agents_step(step)
        for name in self.agents_keys.names(key, group):
            if entry := self.find(name, step):
                return entry
        for name in self.agents_keys.prefixed_name(key, group):
            if entry := self.find(name, step):
                self._claimed.add(name)
                return entry
        for doubtful in self._doubts.get(step, ()):
            if doubtful.only_for in (None, key) and (entry := self.find(doubtful.name, step)):
                raise UnsupportedError(
                    f"the entry of Flink Agents at {place_text(entry.places[0])} may record this action "
                    f"of the key {key!r:.80}, but cannot be matched to it: {doubtful.doubt}"
                )
        return None

    def finish(self, key: Any, group: int, own_name: bytes, sequence: int) -> None:
        """The key's records up to `sequence` are processed."""
        names: list[_Name] = [own_name]
        if self.agents_keys:
            names += self.agents_keys.names(key, group)
            names += self._claimed.intersection(self.agents_keys.prefixed_name(key, group))
        for name in names:
            for step, entry in list(self._unfinished.get(name, {}).items()):
                if step.sequence <= sequence:
                    # Added before it is removed, so that an interrupt leaves it in one of the two.
                    self._finished.setdefault(name, {})[step] = entry
                    self.remove(name, step)
        for step in list(self._unrecorded.get(own_name, ())):
            if step.sequence <= sequence:
                self.remove_unrecorded(own_name, step)

    def unfinished_places(self) -> list[Place]:
        return [place for steps in self._unfinished.values() for entry in steps.values() for place in entry.places]

    def keep_only(self, needed: Needed) -> None:
        self._unfinished = _still_needed(self._unfinished, needed)
        self._finished = _still_needed(self._finished, needed)


def _discard(held: dict[Any, dict[Step, Any]], name: _Name, step: Step) -> None:
    steps = held.get(name, {})
    steps.pop(step, None)
    if not steps:
        held.pop(name, None)


def _still_needed(held: _Entries, needed: Needed) -> _Entries:
    remaining = {}
    for name, steps in held.items():
        if kept := {step: entry for step, entry in steps.items() if needed(entry.group, entry.places[0])}:
            remaining[name] = kept
    return remaining


def _renew_locks() -> None:
    """A thread that held one at a fork is not there in the child to release it."""
    for index in _indexes:
        index.lock = threading.Lock()


_indexes: weakref.WeakSet[ActionIndex] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_locks)
