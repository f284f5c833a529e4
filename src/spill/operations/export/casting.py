"""From a gate's own column to the file's, which other gates may share. No value changes on the way."""

import pyarrow as pa

# Few precisions, so that files of one job tend to have the same columns.
_PRECISIONS = (18, 38)


def decimal_type(whole_digits: int, scale: int) -> pa.DataType | None:
    """None if the numbers are too long for the decimals that readers of Parquet take."""
    return next((pa.decimal128(each, scale) for each in _PRECISIONS if whole_digits + scale <= each), None)


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """One that holds the values of both, if they differ only in width, or in what is always null."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if pa.types.is_signed_integer(one) and pa.types.is_signed_integer(other):
        return one if one.bit_width > other.bit_width else other
    if one.id != other.id:
        return None
    if pa.types.is_decimal128(one):
        return decimal_type(max(one.precision - one.scale, other.precision - other.scale), max(one.scale, other.scale))
    if pa.types.is_list(one):
        item = common_type(one.value_type, other.value_type)
        return None if item is None else pa.list_(item)
    if pa.types.is_struct(one) and [each.name for each in one] == [each.name for each in other]:
        fields = [(ours.name, common_type(ours.type, theirs.type)) for ours, theirs in zip(one, other, strict=True)]
        return None if any(each is None for _, each in fields) else pa.struct(fields)
    return None


def as_type(column: pa.Array | list[object] | None, wanted: pa.DataType, length: int) -> pa.Array:
    if isinstance(column, list):
        return pa.array(column, wanted)
    if column is None or pa.types.is_null(column.type):
        return pa.nulls(length, wanted)
    if column.type == wanted:
        return column
    return column.cast(wanted)
