"""The logical types, one class for each, and the language that names them. `docs/types.md` describes both."""

# Importing a family enters its types in the tables.
from spill.records.types import (  # noqa: F401
    avro,
    big_numbers,
    collections,
    counts,
    either,
    enums,
    intervals,
    java,
    java_time,
    pojos,
    sql,
    structs,
    time,
)

__all__: list[str] = []
