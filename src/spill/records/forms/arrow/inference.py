"""The type that holds the rows of an Arrow schema."""

from typing import Any

from spill.errors import UsageError
from spill.records.arrow_types import STRUCT, ArrowType
from spill.records.forms.arrow._importing import is_arrow, type_in
from spill.records.forms.arrow._storage import Storage
from spill.records.forms.arrow.formats import Physical, has_zone, physical_of
from spill.records.forms.arrow.producers import chunks_of, refuse_objects
from spill.records.forms.arrow.tables import is_own
from spill.records.names import quoted

_INTEGERS = {1: "byte", 2: "short", 4: "int", 8: "long"}
# A column that has only nulls has no type of its own.
_BY_FAMILY = {"null": "string", "boolean": "boolean", "string": "string", "binary": "bytes", "date": "date32"}
_MOST_DIGITS = 38


def type_for(schema: Any) -> str:
    """Always a row, whichever columns allow nulls: a key of several fields hashes otherwise in a tuple."""
    if hasattr(schema, "__arrow_c_schema__"):
        refuse_objects(schema)
        given = type_in(schema.__arrow_c_schema__())
    elif is_arrow(schema):
        given = chunks_of(schema).type
    else:
        raise UsageError(f"expected an Arrow schema, or Arrow data such as a DataFrame, not {schema!r:.80}")
    if given.format != STRUCT:
        raise UsageError("expected a table or its schema, not one column: make a table of it, or state its type")
    return _spelling(given._replace(children=tuple(each for each in given.children if not is_own(each))), "")


def _spelling(given: ArrowType, path: str) -> str:
    if given.dictionary:
        return _spelling(given.dictionary, path)
    subject = f"the Arrow column {path:.200}" if path else "the Arrow schema"
    try:
        physical = physical_of(given.format)
    except ValueError as error:
        raise UsageError(f"{subject} {error}") from None
    if physical.family == "struct":
        names = [quoted(each.name) for each in given.children]
        if not names or len(set(names)) < len(names):
            raise UsageError(f"{subject} needs one or more fields, each with a name of its own")
        prefix = f"{path}." if path else ""
        fields = (f"{name}:{_spelling(each, prefix + name)}" for name, each in zip(names, given.children, strict=True))
        return f"row<{','.join(fields)}>"
    if physical.family == "list":
        item = _spelling(given.children[0], path)
        return "string[]" if item == "string" else f"array<{item}>"  # a string has a null of its own
    if physical.family == "map":
        return f"map<{','.join(_spelling(each, path) for each in given.children[0].children)}>"
    if physical.family == "timestamp":
        return f"timestamp64{'_ltz' if has_zone(given.format) else ''}({physical.scale})"
    if physical.family == "decimal" and not 0 <= physical.scale <= _MOST_DIGITS:
        raise UsageError(f"{subject} has the scale {physical.scale}, and a decimal's is from 0 to {_MOST_DIGITS}")
    return _scalar(physical)


def _scalar(physical: Physical) -> str:
    if physical.family == "integer":
        return _INTEGERS[physical.width if physical.storage == Storage.SIGNED else min(2 * physical.width, 8)]
    if physical.family == "float":
        return "double" if physical.width == 8 else "float"
    if physical.family == "decimal":
        return f"decimal128({max(min(physical.precision, _MOST_DIGITS), physical.scale)},{physical.scale})"
    return _BY_FAMILY.get(physical.family) or f"{physical.family}64({physical.scale})"
