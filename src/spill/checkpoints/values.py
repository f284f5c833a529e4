"""A subtask's state and markers as bytes. What would come back as something else is refused."""

import json
from collections.abc import Mapping
from operator import index
from typing import Any, NamedTuple

from spill.errors import UsageError


class Values(NamedTuple):
    """No bytes of JSON stand for None, or for no markers."""

    state: bytes
    state_is_json: bool
    markers: bytes


def encode_values(state: Any, markers: Mapping[str, Any] | None) -> Values:
    if not isinstance(markers, Mapping | None):
        raise UsageError(f"`markers=` is a dict from a name of your choice to a marker, not {markers!r:.80}")
    encoded_markers = _as_json("markers", dict(markers)) if markers else b""
    if isinstance(state, bytes | bytearray | memoryview):
        return Values(bytes(state), False, encoded_markers)
    return Values(b"" if state is None else _as_json("state", state), True, encoded_markers)


def _as_json(name: str, value: Any) -> bytes:
    try:
        text = json.dumps(value, separators=(",", ":"), default=_integer)
        if (back := json.loads(text)) != value:
            _refuse_change(name, value, back)
    except UsageError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"`{name}=` is not JSON: {error}") from None
    return text.encode()


def _integer(value: Any) -> int:
    try:
        return index(value)
    except TypeError:
        raise TypeError(f"it holds {value!r:.40}, of the type {type(value).__name__}") from None


def _refuse_change(place: str, value: Any, back: Any) -> None:
    """Raise for the first difference. It finds none where only a NaN is unequal to itself."""
    if isinstance(value, dict):
        for key in value:
            if key not in back:
                raise UsageError(f"{place} has the key {key!r:.40}, which JSON would change: use only str keys")
        for key, item in value.items():
            _refuse_change(f"{place}[{key!r:.40}]", item, back[key])
    elif isinstance(value, list):
        for number, item in enumerate(value):
            _refuse_change(f"{place}[{number}]", item, back[number])
    elif value != back and not isinstance(value, float):
        raise UsageError(f"{place} is {value!r:.40}, which JSON would give back as {back!r:.40}")
