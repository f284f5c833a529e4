"""Enums, which Flink and Avro both store as an index."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from spill.records.arrow_types import ArrowType
from spill.records.layouts import Enumerated, Layout
from spill.records.names import quoted
from spill.records.types.base import LogicalType, java_type
from spill.records.types.java import Int


@java_type
class Enum(LogicalType):
    """Without its names, so that its value is the index."""

    name = "enum"
    why_unhashable = "Java hashes an enum by identity, so Flink does not key by one"

    def layout(self) -> Layout:
        return Int().layout()

    def arrow_type(self) -> ArrowType:
        return Int().arrow_type()

    def from_json(self, given: Any) -> int:
        return Int().from_json(given)


@dataclass(frozen=True)
class NamedEnum(LogicalType):
    name = Enum.name
    why_unhashable: ClassVar[str | None] = Enum.why_unhashable

    constants: tuple[str, ...] = ()

    @classmethod
    def of(cls, constants: tuple[str, ...]) -> Self:
        if not constants or len(set(constants)) < len(constants):
            raise ValueError("an enum has one or more constants, each with a name of its own")
        return cls(constants=constants)

    def layout(self) -> Layout:
        return Enumerated(self.constants)

    def arrow_type(self) -> ArrowType:
        return ArrowType("u")

    def from_json(self, given: Any) -> str:
        if str(given) not in self.constants:
            raise ValueError(f"{given!r:.40} is none of {', '.join(map(quoted, self.constants)):.200}")
        return str(given)

    def __str__(self) -> str:
        return f"{self.name}<{','.join(map(quoted, self.constants))}>"
