"""The action log's entries, as a store keeps them.

A key is `spill:1:GROUP/GROUPS:` and then the JSON list [key type, the key's bytes in hex, sequence, event, action].
Under another hash than Flink's it starts with `spill:1:0/99999:2:HASH:GROUP/GROUPS:`, which is version 2. A release
that knows only version 1 would pass over a key that it cannot parse, and run the action again. This start reads to it
as another max parallelism, which it refuses.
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

_VERSION_2 = "0/99999:2:"
_OURS = re.compile(rf"spill:1:(?:{_VERSION_2}([a-z0-9_]{{1,40}}):)?([0-9]{{1,5}})/([0-9]{{1,5}}):".encode())


class Grouping(NamedTuple):
    """An entry's key group, and how that was found."""

    group: int
    max_parallelism: int
    hash: str


class Step(NamedTuple):
    """One action of one key."""

    sequence: int
    event: str
    action: str


def place_text(place: Place) -> str:
    partition, offset = place
    return f"offset {offset} of partition {partition}"


def encode_key(group: int, groups: int, key_type: str, key: bytes, step: Step, hash: str = "flink") -> bytes:
    version = "" if hash == "flink" else f"{_VERSION_2}{hash}:"
    return f"spill:1:{version}{group}/{groups}:{compact_json([key_type, key.hex(), *step])}".encode()


def grouping_of(stored: bytes) -> Grouping | None:
    """That of one of our keys, with no more decoding than that takes."""
    found = _OURS.match(stored) if stored.endswith(b"]") else None
    if not found:
        return None
    group, groups = int(found[2]), int(found[3])
    return Grouping(group, groups, found[1].decode() if found[1] else "flink") if group < groups else None


def decode_key(stored: bytes) -> tuple[str, bytes, Step] | None:
    try:
        fields = json.loads(_OURS.sub(b"", stored, count=1))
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
        _read_back(text)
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


# `json.loads` would make a decoder for each result.
_read_back = json.JSONDecoder(object_pairs_hook=_refuse_merged_keys).raw_decode
