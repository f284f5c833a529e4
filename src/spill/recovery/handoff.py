"""Per-key state that is folded from partitions, and changes owners without folding a record twice or missing one.

Two invariants carry it:

- A snapshot is the fold of all of its key's records up to its offset. So a record at or below that offset is
  skipped, and of two snapshots the one with the higher offset is right, whichever owner wrote it.
- An offset is committed only once every record before it is in a saved snapshot.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from spill.arguments import plain_integer
from spill.errors import StoreError, UsageError
from spill.recovery import state_json
from spill.recovery.stores import SnapshotStore, require_sync_methods
from spill.runtime.callbacks import require_started, require_sync, sync_result


class _Loaded(NamedTuple):
    snapshot: tuple[int, bytes]
    used: float
    # Whether each key in the state is known to have been text before JSON made it so.
    text_keys: bool


@dataclass
class _Partition:
    number: int
    unsaved: dict[bytes, tuple[int, bytes]] = field(default_factory=dict)
    # Just past the last record folded. It is kept apart from the keys, which may all be unloaded at a revoke.
    position: int | None = None
    # A record that was given but not folded. No later one may carry the position past it.
    unfolded: int | None = None


class HandOff:
    """Folds each record into its key's state, saves the states now and then, and commits the offsets that match.

    One thread uses it at a time. Nothing is awaited, so coroutine functions are refused.

    Args:
        store: Where the states are saved. It stays the caller's to close.
        fold: `fold(state, record)` returns the new state, a JSON value. A key's first record gets None. It may change
            its argument, which is a copy, and it has to be deterministic. JSON turns the keys of a dict into text, and
            a record that loses a value by that is refused.
        commit: `commit(offsets)` is given, by partition, the offset that the next owner is to start at.
        save_every: The seconds between two flushes.
        idle_after: The seconds without a record after which a key leaves memory.
        max_keys: The most keys to keep in memory.
        clock: Returns the time in seconds.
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
    ) -> None:
        if not (save_every >= 0 and idle_after >= 0):
            raise UsageError(f"save_every and idle_after are seconds, at least 0, not {save_every} and {idle_after}")
        if not max_keys >= 1:
            raise UsageError(f"max_keys must be at least 1, not {max_keys}")
        for name, function in (("fold", fold), ("commit", commit), ("clock", clock)):
            if callable(function):  # one that only reads states needs few of them
                require_sync(name, function)
        require_sync_methods(store, ("load", "save", "newest_offset"))
        self._store = store
        self._fold = fold
        self._commit = commit
        self._save_every = save_every
        self._idle_after = idle_after
        self._max_keys = plain_integer(max_keys)
        self._clock = clock
        self._flushed = sync_result("clock", clock())
        self._partitions: dict[int, _Partition] = {}
        # Least recently used first. States stay encoded, so a fold that raises halfway cannot spoil one, and it
        # sees the same value whether or not its key was unloaded in between.
        self._loaded: OrderedDict[tuple[int, bytes], _Loaded] = OrderedDict()
        self._closed = False
        self._has_converted_keys = False

    def __len__(self) -> int:
        """The number of keys in memory."""
        return len(self._loaded)

    def assign(self, partitions: Iterable[int]) -> None:
        """Take over partitions. Their records are to follow in order, from the committed offset or before it.

        Args:
            partitions: Their numbers. None of them may be assigned already.
        """
        if self._closed:
            raise UsageError("the hand-off is closed")
        arriving = {}
        for given in partitions:
            partition = _check_number("a partition", given)
            # Another owner may have been at work since, and the keys in memory would lack its records.
            if partition in self._partitions:
                raise UsageError(f"partition {partition} is assigned already: revoke or lose it first")
            arriving[partition] = _Partition(partition)
        self._partitions.update(arriving)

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
        owned = self._owned(partition)
        partition = owned.number
        offset = _check_number("an offset", offset)
        if owned.unfolded is not None and offset > owned.unfolded:
            raise UsageError(
                f"partition {partition}: record {owned.unfolded} failed, and must come again before {offset}"
            )
        is_ahead = owned.position is None or offset >= owned.position
        if is_ahead:
            owned.unfolded = offset

        key = _as_bytes(key)
        self.tick()
        loaded = self._loaded.get((partition, key))
        if loaded is None and len(self._loaded) >= self._max_keys:
            self._unload_oldest()
        if loaded is None:
            snapshot = self._load(partition, key)
            text_keys = snapshot is None
        else:
            snapshot, text_keys = loaded.snapshot, loaded.text_keys
        is_new = snapshot is None or offset > snapshot[0]
        if snapshot is None or is_new:
            if not is_ahead:
                raise UsageError(f"partition {partition}: record {offset} is new, but comes after a later one")
            stored = snapshot[1] if snapshot else None
            try:
                state, text_keys, converted = state_json.advance(
                    self._fold, stored, record, text_keys, self._has_converted_keys
                )
            except state_json.RefusedStateError as error:
                raise UsageError(f"partition {partition}: the state after record {offset} {error}") from error.__cause__
            except state_json.DamagedStateError as error:
                raise _damaged(partition, key, error) from error.__cause__
            self._has_converted_keys |= converted
            # In this order, an interrupt leaves no state in memory that a flush would pass over.
            snapshot = offset, state
            owned.unsaved[key] = snapshot
        self._loaded[partition, key] = _Loaded(snapshot, self._clock(), text_keys)
        self._loaded.move_to_end((partition, key))
        if is_ahead:
            owned.position, owned.unfolded = offset + 1, None
        return is_new

    def state(self, partition: int, key: str | bytes) -> Any:
        """Return a copy of a key's state, saved or not, or None if the key has had no record.

        Args:
            partition: The key's partition, which must be assigned.
            key: The key. A str stands for its UTF-8.
        """
        partition = self._owned(partition).number
        key = _as_bytes(key)
        loaded = self._loaded.get((partition, key))
        snapshot = self._load(partition, key) if loaded is None else loaded.snapshot
        try:
            return None if snapshot is None else state_json.decode(snapshot[1])
        except state_json.DamagedStateError as error:
            raise _damaged(partition, key, error) from error.__cause__

    def tick(self) -> None:
        """Flush and unload, if it is time to. `process` does so itself: call this while no records come."""
        now = self._clock()
        if now - self._flushed >= self._save_every:
            self.flush()
        while self._loaded and now - next(iter(self._loaded.values())).used >= self._idle_after:
            self._unload_oldest()

    def flush(self) -> None:
        """Save, then commit. A partition that fails to save commits nothing, and the next flush tries it again."""
        self._flush(list(self._partitions))
        self._flushed = self._clock()

    def revoke(self, partitions: Iterable[int]) -> None:
        """Flush partitions and give them up. They are given up even if this raises.

        Args:
            partitions: Their numbers. Any that is not assigned is passed over.
        """
        leaving = [self._partitions[given].number for given in dict.fromkeys(partitions) if given in self._partitions]
        try:
            self._flush(leaving)
            self.lose(leaving)  # not in a `finally`, where an interrupt would cut it short
        except BaseException:
            self.lose(leaving)
            raise

    def lose(self, partitions: Iterable[int]) -> None:
        """Forget partitions that may have another owner already. Nothing is saved or committed.

        Args:
            partitions: Their numbers. Any that is not assigned is passed over.
        """
        leaving = set(partitions)
        kept = {partition: owned for partition, owned in self._partitions.items() if partition not in leaving}
        if len(kept) < len(self._partitions):
            loaded = OrderedDict(
                ((number, key), held) for (number, key), held in self._loaded.items() if number in kept
            )
            # Both at once: keys that outlived their partition would lack the next owner's records when it comes back.
            self._partitions, self._loaded = kept, loaded

    def close(self) -> None:
        """Revoke all partitions. Safe to repeat."""
        self._closed = True
        self.revoke(self._partitions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _owned(self, partition: int) -> _Partition:
        if partition not in self._partitions:
            raise UsageError("the hand-off is closed" if self._closed else f"partition {partition!r} is not assigned")
        return self._partitions[partition]

    def _load(self, partition: int, key: bytes) -> tuple[int, bytes] | None:
        return sync_result("the store's load", self._store.load(partition, key))

    def _unload_oldest(self) -> None:
        partition, key = next(iter(self._loaded))
        if key in self._partitions[partition].unsaved:
            # All of the partition's keys go in one write, or each unloading would wait for a sync of its own.
            self._save(partition)
        del self._loaded[partition, key]

    def _save(self, partition: int) -> None:
        owned = self._partitions[partition]
        if owned.unsaved:
            save: Callable[..., object] = self._store.save
            sync_result("the store's save", save(partition, owned.unsaved))
            owned.unsaved = {}

    def _flush(self, partitions: list[int]) -> None:
        offsets: dict[int, int] = {}
        failure: Exception | None = None
        for partition in partitions:
            try:
                self._save(partition)
            except Exception as error:
                failure = failure or error
            else:
                if (position := self._partitions[partition].position) is not None:
                    offsets[partition] = position
        try:
            if offsets:
                require_started("commit", self._commit(offsets))  # a commit may come late
        except Exception:
            if failure is not None:
                raise failure  # noqa: B904 (the commit's error is its context, not its cause)
            raise
        if failure is not None:
            raise failure


def _check_number(what: str, number: int) -> int:
    if type(number) is not int:
        number = plain_integer(number)
    if not isinstance(number, int) or not 0 <= number < 2**63:
        raise UsageError(f"{what} is an int from 0 to 2**63 - 1, not {number!r:.80}")
    return number


def _as_bytes(key: str | bytes) -> bytes:
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if not isinstance(key, bytes):
        raise UsageError(f"a key is a str or bytes, not {type(key).__name__}")
    return key


def _damaged(partition: int, key: bytes, cause: Exception) -> StoreError:
    return StoreError(f"partition {partition}: the snapshot of key {key!r:.80} is not JSON: {cause}")
