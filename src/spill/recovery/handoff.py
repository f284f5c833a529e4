"""Per-key state that is folded from partitions, and changes owners without folding a record twice or missing one.

Two invariants carry it:

- A snapshot is the fold of all of its key's records up to its offset. So a record at or below that offset is
  skipped, and of two snapshots the one with the higher offset is right, whichever owner wrote it.
- An offset is committed only once every record before it is in a saved snapshot.
"""

import inspect
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from spill.arguments import plain_integer
from spill.errors import UsageError
from spill.recovery.handoff_states import Partition, Snapshot, States, key_bytes
from spill.recovery.state_formats import Codec
from spill.recovery.store_thread import thread_of
from spill.recovery.stores import SnapshotStore, require_sync_methods
from spill.recovery.turns import Turns
from spill.runtime.callbacks import require_started, require_sync, sync_result


class HandOff:
    """Folds each record into its key's state, saves the states now and then, and commits the offsets that match.

    One thread uses it at a time. The methods that end in `_async` call the store on another thread, and await the
    commit. Several tasks of one event loop may await them, and take turns.

    Args:
        store: Where the states are saved. It stays the caller's to close.
        fold: `fold(state, record)` returns the new state, a JSON value. A key's first record gets None. It may change
            its argument, which is a copy, and it has to be deterministic. JSON turns the keys of a dict into text, and
            a record that loses a value by that is refused.
        commit: `commit(offsets)` is given, by partition, the offset that the next owner is to start at. If it is a
            coroutine function, use `async with` and the methods that end in `_async`.
        save_every: The seconds between two flushes.
        idle_after: The seconds without a record after which a key leaves memory.
        max_keys: The most keys to keep in memory.
        clock: Returns the time in seconds.
        codec: `(name, encode, decode)`, for states that are not JSON. `encode(state)` returns bytes, from which
            `decode` makes an equal state. Each snapshot carries the name, and is refused under any other.
    """

    def __init__(
        self,
        store: SnapshotStore,
        fold: Callable[[Any, Any], Any],
        commit: Callable[[dict[int, int]], object],
        *,
        save_every: float = 5.0,
        idle_after: float = 60.0,
        max_keys: int = 100_000,
        clock: Callable[[], float] = time.monotonic,
        codec: Codec | None = None,
    ) -> None:
        if not (save_every >= 0 and idle_after >= 0):
            raise UsageError(f"save_every and idle_after are seconds, at least 0, not {save_every} and {idle_after}")
        if not max_keys >= 1:
            raise UsageError(f"max_keys must be at least 1, not {max_keys}")
        self._must_await = _is_coroutine_function(commit)
        for name, function in (("fold", fold), ("commit", None if self._must_await else commit), ("clock", clock)):
            if callable(function):  # one that only reads states needs few of them
                require_sync(name, function)
        require_sync_methods(store, ("load", "save", "newest_offset"))
        self._store = store
        self._thread = thread_of(store)
        self._commit = commit
        self._save_every = save_every
        self._idle_after = idle_after
        self._max_keys = plain_integer(max_keys)
        self._clock = clock
        self._flushed = sync_result("clock", clock())
        self._states = States(fold, codec, clock)
        self._turns = Turns()

    def __len__(self) -> int:
        """The number of keys in memory."""
        return len(self._states)

    def assign(self, partitions: Iterable[int]) -> None:
        """Take over partitions. Their records are to follow in order, from the committed offset or before it.

        Args:
            partitions: Their numbers. None of them may be assigned already.
        """
        self._states.assign(partitions)

    def process(self, partition: int, offset: int, key: str | bytes, record: Any) -> bool:
        """Fold a record into its key's state, unless the state has it already.

        If this raises, even by an interrupt, give the record again. Until then the partition takes no later one.

        Args:
            partition: The record's partition, which must be assigned.
            offset: The record's offset in the partition.
            key: The record's key. A str stands for its UTF-8.
            record: What to pass to the fold.

        Returns:
            True if the record was folded, and False if it was skipped.
        """
        states = self._states
        owned, offset = states.expect(partition, offset)
        self._require_plain_call("process")
        key = key_bytes(key)
        self.tick()
        if (snapshot := states.snapshot(owned, key)) is None:
            while len(states) >= self._max_keys:
                self._save(states.unload_oldest())
            snapshot = self._thread.call(self._load, owned, key)
        return states.fold(owned, offset, key, record, snapshot)

    async def process_async(self, partition: int, offset: int, key: str | bytes, record: Any) -> bool:
        """Like `process`. Await each record before the next of its partition. See `HandOff.process`."""
        states = self._states
        # Before the turn, so that no later record gets past one whose call is cancelled while it waits.
        owned, offset = states.expect(partition, offset)
        key = key_bytes(key)
        async with self._turns:
            await self._tick_async()
            if (snapshot := states.snapshot(owned, key)) is None:
                while len(states) >= self._max_keys:
                    await self._save_async(states.unload_oldest())
                snapshot = await self._thread.call_async(self._load, owned, key)
            if not states.still_owns(owned):
                raise UsageError(f"partition {owned.number} was given up before record {offset} was folded")
            return states.fold(owned, offset, key, record, snapshot)

    def state(self, partition: int, key: str | bytes) -> Any:
        """Return a copy of a key's state, saved or not, or None if the key has had no record.

        Args:
            partition: The key's partition, which must be assigned.
            key: The key. A str stands for its UTF-8.
        """
        owned, key = self._states.owned(partition), key_bytes(key)
        snapshot = self._states.snapshot(owned, key) or self._thread.call(self._load, owned, key)
        return self._states.decode(owned, key, snapshot)

    def tick(self) -> None:
        """Flush and unload, if it is time to. `process` does so itself: call this while no records come."""
        self._require_plain_call("tick")
        now = self._clock()
        if now - self._flushed >= self._save_every:
            self.flush()
        while self._states.has_idle_key(now, self._idle_after):
            self._save(self._states.unload_oldest())

    async def tick_async(self) -> None:
        """Like `tick`, for an event loop."""
        async with self._turns:
            await self._tick_async()

    def flush(self) -> None:
        """Save, then commit. A partition that fails to save commits nothing, and the next flush tries it again."""
        self._require_plain_call("flush")
        self._flush(list(self._states.partitions.values()))
        self._flushed = self._clock()

    async def flush_async(self) -> None:
        """Like `flush`, and returns once the commit has been awaited."""
        async with self._turns:
            await self._flush_all_async()

    def revoke(self, partitions: Iterable[int]) -> None:
        """Flush partitions and give them up. They are given up even if the flush fails.

        Args:
            partitions: Their numbers. Any that is not assigned is passed over.
        """
        self._require_plain_call("revoke")
        leaving = self._states.owned_among(partitions)
        try:
            self._flush(leaving)
            self._give_up(leaving)  # not in a `finally`, where an interrupt would cut it short
        except BaseException:
            self._give_up(leaving)
            raise

    async def revoke_async(self, partitions: Iterable[int]) -> None:
        """Like `revoke`. The partitions are given up even if this is cancelled. See `HandOff.revoke`."""
        leaving = self._states.owned_among(partitions)
        try:
            async with self._turns:
                await self._flush_async(leaving)
                self._give_up(leaving)
        except BaseException:
            self._give_up(leaving)
            raise

    def lose(self, partitions: Iterable[int]) -> None:
        """Forget partitions that may have another owner already. Nothing is saved or committed.

        Args:
            partitions: Their numbers. Any that is not assigned is passed over.
        """
        self._states.lose(partitions)

    def close(self) -> None:
        """Revoke all partitions. Safe to repeat."""
        self._require_plain_call("close")
        self._states.is_closed = True
        self.revoke(self._states.partitions)

    async def close_async(self) -> None:
        """Like `close`, for an event loop."""
        self._states.is_closed = True
        await self.revoke_async(self._states.partitions)

    def __enter__(self) -> Self:
        if self._must_await:
            raise UsageError("commit is a coroutine function, which `with` would never await: use `async with`")
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def _require_plain_call(self, name: str) -> None:
        if self._must_await:
            raise UsageError(f"commit is a coroutine function, which `{name}` would never await: use `{name}_async`")
        if self._turns.holder:
            raise UsageError(f"a task is in the middle of a call, which `{name}` cannot wait for: use `{name}_async`")

    def _give_up(self, partitions: list[Partition]) -> None:
        self.lose([owned.number for owned in partitions if self._states.still_owns(owned)])

    def _load(self, owned: Partition, key: bytes) -> Snapshot | None:
        return sync_result("the store's load", self._store.load(owned.number, key))

    def _write(self, owned: Partition, snapshots: dict[bytes, Snapshot]) -> None:
        save: Callable[..., object] = self._store.save
        sync_result("the store's save", save(owned.number, snapshots))

    def _save(self, owned: Partition | None) -> None:
        if owned and owned.unsaved:
            self._thread.call(self._write, owned, owned.unsaved)
            owned.unsaved = {}

    async def _save_async(self, owned: Partition | None) -> None:
        if owned and owned.unsaved and self._states.still_owns(owned):
            # A copy, since after a cancellation the write goes on beside the next records.
            await self._thread.call_async(self._write, owned, dict(owned.unsaved))
            owned.unsaved = {}

    def _offsets(self, partitions: list[Partition], failures: dict[Partition, Exception]) -> dict[int, int]:
        """What may be committed, once the partitions have been saved but for `failures`."""
        saved = [owned for owned in partitions if owned not in failures and self._states.still_owns(owned)]
        return {owned.number: owned.position for owned in saved if owned.position is not None}

    def _flush(self, partitions: list[Partition]) -> None:
        failures: dict[Partition, Exception] = {}
        for owned in partitions:
            try:
                self._save(owned)
            except Exception as error:
                failures[owned] = error
        try:
            if offsets := self._offsets(partitions, failures):
                require_started("commit", self._commit(offsets))  # a commit may come late
        except Exception:
            _raise_first(failures)
            raise
        _raise_first(failures)

    async def _flush_async(self, partitions: list[Partition]) -> None:
        failures: dict[Partition, Exception] = {}
        for owned in partitions:
            try:
                await self._save_async(owned)
            except Exception as error:
                failures[owned] = error
        try:
            if offsets := self._offsets(partitions, failures):
                result = self._commit(offsets)
                require_started("commit", await result if inspect.isawaitable(result) else result)
        except Exception:
            _raise_first(failures)
            raise
        _raise_first(failures)

    async def _flush_all_async(self) -> None:
        await self._flush_async(list(self._states.partitions.values()))
        self._flushed = self._clock()

    async def _tick_async(self) -> None:
        now = self._clock()
        if now - self._flushed >= self._save_every:
            await self._flush_all_async()
        while self._states.has_idle_key(now, self._idle_after):
            await self._save_async(self._states.unload_oldest())


def _is_coroutine_function(function: object) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _raise_first(failures: dict[Partition, Exception]) -> None:
    """A save's error goes before the commit's."""
    if failures:
        raise next(iter(failures.values()))
