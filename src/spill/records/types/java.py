"""Java's scalars. SQL shares those that it spells and stores alike."""

import base64
import struct
from functools import partial
from typing import Any, ClassVar, Self

from spill.records._nodes import Format
from spill.records.arrow_types import ArrowType
from spill.records.layouts import Bounds, Counted, Fixed, JavaString, Layout, Unread
from spill.records.types.base import LogicalType, java_type, parsed, sql_column

_MOST_STOOD_FOR = 100_000
_ARROW_INTEGERS = {1: "c", 2: "s", 4: "i", 8: "l"}


class Primitive(LogicalType):
    """Java has it both bare and boxed, and the two make different arrays."""

    why_unhashable: ClassVar[str | None] = None


class Integer(Primitive):
    width: ClassVar[int]

    def layout(self) -> Layout:
        return Fixed(self.width)

    def arrow_type(self) -> ArrowType:
        return ArrowType(_ARROW_INTEGERS[self.width])

    def from_json(self, given: Any) -> int:
        return parsed(int, str(given), "whole number")


@java_type
class Byte(Integer):
    name = "byte"
    aliases = ("tinyint",)
    width = 1


@java_type
class Short(Integer):
    name = "short"
    aliases = ("smallint",)
    width = 2


@java_type
@sql_column
class Int(Integer):
    name = "int"
    aliases = ("integer",)
    width = 4


@java_type
class Long(Integer):
    name = "long"
    aliases = ("bigint",)
    width = 8


@java_type
@sql_column
class Boolean(Primitive):
    name = "boolean"
    aliases = ("bool",)

    def layout(self) -> Layout:
        return Fixed(1, Format.BOOLEAN, Bounds(0, 1, "is neither 0 nor 1"))

    def arrow_type(self) -> ArrowType:
        return ArrowType("b")

    def from_json(self, given: Any) -> bool:
        word = str(given).lower()
        if word not in ("true", "false"):
            raise ValueError(f"{given!r:.40} is neither true nor false")
        return word == "true"


@java_type
@sql_column
class Float(Primitive):
    name = "float"

    def layout(self) -> Layout:
        return Fixed(4, Format.REAL)

    def arrow_type(self) -> ArrowType:
        return ArrowType("f")

    def from_json(self, given: Any) -> float:
        rounded: float = struct.unpack("f", struct.pack("f", Double().from_json(given)))[0]
        return rounded


@java_type
@sql_column
class Double(Primitive):
    name = "double"

    def layout(self) -> Layout:
        return Fixed(8, Format.REAL)

    def arrow_type(self) -> ArrowType:
        return ArrowType("g")

    def from_json(self, given: Any) -> float:
        return parsed(float, given, "number")


class Text(LogicalType):
    """In a condition, its value keeps the spaces around it."""

    why_unhashable: ClassVar[str | None] = None

    def arrow_type(self) -> ArrowType:
        return ArrowType("u")

    def from_json(self, given: Any) -> str:
        return str(given)


@java_type
class Char(Text, Primitive):
    name = "char"
    aliases = ("character",)

    def layout(self) -> Layout:
        return Fixed(2, Format.CHAR)


@java_type
class String(Text):
    name = "string"
    aliases = ("str", "varchar")

    def layout(self) -> Layout:
        return JavaString()


class Binary(LogicalType):
    """It is printed in Base64."""

    def arrow_type(self) -> ArrowType:
        return ArrowType("z")

    def from_json(self, given: Any) -> bytes:
        return parsed(partial(base64.b64decode, validate=True), given, "Base64")


@java_type
class Bytes(Binary):
    name = "bytes"
    why_unhashable = None

    def layout(self) -> Layout:
        return Counted()


class Opaque(Binary):
    """Stands for bytes that are not read. A count, as in `rest(6)`, says for how many fields."""

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        if len(numbers) > 1 or max(numbers, default=0) > _MOST_STOOD_FOR:
            raise ValueError(f"{cls.name} takes the count of fields that it stands for, from 0 to {_MOST_STOOD_FOR}")
        return cls(parameters=numbers)

    @property
    def count(self) -> int:
        return self.parameters[0] if self.parameters else 1

    def layout(self) -> Layout:
        return Unread()


@java_type
class Rest(Opaque):
    name = "rest"
    why_unhashable = "only their own serializer can read those bytes"


def has_rest(field: LogicalType) -> bool:
    return any(isinstance(each, Rest) for each in field.walk())
