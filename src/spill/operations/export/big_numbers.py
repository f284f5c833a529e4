"""Java's `BigDecimal` and `BigInteger` as decimal columns.

`read_arrow` gives their text, since no decimal holds all that they could be. But an export has seen them all.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spill.operations.export.casting import decimal_type
from spill.records.forms.arrow.fallbacks import whole_node
from spill.records.nodes import Node, members_of, unguarded
from spill.records.types.base import LogicalType
from spill.records.types.big_numbers import BigDecimal, BigInteger
from spill.records.types.structs import StructType

# The index of a column, and then of a child at each level.
_Path = tuple[int, ...]
_PLAIN = r"^-?0?(?P<whole>[0-9]*)\.?(?P<fraction>[0-9]*)$"


class BigNumbers:
    def __init__(self, root: LogicalType) -> None:
        paths = _paths(whole_node(root), () if isinstance(root, StructType) else (0,))
        # The most digits so far before the point, and after it.
        self._digits = dict.fromkeys(paths, (0, 0))

    def __bool__(self) -> bool:
        return bool(self._digits)

    def survey(self, batch: pa.RecordBatch) -> None:
        for path, (whole, scale) in list(self._digits.items()):
            parts = pc.extract_regex(_leaves(batch.column(path[0]), path[1:]).drop_null(), _PLAIN)
            if parts.null_count:  # one has an exponent
                del self._digits[path]
                continue
            its_whole, its_scale = (pc.max(pc.binary_length(each)).as_py() or 0 for each in parts.flatten())
            self._digits[path] = max(whole, its_whole), max(scale, its_scale)

    def typed(self, schema: pa.Schema) -> pa.Schema:
        """The schema to cast to."""
        for path, digits in self._digits.items():
            if (decimal := decimal_type(*digits)) is not None:
                schema = schema.set(path[0], _with_leaf(schema.field(path[0]), path[1:], decimal))
        return schema


def _paths(node: Node, path: _Path) -> Iterator[_Path]:
    if isinstance(node.converter, BigDecimal | BigInteger):
        yield path
    for index, member in enumerate(members_of(node)):
        yield from _paths(unguarded(member), (*path, index))


def _leaves(array: pa.Array, path: _Path) -> pa.Array:
    for index in path:
        array = array.flatten()[index] if pa.types.is_struct(array.type) else array.values
    return array


def _with_leaf(field: pa.Field, path: _Path, leaf: pa.DataType) -> pa.Field:
    if not path:
        return field.with_type(leaf)
    children = [field.type.field(index) for index in range(field.type.num_fields)]
    children[path[0]] = _with_leaf(children[path[0]], path[1:], leaf)
    if pa.types.is_map(field.type):
        return field.with_type(pa.map_(*children[0].type))
    return field.with_type(pa.struct(children) if pa.types.is_struct(field.type) else pa.list_(*children))
