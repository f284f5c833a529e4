"""An entry that is too large for its store, as fragments and a head.

The entry's key, a newline and its value are cut into fragments. Each has a key of its own, so that compaction keeps
all: the entry's key up to its list, then ["part", ID, index]. The ID is new at each attempt. The head is written
last, and without it the fragments count for nothing. Its value is `p` and [ID, the number of fragments]. Its key is
the entry's, where a release that knows no fragments finds it and fails. Only if that key is too large is it
["head", ID].
"""

import re
import uuid

from spill.recovery.compact_json import compact_json
from spill.recovery.entries import FRAGMENTED, Place
from spill.recovery.stores import ActionStore
from spill.runtime.callbacks import sync_result

_TOO_LARGE = re.compile(r"too (large|big)|(value|data|key) too long|larger than|queue full", re.IGNORECASE)
# Past the largest request that it takes, a server may not refuse an entry but fall silent, as Fluss does.
_LARGEST_WHOLE = 32 * 2**20
_LARGEST_FRAGMENT = 4 * 2**20
_SMALLEST_FRAGMENT = 64
_FRAGMENT_KEY = re.compile(rb'spill:1:[a-z0-9_/:]+:\["part","([0-9a-f]{32})",([0-9]{1,9})\]')
_HEAD_VALUE = re.compile(FRAGMENTED + rb'\["([0-9a-f]{32})",([0-9]{1,9})\]')


def append_entry(store: ActionStore, key: bytes, value: bytes) -> list[Place]:
    """The places that the entry took, with its head first."""
    if place := _append_if_it_fits(store, key, value):
        return [place]
    prefix, attempt = key[: key.index(b"[")], uuid.uuid4().hex
    content = key + b"\n" + value
    places: list[Place] = []
    # The client, the topic and the broker each have a limit, and only a refusal tells the lowest.
    start, size = 0, min(_LARGEST_FRAGMENT, len(content) // 2 + 1)
    while start < len(content):
        fragment_key = prefix + _json("part", attempt, len(places))
        append = _append if size <= _SMALLEST_FRAGMENT else _append_if_it_fits
        if place := append(store, fragment_key, content[start : start + size]):
            places.append(place)
            start += size
        else:
            size //= 2
    head = FRAGMENTED + _json(attempt, len(places))
    head_place = _append_if_it_fits(store, key, head) or _append(store, prefix + _json("head", attempt), head)
    return [head_place, *places]


def says_too_large(error: Exception) -> bool:
    # Stores have no class of error in common for this, and a user's store raises its own client's.
    return bool(_TOO_LARGE.search(str(error)))


class Fragments:
    """Collects fragments as a log is read. They may lie in any partitions, and so come after their head."""

    def __init__(self) -> None:
        self._fragments: dict[tuple[bytes, int], tuple[Place, bytes]] = {}

    def collect(self, place: Place, key: bytes, value: bytes | None) -> bool:
        """Whether the entry is a fragment."""
        found = _FRAGMENT_KEY.fullmatch(key)
        if found and value is not None:
            self._fragments[found[1], int(found[2])] = place, value
        return found is not None

    def join(self, place: Place, key: bytes, value: bytes | None) -> tuple[list[Place], bytes, bytes | None]:
        """The places, key and value that a head stands for. Any other entry, or a head that lacks some, is itself."""
        head = _HEAD_VALUE.fullmatch(value or b"")
        if not head:
            return [place], key, value
        attempt, count = head[1], int(head[2])
        if not all((attempt, index) in self._fragments for index in range(count)):
            return [place], key, value
        fragments = [self._fragments[attempt, index] for index in range(count)]
        key, _, value = b"".join(content for _, content in fragments).partition(b"\n")
        return [place, *(at for at, _ in fragments)], key, value


def _append(store: ActionStore, key: bytes, value: bytes) -> Place:
    partition, offset = sync_result("the store's append", store.append(key, value))
    return partition, offset


def _append_if_it_fits(store: ActionStore, key: bytes, value: bytes) -> Place | None:
    if len(key) + len(value) > _LARGEST_WHOLE:
        return None
    try:
        return _append(store, key, value)
    except Exception as error:
        if says_too_large(error):
            return None
        raise


def _json(*fields: object) -> bytes:
    return compact_json(fields).encode()
