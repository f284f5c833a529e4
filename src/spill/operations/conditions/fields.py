"""What a condition's field is in a type. Beyond what a key can name, it may be there in only some records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.operations.conditions.syntax import ABSENT, steps_of
from spill.records.keys import field_at, parse_field, value_at
from spill.records.layouts import CLASS_LABEL
from spill.records.names import quoted
from spill.records.types.avro import AvroUnion
from spill.records.types.base import LogicalType
from spill.records.types.either import Either
from spill.records.types.enums import NamedEnum
from spill.records.types.pojos import Pojo
from spill.records.types.structs import StructType


class Field(NamedTuple):
    """`get` gives `ABSENT` for a value of another subclass, side or branch."""

    type: LogicalType
    get: Callable[[Any], Any]


def fields_named(root: LogicalType, name: str) -> list[Field]:
    """There are several where subclasses, or a union's records, each have one. A value has at most one of them."""
    try:
        path = parse_field(root, name)
    except UsageError as refusal:
        return _in_variants(root, steps_of(name), refusal)
    return [Field(field_at(root, path), partial(value_at, root, path))]


def _in_variants(root: LogicalType, steps: Sequence[str], refusal: UsageError) -> list[Field]:
    found = [Field(root, lambda value: value)]
    for step in steps:
        parents = found
        found = [
            Field(child.type, partial(_inside, parent.get, child.get))
            for parent in parents
            for child in _children(parent.type, step)
        ]
        if not found:
            variants = [each.type for each in parents if _has_variants(each.type)]
            if not variants and len(parents) == 1:
                parse_field(parents[0].type, quoted(step))  # which words the error
            names = dict.fromkeys(name for each in parents for name in _names(each.type))
            if not names:
                raise refusal
            raise UsageError(f"there is no field {step!r:.80} among {', '.join(names):.400}")
    return found


def _inside(get_parent: Callable[[Any], Any], get: Callable[[Any], Any], value: Any) -> Any:
    parent = get_parent(value)
    return parent if parent is None or parent is ABSENT else get(parent)


def _has_variants(field: LogicalType) -> bool:
    return isinstance(field, Either | AvroUnion) or (isinstance(field, Pojo) and bool(field.subclasses))


def _children(parent: LogicalType, step: str) -> Iterator[Field]:
    if isinstance(parent, StructType):
        with suppress(UsageError):
            if path := parse_field(parent, quoted(step)):
                yield Field(field_at(parent, path), partial(value_at, parent, path))
                return
    if isinstance(parent, Pojo) and parent.subclasses:
        yield from _added_fields(parent, step)
    elif isinstance(parent, Either):
        for index, side in enumerate(parent.fields):
            if parent.label(index) == step.lower():
                yield Field(side, lambda value: value.get(step.lower(), ABSENT))
    elif isinstance(parent, AvroUnion):
        for branch in parent.fields:
            if isinstance(branch, StructType):
                for child in _children(branch, step):
                    yield Field(child.type, partial(_of_record, set(branch.names), child.get))


def _added_fields(pojo: Pojo, step: str) -> Iterator[Field]:
    if step == CLASS_LABEL:  # null for the declared class
        yield Field(NamedEnum.of(tuple(each.name for each in pojo.subclasses)), lambda value: value.get(CLASS_LABEL))
        return
    alike = {name for each in pojo.subclasses for name in each.names if name.lower() == step.lower()}
    name = alike.pop() if len(alike) == 1 else step
    for each in pojo.subclasses:
        if name in each.names:
            yield Field(each.fields[each.names.index(name)], partial(_of_subclass, each.name, name))


def _of_subclass(subclass: str, name: str, value: dict[str, Any]) -> Any:
    return value.get(name, ABSENT) if value.get(CLASS_LABEL) == subclass else ABSENT


def _of_record(names: set[str], get: Callable[[Any], Any], value: Any) -> Any:
    """A union's value does not say its branch."""
    return get(value) if isinstance(value, dict) and value.keys() == names else ABSENT


def _names(field: LogicalType) -> Iterator[str]:
    if isinstance(field, StructType | Either):
        yield from map(field.label, range(len(field.fields)))
    if isinstance(field, Pojo) and field.subclasses:
        yield CLASS_LABEL
        yield from (quoted(name) for each in field.subclasses for name in each.names)
    if isinstance(field, AvroUnion):
        yield from (name for branch in field.fields for name in _names(branch))
