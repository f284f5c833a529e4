"""Values by key and step, from which a record's can be taken without a look at all the others of its key."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from heapq import heappop, heappush
from typing import Generic, TypeVar

from spill.recovery.entries import Step

_Value = TypeVar("_Value")

# Most keys have no more steps than this, and an order for each key would double the memory.
_MOST_SEARCHED = 8


class _Order:
    """One key's steps by sequence number. It may still list steps that have gone."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.added = 0
        self._steps: dict[int, list[Step]] = {}
        self._heap: list[int] = []
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        self.added += 1
        if step.sequence not in self._steps:
            heappush(self._heap, step.sequence)
        self._steps.setdefault(step.sequence, []).append(step)

    def take(self, sequence: int, earlier: bool) -> list[Step]:
        taken = self._steps.pop(sequence, [])
        while earlier and self._heap and self._heap[0] <= sequence:
            taken += self._steps.pop(heappop(self._heap), ())
        return taken


class Steps(Generic[_Value]):
    def __init__(self) -> None:
        self._values: dict[Hashable, dict[Step, _Value]] = {}
        # Each is made when it is first needed, and may be dropped at any time.
        self._orders: dict[Hashable, _Order] = {}

    def __len__(self) -> int:
        return sum(map(len, self._values.values()))

    def __iter__(self) -> Iterator[_Value]:
        return (value for steps in self._values.values() for value in steps.values())

    def get(self, name: Hashable, step: Step) -> _Value | None:
        return self._values.get(name, {}).get(step)

    def put(self, name: Hashable, step: Step, value: _Value) -> None:
        if order := self._orders.get(name):
            order.add(step)
        self._values.setdefault(name, {})[step] = value

    def discard(self, name: Hashable, step: Step) -> None:
        self._values.get(name, {}).pop(step, None)
        self._tidy(name, self._orders.pop(name, None))

    def take(self, name: Hashable, sequence: int, earlier: bool, receive: Callable[[Step, _Value], None]) -> None:
        """Remove a record's values, and those of `earlier` ones. An interrupt leaves each here, received, or both."""
        if not (steps := self._values.get(name)):
            return
        # Out of `_orders` until the end, so that an interrupt leaves none that lacks a step.
        order = self._orders.pop(name, None)
        if order is None and len(steps) > _MOST_SEARCHED:
            order = _Order(steps)
        if order:
            taken = order.take(sequence, earlier)
        else:
            taken = [step for step in steps if step.sequence == sequence or (earlier and step.sequence < sequence)]
        for step in taken:
            if step in steps:
                receive(step, steps[step])
                del steps[step]
        self._tidy(name, order)

    def only(self, is_kept: Callable[[_Value], bool]) -> "Steps[_Value]":
        kept: Steps[_Value] = Steps()
        for name, steps in self._values.items():
            for step, value in steps.items():
                if is_kept(value):
                    kept.put(name, step, value)
        return kept

    def _tidy(self, name: Hashable, order: _Order | None) -> None:
        """Put the order back, unless most of what it lists has gone."""
        if not (steps := self._values.get(name)):
            self._values.pop(name, None)
        elif order and order.added <= 2 * len(steps):
            self._orders[name] = order
        elif order:
            # A dict never shrinks, and a search of it would take as long as when it was full.
            self._values[name] = dict(steps.items())
