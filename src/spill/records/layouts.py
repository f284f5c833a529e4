"""The physical layouts: how a value lies in bytes, whatever it means. The kernels know these, and no types.

Numbers are big-endian, except in a binary row or array.
"""

from typing import Any, Literal, NamedTuple, Protocol

from spill.records._nodes import Format, Measure


class Bounds(NamedTuple):
    """A stored number outside these shows damage or a wrong type. `complaint` follows the field's name."""

    low: int
    high: int
    complaint: str


class HashRule(NamedTuple):
    """A hash code that is `start`, plus `weight * (presence + its hash code)` for each field that is not null.

    `booleans` has the codes of a field that is false, and of one that is true.
    """

    weights: tuple[int, ...]
    start: int = 0
    presence: int = 0
    booleans: tuple[int, int] = (1237, 1231)


def tuple_hash(count: int) -> HashRule:
    return HashRule(tuple(pow(31, exponent, 2**32) for exponent in reversed(range(count))))


def row_hash(count: int) -> HashRule:
    return HashRule(tuple_hash(count).weights, start=pow(31, count, 2**32), presence=31)


def objects_hash(count: int) -> HashRule:
    return row_hash(count)._replace(presence=0)


def lombok_hash(count: int) -> HashRule:
    """A null counts as 43."""
    weights = tuple(pow(59, exponent, 2**32) for exponent in reversed(range(count)))
    return HashRule(weights, start=(pow(59, count, 2**32) + 43 * sum(weights)) % 2**32, presence=-43, booleans=(97, 79))


class Quantity(NamedTuple):
    """Says that a stored value is one whole number: a count of days, or of `10 ** -scale` seconds or decimal units.

    It is stored as an integer, as big-endian bytes (`ReservedBytes`, `Counted` or `Fixed`), or as a pair: its quotient
    and its remainder by `radix`, where 0 stands for `2 ** 64`. A decimal has at most `precision` digits, up to 38.
    Outside its binary row, an SQL moment is Java's `Instant` if it `is_instant`, and otherwise a `LocalDateTime`.
    """

    measure: Measure
    scale: int = 0
    radix: int = 0
    precision: int = 0
    is_instant: bool = False


class Converter(Protocol):
    def value(self, stored: Any) -> object: ...

    def text(self, stored: Any) -> str: ...

    def printed(self, stored: Any) -> str | int: ...

    def stored(self, value: Any) -> object: ...


class Fixed(NamedTuple):
    """A number of 1, 2, 4 or 8 bytes, which hashes as Java's primitive does, or `Format.BYTES` of any width."""

    width: int
    format: Format = Format.INTEGER
    bounds: Bounds | None = None


class JavaString(NamedTuple):
    """A varint of the length plus one, or 0 for null, and then a varint for each UTF-16 unit."""


class Counted(NamedTuple):
    """Bytes or UTF-8 behind a length of 4 bytes. They hash as Java's `byte[]` or `String`.

    In a binary row or array, up to 7 bytes lie in the slot itself if they `may_be_inline`, which a RAW value's may not.
    """

    is_text: bool = False
    may_be_inline: bool = True


class BigInteger(NamedTuple):
    """An int of 1, 2 or 3 for the numbers 0, 1 and 10, or of 4 more than the count of the big-endian bytes that follow.

    It always gives such bytes, and hashes as Java's class does. The int 0, for null, is left to a `Sentinel`.
    """


class JavaTime(NamedTuple):
    """The parts of a time, as Flink writes that Java class, and with its hash code. A null is left to a `Sentinel`.

    - `LocalDate`: a year of 4 bytes, a month and a day. It gives the days since 1970.
    - `LocalTime`: an hour, a minute, a second, and nanoseconds of 4 bytes. It gives the nanoseconds since midnight.
    - `LocalDateTime`: both of those, and it gives both as a pair.
    - `Timestamp`: milliseconds since 1970, and the second's nanoseconds. It gives the pair (seconds, nanoseconds).
    """

    java_class: Literal["LocalDate", "LocalTime", "LocalDateTime", "Timestamp"]


class Enumerated(NamedTuple):
    """An index of 4 bytes. It gives that one of `names`, as text, and hashes as that string."""

    names: tuple[str, ...]


class Null(NamedTuple):
    """No bytes, which give null. In a binary row or array, a slot that is always null."""


class Unread(NamedTuple):
    """All remaining bytes, or a binary row's slot. It may stand for any number of fields."""


