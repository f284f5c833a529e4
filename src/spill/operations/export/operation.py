"""The library call."""

from collections.abc import Collection, Sequence
from typing import Unpack

from spill.errors import UnsupportedError
from spill.files.locations import Location
from spill.files.outputs import open_output_file
from spill.operations.reading.selectors import Selectors
from spill.scan.progress import Progress
from spill.sources.description import Description
from spill.sources.opening import open_source


def export(
    source: Location,
    out: Location,
    *,
    subtasks: Collection[int] | None = None,
    channels: Collection[int] | None = None,
    contains: str | None = None,
    where: str | Sequence[str] | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> int:
    """Write a Parquet file with a row for each record in flight, and a typed column for each field.

    It needs the extra `parquet`. The records are read twice, since the columns depend on them.

    Args:
        source: A checkpoint, a spill, or a directory of `subtask-N` spills, as a path or a URL.
        out: The path or URL of the file, which must be new. It appears whole or not at all.
        subtasks: Only the records that these receiving subtasks hold.
        channels: Only the records from these sending subtasks.
        contains: Only the records that hold this text, number or UUID.
        where: Only the records that match this condition, such as `"cents>100"`, or any of several.
        progress: Called with the bytes read so far, and their total.
        **description: `operator`, `gate`, `gates`, `job`, `plan`, `jar`, `senders`, `path_map` and `storage_options`:
            see `inspect`.

    Returns:
        The number of rows.
    """
    selectors = Selectors(subtasks, channels, contains, where)
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise UnsupportedError(
            "export needs the extra channel-spill[parquet], or pyarrow: install it with pip"
        ) from None
    from spill.operations.export.writing import write_parquet

    with (
        open_source(source, description, uses_keys=False) as opened,
        open_output_file(opened.storage, out, *opened.own_folders) as file,
    ):
        return write_parquet(opened, selectors, file, progress)
