"""The action log's entries, as a store keeps them.

A key is `spill:1:GROUP/GROUPS:` and then the JSON list [key type, the key's bytes in hex, sequence, event, action].
A value is `j` and JSON, `b` and bytes, or `!` and the reason why the result of an action that ran was not kept.
`fragments` has the entries that are too large for their store, and `agents` those of Apache Flink Agents.
"""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.recovery.compact_json import compact_json
from spill.runtime.callbacks import is_future

# (partition, offset)
Place = tuple[int, int]

_JSON = b"j"
_BYTES = b"b"
_NOT_KEPT = b"!"
FRAGMENTED = b"p"

_OURS = re.compile(rb"spill:1:([0-9]{1,5})/([0-9]{1,5}):")


class Step(NamedTuple):
    """One action of one key."""

    sequence: int
    event: str
    action: str


def place_text(place: Place) -> str:
    partition, offset = place
    return f"offset {offset} of partition {partition}"


def encode_key(group: int, groups: int, key_type: str, key: bytes, step: Step) -> bytes:
    return f"spill:1:{group}/{groups}:{compact_json([key_type, key.hex(), *step])}".encode()


def group_of(stored: bytes) -> tuple[int, int] | None:
    """(key group, max parallelism) of one of our keys, with no more decoding than that takes."""
    found = _OURS.match(stored) if stored.endswith(b"]") else None
    if not found:
        return None
    group, groups = int(found[1]), int(found[2])
    return (group, groups) if group < groups else None


def decode_key(stored: bytes) -> tuple[str, bytes, Step] | None:
    try:
        fields = json.loads(stored.split(b":", 3)[3])
        key_type, key, sequence, event, action = fields
        if list(map(type, fields)) == [str, str, int, str, str]:
            return key_type, bytes.fromhex(key), Step(sequence, event, action)
    except (ValueError, TypeError, RecursionError):
        pass
    return None


def encode_result(result: object) -> bytes:
    """A result that cannot be kept gives a value that says so, since its action has run all the same."""
    if isinstance(result, bytes | bytearray | memoryview):
        return _BYTES + bytes(result)
    if is_future(result):
        return _NOT_KEPT + b"it returned a future, which nothing would wait for: return its result"
    try:
        text = compact_json(result)
        json.loads(text, object_pairs_hook=_refuse_merged_keys)
    except _MergedKeysError as merged:
        return _NOT_KEPT + f"JSON would merge two keys of a dict into {merged.args[0]!a:.80}".encode()
    except (TypeError, ValueError, RecursionError) as error:
        return _NOT_KEPT + f"it is neither bytes nor fit for JSON: {error}".encode(errors="replace")
    return _JSON + text.encode()


def decode_result(value: bytes) -> Any:
    """Raises `ValueError` for a value that is not ours, and `UsageError` for a result that was not kept."""
    tag, content = value[:1], value[1:]
    if tag == _BYTES:
        return content
    if tag == _JSON:
        return json.loads(content)
    if tag == _NOT_KEPT:
        raise UsageError(f"the action ran, but its result was not kept: {content.decode(errors='replace')}")
    if tag == FRAGMENTED:
        raise ValueError("the log no longer holds all its parts")
    raise ValueError("it is marked neither as bytes nor as JSON")


class _MergedKeysError(Exception):
    pass


def _refuse_merged_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise _MergedKeysError(Counter(name for name, _ in pairs).most_common(1)[0][0])
