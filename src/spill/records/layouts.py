"""The physical layouts: how a value lies in bytes, whatever it means. The kernels know these, and no types.

Numbers are big-endian, except in a binary row. Each thing in a list takes at least one byte.
"""

from typing import Any, Literal, NamedTuple, Protocol

from spill.records._nodes import Format, Measure


class Bounds(NamedTuple):
    """A stored number outside these shows damage or a wrong type. `complaint` follows the field's name."""

    low: int
    high: int
    complaint: str


class HashRule(NamedTuple):
    """A hash code that is `start`, plus `weight * (presence + its hash code)` for each field that is not null."""

    weights: tuple[int, ...]
    start: int = 0
    presence: int = 0


def tuple_hash(count: int) -> HashRule:
    return HashRule(tuple(pow(31, exponent, 2**32) for exponent in reversed(range(count))))


def row_hash(count: int) -> HashRule:
    return HashRule(tuple_hash(count).weights, start=pow(31, count, 2**32), presence=31)


class Quantity(NamedTuple):
    """Says that a stored value is one whole number: a count of days, or of `10 ** -scale` seconds or decimal units.

    It is stored as a `Fixed` integer, as the big-endian bytes of `ReservedBytes`, or as a pair: its quotient and its
    remainder by `radix`, where 0 stands for `2 ** 64`. A decimal has at most `precision` digits.
    """

    measure: Measure
    scale: int = 0
    radix: int = 0
    precision: int = 0


class Converter(Protocol):
    def value(self, stored: Any) -> object: ...

    def text(self, stored: Any) -> str: ...

    def stored(self, value: Any) -> object: ...


class Fixed(NamedTuple):
    """A number of 1, 2, 4 or 8 bytes, which hashes as Java's primitive does, or `Format.BYTES` of any width."""

    width: int
    format: Format = Format.INTEGER
    bounds: Bounds | None = None


class JavaString(NamedTuple):
    """A varint of the length plus one, or 0 for null, and then a varint for each UTF-16 unit."""


class Counted(NamedTuple):
    """Bytes or UTF-8 behind a length of 4 bytes. In a binary row, up to 7 bytes lie in the slot itself."""

    is_text: bool = False


class Unread(NamedTuple):
    """All remaining bytes, or a binary row's slot. It may stand for any number of fields."""


class Flagged(NamedTuple):
    """A byte of 0 or 1, and then the value unless that byte is `null`."""

    inner: "Layout"
    null: Literal[0, 1] = 1


class Sentinel(NamedTuple):
    """The value, or in its place the bytes `null`."""

    inner: "Layout"
    null: bytes


class ClassTagged(NamedTuple):
    """A POJO's first byte, which says null, the declared class, or a subclass."""

    inner: "Layout"


class Struct(NamedTuple):
    """Fields side by side. They make a tuple, or with `as_dict` a dict by their labels."""

    fields: tuple["Layout", ...]
    labels: tuple[str, ...] = ()
    hash: HashRule | None = None
    as_dict: bool = False


class MaskedStruct(NamedTuple):
    """A mask with a row kind and a null bit for each of `arity` fields, and then the fields that are not null."""

    fields: tuple["Layout", ...]
    labels: tuple[str, ...]
    arity: int


class Repeated(NamedTuple):
    """A count of 4 bytes, and that many items."""

    item: "Layout"


class Pairs(NamedTuple):
    """A count of 4 bytes, and that many keys with their values. They make a dict if `as_dict`, or else a list."""

    key: "Layout"
    value: "Layout"
    as_dict: bool


class BinaryRow(NamedTuple):
    """SQL's row: a kind, null bits, a slot of 8 bytes for each of `arity` columns, and the items that they point to."""

    fields: tuple["Layout", ...]
    labels: tuple[str, ...]
    arity: int


class ReservedBytes(NamedTuple):
    """In a binary row: a slot with a length, which points to room for the longest that `lengths` allows."""

    lengths: Bounds


class ReservedLong(NamedTuple):
    """In a binary row: a slot with a small number, which points to a long. They make the pair (long, number)."""

    numbers: Bounds


class Converted(NamedTuple):
    """What `inner` gives is not yet the value: `converter` turns it into that, and back."""

    inner: "Layout"
    converter: Converter
    quantity: Quantity | None = None


Layout = (
    Fixed
    | JavaString
    | Counted
    | Unread
    | Flagged
    | Sentinel
    | ClassTagged
    | Struct
    | MaskedStruct
    | Repeated
    | Pairs
    | BinaryRow
    | ReservedBytes
    | ReservedLong
    | Converted
)
