"""Flink's `Either`."""

from typing import Any

from spill.records.arrow_types import STRUCT, ArrowType
from spill.records.layouts import Layout, Union
from spill.records.types.base import GenericType, expected_value, java_type

_SIDES = ("left", "right")


@java_type
class Either(GenericType):
    """Its value is a dict of one entry: the side that it has."""

    name = "either"
    field_count = 2
    why_unhashable = "an either has no hash rule here: use a key function"

    def label(self, index: int) -> str:
        return _SIDES[index]

    def layout(self) -> Layout:
        return Union(tuple(side.layout() for side in self.fields), _SIDES, tags=(1, 0), width=1)

    def arrow_type(self) -> ArrowType:
        sides = (side.arrow_type().named(name) for name, side in zip(_SIDES, self.fields, strict=True))
        return ArrowType(STRUCT, children=tuple(sides))

    def from_json(self, given: Any) -> dict[str, Any]:
        for name, side in zip(_SIDES, self.fields, strict=True):
            if isinstance(given, dict) and given.keys() == {name}:
                return {name: expected_value(side, given[name])}
        raise ValueError('an either is {"left": VALUE} or {"right": VALUE}')
