"""Lists, arrays and maps. They differ in where they have null flags."""

from typing import Any, ClassVar

from spill.records.arrow_types import LIST, MAP, STRUCT, ArrowType
from spill.records.layouts import Flagged, Layout, Pairs, Repeated
from spill.records.types.base import LogicalType, expected_value, java_type
from spill.records.types.java import Byte, Bytes, Primitive, String
from spill.records.types.structs import Tuple


class Collection(LogicalType):
    """`fields` has the type of the items, or of the keys and the values: `field_count` in all."""

    why_unhashable = "a {name} has no hash rule here: use a key function"
    field_count: ClassVar[int] = 1

    @property
    def item(self) -> LogicalType:
        return self.fields[0]

    def arrow_type(self) -> ArrowType:
        return ArrowType(LIST, children=(self.item.arrow_type().named("item"),))

    def from_json(self, given: Any) -> list[Any]:
        if not isinstance(given, list):
            raise ValueError(f"{given!r:.40} is no {self}")
        return [expected_value(self.item, each) for each in given]

    def __str__(self) -> str:
        return f"{self.name}<{','.join(map(str, self.fields))}>"


@java_type
class List(Collection):
    name = "list"
    aliases = ("set", "collection")

    def layout(self) -> Layout:
        return Repeated(self.item.layout())

    def with_null_flags(self, *, everywhere: bool) -> LogicalType:
        flagged = super().with_null_flags(everywhere=everywhere)
        return NullableList(flagged.fields) if everywhere else flagged


@java_type
class NullableList(Collection):
    name = "nullable_list"

    def layout(self) -> Layout:
        return Flagged(Repeated(Flagged(self.item.layout())))


@java_type
class ObjectArray(Collection):
    name = "array"

    def layout(self) -> Layout:
        return Repeated(Flagged(self.item.layout(), null=0))


class BareArray(Collection):
    """An array of primitives or strings. It has a list's bytes, but never Flink 2's flags."""

    name = "list"

    def layout(self) -> Layout:
        return Repeated(self.item.layout())

    def __str__(self) -> str:
        return f"{self.item}[]"


def array_of(item: LogicalType, spelling: str) -> LogicalType:
    """What `item[]` means. Only Java's own spelling tells `int[]` from `Integer[]`, whose items have flags."""
    if isinstance(item, Byte) and spelling != "Byte":
        return Bytes()
    if isinstance(item, String) or (isinstance(item, Primitive) and spelling == item.name):
        return BareArray((item,))
    return ObjectArray((item,))


class MapType(Collection):
    field_count = 2

    @property
    def item(self) -> LogicalType:
        return Tuple(self.fields)

    def arrow_type(self) -> ArrowType:
        key, value = (each.arrow_type() for each in self.fields)
        pair = key._replace(name="key", nullable=False), value.named("value")
        return ArrowType(MAP, children=(ArrowType(STRUCT, "entries", pair, nullable=False),))

    def _pairs(self, key: Layout) -> Layout:
        key_type, value_type = self.fields
        return Pairs(key, Flagged(value_type.layout()), as_dict=not key_type.fields)


@java_type
class Map(MapType):
    name = "map"

    def layout(self) -> Layout:
        return self._pairs(self.fields[0].layout())

    def with_null_flags(self, *, everywhere: bool) -> LogicalType:
        flagged = super().with_null_flags(everywhere=everywhere)
        return NullableMap(flagged.fields) if everywhere else flagged


@java_type
class NullableMap(MapType):
    name = "nullable_map"

    def layout(self) -> Layout:
        return Flagged(self._pairs(Flagged(self.fields[0].layout())))
