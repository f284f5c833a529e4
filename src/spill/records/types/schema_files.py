"""An `.avsc` file in the place of a type. Only the command line and `job.toml` take one."""

import json
import os
from pathlib import Path

from spill.errors import UsageError
from spill.records.types.avro_schemas import record_of_schema

_MOST_BYTES = 1 << 22


def is_schema_path(given: str) -> bool:
    """No type's text ends so."""
    return given.strip().lower().endswith(".avsc")


def type_text(given: str, folder: str | os.PathLike[str] = "") -> str:
    """The type `avro<...>` for the path of a schema, which is relative to `folder`. Any other text stays as it is."""
    if not is_schema_path(given):
        return given
    path = Path(folder, os.path.expanduser(given.strip()))
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it has over {_MOST_BYTES} bytes, so it is no Avro schema")
        return str(record_of_schema(json.loads(data)))
    except OSError as error:
        raise UsageError(f"{path}: the schema cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}: line {error.lineno}, column {error.colno} is no JSON: {error.msg}") from None
    except RecursionError:
        raise UsageError(f"{path}: its JSON nests too deep") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
