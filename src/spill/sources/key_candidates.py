"""The usual ways in which a class hashes its fields, the likeliest first."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, permutations
from math import comb
from typing import NamedTuple

from spill.records.keys import FieldPath

POJO_FORMS = ("record", "objects", "lombok")

_MOST_SUBSETS = 1000
# Enough for every order of seven fields.
_MOST_ORDERS = 5040


class Candidate(NamedTuple):
    """`fields` are in the order in which they are hashed."""

    fields: tuple[FieldPath, ...]
    form: str


def candidates(stated: Sequence[FieldPath], primitives: set[FieldPath], forms: Sequence[str]) -> Iterator[Candidate]:
    """All the fields or some of them in a usual order, and then in any order. `stated` is the order of the user."""
    count = len(stated)
    sizes = sorted(range(count, 0, -1), key=lambda size: comb(count, size))
    subsets = list(islice(chain.from_iterable(combinations(stated, size) for size in sizes), _MOST_SUBSETS))
    usual = (order for subset in subsets for order in _usual_orders(subset, primitives))
    others = islice(chain.from_iterable(map(permutations, subsets)), _MOST_ORDERS)
    for order in dict.fromkeys(chain(usual, others)):
        for form in forms:
            yield Candidate(order, form)


def _usual_orders(stated: tuple[FieldPath, ...], primitives: set[FieldPath]) -> Iterator[tuple[FieldPath, ...]]:
    yield stated
    yield tuple(sorted(stated, key=lambda field: field not in primitives))  # as Lombok orders them
    yield tuple(sorted(stated))  # by name, as they are stored
