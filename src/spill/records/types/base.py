"""What every logical type says about itself, and the two tables in which the parser looks types up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

from spill.records.arrow_types import ArrowType
from spill.records.layouts import Converted, Layout, Quantity, Sentinel

MAX_NESTING = 32
# A named Avro type counts wherever it is used, and a POJO's field in each subclass, so a short text can mean many.
MOST_REPEATED_FIELDS = 50_000


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it nests deeper than {MAX_NESTING}")


@dataclass(frozen=True)
class LogicalType(ABC):
    """One type, such as `long` or `decimal(10,2)`. It is immutable, and `str` gives its standard spelling.

    `name` and `aliases` are its spellings, in lower case. A type can be part of a key only if it sets
    `why_unhashable` to None, and so says that its layout hashes as the Java class does.
    """

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    why_unhashable: ClassVar[str | None] = "the type {name} has no hash rule here: give `key_group` instead of a key"

    fields: tuple["LogicalType", ...] = ()
    parameters: tuple[int, ...] = ()

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        """The type that `name(numbers)` spells. Raises `ValueError` if there is none."""
        if numbers:
            raise ValueError(f"{cls.name} does not take those parameters")
        return cls()

    @abstractmethod
    def layout(self) -> Layout:
        """How a value lies in bytes."""

    @abstractmethod
    def arrow_type(self) -> ArrowType:
        """The column that its values make."""

    @abstractmethod
    def from_json(self, given: Any) -> Any:
        """The decoded value that `spill cat` prints as `given`, for a condition. Raises `ValueError` if none is.

        `given` is not null, and a number with a fraction is still its text.
        """

    def __str__(self) -> str:
        return f"{self.name}({','.join(map(str, self.parameters))})" if self.parameters else self.name

    def label(self, index: int) -> str:
        return str(index)

    @property
    def parts(self) -> tuple["LogicalType", ...]:
        """Its `fields`, and those that only a subclass has."""
        return self.fields

    def walk(self) -> Iterator["LogicalType"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def count_fields(self) -> int:
        """At all depths, with the items of collections. The size of a plan grows with it."""
        return sum(1 + part.count_fields() for part in self.parts)

    def with_null_flags(self, *, everywhere: bool) -> "LogicalType":
        """This type with the extra flags that Flink 2 gives lists and maps: inside POJOs, or everywhere."""
        return replace(self, fields=tuple(field.with_null_flags(everywhere=everywhere) for field in self.fields))


class GenericType(LogicalType):
    """A type that is written with `field_count` others, as `list<long>` is."""

    why_unhashable: ClassVar[str | None] = "a {name} has no hash rule here: use a key function"
    field_count: ClassVar[int] = 1

    @classmethod
    def of(cls, fields: tuple[LogicalType, ...]) -> Self:
        """From what the user wrote. Raises `ValueError` if that is no such type."""
        return cls(fields)

    def __str__(self) -> str:
        return f"{self.name}<{','.join(map(str, self.fields[: self.field_count]))}>"


class ConvertedType(LogicalType):
    """A type whose value is worked out from what its bytes give: a number, bytes, a string, or a tuple of those.

    `null` is the bytes that its serializer writes for a null, if there are such.
    """

    null: ClassVar[bytes | None] = None

    @abstractmethod
    def stored_layout(self) -> Layout: ...

    @abstractmethod
    def value(self, stored: Any) -> object:
        """The Python value, or the text where Python's own class cannot hold it. It must not raise."""

    @abstractmethod
    def text(self, stored: Any) -> str:
        """Text that `stored` reads back exactly. It must not raise."""

    def printed(self, stored: Any) -> str | int:
        """What `spill cat` prints. It must not raise."""
        return self.text(stored)

    @abstractmethod
    def stored(self, value: Any) -> object:
        """Takes a Python value or its text. Raises `ValueError` rather than round."""

    def quantity(self) -> Quantity | None:
        """With one, the kernels convert a value themselves. Without, its Arrow column has its text."""
        return None

    def arrow_type(self) -> ArrowType:
        return ArrowType("u")

    def layout(self) -> Layout:
        converted = Converted(self.stored_layout(), self, self.quantity())
        return converted if self.null is None else Sentinel(converted, self.null)

    def from_json(self, given: Any) -> Any:
        return self.value(self.stored(given))


def expected_value(field: LogicalType, given: Any) -> Any:
    """As `from_json`, for any JSON value."""
    if given is None:
        return None
    if isinstance(given, list | dict) and not field.fields:
        raise ValueError(f"{given!r:.40} is no {field}")
    return field.from_json(given)


Value = TypeVar("Value")


def parsed(parse: Callable[[Any], Value], given: object, what: str) -> Value:
    """Puts the cause in the user's words, where one of Python's parsers would name its own internals."""
    try:
        return parse(given)
    except (ValueError, TypeError, ArithmeticError):
        raise ValueError(f"{given!r:.40} is no {what}") from None


Entry = TypeVar("Entry", bound=type[LogicalType])


class TypeTable(dict[str, type[LogicalType]]):
    """Types by each of their spellings. As a class's decorator, it enters that class."""

    def __call__(self, entry: Entry) -> Entry:
        for spelling in (entry.name, *entry.aliases):
            if spelling != spelling.lower():
                raise TypeError(f"{spelling!r} must be in lower case, since that is how the parser looks it up")
            if self.setdefault(spelling, entry) is not entry:
                raise TypeError(f"{spelling!r} already spells {self[spelling].__name__}")
        return entry


# The types of a DataStream job, and those of the columns inside `sql<...>`.
java_type = TypeTable()
sql_column = TypeTable()
