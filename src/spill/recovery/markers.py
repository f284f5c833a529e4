"""Markers: the small JSON-able values that a subtask puts in its checkpoint."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from spill.arguments import plain_integer
from spill.errors import UnsupportedError, UsageError
from spill.records.keys import MAX_PARALLELISM, check_parallelism

# Version 2 is for another hash than Flink's, or a table of owners. Other markers stay of version 1.
VERSIONS = (1, 2)
Marker = dict[str, Any]
Parsed = TypeVar("Parsed")


def new_marker(tool: str, version: int, **fields: object) -> Marker:
    return {"version": version, "tool": tool, **fields}


def parse_markers(
    markers: Iterable[Mapping[Any, Any]],
    tool: str,
    parse: Callable[[Mapping[Any, Any]], Parsed],
    parse_older: Callable[[Mapping[Any, Any]], Parsed] | None = None,
) -> list[Parsed]:
    if isinstance(markers, Mapping) or not isinstance(markers, Iterable):
        raise UsageError("markers is a list, with the marker of each subtask of the checkpoint")
    parsed = []
    for marker in markers:
        try:
            if parse_older and marker.keys() and "version" not in marker:
                parsed.append(parse_older(marker))
                continue
            if marker["version"] not in VERSIONS:
                raise UnsupportedError(f"the marker has version {marker['version']!r:.20}; this release reads 1 and 2")
            if marker["tool"] != tool:
                raise ValueError(f"it is one of {marker['tool']!r:.40}")
            parsed.append(parse(marker))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{marker!r:.200} is no marker of {tool}: {error!r}") from None
    return parsed


def whole_number(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ValueError(f"{value!r:.40} is negative, or no whole number")
    return value


def check_owner(
    subtask: int | None, parallelism: int | None, owners: object, most: int = MAX_PARALLELISM
) -> tuple[int, int]:
    """(subtask, parallelism). With neither given, this is the only subtask. A table lifts the cap of `most`."""
    if subtask is None and parallelism is None:
        if owners is not None:
            raise UsageError("`owners=` needs `subtask=` and `parallelism=`")
        return 0, 1
    parallelism = check_parallelism("parallelism", parallelism, most if owners is None else MAX_PARALLELISM)
    subtask = plain_integer(subtask)
    if not isinstance(subtask, int) or not 0 <= subtask < parallelism:
        raise UsageError(f"subtask must be from 0 to {parallelism - 1}, not {subtask!r:.40}")
    return int(subtask), parallelism
