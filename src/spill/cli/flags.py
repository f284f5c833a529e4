"""Turns the library's arguments, as its messages name them, into the command's flags."""

import json
import re

from spill.quoting import shell_word

_FLAGS = {
    "channels": "--channel",
    "drop": "--drop",
    "drop_at": "--drop-at",
    "dry_run": "--dry-run",
    "gates": "--type",
    "job": "--job",
    "operator": "--operator",
    "out": "--out",
    "partitioner": "--partitioner",
    "path_map": "--path-map",
    "salvage": "--salvage",
    "self_contained": "--self-contained",
    "subtasks": "--subtask",
}
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_VALUE = rf"True|{_TEXT}|\[{_TEXT}\]|\{{{_TEXT}: {_TEXT}\}}"
_ARGUMENT = re.compile(rf"`({'|'.join(_FLAGS)})=({_VALUE})?`")


def with_flags(message: str) -> str:
    return _ARGUMENT.sub(_flag, message.replace("`gates=` with a key", "--type and --key"))


def _flag(found: re.Match[str]) -> str:
    flag, written = _FLAGS[found[1]], found[2]
    if written in (None, "True"):
        return flag
    value = json.loads(written)
    if isinstance(value, dict):
        value = "=".join(*value.items())
    elif isinstance(value, list):
        (value,) = value
    return f"{flag} {shell_word(value)}"
