"""Opens the Arrow data of any library."""

from typing import Any

from spill.errors import UsageError
from spill.records.forms.arrow._importing import Chunks


def chunks_of(data: Any) -> Chunks:
    refuse_objects(data)
    return Chunks(data)


def refuse_objects(data: Any) -> None:
    """Polars exports a column of Python objects as their addresses, which no schema tells from other bytes."""
    if not type(data).__module__.startswith("polars."):
        return
    schema = {data.name: data.dtype} if hasattr(data, "dtype") else getattr(data, "schema", data)
    for name, dtype in schema.items():
        if dtype.is_object():
            raise UsageError(f"the column {name!r:.80} has Python objects: make strings or bytes of them first")
