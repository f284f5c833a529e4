"""The keywords that every operation takes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from spill.files.locations import Location
from spill.flink.graph.edges import Edge
from spill.flink.paths import PathMap
from spill.records.gate import Gate, Gates


class Description(TypedDict, total=False):
    """What the stored data does not say. Every operation takes these.

    `gates` is one `Gate` for all gates, or a list of them. `job` is the path of a `job.toml`, or its edges.
    `senders` is the senders' new parallelism. `path_map` maps old path prefixes to where those files are now.
    `storage_options` go to the fsspec file system of each URL.
    """

    operator: str | None
    gates: Gate | Gates | None
    job: Location | Sequence[Edge] | None
    senders: int | None
    path_map: PathMap | None
    storage_options: Mapping[str, Any] | None
