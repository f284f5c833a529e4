"""Follows a layout through a user's JSON, and gives the stored value. It needs nothing for a new type.

A part that prints as the old value's does keeps what was stored there. So it keeps what JSON cannot say: a union's
branch, a decimal's negative scale, a NaN's bits, and bytes that are no UTF-8.
"""

import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from spill.records import layouts
from spill.records._nodes import Format
from spill.records.choices import index_by_name
from spill.records.editing.given import (
    Number,
    as_json,
    boolean_in,
    bytes_in,
    char_in,
    counterparts,
    in_field,
    list_of,
    object_with,
    real_number,
    shown,
    signed_number,
    text_in,
    whole_number,
)
from spill.records.layouts import CLASS_LABEL, Layout

_Struct = layouts.Struct | layouts.MaskedStruct | layouts.BinaryRow


class Old(NamedTuple):
    """The same part of the value that is replaced. It is not null."""

    printed: Any
    stored: Any

    def part(self, step: str | int) -> "Old | None":
        return _old(self.printed[step], self.stored[step])


def _old(printed: Any, stored: Any) -> Old | None:
    return None if stored is None else Old(printed, stored)


def stored_value(layout: Layout, given: Any, old: Old | None) -> Any:
    """Raises `ValueError` or `ArithmeticError` for what does not fit."""
    if old and old.printed == given:
        return old.stored
    if given is None:
        if not _may_be_null(layout):
            raise ValueError("it cannot be null")
        return None
    match layout:
        case layouts.Flagged() | layouts.Sentinel():
            return stored_value(layout.inner, given, old)
        case layouts.Converted():
            return _converted(layout, given)
        case layouts.Union():
            return _bare_branch(layout, given, old) if layout.is_bare else _labelled_branch(layout, given, old)
        case layouts.ClassTagged():
            return _of_class(layout, given, old)
        case layouts.Struct() | layouts.MaskedStruct() | layouts.BinaryRow():
            return _fields(layout, given, old)
        case layouts.Repeated(item):
            return _items(item, given, old)
        case layouts.BinaryArray(item):
            return _items(layouts.Flagged(item), given, old)
        case layouts.Pairs(key, value):
            return _pairs(key, value, given, old, are_distinct=layout.as_dict)
        case layouts.BinaryMap(key, value):
            return _pairs(layouts.Flagged(key), layouts.Flagged(value), given, old, are_distinct=layout.as_dict)
    return _scalar(layout, given)


def _may_be_null(layout: Layout) -> bool:
    if isinstance(layout, layouts.Union):
        return any(isinstance(branch, layouts.Null) for branch in layout.branches)
    nullable = layouts.Flagged | layouts.Sentinel | layouts.ClassTagged | layouts.JavaString | layouts.Null
    return isinstance(layout, nullable)


def _scalar(layout: Layout, given: Any) -> object:
    match layout:
        case layouts.Fixed(width, Format.INTEGER, bounds):
            return whole_number(given, bounds.low, bounds.high) if bounds else signed_number(given, width)
        case layouts.Fixed(width, Format.REAL):
            return int.from_bytes(struct.pack(">f" if width == 4 else ">d", real_number(given, width)), signed=True)
        case layouts.Fixed(_, Format.BOOLEAN):
            return boolean_in(given)
        case layouts.Fixed(_, Format.CHAR):
            return char_in(given)
        case layouts.Fixed(width):
            if len(data := bytes_in(given)) != width:
                raise ValueError(f"it has {len(data)} bytes, not {width}")
            return data
        case layouts.JavaString():
            return text_in(given)
        case layouts.Counted(True):
            try:
                return text_in(given).encode()
            except UnicodeError:
                raise ValueError("it has half a surrogate pair, which UTF-8 cannot hold") from None
        case layouts.Enumerated(names):
            return names[index_by_name(names)(text_in(given))]
        case layouts.Null():
            raise ValueError("it can only be null")
    return bytes_in(given)


def _converted(layout: layouts.Converted, given: Any) -> object:
    stored = layout.converter.stored(given.text if isinstance(given, Number) else text_in(given))
    if isinstance(layout.inner, layouts.Fixed) and isinstance(stored, int):
        try:
            _scalar(layout.inner, Number(str(stored)))
        except ValueError:
            raise ValueError(f"{shown(given)} is out of range") from None
    return stored


def _fields(layout: _Struct, given: Any, old: Old | None) -> tuple[Any, ...] | dict[str, Any]:
    as_dict = isinstance(layout, layouts.Struct) and layout.as_dict
    if as_dict or (layout.labels and isinstance(given, dict)):
        values = list(map(object_with(given, layout.labels).__getitem__, layout.labels))
    else:
        values = list_of(given, len(layout.fields))
    stored = []
    for index, (field, value) in enumerate(zip(layout.fields, values, strict=True)):
        label = layout.labels[index] if layout.labels else index
        with in_field(label):
            stored.append(_field(layout, field, value, old and old.part(label if as_dict else index)))
    return dict(zip(layout.labels, stored, strict=True)) if as_dict else tuple(stored)


