"""The action log: a replay gets an action's recorded result, and does not run it again."""

import hashlib
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from uuid import UUID

from spill.errors import StoreError, UnsupportedError, UsageError
from spill.records.gate import Gate, spec_of
from spill.records.keys import WHOLE_VALUE, check_parallelism, key_groups_of
from spill.recovery import agents, entries
from spill.recovery.action_markers import (
    Mark,
    Markers,
    make_marker,
    needed_by,
    parse_marks,
    require_all,
    require_within,
)
from spill.recovery.entries import Step
from spill.recovery.markers import Marker, check_owner
from spill.recovery.parts import Parts, Place, append_whole_or_in_parts
from spill.recovery.stores import ActionStore
from spill.runtime.callbacks import is_future, require_started, require_sync, sync_result

log = logging.getLogger("spill")

_MOST_WARNINGS = 10
_ABSENT = object()


class _Entry(NamedTuple):
    # Its own place, and then those of its parts.
    places: list[Place]
    value: bytes
    # None for one of Agents' whose owner is not known.
    group: int | None


# A key's bytes for our entries, and its text for Agents'.
_Name = bytes | agents.Name
_Entries = dict[_Name, dict[Step, _Entry]]
_Stored = tuple[Place, bytes, bytes | None]


class ActionLog:
    """Rebuilds at once from `markers`, those of all subtasks of the restored checkpoint, or else from the whole store.

    It keeps the keys that `subtask` of `parallelism` owns, or all if those are not given. `key_type` is in the type
    language, and is hashed as a `Gate` hashes that key. Threads may share it, each working on keys of its own.
    """

    def __init__(
        self,
        store: ActionStore,
        key_type: str,
        markers: Markers = (),
        *,
        subtask: int | None = None,
        parallelism: int | None = None,
        max_parallelism: int = 128,
        key_as: str | None = None,
    ) -> None:
        self._store = store
        self._gate = Gate(key_type, WHOLE_VALUE, key_as=key_as)
        self._key_type = self._gate.type + (f" as {self._gate.key_as}" if key_as else "")
        self._max_parallelism = check_parallelism("max_parallelism", max_parallelism)
        self._groups = key_groups_of(*check_owner(subtask, parallelism, max_parallelism), max_parallelism)
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._unfinished: _Entries = {}
        self._finished: _Entries = {}
        self._unreadable: list[tuple[bytes, bytes | None]] = []
        # Of actions that ran: the value that the store has yet to take.
        self._unrecorded: dict[bytes, dict[Step, bytes]] = {}
        # None unless the rebuild has met entries of Agents.
        self._agents: agents.AgentsKeys | None = None
        self._doubts: dict[Step, list[agents.AgentsKey]] = {}
        # Names with two readings, for which a lookup has settled that they begin with a key group.
        self._claimed: set[_Name] = set()
        for method in ("append", "offsets", "read", "trim"):
            if hasattr(store, method):
                require_sync(f"the store's {method}", getattr(store, method), generator=method == "read")
        self._identity = self._present_identity()
        self._rebuild(self._parse(markers))
        _logs.add(self)

    def run(self, key: Any, sequence: int, event: str | UUID, action: str | UUID, call: Callable[[str], Any]) -> Any:
        """Return the recorded result, or else run `call(idempotency_key)` and durably record what it returns.

        A result is bytes or fit for JSON, and comes back as JSON gives it, the first time too. A crash between the
        effect and its record repeats that one effect, with the same idempotency key. If it is only the recording that
        fails, a second `run` on this log does not call again.
        """
        result = self.lookup(key, sequence, event, action, _ABSENT)
        if result is not _ABSENT:
            return result
        require_sync("the action", call)
        if self._process != os.getpid():
            # A store that cannot cross a fork has to say so before the effect, not after it.
            self._store.offsets()
            self._process = os.getpid()
        (group, name), step = self._identify(key), _step(sequence, event, action)
        stored_key = entries.encode_key(group, self._max_parallelism, self._key_type, name, step)
        with self._lock:
            value = self._unrecorded.get(name, {}).get(step)
        if value is None:
            result = call(hashlib.blake2b(stored_key, digest_size=16).hexdigest())
            # A future runs by itself, so its action counts as run, though there is no result to keep.
            value = entries.encode_result(result if is_future(result) else sync_result("the action", result))
        # One step under the lock, or a marker could see the entry before its end and not among the unfinished.
        with self._lock:
            unrecorded = self._unrecorded.setdefault(name, {})
            unrecorded[step] = value
            places = append_whole_or_in_parts(self._store, stored_key, value)
            self._unfinished.setdefault(name, {})[step] = _Entry(places, value, group)
            del unrecorded[step]
            if not unrecorded:
                del self._unrecorded[name]
        return entries.decode_result(value)

    def lookup(self, key: Any, sequence: int, event: str | UUID, action: str | UUID, default: Any = None) -> Any:
        """The recorded result, or `default`."""
        step = _step(sequence, event, action)
        group, name = self._identify(key)
        with self._lock:
            ours = self._held(name, step)
            entry = ours or self._held_from_agents(key, group, agents.agents_step(step))
        if entry is None:
            return default
        try:
            return (entries.decode_result if ours else agents.decode_agents_result)(entry.value)
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise StoreError(f"the result recorded at {_where(entry.places[0])} cannot be read: {error}") from None

    def done(self, key: Any, sequence: int) -> None:
        """Say that the key's records up to `sequence` are processed, so that the next checkpoint covers them."""
        sequence = _sequence(sequence)
        group, own_name = self._identify(key)
        with self._lock:
            names: list[_Name] = [own_name]
            if self._agents:
                names += self._agents.names(key, group)
                names += self._claimed.intersection(self._agents.prefixed_name(key, group))
            for name in names:
                steps = self._unfinished.get(name, {})
                for step in [step for step in steps if step.sequence <= sequence]:
                    # Added before it is removed, so that an interrupt leaves it in one of the two.
                    self._finished.setdefault(name, {})[step] = steps[step]
                    del steps[step]
                if not steps:
                    self._unfinished.pop(name, None)
            if unrecorded := self._unrecorded.get(own_name):
                for step in [step for step in unrecorded if step.sequence <= sequence]:
                    del unrecorded[step]
                if not unrecorded:
                    del self._unrecorded[own_name]

    def marker(self) -> Marker:
        """For this subtask's checkpoint. Take it at the same point as the subtask's own state."""
        with self._lock:
            ends = {partition: end for partition, (_, end) in self._store.offsets().items()}
            unfinished = [at for steps in self._unfinished.values() for entry in steps.values() for at in entry.places]
        self._require_same_log()
        return make_marker(self._identity, self._groups, self._max_parallelism, ends, unfinished)

    def complete(self, markers: Markers) -> None:
        """Forget what a completed checkpoint covers.

        This subtask's marker is enough for its own keys. With all the markers, Agents' entries that other subtasks
        have finished go too.
        """
        needed = needed_by(self._parse(markers), self._groups)

        def remaining(held: _Entries) -> _Entries:
            kept = (
                (name, {step: entry for step, entry in steps.items() if needed(entry.group, entry.places[0])})
                for name, steps in held.items()
            )
            return {name: steps for name, steps in kept if steps}

        with self._lock:
            self._unfinished = remaining(self._unfinished)
            self._finished = remaining(self._finished)

    def trim(self, markers: Markers) -> None:
        """Let the store drop what this checkpoint, given by all its markers, does not need. Older ones stop working."""
        marks = self._parse(markers)
        require_all(marks, range(self._max_parallelism))
        held = self._store.offsets()
        self._require_same_log()
        require_within(marks, held)
        for partition in held:
            trim: Callable[[int, int], object] = self._store.trim
            require_started("the store's trim", trim(partition, min(mark.start(partition) for mark in marks)))

    @property
    def unreadable(self) -> list[tuple[bytes, bytes | None]]:
        """The (key, value) of each entry that the rebuild could not parse."""
        return list(self._unreadable)

    def __len__(self) -> int:
        """How many entries it holds in memory."""
        with self._lock:
            held = (*self._unfinished.values(), *self._finished.values())
            return sum(map(len, held)) + len(self._unreadable)

    def _identify(self, key: Any) -> tuple[int, bytes]:
        group = self._gate.key_group(key, self._max_parallelism)
        if group not in self._groups:
            owned = f"{self._groups.start} to {self._groups.stop - 1}"
            raise UsageError(f"the key {key!r:.80} is in key group {group}, and this subtask owns {owned}")
        return group, spec_of(self._gate).encode_value(key)

    def _held(self, name: _Name, step: Step) -> _Entry | None:
        return self._unfinished.get(name, {}).get(step) or self._finished.get(name, {}).get(step)

    def _held_from_agents(self, key: Any, group: int, step: Step) -> _Entry | None:
        if self._agents is None:
            return None
        for name in self._agents.names(key, group):
            if entry := self._held(name, step):
                return entry
        for name in self._agents.prefixed_name(key, group):
            if entry := self._held(name, step):
                self._claimed.add(name)
                return entry
        for doubtful in self._doubts.get(step, ()):
            if doubtful.only_for in (None, key) and (entry := self._held(doubtful.name, step)):
                raise UnsupportedError(
                    f"the entry of Flink Agents at {_where(entry.places[0])} may record this action "
                    f"of the key {key!r:.80}, but cannot be matched to it: {doubtful.doubt}"
                )
        return None

    def _present_identity(self) -> str | None:
        identity = getattr(self._store, "identity", None)
        return sync_result("the store's identity", identity()) if callable(identity) else None

    def _require_same_log(self) -> None:
        if self._identity and (present := self._present_identity()) != self._identity:
            raise StoreError(f"the log was made anew while it was open: it was {self._identity!r}, and is {present!r}")

    def _parse(self, markers: Markers) -> list[Mark]:
        return parse_marks(markers, self._identity, self._max_parallelism)

    def _rebuild(self, marks: list[Mark]) -> None:
        if marks:
            require_all(marks, self._groups)
        needed = needed_by(marks, self._groups)
        agents_keys, parts = agents.AgentsKeys(self._gate, self._max_parallelism), Parts()
        ours: list[tuple[int, _Stored]] = []
        # By stored key, so that the latest entry of each wins.
        theirs: dict[bytes, tuple[agents.AgentsKey | agents.Unsupported, Place, bytes]] = {}
        for place, key, value in self._read(marks):
            group, groups = entries.group_of(key) or (None, self._max_parallelism)
            if groups != self._max_parallelism:
                raise UsageError(f"the log was written with a max parallelism of {groups}, not {self._max_parallelism}")
            parsed = agents_keys.parse(key, value) if group is None else None
            owner = parsed.owner if parsed else group
            if (owner is not None and owner not in self._groups) or not needed(owner, place):
                continue
            if group is not None:
                if not parts.collect(place, key, value):
                    ours.append((group, (place, key, value)))
            elif parsed is None:
                self._keep_unreadable(place, key, value)
            elif value is None or agents.has_only_started(value):
                theirs.pop(key, None)
            else:
                theirs[key] = parsed, place, value
        self._load_ours(ours, parts)
        for key, found in theirs.items():
            self._load_from_agents(key, *found)
        self._agents = agents_keys if theirs else None
        if len(self._unreadable) > _MOST_WARNINGS:
            log.warning("keeping %d entries in all that cannot be parsed", len(self._unreadable))

    def _load_ours(self, ours: list[tuple[int, _Stored]], parts: Parts) -> None:
        other_types = set()
        for group, stored in ours:
            places, key, value = parts.join(*stored)
            if (decoded := entries.decode_key(key)) is None:
                self._keep_unreadable(*stored)
                continue
            key_type, name, step = decoded
            if key_type != self._key_type:
                other_types.add(key_type)
            elif value is not None:
                self._unfinished.setdefault(name, {})[step] = _Entry(places, value, group)
            elif self._unfinished.get(name, {}).pop(step, None) and not self._unfinished[name]:
                del self._unfinished[name]
        for key_type in sorted(other_types):
            log.warning(
                "the log also has keys of type %.80r, which are other keys than those of %s", key_type, self._key_type
            )

    def _load_from_agents(
        self, key: bytes, parsed: agents.AgentsKey | agents.Unsupported, place: Place, value: bytes
    ) -> None:
        if isinstance(parsed, agents.Unsupported):
            raise UnsupportedError(
                f"the entry of Flink Agents at {_where(place)} cannot be looked up, so its action would run again: "
                f"{parsed.cause}: {key!r:.200}"
            )
        self._unfinished.setdefault(parsed.name, {})[parsed.step] = _Entry([place], value, parsed.owner)
        if parsed.doubt:
            self._doubts.setdefault(parsed.step, []).append(parsed)

    def _keep_unreadable(self, place: Place, key: bytes, value: bytes | None) -> None:
        self._unreadable.append((key, value))
        if len(self._unreadable) <= _MOST_WARNINGS:
            log.warning("keeping an entry that cannot be parsed, at %s: %.80r", _where(place), key)

    def _read(self, marks: list[Mark]) -> Iterator[_Stored]:
        held = sync_result("the store's offsets", self._store.offsets())
        own = [m for m in marks if m.groups.start < self._groups.stop and self._groups.start < m.groups.stop]
        require_within(own, held)
        for partition, (first, end) in sorted(held.items()):
            start = min((mark.start(partition) for mark in own), default=first)
            if start < first:
                raise StoreError(f"partition {partition} no longer holds offset {start}: it starts at {first}")
            if start < end:
                for offset, key, value in self._store.read(partition, start, end):
                    yield (partition, offset), key, value


_logs: weakref.WeakSet[ActionLog] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one at a fork is not there in the child to release it."""
    for action_log in _logs:
        action_log._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


def _where(place: Place) -> str:
    return f"offset {place[1]} of partition {place[0]}"


def _sequence(sequence: int) -> int:
    if not hasattr(sequence, "__index__"):
        raise UsageError(f"a sequence number is whole, not {sequence!r:.40}")
    return int(sequence)


def _step(sequence: int, event: str | UUID, action: str | UUID) -> Step:
    if not (isinstance(event, str | UUID) and isinstance(action, str | UUID)):
        raise UsageError("an event and an action are each a text or a UUID")
    return Step(_sequence(sequence), str(event), str(action))
