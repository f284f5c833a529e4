"""The types with fields that a key or a condition can name: tuples, rows, and the base of POJOs and records."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from spill.records.arrow_types import STRUCT, ArrowType
from spill.records.layouts import Layout, MaskedStruct, Struct, tuple_hash
from spill.records.names import quoted
from spill.records.types.base import LogicalType, expected_value, java_type
from spill.records.types.java import Opaque


@dataclass(frozen=True)
class StructType(LogicalType):
    """`fields` are in the order of their bytes, and `written` maps the user's order to that one, where they differ.

    `ending` is the `rest(0)` or `any(0)` that says that there are no more fields. That is no field itself.
    """

    why_unhashable: ClassVar[str | None] = None
    has_row_kind: ClassVar[bool] = False
    has_null_fields: ClassVar[bool] = True

    names: tuple[str, ...] = ()
    ending: Opaque | None = None
    written: tuple[int, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, fields: tuple[LogicalType, ...], names: tuple[str, ...], ending: Opaque | None) -> Self:
        """From what the user wrote. Raises `ValueError` if that is no such type."""
        if names:
            cls._require_names(fields, names)
        return cls(fields, names=names, ending=ending)

    @classmethod
    def _require_names(cls, fields: tuple[LogicalType, ...], names: tuple[str, ...]) -> None:
        if len(set(names)) != len(fields):
            example = f"{cls.name}<id:long,url:string>"
            raise ValueError(f"each field of this {cls.name} needs a name of its own, as in {example}")

    @property
    def arity(self) -> int:
        """How many fields the job's record has, as far as that is stated."""
        return sum(each.count if isinstance(each, Opaque) else 1 for each in self.fields)

    def label(self, index: int) -> str:
        return quoted(self.names[index]) if self.names else str(index)

    def field_layouts(self) -> tuple[Layout, ...]:
        return tuple(each.layout() for each in self.fields)

    def arrow_type(self) -> ArrowType:
        names = self.names or [f"f{index}" for index in range(len(self.fields))]
        columns = (each.arrow_type().named(name) for name, each in zip(names, self.fields, strict=True))
        return ArrowType(STRUCT, children=tuple(columns))

    def field_of(self, value: Any, index: int) -> Any:
        return value[index]

    def from_json(self, given: Any) -> Any:
        if not isinstance(given, list) or len(given) != len(self.fields):
            raise ValueError(f"{given!r:.40} is no {self}")
        return list(map(expected_value, self.fields, given))

    def __str__(self) -> str:
        items = list(map(str, self.fields))
        if self.names:
            items = [f"{quoted(name)}:{item}" for name, item in zip(self.names, items, strict=True)]
        if self.ending:
            items.append(str(self.ending))
        return f"{self.name}<{','.join(items)}>"


@java_type
class Tuple(StructType):
    name = "tuple"
    has_null_fields = False

    def layout(self) -> Layout:
        return Struct(self.field_layouts(), self.names, tuple_hash(len(self.fields)))


@java_type
@dataclass(frozen=True)
class Row(StructType):
    """`as_sql` is the binary row that its text spells too, if it was written as SQL writes a row's type."""

    name = "row"
    has_row_kind = True

    as_sql: LogicalType | None = field(default=None, compare=False)

    def layout(self) -> Layout:
        return MaskedStruct(self.field_layouts(), self.names, self.arity)


class ObjectType(StructType):
    """An object of one of the job's classes. Its value is a dict, and it hashes by that class's own `hashCode`."""

    def field_of(self, value: Any, index: int) -> Any:
        return value[self.names[index]]

    def from_json(self, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys() != set(self.names):
            raise ValueError(f"a {self!s:.200} is an object with each of its fields")
        return {name: expected_value(each, given[name]) for name, each in zip(self.names, self.fields, strict=True)}
