"""Values as they are stored, which say all that their bytes do. What `cat` prints may say less.

Nothing is converted, a real number is its bits, UTF-8 is bytes, a union names its branch, and a map is a list of pairs.
"""

from dataclasses import dataclass
from typing import Any

from spill.records import layouts
from spill.records._nodes import Format
from spill.records._plan import Plan
from spill.records.arrow_types import ArrowType
from spill.records.layouts import Layout
from spill.records.plan import compile_plan
from spill.records.types.base import LogicalType


def stored_layout(layout: Layout) -> Layout:
    match layout:
        case layouts.Converted(inner):
            return stored_layout(inner)
        case layouts.Fixed(width, Format.REAL):
            return layouts.Fixed(width)
        case layouts.Counted():
            return layout._replace(is_text=False)
        case layouts.Flagged() | layouts.Sentinel():
            return layout._replace(inner=stored_layout(layout.inner))
        case layouts.Union(branches):
            return layout._replace(branches=tuple(map(stored_layout, branches)), is_bare=False)
        case layouts.ClassTagged(inner, subclasses):
            stored = (each._replace(fields=_stored_struct(each.fields)) for each in subclasses)
            return layouts.ClassTagged(stored_layout(inner), tuple(stored))
        case layouts.Struct() | layouts.MaskedStruct() | layouts.BinaryRow():
            return layout._replace(fields=tuple(map(stored_layout, layout.fields)))
        case layouts.Repeated() | layouts.BinaryArray():
            return layout._replace(item=stored_layout(layout.item))
        case layouts.Pairs() | layouts.BinaryMap():
            return layout._replace(key=stored_layout(layout.key), value=stored_layout(layout.value), as_dict=False)
    return layout


def _stored_struct(struct: layouts.Struct) -> layouts.Struct:
    return struct._replace(fields=tuple(map(stored_layout, struct.fields)))


@dataclass(frozen=True)
class _Bare(LogicalType):
    """A layout that is no user's type."""

    name = "its layout"

    given: Layout = layouts.Null()  # noqa: RUF009 (it is immutable)

    def layout(self) -> Layout:
        return self.given

    def arrow_type(self) -> ArrowType:
        raise TypeError("a bare layout makes no column")

    def from_json(self, given: Any) -> Any:
        raise TypeError("a bare layout takes no condition")


def plan_of(layout: Layout) -> Plan:
    return compile_plan(_Bare(given=layout))


def cause_in(refusal: Exception) -> str:
    """The field and the cause in the encoder's error for such a plan, without the stored value."""
    return str(refusal).rpartition(f" does not fit {_Bare.name}: ")[2]
