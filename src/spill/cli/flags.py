"""Turns the library's arguments, as its messages name them, into the command's flags.

Only messages come here. Records, keys and names that are printed by themselves must stay as they are.
"""

import json
import re
import sys
from functools import partial

from spill.quoting import shell_word

_FLAGS = {
    "adapt": "--adapt",
    "channels": "--channel",
    "drop": "--drop",
    "drop_at": "--drop-at",
    "dry_run": "--dry-run",
    "flink_home": "--flink-home",
    "gate": "--gate",
    "gates": "--type",
    "hash": "--hash",
    "jar": "--jar",
    "job": "--job",
    "operator": "--operator",
    "out": "--out",
    "owners": "--owners",
    "parallelism": "--parallelism",
    "partitioner": "--partitioner",
    "path_map": "--path-map",
    "plan": "--plan",
    "replace": "--replace",
    "salvage": "--salvage",
    "self_contained": "--self-contained",
    "subtasks": "--subtask",
    "to_input": "--to-input",
    "where": "--where",
}
# The values that `arguments.argument` writes: a JSON text, alone, in a list, or mapped to another.
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_VALUE = rf"True|{_TEXT}|\[{_TEXT}\]|\{{{_TEXT}: {_TEXT}\}}"
_ARGUMENT = re.compile(rf"(?P<keyed>`gates=` with a key)|`(?P<name>{'|'.join(_FLAGS)})=(?P<value>{_VALUE})?`")


def with_flags(message: str) -> str:
    typed = [word for word in sys.argv if "`" in word]
    return _ARGUMENT.sub(partial(_flag, typed), message)


def _flag(typed: list[str], found: re.Match[str]) -> str:
    if any(found[0] in word for word in typed):  # the message quotes what the user typed
        return found[0]
    if found["keyed"]:
        return "--type and --key"
    flag, written = _FLAGS[found["name"]], found["value"]
    if written in (None, "True"):
        return flag
    value = json.loads(written)
    if isinstance(value, dict):
        ((old, new),) = value.items()
        value = f"{old}={new}"
    elif isinstance(value, list):
        (value,) = value
    return f"{flag} {shell_word(value)}"
