"""Lists, sets, arrays and maps. They differ in where they have null flags."""

from typing import Any, ClassVar

from spill.records.arrow_types import LIST, MAP, STRUCT, ArrowType
from spill.records.layouts import Flagged, Layout, Pairs, Repeated
from spill.records.types.base import GenericType, LogicalType, expected_value, java_type
from spill.records.types.java import Byte, Bytes, Primitive, String
from spill.records.types.structs import StructType, Tuple


class Collection(GenericType):
    """`fields` has the type of the items, or of the keys and the values."""

    @property
    def item(self) -> LogicalType:
        return self.fields[0]

    def arrow_type(self) -> ArrowType:
        return ArrowType(LIST, children=(self.item.arrow_type().named("item"),))

    def from_json(self, given: Any) -> list[Any]:
        if not isinstance(given, list):
            raise ValueError(f"{given!r:.40} is no {self}")
        return [expected_value(self.item, each) for each in given]


@java_type
class List(Collection):
    name = "list"
    aliases: ClassVar[tuple[str, ...]] = ("collection",)

    def layout(self) -> Layout:
        return Repeated(self.item.layout())

    def with_null_flags(self, *, everywhere: bool) -> LogicalType:
        flagged = super().with_null_flags(everywhere=everywhere)
        return NullableList(flagged.fields) if everywhere else flagged


@java_type
class NullableList(Collection):
    name = "nullable_list"
    aliases = ("nullablelist",)

    def layout(self) -> Layout:
        return Flagged(Repeated(Flagged(self.item.layout())))


@java_type
class Set(List):
    """Another word for `list`, unless a checkpoint's records show that it is one of Flink's sets."""

    name = "set"
    aliases = ()

    def with_null_flags(self, *, everywhere: bool) -> LogicalType:
        return JavaSet(self.fields).with_null_flags(everywhere=everywhere)

    def __str__(self) -> str:
        return str(List(self.fields))


@java_type
class JavaSet(Collection):
    """Its value is a list, since the items have an order in the bytes, and Python may not be able to hash them."""

    name = "java_set"

    def layout(self) -> Layout:
        return Repeated(Flagged(self.item.layout()))

    def with_null_flags(self, *, everywhere: bool) -> LogicalType:
        flagged = super().with_null_flags(everywhere=everywhere)
        return NullableSet(flagged.fields) if everywhere else flagged


@java_type
class NullableSet(Collection):
    name = "nullable_set"
    aliases = ("nullableset",)

    def layout(self) -> Layout:
        return Flagged(JavaSet(self.fields).layout())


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

    @property
    def as_dict(self) -> bool:
        """Whether Python can hash the keys."""
        return not self.fields[0].fields and not isinstance(self.fields[0], StructType)

    def _pairs(self, key: Layout) -> Layout:
        return Pairs(key, Flagged(self.fields[1].layout()), self.as_dict)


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
    aliases = ("nullablemap",)

    def layout(self) -> Layout:
        return Flagged(self._pairs(Flagged(self.fields[0].layout())))
