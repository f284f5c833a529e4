"""Which fields make a key, and who owns a key group."""

import re
from collections.abc import Iterator, Sequence

from spill.arguments import check_integer
from spill.errors import UsageError
from spill.records.types import RECORDS, Type

MAX_PARALLELISM = 32768
WHOLE_VALUE = "*"

FieldPath = tuple[int, ...]
KeyFields = int | str | Sequence[int | str]

_UNHASHABLE = {
    "pojo": "a POJO hashes by the job's own hashCode: name the fields that it hashes, or use a key function",
    "enum": "Java hashes an enum by identity, so Flink does not key by one",
    "rest": "only their own serializer can read those bytes",
    "any": "its type is not known",
}


def check_parallelism(name: str, value: object, most: int = MAX_PARALLELISM) -> int:
    return check_integer(name, value, 1, most)


def owner_of(key_group: int, parallelism: int, max_parallelism: int) -> int:
    return key_group * parallelism // max_parallelism


def key_groups_of(subtask: int, parallelism: int, max_parallelism: int) -> range:
    return range(-(-subtask * max_parallelism // parallelism), -(-(subtask + 1) * max_parallelism // parallelism))


def parse_key(root: Type, key: KeyFields) -> tuple[FieldPath, ...]:
    if isinstance(key, str):
        key = re.sub(r"^\s*[\[(](.*)[\])]\s*$", r"\1", key).split(",")
    paths = tuple(parse_field(root, part) for part in (key if isinstance(key, list | tuple) else [key]))
    if paths == ((),) and root.kind == "sql":  # SQL hashes a projection, which leaves out the row kind
        paths = tuple((column,) for column in range(len(root.fields)))
    if not paths or len(set(paths)) < len(paths):
        raise UsageError(f"a key names one or more different fields, not {key!r:.80}")
    for path in paths:
        if reason := why_unhashable(field_at(root, path)):
            raise UsageError(f"field {path_text(root, path)} cannot be a key: {reason}")
    return paths


def parse_field(root: Type, text: object) -> FieldPath:
    if isinstance(text, float):
        raise UsageError(f'a field is not a float: write {text!r} in quotes, as "{text}", to reach into a nested one')
    if isinstance(text, bool) or not isinstance(text, int | str):
        raise UsageError(f"a field is an index or a name, not {text!r:.80}")
    text = str(text).strip()
    if text == WHOLE_VALUE or (text == "0" and root.kind not in RECORDS):
        return ()
    path: FieldPath = ()
    for step in text.split("."):
        path += (_field_index(field_at(root, path), step.strip().strip("`")),)
    return path


def _field_index(parent: Type, step: str) -> int:
    count = len(parent.fields) if parent.kind in RECORDS else 0
    if step in parent.names:
        return parent.names.index(step)
    alike = [index for index, name in enumerate(parent.names) if name.lower() == step.lower()]
    if len(alike) == 1:
        return alike[0]
    number = re.fullmatch(r"([0-9]{1,9})" if parent.names else r"[fF]?([0-9]{1,9})", step)
    if number and int(number[1]) < count:
        return parent.written[int(number[1])] if parent.written else int(number[1])
    known = f"its fields are {', '.join(parent.names) or f'0 to {count - 1}'}" if count else "it has no fields"
    raise UsageError(f"{parent!s:.200} has no field {step!r:.80}: {known}")


def field_at(root: Type, path: FieldPath) -> Type:
    for index in path:
        root = root.fields[index]
    return root


def path_text(root: Type, path: FieldPath) -> str:
    return ".".join(field_at(root, path[:depth]).label(index) for depth, index in enumerate(path)) or WHOLE_VALUE


def why_unhashable(field: Type) -> str | None:
    for part in field.walk():
        if part.kind in _UNHASHABLE:
            return _UNHASHABLE[part.kind]
        if part.fields and part.kind not in RECORDS:
            return f"a {part.kind} has no hash rule here: use a key function"
    return None


def hashable_fields(root: Type, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Every field that could be a key, the whole value included."""
    field = field_at(root, path)
    if field.kind in RECORDS:
        for index in range(len(field.fields)):
            yield from hashable_fields(root, (*path, index))
    if not why_unhashable(field):
        yield path