class Flagged(NamedTuple):
    """A number of 0 or 1, and then the value unless that number is `null`. Avro's optional value has a width of 4."""

    inner: "Layout"
    null: Literal[0, 1] = 1
    width: Literal[1, 4] = 1


class Union(NamedTuple):
    """A number of `width` bytes that is one of `tags`, and then the branch at that place.

    A `Null` branch makes null. Any other makes a dict of its label and its value, or if the union `is_bare` just its
    value, for which the encoder takes the first branch that fits. In Arrow, it is a struct with a member for each
    branch that is not `Null`, in their order, of which one has a value.
    """

    branches: tuple["Layout", ...]
    labels: tuple[str, ...]
    tags: tuple[int, ...]
    width: Literal[1, 4]
    is_bare: bool = False


class Sentinel(NamedTuple):
    """The value, or in its place the bytes `null`."""

    inner: "Layout"
    null: bytes


class Subclass(NamedTuple):
    """`fields` has the inherited ones too, all in the order of their bytes. Only a registered class has a `tag`."""

    name: str
    fields: "Struct"
    tag: int | None = None


class ClassTagged(NamedTuple):
    """A POJO's first byte, which says null, the declared class, or a subclass.

    One of `subclasses` makes a dict that starts with its name, under `CLASS_LABEL`. Any other cannot be read.
    With subclasses, the members of its Arrow struct are that name, as a string, and then `class_columns`.
    """

    inner: "Layout"
    subclasses: tuple[Subclass, ...] = ()


CLASS_LABEL = "@class"


class ClassColumn(NamedTuple):
    """`places` has (class, field) for each field that it holds. Class 0 is the declared one."""

    name: str
    places: list[tuple[int, int]]


def class_columns(pojo: ClassTagged) -> list[ClassColumn]:
    """The fields of all its classes, sorted by name as each class's own are.

    Fields of one name and layout share a column. Where only the name is the same, a later one is `name@class`.
    """
    assert isinstance(pojo.inner, Struct)
    columns: dict[str, dict[str, ClassColumn]] = {}
    for number, (class_name, struct, _) in enumerate((Subclass("", pojo.inner), *pojo.subclasses)):
        for index, (label, field) in enumerate(zip(struct.labels, struct.fields, strict=True)):
            alike = columns.setdefault(label, {})
            column = ClassColumn(f"{label}@{class_name}" if alike else label, [])
            # By its text, since named tuples of different classes can be equal.
            alike.setdefault(repr(field), column).places.append((number, index))
    labels = sorted(columns, key=lambda label: label.encode("utf-16-be", "surrogatepass"))
    return [column for label in labels for column in columns[label].values()]


class Struct(NamedTuple):
    """Fields side by side. They make a tuple, or with `as_dict` a dict by their labels, which may be empty."""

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
    """A count of 4 bytes, and that many items. Or `in_blocks`, as Avro has it: a varint and that many, until one is 0.

    Only items in blocks may take no bytes, and one record may have 65,536 such values.
    """

    item: "Layout"
    in_blocks: bool = False


class Pairs(NamedTuple):
    """Keys with their values, counted as a `Repeated` is. They make a dict if `as_dict`, or else a list."""

    key: "Layout"
    value: "Layout"
    as_dict: bool
    in_blocks: bool = False


class BinaryRow(NamedTuple):
    """SQL's row: a kind, null bits, a slot of 8 bytes for each of `arity` columns, and the items that they point to."""

    fields: tuple["Layout", ...]
    labels: tuple[str, ...]
    arity: int


class BinaryArray(NamedTuple):
    """In a binary row: a count, null bits, a slot for each item, and what those point to. An item is as a column is.

    The slot of a `Fixed` item has its width, and any other 8 bytes. An `Unread` cannot be an item.
    """

    item: "Layout"


class BinaryMap(NamedTuple):
    """In a binary row: the size of a binary array of keys, that array, and one of values. They make what `Pairs` do."""

    key: "Layout"
    value: "Layout"
    as_dict: bool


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
    | BigInteger
    | JavaTime
    | Enumerated
    | Null
    | Unread
    | Flagged
    | Union
    | Sentinel
    | ClassTagged
    | Struct
    | MaskedStruct
    | Repeated
    | Pairs
    | BinaryRow
    | BinaryArray
    | BinaryMap
    | ReservedBytes
    | ReservedLong
    | Converted
)
