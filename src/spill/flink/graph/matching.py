"""Gives each of some claimants a place of its own, as far as that can be done."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Claimant = TypeVar("Claimant", bound=Hashable)
Place = TypeVar("Place", bound=Hashable)


def crowded_out(choices: Mapping[Claimant, Iterable[Place]]) -> set[Claimant]:
    """Those that go without in some largest matching. It is empty if all can have a place at once."""
    holders: dict[Place, Claimant] = {}
    held: dict[Claimant, Place] = {}
    crowded: set[Claimant] = set()
    for claimant in choices:
        reached_from: dict[Place, Claimant] = {}
        free = _free_place(claimant, choices, holders, crowded, reached_from)
        if free is None:
            crowded |= {claimant, *(holders[place] for place in reached_from)}
        while free is not None:  # each on the way moves on, and leaves its place to the one before it
            mover = reached_from[free]
            holders[free], held[mover], free = mover, free, held.get(mover)
    return crowded


def _free_place(
    claimant: Claimant,
    choices: Mapping[Claimant, Iterable[Place]],
    holders: Mapping[Place, Claimant],
    stuck: set[Claimant],
    reached_from: dict[Place, Claimant],
) -> Place | None:
    waiting = deque([claimant])
    while waiting:
        seeker = waiting.popleft()
        for place in choices[seeker]:
            if place not in reached_from:
                reached_from[place] = seeker
                if place not in holders:
                    return place
                if holders[place] not in stuck:
                    waiting.append(holders[place])
    return None
