"""A hand-off's states as JSON, whose keys are all text.

A fold that stores under 60 gets "60" back. That is harmless if it converts the keys, or only overwrites. It loses a
value if it looks for 60 again. Two signs show that it may have: it looks in vain for a key whose text is there, or it
returns a dict with both. The first takes a subclass of dict, so only a fold that has used such a key is watched for
it. The fold then runs once more, on the state with those keys as it gave them. If that changes the result, JSON has
lost something, and the record is refused.

A state that has had such a key is stored with a space at its end, so that the next owner watches too.
"""

import json
import re
from collections.abc import Callable, Iterator, KeysView
from itertools import chain, count
from typing import Any, NamedTuple, Self

from spill.arguments import plain_integer
from spill.recovery.compact_json import compact_json
from spill.runtime.callbacks import sync_result

_from_json = json.JSONDecoder().decode
_CONVERTED_KEY = re.compile(r'"(?:[-0-9][-+.e0-9]*|true|false|null|NaN|-?Infinity)":')
_HAD_CONVERTED_KEYS = b" "
_LARGEST_EXACT_FLOAT = 2**53
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTAINERS = (dict, list, tuple)
_SCALARS = frozenset((str, int, float, bool, type(None)))
_TEXT_KEYS = frozenset((str,))
_INT_KEYS = frozenset((int,))


class RefusedStateError(Exception):
    """What is wrong with a new state. The caller knows its record."""


class DamagedStateError(Exception):
    """A stored state cannot be decoded."""


def decode(stored: bytes, hook: Callable[[dict[str, Any]], object] | None = None) -> Any:
    try:
        return json.loads(stored.decode(), object_hook=hook) if hook else _from_json(stored.decode())
    except (ValueError, RecursionError) as error:
        raise DamagedStateError(error) from error


class _Suspect(NamedTuple):
    """A key that JSON may have changed. `place` numbers its dict in the stored state, or is None if that is unknown."""

    key: object
    place: int | None


class Advanced(NamedTuple):
    state: bytes
    # Each key of the state is known to have been text.
    text_keys: bool
    # The fold has given a key that JSON converts, now or before.
    converted: bool


def advance(
    fold: Callable[[Any, Any], Any], stored: bytes | None, record: Any, text_keys: bool, watch: bool
) -> Advanced:
    """The state after `record`. `text_keys` is that of `stored`, and `watch` says that JSON has converted keys."""
    suspects: list[_Suspect] = []
    converted = False
    if stored is None:
        state = None
    elif text_keys or not _CONVERTED_KEY.search(stored.decode(errors="replace")):
        state = decode(stored)
        text_keys = True
    else:
        converted = stored.endswith(_HAD_CONVERTED_KEYS)
        state = _decode_watched(stored, suspects.append) if watch or converted else decode(stored)
    state = fold(state, record)
    text = _encode(state)
    if dicts := _dicts_with_converted_keys(state, text):
        suspects += _doubled_keys(dicts)
    if suspects:
        text = compact_json(_from_json(text))
        if stored is None or text_keys or _fold_again(fold, stored, record, suspects) != text:
            key = suspects[0].key
            raise RefusedStateError(
                f"would lose a value: JSON makes one key of {key!r:.40} and {_text_of(key)!r:.40}. "
                "Have the fold use only str keys"
            )
    if dicts or converted:
        return Advanced(text.encode() + _HAD_CONVERTED_KEYS, text_keys=False, converted=True)
    return Advanced(text.encode(), text_keys, False)


def _decode_watched(stored: bytes, report: Callable[[_Suspect], None]) -> Any:
    places = count()
    return decode(stored, lambda found: _Watched.of(found, next(places), report))


def _fold_again(fold: Callable[[Any, Any], Any], stored: bytes, record: Any, suspects: list[_Suspect]) -> str | None:
    """The state that the fold gives if JSON leaves those keys alone, or None if it gives no sound one."""
    originals = {(_text_of(key), place): key for key, place in suspects}
    places = count()

    def restored(found: dict[str, Any]) -> dict[object, Any]:
        place = next(places)
        return {originals.get((key, place), originals.get((key, None), key)): value for key, value in found.items()}

    state = decode(stored, restored)
    try:
        state = fold(state, record)
        text = _encode(state)
    except Exception:
        return None
    return None if _doubled_keys(_dicts_with_converted_keys(state, text)) else text


def _encode(state: Any) -> str:
    try:
        return compact_json(state)
    except (TypeError, ValueError, RecursionError) as error:
        sync_result("fold", state)
        raise RefusedStateError(f"is not JSON: {error}") from error