def _field(owner: _Struct, field: Layout, given: Any, old: Old | None) -> Any:
    if not isinstance(field, layouts.Unread):
        return stored_value(field if isinstance(owner, layouts.Struct) else layouts.Flagged(field), given, old)
    if not isinstance(owner, layouts.BinaryRow):
        return stored_value(field, given, old)
    if given != (old and old.printed):  # the slot may be a pointer
        raise ValueError("a column that is not read cannot be changed: state its type")
    return old and old.stored


def _of_class(layout: layouts.ClassTagged, given: Any, old: Old | None) -> dict[str, Any]:
    fields, head = layout.inner, {}
    if isinstance(given, dict) and CLASS_LABEL in given and layout.subclasses:
        with in_field(CLASS_LABEL):
            index = index_by_name([each.name for each in layout.subclasses], "subclasses")(given[CLASS_LABEL])
        fields, head = layout.subclasses[index].fields, {CLASS_LABEL: given[CLASS_LABEL]}
        given = {name: value for name, value in given.items() if name != CLASS_LABEL}
    if old and old.stored.get(CLASS_LABEL) != head.get(CLASS_LABEL) and layout.subclasses:
        # Only the inherited fields are sure to have the same types in both classes.
        assert isinstance(fields, layouts.Struct) and isinstance(layout.inner, layouts.Struct)
        inherited = {name: old.stored[name] for name in layout.inner.labels}
        old = Old(dict.fromkeys(fields.labels) | old.printed, dict.fromkeys(fields.labels) | inherited)
    assert isinstance(fields, layouts.Struct)
    stored = _fields(fields, given, old)
    assert isinstance(stored, dict)
    return head | stored


def _items(item: Layout, given: Any, old: Old | None) -> list[Any]:
    stored = []
    for index, place in enumerate(counterparts(list_of(given), old.printed if old else [])):
        with in_field(index):
            stored.append(stored_value(item, given[index], old.part(place) if old and place is not None else None))
    return stored


def _pairs(key: Layout, value: Layout, given: Any, old: Old | None, *, are_distinct: bool) -> list[Any]:
    if not isinstance(given, list):
        raise ValueError(f"{shown(given)} is no map, which is a list of pairs: [[KEY, VALUE], ...]")
    stored = _items(layouts.Struct((key, value)), given, old)
    if are_distinct:  # Java would keep only one of them
        before = Counter(as_json(pair[0]) for pair in old.printed) if old else Counter()
        for text, count in Counter(as_json(pair[0]) for pair in given).items():
            if count > max(1, before[text]):
                raise ValueError(f"the map has the key {text:.60} twice")
    return stored


def _labelled_branch(layout: layouts.Union, given: Any, old: Old | None) -> dict[str, Any]:
    for label, branch in zip(layout.labels, layout.branches, strict=True):
        if isinstance(given, dict) and given.keys() == {label}:
            with in_field(label):
                return {
                    label: stored_value(branch, given[label], old.part(label) if old and label in old.stored else None)
                }
    raise ValueError(f"{shown(given)} is none of {_forms(layout.labels)}")


def _bare_branch(layout: layouts.Union, given: Any, old: Old | None) -> dict[str, Any]:
    """The old value's branch if that fits, or else the only one that does. {"@long": 7} names one."""
    pairs = zip(layout.labels, layout.branches, strict=True)
    branches = {label: branch for label, branch in pairs if not isinstance(branch, layouts.Null)}
    for label, branch in branches.items():
        if isinstance(given, dict) and given.keys() == {f"@{label}"} and given[f"@{label}"] is not None:
            return {label: stored_value(branch, given[f"@{label}"], None)}
    fitting, causes = {}, []
    for label, branch in branches.items():
        own = _old(old.printed, old.stored.get(label)) if old else None
        try:
            fitting[label] = stored_value(branch, given, own)
        except (ValueError, ArithmeticError) as error:
            causes.append(f"as {label}, {error}")
        else:
            if own:
                return {label: fitting[label]}
    if not fitting:
        raise ValueError(f"it fits no branch of the union: {'; '.join(causes):.600}")
    if isinstance(given, Number) and given.is_whole:  # `cat` prints a real number with a point
        fitting = {label: each for label, each in fitting.items() if not _is_real(branches[label])} or fitting
    if len(fitting) > 1:
        forms = _forms([f"@{label}" for label in fitting])
        raise ValueError(f"{shown(given)} fits several branches of the union: write one of {forms}")
    return fitting


def _is_real(layout: Layout) -> bool:
    return isinstance(layout, layouts.Fixed) and layout.format == Format.REAL


def _forms(labels: Sequence[str]) -> str:
    return ", ".join(f"{{{as_json(label)}: VALUE}}" for label in labels)
