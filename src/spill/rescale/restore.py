"""One subtask's restore from a Flink checkpoint, as Flink's class of the same name does it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from spill.errors import MismatchError, PairingError, UsageError
from spill.files.disk import StrPath
from spill.flink.graph.edges import Edge
from spill.flink.paths import PathMap
from spill.records.gate import Gate, Gates
from spill.records.owners import Owners
from spill.rescale.handlers import Options
from spill.sources.statement import Statement
from spill.store.state import FetchedChannelState


class SequentialChannelStateReader:
    """One subtask's restore from a Flink checkpoint.

    Nothing is read until `read_input_data` is called. A rescale needs each gate's type and key, from `gates` or
    from `edges`.

    Args:
        checkpoint: A `chk-N` directory, its `_metadata`, a job directory, or a URL of one. It is only read.
        subtask: The subtask to restore, counted from 0 at the new parallelism.
        parallelism: The operator's new parallelism. By default it stays as it was.
        operator: The receiving operator's uid, name or id. It is needed if several have input in flight.
        gates: One `Gate` for all the operator's gates, or a list or dict of them by gate number.
        edges: The job's edges, as `spill.operations.load_job` returns them. They win over `gates`.
        path_map: For files that have moved: by the start of a path in the checkpoint, where that is now.
        storage_options: Options for the fsspec file system of each URL, such as credentials.
        owners: The new subtask of each key group, as a list or a dict. The default is Flink's ranges.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        subtask: int,
        *,
        parallelism: int | None = None,
        operator: str | None = None,
        gates: Gate | Gates | None = None,
        edges: Sequence[Edge] = (),
        path_map: PathMap | None = None,
        storage_options: Mapping[str, Any] | None = None,
        owners: Owners | None = None,
    ) -> None:
        self._location = checkpoint
        self._subtask = subtask
        self._parallelism = parallelism
        self._owners = owners
        self._statement = Statement(operator, list(edges), gates, path_map=path_map)
        self._storage_options = storage_options

    def read_input_data(self, directory: StrPath, **options: Unpack[Options]) -> FetchedChannelState | None:
        """Write what the subtask must replay to a spill.

        Args:
            directory: Where the spill goes. It must lie outside the checkpoint.
            **options: How the spill is written: see `SpillingNoFilteringHandler`.

        Returns:
            The spill, which the caller must close, or None if nothing was in flight for this subtask.

        Raises:
            PairingError: The checkpoint does not show which sender feeds a gate, and `edges` does not say.
            MismatchError: A type or key does not fit the records.
        """
        # Most programs read no checkpoint, and `import spill` should not pay for all that this needs.
        from spill.rescale.subtask_restore import restore_subtask

        try:
            return restore_subtask(
                self._location,
                self._storage_options,
                self._statement,
                self._parallelism,
                self._owners,
                self._subtask,
                directory,
                options,
            )
        except (UsageError, PairingError, MismatchError) as error:
            # The messages are shared with the operations, which have another name for this argument.
            error.args = (str(error).replace("`job=`", "`edges=load_job(path)`"),)
            raise
