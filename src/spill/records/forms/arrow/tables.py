"""The columns that a gate's records become, and the batches that hold them."""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.records._nodes import Measure
from spill.records._plan import Plan
from spill.records.arrow_types import MAP, STRUCT, ArrowType, timestamp_type
from spill.records.forms.arrow._exporting import BuiltArray, schema_capsule
from spill.records.forms.arrow._gathering import Gatherer
from spill.records.forms.arrow._storage import Storage
from spill.records.forms.arrow._streams import stream_capsule
from spill.records.forms.arrow.fallbacks import columns_below, whole_node, with_fallbacks
from spill.records.forms.arrow.formats import DAY, Physical, physical_of, tick_of
from spill.records.layouts import Quantity
from spill.records.nodes import Node, is_integer
from spill.records.types.base import LogicalType
from spill.records.types.structs import StructType

TIMESTAMP, ROW_KIND, SUBTASK = "_timestamp", "_row_kind", "_subtask"
OWN_COLUMNS = {
    SUBTASK: ArrowType("i"),
    "_channel": ArrowType("i"),
    TIMESTAMP: timestamp_type(3, utc=True),
    ROW_KIND: ArrowType("u"),
}
BATCH_SIZE = 65536
# The one member of a struct that has no fields, which Parquet could not hold. It is always null.
PLACEHOLDER = ArrowType("n", "@empty")


class ArrowBatch:
    """Records of one gate as Arrow columns, each channel's in order. It never changes, and no consumer copies it.

    Give it to any Arrow library, as in `pyarrow.record_batch(batch)`, or back to `Gate.partition`. `len` counts rows.

    Attributes:
        gate: The number of the gate that the records belong to.
    """

    __slots__ = ("_array", "_type", "gate")

    def __init__(self, gate: int, arrow_type: ArrowType, array: BuiltArray) -> None:
        self.gate = gate
        self._type = arrow_type
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __arrow_c_schema__(self) -> Any:
        return schema_capsule(self._type)

    def __arrow_c_array__(self, requested_schema: Any = None) -> tuple[Any, Any]:
        return schema_capsule(self._type), self._array.capsule()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return stream_capsule(self._type, iter([self._array]))

    def __repr__(self) -> str:
        names = ", ".join(repr(column.name) for column in self._type.children)
        return f"<ArrowBatch of gate {self.gate}: {len(self)} rows of {names}>"


class CountPlan(NamedTuple):
    """From a stored quantity to the column's number, which must lie from `low` to `high`."""

    is_verbatim: bool
    radix: int
    multiplier: int
    divisor: int
    low: int
    high: int


class ColumnPlan(NamedTuple):
    storage: Storage
    width: int = 0
    path: str = ""
    # The path of the map whose keys these are, which cannot be null.
    key_of: str | None = None
    quantity: CountPlan | None = None
    children: tuple["ColumnPlan", ...] = ()


class TableLayout:
    """A record's fields, and then those of our own columns that `own` names.

    `formats` has, by their paths, the fields whose columns are fallbacks.
    """

    def __init__(self, root: LogicalType, own: tuple[str, ...], formats: Mapping[str, str] | None = None) -> None:
        self._has_fields = isinstance(root, StructType)
        self._own = own
        node = whole_node(root)
        whole = with_fallbacks(node, root.arrow_type(), formats) if formats else root.arrow_type()
        plan = _plan(node, whole, "")
        whole = _with_placeholders(whole)
        columns, plans = (whole.children, plan.children) if self._has_fields else ((whole.named("value"),), (plan,))
        if clash := next((column.name for column in columns if column.name in own), None):
            raise UsageError(f"the type has a field {clash}, so `include=` cannot add a column of that name")
        ours = [OWN_COLUMNS[name].named(name) for name in own]
        own_plans = [ColumnPlan(each.storage, each.width) for each in (physical_of(column.format) for column in ours)]
        self.type = ArrowType(STRUCT, children=(*columns, *ours), nullable=False)
        self._plan = ColumnPlan(Storage.FIELDS, children=(*plans, *own_plans))

    def gatherer(
        self, plan: Plan, most_rows: int, emit: Callable[[BuiltArray], None], misfits: set[str] | None = None
    ) -> Gatherer:
        return Gatherer(plan, self._has_fields, self._plan, self._own, most_rows, emit, misfits)


def is_own(column: ArrowType) -> bool:
    """Whether it is one of our own columns, as any library gives it back, and not a user's of the same name."""
    format = (column.dictionary or column).format
    if column.name == TIMESTAMP:
        return format == "l" or format.startswith("ts")
    return format in ("u", "U", "vu") if column.name == ROW_KIND else column.name in OWN_COLUMNS and format == "i"


def parse_own_columns(include: Iterable[str] | str) -> tuple[str, ...]:
    """Each may be named with or without its underscore."""
    if not isinstance(include, Iterable):
        raise UsageError(f"`include=` is a list of names, not {include!r:.80}")
    names = []
    for given in [include] if isinstance(include, str) else include:
        if (name := f"_{str(given).removeprefix('_')}") not in OWN_COLUMNS:
            known = ", ".join(name.removeprefix("_") for name in OWN_COLUMNS)
            raise UsageError(f"`include=` takes {known}, and not {given!r:.80}")
        names.append(name)
    return tuple(dict.fromkeys(names))


def _with_placeholders(column: ArrowType) -> ArrowType:
    children = tuple(map(_with_placeholders, column.children))
    return column._replace(children=(PLACEHOLDER,) if column.format == STRUCT and not children else children)


def _plan(node: Node, column: ArrowType, path: str) -> ColumnPlan:
    physical = physical_of(column.format)
    children = tuple(_plan(*each) for each in columns_below(node, column, path))
    if column.format == STRUCT and not children:
        children = (ColumnPlan(Storage.NULLS),)
    if column.format == MAP:
        key, value = children[0].children
        children = (children[0]._replace(children=(key._replace(key_of=path), value)),)
    plan = ColumnPlan(physical.storage, physical.width, path, children=children)
    if node.quantity and physical.family != "string":
        return plan._replace(quantity=_count_plan(node, node.quantity, physical))
    return plan


def _count_plan(node: Node, quantity: Quantity, physical: Physical) -> CountPlan:
    ratio: Fraction = tick_of(quantity) / physical.tick
    low, high = -(2 ** (8 * physical.width - 1)), 2 ** (8 * physical.width - 1) - 1
    is_verbatim = ratio == 1 and is_integer(node) and node.width == physical.width
    if quantity.measure == Measure.DIGITS:
        low, high, is_verbatim = 1 - 10**quantity.precision, 10**quantity.precision - 1, False
    elif quantity.measure == Measure.CLOCK:
        low, high, is_verbatim = 0, int(DAY / physical.tick) - 1, False
    return CountPlan(is_verbatim, quantity.radix, ratio.numerator, ratio.denominator, low, high)
