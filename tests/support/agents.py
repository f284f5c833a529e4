"""Entries as Apache Flink Agents writes them, and keys as real Java spells them."""

import ast
import json

from spill.recovery.sqlite import SqliteActionStore
from support.contracts.actions import ACTION, EVENT, never, subtasks

FORMS = {
    "no group": "{key}_{sequence}_{event}_{action}",
    "key second": "{group}_{key}_{sequence}_{event}_{action}",
    "key last": "{group}_{sequence}_{event}_{action}_{key}",
}


def agents_key(form, key, group, sequence=1):
    return FORMS[form].format(key=key, group=group, sequence=sequence, event=EVENT, action=ACTION).encode()


def state(completed=True):
    return json.dumps({"outputEvents": [], "callResults": [], "completed": completed}).encode()


def assert_found_as_java_spells_it(line, form):
    """`line` is one that `live/JavaKeys.java` printed."""
    key_type, literal, group, text = line.split("\t")
    with SqliteActionStore(":memory:") as store:
        store.append(agents_key(form, bytes.fromhex(text).decode(), group), state())
        log = subtasks(store, 2, key_type=key_type)[int(group) // 64]
        assert log.run(_value(ast.literal_eval(literal)), 1, EVENT, ACTION, never) == json.loads(state()), line


def _value(literal):
    if isinstance(literal, set):
        return float.fromhex(*literal)
    return tuple(map(_value, literal)) if isinstance(literal, tuple) else literal
