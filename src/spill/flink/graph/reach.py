"""Follows a graph's edges."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], next_to: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """With the starts themselves."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(next_to(waiting.pop())) - found
        found |= new
        waiting += new
    return found
