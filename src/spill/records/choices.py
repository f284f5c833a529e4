"""How the encoder tells from a Python value which of an enum's names or a union's branches is meant.

For a union, each function gives the numbers of the branches to try, in order.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spill.records._nodes import Format
from spill.records.layouts import CLASS_LABEL
from spill.records.names import quoted

Chooser = Callable[[Any], Sequence[int]]

# The formats that give a value of each class. A bool comes before an int, since it is one.
_FORMATS: dict[type, tuple[Format, ...]] = {
    bool: (Format.BOOLEAN,),
    int: (Format.INTEGER,),
    float: (Format.REAL,),
    str: (Format.TEXT, Format.CHAR),
    bytes: (Format.BYTES,),
    Mapping: (Format.DICT, Format.MAPPING),
    list: (Format.LIST,),
}


def index_by_name(names: Sequence[str], what: str = "names") -> Callable[[Any], int]:
    indexes = {name: index for index, name in enumerate(names)}

    def choose(value: Any) -> int:
        if not isinstance(value, str) or value not in indexes:
            raise ValueError(f"{value!r:.80} is none of its {what}: {', '.join(map(quoted, names)):.200}")
        return indexes[value]

    return choose


def branch_by_label(branches: dict[str, int]) -> Chooser:
    def choose(value: Any) -> Sequence[int]:
        if not isinstance(value, Mapping) or len(value) != 1 or next(iter(value)) not in branches:
            raise TypeError(f"{value!r:.40} is no dict of one of {', '.join(map(quoted, branches)):.200}")
        return [branches[label] for label in value]

    return choose


def branch_by_class(subclasses: Sequence[str]) -> Chooser:
    """Branch 0 is the declared class, whose values have no class's name."""
    index_of = index_by_name(subclasses, "subclasses")
    return lambda value: [
        1 + index_of(value[CLASS_LABEL]) if isinstance(value, Mapping) and CLASS_LABEL in value else 0
    ]


def branches_by_kind(branches: dict[int, tuple[Format | None, int]]) -> Chooser:
    """For a bare value. `branches` has each one's width and format, which is None if its value is converted.

    First come those that give values of its class, and a double before a float, which would round.
    """

    def ranked(formats: tuple[Format | None, ...]) -> list[int]:
        return sorted(branches, key=lambda n: (branches[n][0] not in formats, branches[n] == (Format.REAL, 4)))

    orders = {kind: ranked(formats) for kind, formats in _FORMATS.items()}
    otherwise = ranked((None,))
    return lambda value: next((order for kind, order in orders.items() if isinstance(value, kind)), otherwise)
