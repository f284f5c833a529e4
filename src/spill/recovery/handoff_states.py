"""The partitions and the states that a hand-off holds in memory. `HandOff` does the loading and the saving."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spill.arguments import plain_integer
from spill.errors import SpillError, StoreError, UsageError
from spill.recovery.state_formats import Codec, CodecFormat, Fold, ForeignStateError, JsonFormat
from spill.recovery.state_json import DamagedStateError, RefusedStateError

# The offset of the last record that was folded, and the state's bytes.
Snapshot = tuple[int, bytes]


class _Loaded(NamedTuple):
    snapshot: Snapshot
    used: float
    # Whether each key in the state is known to have been text before JSON made it so.
    text_keys: bool


@dataclass(eq=False)
class Partition:
    """From one assignment until it is given up."""

    number: int
    unsaved: dict[bytes, Snapshot] = field(default_factory=dict)
    # Just past the last record folded. It is kept apart from the keys, which may all be unloaded at a revoke.
    position: int | None = None
    # A record that was given but not folded. No later one may carry the position past it.
    unfolded: int | None = None


class States:
    def __init__(self, fold: Fold, codec: Codec | None, clock: Callable[[], float]) -> None:
        self.partitions: dict[int, Partition] = {}
        self.is_closed = False
        self._fold = fold
        self._format = JsonFormat() if codec is None else CodecFormat(codec)
        self._clock = clock
        # Least recently used first. States stay encoded, so a fold that raises halfway cannot spoil one, and it
        # sees the same value whether or not its key was unloaded in between.
        self._loaded: OrderedDict[tuple[int, bytes], _Loaded] = OrderedDict()

    def __len__(self) -> int:
        return len(self._loaded)

    def assign(self, partitions: Iterable[int]) -> None:
        if self.is_closed:
            raise UsageError("the hand-off is closed")
        arriving = {}
        for given in partitions:
            partition = _check_number("a partition", given)
            # Another owner may have been at work since, and the keys in memory would lack its records.
            if partition in self.partitions:
                raise UsageError(f"partition {partition} is assigned already: revoke or lose it first")
            arriving[partition] = Partition(partition)
        self.partitions.update(arriving)

    def lose(self, partitions: Iterable[int]) -> None:
        leaving = set(partitions)
        kept = {partition: owned for partition, owned in self.partitions.items() if partition not in leaving}
        if len(kept) < len(self.partitions):
            loaded = OrderedDict(
                ((number, key), held) for (number, key), held in self._loaded.items() if number in kept
            )
            # Both at once: keys that outlived their partition would lack the next owner's records when it comes back.
            self.partitions, self._loaded = kept, loaded

    def owned(self, partition: int) -> Partition:
        if partition not in self.partitions:
            raise UsageError("the hand-off is closed" if self.is_closed else f"partition {partition!r} is not assigned")
        return self.partitions[partition]

    def owned_among(self, partitions: Iterable[int]) -> list[Partition]:
        return [self.partitions[given] for given in dict.fromkeys(partitions) if given in self.partitions]

    def still_owns(self, owned: Partition) -> bool:
        """Not if it has been given up, even if it has come back since."""
        return self.partitions.get(owned.number) is owned

    def expect(self, partition: int, offset: int) -> tuple[Partition, int]:
        """Note a record. Until it is folded, its partition takes no later one."""
        owned = self.owned(partition)
        offset = _check_number("an offset", offset)
        if owned.unfolded is not None and offset > owned.unfolded:
            raise UsageError(
                f"partition {owned.number}: record {owned.unfolded} failed, and must come again before {offset}, "
                "or its call has yet to return"
            )
        if owned.position is None or offset >= owned.position:
            owned.unfolded = offset
        return owned, offset

    def snapshot(self, owned: Partition, key: bytes) -> Snapshot | None:
        """None if the key is not in memory."""
        loaded = self._loaded.get((owned.number, key))
        return None if loaded is None else loaded.snapshot

    def fold(self, owned: Partition, offset: int, key: bytes, record: Any, snapshot: Snapshot | None) -> bool:
        """`snapshot` is the key's, from memory or else from the store. Returns whether the record was new to it."""
        partition = owned.number
        loaded = self._loaded.get((partition, key))
        text_keys = snapshot is None if loaded is None else loaded.text_keys
        is_ahead = owned.position is None or offset >= owned.position
        is_new = snapshot is None or offset > snapshot[0]
        if snapshot is None or is_new:
            if not is_ahead:
                raise UsageError(f"partition {partition}: record {offset} is new, but comes after a later one")
            stored = snapshot[1] if snapshot else None
            try:
                state, text_keys = self._format.advance(self._fold, stored, record, text_keys)
            except RefusedStateError as error:
                raise UsageError(f"partition {partition}: the state after record {offset} {error}") from error.__cause__
            except (DamagedStateError, ForeignStateError) as error:
                raise _unreadable(partition, key, error) from error.__cause__
            # In this order, an interrupt leaves no state in memory that a flush would pass over.
            snapshot = offset, state
            owned.unsaved[key] = snapshot
        self._loaded[partition, key] = _Loaded(snapshot, self._clock(), text_keys)
        self._loaded.move_to_end((partition, key))
        if is_ahead:
            owned.position, owned.unfolded = offset + 1, None
        return is_new

    def decode(self, owned: Partition, key: bytes, snapshot: Snapshot | None) -> Any:
        try:
            return None if snapshot is None else self._format.decode(snapshot[1])
        except (DamagedStateError, ForeignStateError) as error:
            raise _unreadable(owned.number, key, error) from error.__cause__

    def has_idle_key(self, now: float, idle_after: float) -> bool:
        return bool(self._loaded) and now - next(iter(self._loaded.values())).used >= idle_after

    def unload_oldest(self) -> Partition | None:
        """Unless that key is unsaved: then return its partition.

        All of a partition's keys go in one write, or each unloading would wait for a sync of its own.
        """
        partition, key = next(iter(self._loaded))
        if key in self.partitions[partition].unsaved:
            return self.partitions[partition]
        del self._loaded[partition, key]
        return None


def key_bytes(key: str | bytes) -> bytes:
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if not isinstance(key, bytes):
        raise UsageError(f"a key is a str or bytes, not {type(key).__name__}")
    return key


def _check_number(what: str, number: int) -> int:
    if type(number) is not int:
        number = plain_integer(number)
    if not isinstance(number, int) or not 0 <= number < 2**63:
        raise UsageError(f"{what} is an int from 0 to 2**63 - 1, not {number!r:.80}")
    return number


def _unreadable(partition: int, key: bytes, cause: Exception) -> SpillError:
    kind = cause.kind if isinstance(cause, ForeignStateError) else StoreError
    return kind(f"partition {partition}: the snapshot of key {key!r:.80} {cause}")
