"""The action log: a replay gets an action's recorded result, and does not run it again."""

import asyncio
import inspect
import os
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any
from uuid import UUID

from spill.arguments import plain_integer
from spill.errors import StoreError, UsageError
from spill.records.owners import Owners
from spill.recovery import agents, entries
from spill.recovery.action_attempts import Attempt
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
from spill.recovery.action_recorder import Recorder
from spill.recovery.entries import Step, place_text
from spill.recovery.markers import Marker
from spill.recovery.store_thread import Job, thread_of
from spill.recovery.stores import ActionStore, offsets_of, require_sync_methods
from spill.runtime.callbacks import require_started, require_sync, sync_result

_ABSENT = object()
_NAMES = (str, UUID)


class ActionLog:
    """Records the result of each action with an outside effect, so that a replayed record does not repeat it.

    Making one reads the store at once. Threads and event loops may share it.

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
        self._thread = thread_of(store)
        self._identity = self._present_identity()
        self._index = self._thread.call(rebuild, store, self._keys, self._parse(markers))
        self._recorder = Recorder(store, self._thread, self._index)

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
        step = _step(sequence, event, action)
        group, name = self._keys.identify(key)
        if (result := self._recorded(key, group, name, step, _ABSENT)) is not _ABSENT:
            return result
        if inspect.iscoroutinefunction(call):
            raise UsageError("the action is a coroutine function, which would never be awaited: use `run_async`")
        require_sync("the action", call)
        if self._process != os.getpid():
            # A store that cannot cross a fork has to say so before the effect, not after it.
            self._thread.call(self._store.offsets)
            self._process = os.getpid()
        own = self._attempt(group, name, step, None)
        attempt = own.running.run(self._call_once, own, call)
        self._recorder.record(attempt)
        return entries.decode_result(attempt.value)

    async def run_async(
        self, key: Any, sequence: int, event: str | UUID, action: str | UUID, call: Callable[[str], Any]
    ) -> Any:
        """Like `run`, but await the action. For the first four arguments and the result, see `ActionLog.run`.

        The store is called on another thread, and the results of concurrent calls share a commit. A cancellation
        reaches an action that is still running. Once the action has returned, it takes effect after the commit.

        Args:
            call: Is given an idempotency key, and returns an awaitable of the result, or the result itself.
        """
        step = _step(sequence, event, action)
        group, name = self._keys.identify(key)
        if (result := self._recorded(key, group, name, step, _ABSENT)) is not _ABSENT:
            return result
        if not callable(call):
            raise UsageError(f"the action must be a function, not {type(call).__name__}")
        if self._process != os.getpid():
            await self._thread.call_async(self._store.offsets)
            self._process = os.getpid()
        own = self._attempt(group, name, step, asyncio.current_task())
        try:
            attempt = await self._call_once_async(own, call)
        except asyncio.CancelledError:
            if own.value:
                await self._recorder.record_although_cancelled(own)
            raise
        await self._recorder.record_async(attempt)
        return entries.decode_result(attempt.value)

    def lookup(self, key: Any, sequence: int, event: str | UUID, action: str | UUID, default: Any = None) -> Any:
        """Return the recorded result, and run nothing. For the first four arguments, see `ActionLog.run`.

        Args:
            default: What to return if no result is recorded.
        """
        step = _step(sequence, event, action)
        group, name = self._keys.identify(key)
        return self._recorded(key, group, name, step, default)

    def done(self, key: Any, sequence: int, *, earlier: bool = True) -> None:
        """Say that records are processed, so that the next checkpoint covers their actions.

        Args:
            key: The records' key.
            sequence: The number of the last of them.
            earlier: Whether all of the key's records with a lower number count too. Pass False if a key's records
                can finish out of order, as they do when they come from several inputs or run concurrently.
        """
        sequence = _sequence(sequence)
        group, name = self._keys.identify(key)
        self._index.lock.run(self._index.finish, key, group, name, sequence, earlier)

    def marker(self) -> Marker:
        """Return a small dict, fit for JSON, to keep in this subtask's checkpoint.

        Take it at the same point as the subtask's own state. It waits for the commits that are under way.
        """
        epoch = self._index.lock.run(self._index.begin_epoch)
        self._thread.wait_for_jobs()
        return self._marker(epoch)

    def marker_async(self) -> Coroutine[Any, Any, Marker]:
        """Like `marker`, but to be awaited: the store is called on another thread.

        The marker is that of the moment of this call. It covers no record that becomes `done` while it is awaited.
        """
        # Not a coroutine function, whose body would begin only once a task got round to it.
        epoch = self._index.lock.run(self._index.begin_epoch)
        return self._thread.submit(Job(partial(self._marker, epoch))).result()

    def complete(self, markers: Markers) -> None:
        """Drop from memory the entries that a completed checkpoint covers.

        Args:
            markers: That checkpoint's markers. This subtask's is enough for its own keys. With all of them, the
                entries of Flink Agents that other subtasks have finished go too.
        """
        needed = needed_by(self._parse(markers), self._keys.groups)
        self._index.lock.run(self._index.keep_only, needed)

    def trim(self, markers: Markers) -> None:
        """Let the store drop the entries that a checkpoint does not need. Older checkpoints stop working.

        Args:
            markers: The markers of all subtasks of that checkpoint.
        """
        parsed = self._parse(markers)
        require_all(parsed, range(self._keys.max_parallelism))
        held = self._thread.call(offsets_of, self._store)
        self._require_same_log()
        require_within(parsed, held)
        trim: Callable[[int, int], object] = self._store.trim
        for partition in held:
            first_needed = min(marker.start(partition) for marker in parsed)
            require_started("the store's trim", self._thread.call(trim, partition, first_needed))

    @property
    def unreadable(self) -> list[tuple[bytes, bytes | None]]:
        """The key and value of each stored entry that could not be parsed, as a new list."""
        return list(self._index.unreadable)

    def __len__(self) -> int:
        """The number of entries in memory."""
        return self._index.lock.run(len, self._index)

    def _recorded(self, key: Any, group: int, name: bytes, step: Step, default: Any) -> Any:
        index = self._index
        ours = index.lock.run(index.find, name, step)
        entry = ours or index.lock.run(index.find_from_agents, key, group, step)
        if entry is None:
            return default
        decode = entries.decode_result if ours else agents.decode_agents_result
        try:
            return decode(entry.value)
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise StoreError(f"the result recorded at {place_text(entry.places[0])} cannot be read: {error}") from None

    def _attempt(self, group: int, name: bytes, step: Step, task: asyncio.Task[Any] | None) -> Attempt:
        keys = self._keys
        stored_key = entries.encode_key(group, keys.max_parallelism, keys.type_text, name, step, keys.hash)
        return Attempt(name, step, group, stored_key, task)

    def _call_once(self, own: Attempt, call: Callable[[str], Any]) -> Attempt:
        """The attempt that has the action's value, which is another caller's if that one came first."""
        while (attempt := self._index.lock.run(self._index.begin, own)) is not own:
            attempt.wait()
            if attempt.value:
                return attempt
        try:
            if not own.value:
                own.call(call)
        finally:
            self._end(own)
        return own

    async def _call_once_async(self, own: Attempt, call: Callable[[str], Any]) -> Attempt:
        while (attempt := self._index.lock.run(self._index.begin, own)) is not own:
            await attempt.wait_async()
            if attempt.value:
                return attempt
        try:
            if not own.value:
                await own.call_async(call)
        finally:
            self._end(own)
        return own

    def _end(self, attempt: Attempt) -> None:
        self._index.lock.run(self._index.end, attempt)
        attempt.ended.open()

    def _marker(self, epoch: int) -> Marker:
        ends, unfinished = self._recorder.ends_and_unfinished(epoch)
        self._require_same_log()
        return make_marker(self._identity, self._keys, ends, unfinished)

    def _present_identity(self) -> str | None:
        identity = getattr(self._store, "identity", None)
        return sync_result("the store's identity", self._thread.call(identity)) if callable(identity) else None

    def _require_same_log(self) -> None:
        if self._identity and (present := self._present_identity()) != self._identity:
            raise StoreError(f"the log was made anew while it was open: it was {self._identity!r}, and is {present!r}")

    def _parse(self, markers: Markers) -> list[LogMarker]:
        return parse_log_markers(markers, self._identity, self._keys)


def _sequence(sequence: int) -> int:
    if type(sequence) is int:
        return sequence
    number = plain_integer(sequence)
    if not isinstance(number, int):
        raise UsageError(f"a sequence number is whole, not {sequence!r:.40}")
    return int(number)


def _step(sequence: int, event: str | UUID, action: str | UUID) -> Step:
    if not (isinstance(event, _NAMES) and isinstance(action, _NAMES)):
        raise UsageError("an event and an action are each a text or a UUID")
    return Step(_sequence(sequence), str(event), str(action))
