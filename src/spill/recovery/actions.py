"""The action log: a replay gets an action's recorded result, and does not run it again."""

import hashlib
import os
from collections.abc import Callable
from typing import Any
from uuid import UUID

from spill.arguments import plain_integer
from spill.errors import StoreError, UsageError
from spill.records.owners import Owners
from spill.recovery import agents, entries
from spill.recovery.action_index import Entry
from spill.recovery.action_keys import OwnedKeys
from spill.recovery.action_markers import (
    LogMarker,
    Markers,
    make_marker,
    needed_by,
    parse_log_markers,
    require_all,
    require_within,
)
from spill.recovery.action_rebuild import rebuild
from spill.recovery.entries import Step, place_text
from spill.recovery.fragments import append_entry
from spill.recovery.markers import Marker
from spill.recovery.stores import ActionStore, offsets_of, require_sync_methods
from spill.runtime.callbacks import is_future, require_started, require_sync, sync_result

_ABSENT = object()


class ActionLog:
    """Records the result of each action with an outside effect, so that a replayed record does not repeat it.

    Making one reads the store at once. Threads may share it, each working on keys of its own.

    Args:
        store: Where the entries are kept. It stays the caller's to close.
        key_type: The keys' type, in the type language. A key is hashed as a `Gate` hashes it.
        markers: The markers of all subtasks of the restored checkpoint. With none, the whole store is read.
        subtask: This subtask's index. The log keeps only the keys that it owns, or all keys if it is not given.
        parallelism: The number of subtasks. Give it together with `subtask`.
        max_parallelism: The number of key groups. It can never change for a store.
        key_as: "row" or "tuple", to hash the key as `Gate` does with that argument.
        hash: How a key gives its key group, as for `Gate`. It can never change for a store. Under "identity", a key
            of several fields has its key group in the first.
        owners: The subtask of each key group, as a list or a dict. The default is Flink's ranges. It may differ from
            the table that the markers were taken under.

    Raises:
        UsageError: The log was written with another hash or max parallelism.
        StoreError: The markers are of another log, or the store no longer holds the entries that they need.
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
        hash: str = "flink",
        owners: Owners | None = None,
    ) -> None:
        self._store = store
        self._keys = OwnedKeys(key_type, key_as, hash, subtask, parallelism, max_parallelism, owners)
        self._process = os.getpid()
        require_sync_methods(store, ("append", "offsets", "read", "trim"), iterated=["read"], strict=True)
        self._identity = self._present_identity()
        self._index = rebuild(store, self._keys, self._parse(markers))

    def run(self, key: Any, sequence: int, event: str | UUID, action: str | UUID, call: Callable[[str], Any]) -> Any:
        """Return the recorded result, or else run the action and durably record what it returns.

        A crash between the effect and its record repeats that one effect, with the same idempotency key. If it is
        only the recording that fails, a second `run` on this log does not call again.

        Args:
            key: The record's key, which this subtask must own.
            sequence: The record's number among those of its key. A replay must give the same.
            event: Names the event that the action answers.
            action: Names the action.
            call: Runs the action. It is given an idempotency key, and returns bytes or a value fit for JSON.

        Returns:
            The bytes, or the value as JSON gives it back, the first time too.
        """
        result = self.lookup(key, sequence, event, action, _ABSENT)
        if result is not _ABSENT:
            return result
        require_sync("the action", call)
        if self._process != os.getpid():
            # A store that cannot cross a fork has to say so before the effect, not after it.
            self._store.offsets()
            self._process = os.getpid()
        index, keys = self._index, self._keys
        group, name = keys.identify(key)
        step = _step(sequence, event, action)
        stored_key = entries.encode_key(group, keys.max_parallelism, keys.type_text, name, step, keys.hash)
        with index.lock:
            value = index.unrecorded(name, step)
        if value is None:
            result = call(hashlib.blake2b(stored_key, digest_size=16).hexdigest())
            # A future runs by itself, so its action counts as run, though there is no result to keep.
            value = entries.encode_result(result if is_future(result) else sync_result("the action", result))
        # One step under the lock, or a marker could see the entry before its end and not among the unfinished.
        with index.lock:
            index.add_unrecorded(name, step, value)
            places = append_entry(self._store, stored_key, value)
            index.add(name, step, Entry(places, value, group))
            index.remove_unrecorded(name, step)
        return entries.decode_result(value)

    def lookup(self, key: Any, sequence: int, event: str | UUID, action: str | UUID, default: Any = None) -> Any:
        """Return the recorded result, and run nothing. For the first four arguments, see `ActionLog.run`.

        Args:
            default: What to return if no result is recorded.
        """
        step = _step(sequence, event, action)
        group, name = self._keys.identify(key)
        with self._index.lock:
            ours = self._index.find(name, step)
            entry = ours or self._index.find_from_agents(key, group, step)
        if entry is None:
            return default
        decode = entries.decode_result if ours else agents.decode_agents_result
        try:
            return decode(entry.value)
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise StoreError(f"the result recorded at {place_text(entry.places[0])} cannot be read: {error}") from None

    def done(self, key: Any, sequence: int) -> None:
        """Say that records are processed, so that the next checkpoint covers their actions.

        Args:
            key: The records' key.
            sequence: The number of the last of them. All of the key's earlier records count too.
        """
        sequence = _sequence(sequence)
        group, name = self._keys.identify(key)
        with self._index.lock:
            self._index.finish(key, group, name, sequence)

    def marker(self) -> Marker:
        """Return a small dict, fit for JSON, to keep in this subtask's checkpoint.

        Take it at the same point as the subtask's own state.
        """
        with self._index.lock:
            ends = {partition: end for partition, (_, end) in offsets_of(self._store).items()}
            unfinished = self._index.unfinished_places()
        self._require_same_log()
        return make_marker(self._identity, self._keys, ends, unfinished)

    def complete(self, markers: Markers) -> None:
        """Drop from memory the entries that a completed checkpoint covers.

        Args:
            markers: That checkpoint's markers. This subtask's is enough for its own keys. With all of them, the
                entries of Flink Agents that other subtasks have finished go too.
        """
        needed = needed_by(self._parse(markers), self._keys.groups)
        with self._index.lock:
            self._index.keep_only(needed)

    def trim(self, markers: Markers) -> None:
        """Let the store drop the entries that a checkpoint does not need. Older checkpoints stop working.

        Args:
            markers: The markers of all subtasks of that checkpoint.
        """
        parsed = self._parse(markers)
        require_all(parsed, range(self._keys.max_parallelism))
        held = offsets_of(self._store)
        self._require_same_log()
        require_within(parsed, held)
        trim: Callable[[int, int], object] = self._store.trim
        for partition in held:
            first_needed = min(marker.start(partition) for marker in parsed)
            require_started("the store's trim", trim(partition, first_needed))

    @property
    def unreadable(self) -> list[tuple[bytes, bytes | None]]:
        """The key and value of each stored entry that could not be parsed, as a new list."""
        return list(self._index.unreadable)

    def __len__(self) -> int:
        """The number of entries in memory."""
        with self._index.lock:
            return len(self._index)

    def _present_identity(self) -> str | None:
        identity = getattr(self._store, "identity", None)
        return sync_result("the store's identity", identity()) if callable(identity) else None

    def _require_same_log(self) -> None:
        if self._identity and (present := self._present_identity()) != self._identity:
            raise StoreError(f"the log was made anew while it was open: it was {self._identity!r}, and is {present!r}")

    def _parse(self, markers: Markers) -> list[LogMarker]:
        return parse_log_markers(markers, self._identity, self._keys)


def _sequence(sequence: int) -> int:
    number = plain_integer(sequence)
    if not isinstance(number, int):
        raise UsageError(f"a sequence number is whole, not {sequence!r:.40}")
    return int(number)


def _step(sequence: int, event: str | UUID, action: str | UUID) -> Step:
    if not (isinstance(event, str | UUID) and isinstance(action, str | UUID)):
        raise UsageError("an event and an action are each a text or a UUID")
    return Step(_sequence(sequence), str(event), str(action))
