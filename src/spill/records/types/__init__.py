"""The logical types, one class for each, and the language that names them. `docs/types.md` describes both."""

# Importing a family enters its types in the tables.
from spill.records.types import collections, counts, java, sql, structs, time  # noqa: F401

__all__: list[str] = []
