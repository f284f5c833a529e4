"""The entries of Apache Flink Agents. Its keys are UTF-8, in one of these forms:

    KEY_SEQUENCE_EVENT_ACTION                     releases 0.1 to 0.3
    GROUP_KEY_SEQUENCE_EVENT_ACTION               development builds after 0.3
    GROUP_SEQUENCE_EVENT_ACTION_KEY               likewise
    [v2:]GROUP_SEQUENCE_EVENT_ACTION_[HASH_]HASH  likewise

KEY is Java's text of the key, GROUP its key group, and EVENT and ACTION are UUIDs. A HASH is a SHA-256 in Base64, of
bytes that depend on the job's serializer. A value is JSON. Agents writes one as an action starts, and more as it
goes on. All but the last have `"completed": false`, a field that release 0.1 lacks.
"""

import json
import re
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.records.gate import Gate
from spill.records.types.base import LogicalType
from spill.records.types.java import Double, Float, String
from spill.records.types.parser import parse_type
from spill.records.types.sql import SqlRow
from spill.records.types.structs import Row, Tuple
from spill.recovery.entries import Step
from spill.recovery.java_keys import parse_java_key, standard_text

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_STEP = rf"(?P<sequence>-?[0-9]{{1,19}})_(?P<event>{_UUID})_(?P<action>{_UUID})"
_GROUP = r"(?P<group>0|[1-9][0-9]{0,4})"
_KEY_FIRST = re.compile(rf"(?P<key>.*)_{_STEP}", re.DOTALL)
_KEY_LAST = re.compile(rf"{_GROUP}_{_STEP}_(?P<key>.*)", re.DOTALL)
_GROUP_AND_KEY = re.compile(rf"{_GROUP}_(?P<key>.*)", re.DOTALL)
_HASHED = re.compile(rf"(?:v[0-9]+:)?{_GROUP}_{_STEP}(?:_[A-Za-z0-9+/]{{43}}=){{1,2}}")
_TWO_UUIDS = re.compile(rf"{_UUID}[_-]{_UUID}")


class Name(NamedTuple):
    """What the entries of one key are held under: the key group, if they state it, and the key's standard text."""

    group: int | None
    text: str


class AgentsKey(NamedTuple):
    """`owner` is the key group, where that is sure. `doubt` says why a lookup by the right key might miss it.

    With `only_for`, that right key can be only this one.
    """

    name: Name
    step: Step
    owner: int | None = None
    doubt: str | None = None
    only_for: str | None = None


class Unsupported(NamedTuple):
    """A key in a form that cannot be looked up."""

    owner: int | None
    cause: str


class AgentsKeys:
    """Reads Agents' keys as those of `gate`."""

    def __init__(self, gate: Gate, max_parallelism: int) -> None:
        self._gate, self._max_parallelism = gate, max_parallelism
        self._type = parse_type(gate.type)
        if gate.key_as and not isinstance(self._type, SqlRow):
            self._java_type: LogicalType = (Row if gate.key_as == "row" else Tuple)((self._type,))
        else:
            self._java_type = self._type
        self._is_string = isinstance(self._java_type, String)
        self._has_reals = any(isinstance(field, Float | Double) for field in self._type.walk())

    def parse(self, stored: bytes, value: bytes | None) -> AgentsKey | Unsupported | None:
        """None if the entry is not one of Agents'."""
        try:
            text = stored.decode()
        except UnicodeDecodeError:
            return None
        if hashed := _HASHED.fullmatch(text):
            group = int(hashed["group"])
            is_ours_too = group < self._max_parallelism and self._gate.hash == "flink"
            return Unsupported(group if is_ours_too else None, "it has only a hash of its key")
        first, last = _KEY_FIRST.fullmatch(text), _KEY_LAST.fullmatch(text)
        if last:
            key = self._with_group(int(last["group"]), last["key"], _step(last))
            if not first or key.owner is not None:
                return key
        if first:
            whole, _ = self._read(None, first["key"], _step(first))
            if not (grouped := _GROUP_AND_KEY.fullmatch(first["key"])):
                return whole
            key = self._with_group(int(grouped["group"]), grouped["key"], _step(first))
            # A string may itself begin like a group. `prefixed_name` serves the other reading.
            return whole._replace(doubt=key.doubt, only_for=grouped["key"]) if self._is_string else key
        if _TWO_UUIDS.search(text) or "outputEvents" in _fields(value):
            return Unsupported(None, "its key has a form that this release does not know")
        return None

    def names(self, key: Any, group: int) -> list[Name]:
        text = standard_text(self._java_type, key if self._java_type is self._type else (key,))
        return [Name(group, text), Name(None, text), Name(None, _plain_text(key))]

    def prefixed_name(self, key: Any, group: int) -> list[Name]:
        """Where a string key's entries are held if they begin with its group. They may also be another key's."""
        return [Name(None, f"{group}_{standard_text(self._type, key)}")] if self._is_string else []

    def _read(self, group: int | None, text: str, step: Step) -> tuple[AgentsKey, Any]:
        key = parse_java_key(self._java_type, text)
        if key is None:
            doubt = f"{text!r:.80} is not how Java spells a key of type {self._java_type}"
            return AgentsKey(Name(group, text), step, doubt=doubt), None
        name = Name(group, standard_text(self._java_type, key))
        if self._has_reals and _has_comma(key):
            return AgentsKey(name, step, doubt=f"{text!r:.80} does not show where its fields end"), key
        return AgentsKey(name, step), key

    def _with_group(self, group: int, text: str, step: Step) -> AgentsKey:
        found, key = self._read(group, text, step)
        if key is None:
            return found
        if group < self._max_parallelism and group == self._group_of(key):
            return found._replace(owner=group)
        return found._replace(
            doubt=f"the key {text!r:.80} is not in key group {group} as a {self._java_type} "
            f"at a max parallelism of {self._max_parallelism}"
        )

    def _group_of(self, key: Any) -> int | None:
        try:
            return self._gate.key_group(key if self._java_type is self._type else key[0], self._max_parallelism)
        except UsageError:
            return None


def agents_step(step: Step) -> Step:
    return Step(step.sequence, step.event.lower(), step.action.lower())


def has_only_started(value: bytes) -> bool:
    return _fields(value).get("completed") is False


def decode_agents_result(value: bytes) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value


def _fields(value: bytes | None) -> dict[str, Any]:
    try:
        state = json.loads(value or b"")
    except (ValueError, RecursionError):
        return {}
    return state if isinstance(state, dict) else {}


def _step(found: re.Match[str]) -> Step:
    return agents_step(Step(int(found["sequence"]), found["event"], found["action"]))


def _has_comma(key: Any) -> bool:
    return any(map(_has_comma, key)) if isinstance(key, tuple) else isinstance(key, str) and "," in key


def _plain_text(key: object) -> str:
    """Any record as a tuple. It finds the entries of a job whose Java key is a tuple, and is stated as a row."""
    if key is None or isinstance(key, bool):
        return json.dumps(key)
    return f"({','.join(map(_plain_text, key))})" if isinstance(key, tuple | list) else str(key)
