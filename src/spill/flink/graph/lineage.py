"""Which operator follows which, as far as their ids show it.

Flink gives an operator without a uid the id `H(n, c)`, and then mixes in each of its inputs' ids, byte by byte, as
`id * 37 ^ input`. `H` is the 128-bit Murmur3 of `c + 1` copies of `n`, a little-endian int32. `n` counts the operators
that got their ids earlier, which all its inputs did, and `c` counts the operators that are chained directly to it.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import mmh3

from spill.flink.metadata.model import Operator
from spill.runtime.caching import cached_property

_ID_SIZE = 16
_MOST_CHAINED = 12
# A checkpoint need not list every operator.
_SPARE_NUMBERS = 16
# The search for two inputs tries every pair of operators.
_MOST_OPERATORS_FOR_PAIRS = 128
_TIMES_37 = bytes(byte * 37 % 256 for byte in range(256))
_OVER_37 = bytes(map(_TIMES_37.index, range(256)))


class Descent(NamedTuple):
    """What an id was made of. A source has no `inputs`."""

    inputs: tuple[Operator, ...]
    chained: int


class _Tie(NamedTuple):
    """One of two operators is the other's only input. XOR does not show which."""

    number: int
    chained: int
    other: Operator


class Lineage:
    """`is_root` says of an operator that its id is known not to come from a single input."""

    def __init__(
        self,
        operators: Sequence[Operator],
        is_root: Callable[[Operator], bool],
        may_have_two_inputs: Callable[[Operator], bool],
    ) -> None:
        self._by_id = {int(operator.id, 16): operator for operator in operators}
        self._is_root = is_root
        self._may_have_two_inputs = may_have_two_inputs
        self._pairs = cache(self._find_pairs)
        self._ties = cache(self._find_ties)
        self.descent = cache(self._find_descent)

    def parent(self, operator: Operator) -> Operator | None:
        """Its input, if it is known to have only one."""
        descent = self.descent(operator)
        return descent.inputs[0] if descent and len(descent.inputs) == 1 else None

    def children(self, operator: Operator) -> list[Operator]:
        """Those that are known to have it as their only input."""
        return [tie.other for tie in self._ties(operator) if self.parent(tie.other) is operator]

    @cached_property
    def _seeds(self) -> dict[int, tuple[int, int]]:
        """`n` and `c`, by `H(n, c) * 37`."""
        return {
            int.from_bytes(mmh3.hash_bytes(n.to_bytes(4, "little") * (c + 1)).translate(_TIMES_37)): (n, c)
            for n in range(len(self._by_id) + _SPARE_NUMBERS)
            for c in range(min(len(self._by_id), _MOST_CHAINED + 1))
        }

    def _seeds_beside(self, value: int) -> list[_Tie]:
        found = self._seeds.keys() & map(value.__xor__, self._by_id)
        return [_Tie(*self._seeds[seed], self._by_id[seed ^ value]) for seed in found]

    def _find_ties(self, operator: Operator) -> list[_Tie]:
        return sorted(self._seeds_beside(int(operator.id, 16)), key=lambda tie: tie.number)

    def _find_descent(self, operator: Operator) -> Descent | None:
        if operator.uid:
            return None
        return self._as_source(operator) or self._from_one(operator) or self._from_two(operator)

    def _as_source(self, operator: Operator) -> Descent | None:
        seed = self._seeds.get(_translated(int(operator.id, 16), _TIMES_37))
        return Descent((), seed[1]) if seed else None

    def _from_one(self, operator: Operator) -> Descent | None:
        """An operator is numbered before all that follow it, so only its first tie can lead to its input."""
        if self._is_root(operator) or not (ties := self._ties(operator)):
            return None
        number, chained, other = ties[0]
        is_later = (
            self._ties(other)[0].number < number
            or other.uid
            or self._is_root(other)
            or (chained and other.outputs)  # nothing is chained to the operator that stores a task's output
            or self._as_source(other)
            or self._pairs(other)
        )
        return Descent((other,), chained) if is_later else None

    def _from_two(self, operator: Operator) -> Descent | None:
        """XOR does not show whether it follows its last input, or that follows it. One must be known to come first."""
        for first, (number, chained, last) in self._pairs(operator) if self._may_have_two_inputs(operator) else ():
            numbers = [tie.number for tie in (*self._ties(last), *(tie for _, tie in self._pairs(last)))]
            if last.uid or not self._may_have_two_inputs(last) or self._as_source(last) or min(numbers) < number:
                return Descent((first, last), chained)
        return None

    def _find_pairs(self, operator: Operator) -> list[tuple[Operator, _Tie]]:
        """Each first input, with the tie to a last one, that would give its id."""
        if len(self._by_id) > _MOST_OPERATORS_FOR_PAIRS:
            return []
        own = int(operator.id, 16)
        return [
            (tie.other, tie._replace(other=last))
            for last_id, last in self._by_id.items()
            for tie in self._seeds_beside(_translated(own ^ last_id, _OVER_37))
        ]


def _translated(value: int, table: bytes) -> int:
    return int.from_bytes(value.to_bytes(_ID_SIZE).translate(table))
