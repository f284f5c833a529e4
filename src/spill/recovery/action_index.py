"""The entries that an action log holds in memory, and the actions that have no entry yet."""

from functools import partial
from typing import Any, NamedTuple

from spill.errors import UnsupportedError
from spill.recovery import agents
from spill.recovery.action_attempts import Attempt
from spill.recovery.action_markers import Needed
from spill.recovery.action_steps import Steps
from spill.recovery.entries import Place, Step, place_text
from spill.runtime._exclusion import Mutex


class Entry(NamedTuple):
    # Its own place, and then those of its fragments.
    places: list[Place]
    value: bytes
    # None for one of Agents' whose owner is not known.
    group: int | None


class _Finished(NamedTuple):
    entry: Entry
    epoch: int


# A key's bytes for our entries, and its text for Agents'.
_Name = bytes | agents.Name


class ActionIndex:
    """Once threads share it, each call needs `lock`. An entry is unfinished until its record is processed.

    Each marker begins an epoch. It reads the store a little later, and by the epochs it can tell which records were
    still unfinished when it was asked for.
    """

    def __init__(self) -> None:
        # Never held during a call of the store, so an event loop may wait for it.
        self.lock = Mutex()
        self.unreadable: list[tuple[bytes, bytes | None]] = []
        # None unless the log has entries of Agents.
        self.agents_keys: agents.AgentsKeys | None = None
        self._unfinished: Steps[Entry] = Steps()
        self._finished: Steps[_Finished] = Steps()
        # By key and sequence number.
        self._running: dict[tuple[bytes, int], dict[Step, Attempt]] = {}
        # Of actions that ran, and whose value the store has yet to take: before their record is processed, and after.
        self._unrecorded: Steps[Attempt] = Steps()
        self._overtaken: dict[tuple[bytes, Step], Attempt] = {}
        self._epoch = self._last_finish = 0
        self._doubts: dict[Step, list[agents.AgentsKey]] = {}
        # Names with two readings, for which a lookup has settled that they begin with a key group.
        self._claimed: set[_Name] = set()

    def __len__(self) -> int:
        return len(self._unfinished) + len(self._finished) + len(self.unreadable)

    def add(self, name: _Name, step: Step, entry: Entry) -> None:
        self._unfinished.put(name, step, entry)

    def add_from_agents(self, key: agents.AgentsKey, place: Place, value: bytes) -> None:
        self.add(key.name, key.step, Entry([place], value, key.owner))
        if key.doubt:
            self._doubts.setdefault(key.step, []).append(key)

    def remove(self, name: _Name, step: Step) -> None:
        self._unfinished.discard(name, step)

    def begin(self, attempt: Attempt) -> Attempt:
        """The attempt that counts for this action: another that is under way, or else the given one."""
        name, step = attempt.name, attempt.step
        if entry := self.find(name, step):
            attempt.value, attempt.is_recorded = entry.value, True
            return attempt
        if other := self._unrecorded.get(name, step) or self._overtaken.get((name, step)):
            return other
        running = self._running.setdefault((name, step.sequence), {})
        if (other := running.get(step)) and attempt.must_follow(other):
            return other
        running[step] = attempt
        return attempt

    def end(self, attempt: Attempt) -> None:
        """Its action has returned or raised."""
        if attempt.value and not attempt.is_recorded:
            if attempt.done_in is None:
                self._unrecorded.put(attempt.name, attempt.step, attempt)
            else:
                self._overtaken[attempt.name, attempt.step] = attempt
        self._forget_running(attempt)

    def add_recorded(self, attempts: list[Attempt], places: list[list[Place]]) -> None:
        for attempt, its_places in zip(attempts, places, strict=True):
            entry = Entry(its_places, attempt.value, attempt.group)
            if attempt.done_in is None:
                self.add(attempt.name, attempt.step, entry)
            else:
                self._finished.put(attempt.name, attempt.step, _Finished(entry, attempt.done_in))
            attempt.is_recorded = True
            self._unrecorded.discard(attempt.name, attempt.step)
            self._overtaken.pop((attempt.name, attempt.step), None)
            self._forget_running(attempt)

    def find(self, name: _Name, step: Step) -> Entry | None:
        if entry := self._unfinished.get(name, step):
            return entry
        finished = self._finished.get(name, step)
        return finished.entry if finished else None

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

    def finish(self, key: Any, group: int, own_name: bytes, sequence: int, earlier: bool) -> None:
        """The key's record `sequence` is processed, and perhaps all `earlier` ones."""
        names: list[_Name] = [own_name]
        if self.agents_keys:
            names += self.agents_keys.names(key, group)
            names += self._claimed.intersection(self.agents_keys.prefixed_name(key, group))
        self._last_finish = self._epoch
        for name in names:
            self._unfinished.take(name, sequence, earlier, partial(self._finish_entry, name))
        self._unrecorded.take(own_name, sequence, earlier, self._finish_attempt)
        if not earlier:
            # No later call would cover them, and every marker would list their entries for ever.
            for attempt in self._running.get((own_name, sequence), {}).values():
                attempt.done_in = self._epoch

    def begin_epoch(self) -> int:
        self._epoch += 1
        return self._epoch

    def unfinished_places(self, epoch: int) -> list[Place]:
        """Those of the entries whose records were not processed before the epoch began."""
        entries = list(self._unfinished)
        if self._last_finish >= epoch:
            entries += (finished.entry for finished in self._finished if finished.epoch >= epoch)
        return [place for entry in entries for place in entry.places]

    def keep_only(self, needed: Needed) -> None:
        def is_needed(entry: Entry) -> bool:
            return needed(entry.group, entry.places[0])

        self._unfinished = self._unfinished.only(is_needed)
        self._finished = self._finished.only(lambda finished: is_needed(finished.entry))
        self._overtaken = {}

    def in_child(self) -> None:
        """The other threads are not there to release the lock, or to end their actions."""
        self.lock = Mutex()
        self._running = {}

    def _finish_entry(self, name: _Name, step: Step, entry: Entry) -> None:
        self._finished.put(name, step, _Finished(entry, self._epoch))

    def _finish_attempt(self, step: Step, attempt: Attempt) -> None:
        attempt.done_in = self._epoch
        self._overtaken[attempt.name, step] = attempt

    def _forget_running(self, attempt: Attempt) -> None:
        record = attempt.name, attempt.step.sequence
        running = self._running.get(record, {})
        if running.get(attempt.step) is attempt:
            del running[attempt.step]
        if not running:
            self._running.pop(record, None)