def _dicts_with_converted_keys(state: Any, text: str) -> list[dict[Any, Any]]:
    """Those at any depth whose keys JSON may not give back as they are. `text` is the state's JSON."""
    left = text.count("{")  # no fewer than there are dicts
    if not left or not isinstance(state, _CONTAINERS):
        return []
    # The two halves of a surrogate pair, as a key, are written like the character that they stand for.
    surrogates = "\\ud" in text
    if left == 1 and not surrogates and type(state) is dict and _TEXT_KEYS.issuperset(map(type, state)):
        return []  # the usual state
    converted: list[dict[Any, Any]] = []
    level = [state]
    # A level at a time, which leaves the loops over keys and values to C.
    while level:
        dicts = [found for found in level if isinstance(found, dict)]
        if dicts and (surrogates or not _all_plain(dicts)):
            converted += (
                found for found in dicts if not _all_plain([found]) or (surrogates and _has_surrogates(found))
            )
        left -= len(dicts)
        if not left:
            break
        lists = [found for found in level if not isinstance(found, dict)]
        values = chain(chain.from_iterable(map(_values_of, dicts)), chain.from_iterable(lists))
        level = [value for value in values if type(value) not in _SCALARS and isinstance(value, _CONTAINERS)]
    return converted


def _all_plain(dicts: list[dict[Any, Any]]) -> bool:
    return _PLAIN_DICTS.issuperset(map(type, dicts)) and _TEXT_KEYS.issuperset(map(type, chain.from_iterable(dicts)))


def _has_surrogates(found: dict[str, Any]) -> bool:
    return bool(_SURROGATE.search("".join(found)))


def _values_of(found: dict[Any, Any]) -> Any:
    # The encoder asks a subclass for its `items`.
    return found.values() if type(found) is dict else [value for _, value in found.items()]


def _doubled_keys(dicts: list[dict[Any, Any]]) -> list[_Suspect]:
    """The keys that share their text with another of their dict."""
    doubled = []
    for found in dicts:
        if type(found) is dict and _INT_KEYS.issuperset(map(type, found)):
            continue
        seen: dict[str, object] = {}
        for key, _ in found.items():
            if (text := _text_of(key)) in seen:
                place = found.place if isinstance(found, _Watched) else None
                doubled.append(_Suspect(seen[text] if type(key) is str else key, place))
            seen[text] = key
    return doubled


def _text_of(key: object) -> str:
    if type(key) is int or (type(key) is str and key.isascii()):
        return str(key)
    return str(_from_json(compact_json(key))) if isinstance(key, str) else compact_json(key)


def _equal_keys(key: object) -> list[object]:
    """60 and 60.0 are one key to a dict, and two to JSON."""
    if isinstance(key, float) and key.is_integer():
        return [key, int(key)]
    if type(key) is int and abs(key) <= _LARGEST_EXACT_FLOAT:
        return [key, float(key)]
    return [key]


class _Watched(dict[Any, Any]):
    """Reports each key that is looked for in vain, while its text is there."""

    # A fold may make one of its own, with `type(state)(...)`.
    place: int | None = None
    _report: Callable[[_Suspect], None] | None = None

    @classmethod
    def of(cls, content: dict[Any, Any], place: int | None, report: Callable[[_Suspect], None] | None) -> Self:
        watched = cls(content)
        watched.place, watched._report = place, report
        return watched

    def _note(self, key: object) -> None:
        has = super().__contains__
        if not isinstance(key, str):
            key = plain_integer(key)
        if self._report and (key is None or isinstance(key, int | float)) and not has(key):
            for form in _equal_keys(key):
                if has(_text_of(form)):
                    self._report(_Suspect(form, self.place))

    def __contains__(self, key: object) -> bool:
        self._note(key)
        return super().__contains__(key)

    def __missing__(self, key: object) -> Any:
        self._note(key)
        raise KeyError(key)

    def __delitem__(self, key: object) -> None:
        self._note(key)
        super().__delitem__(key)

    def get(self, key: object, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def pop(self, key: object, *default: Any) -> Any:
        self._note(key)
        return super().pop(key, *default)

    def setdefault(self, key: object, default: Any = None) -> Any:
        self._note(key)
        return super().setdefault(key, default)

    def copy(self) -> Self:
        return self.of(self, self.place, self._report)

    def keys(self) -> Any:
        return _WatchedKeys(self)


class _WatchedKeys(KeysView[Any]):
    """Unlike a dict's own view, it asks the dict whether a key is there."""

    def __reversed__(self) -> Iterator[Any]:
        keys = list(self)
        return iter(keys[::-1])


_PLAIN_DICTS = frozenset((dict, _Watched))
