"""One subtask's restore from a Flink checkpoint, as Flink's class of the same name does it."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from spill.files.disk import StrPath
from spill.files.locations import require_outside
from spill.files.storage import Storage
from spill.flink.channels import CheckpointTable
from spill.flink.graph.edges import Edge
from spill.flink.paths import PathMap
from spill.records._elements import ElementStream
from spill.records.gate import Gate, Gates
from spill.records.spec import GateSpec
from spill.rescale.feeding import feed, inherited_channels
from spill.rescale.handlers import Options, SpillingNoFilteringHandler, SpillingWithFilteringHandler
from spill.rescale.key_advice import advice_on_wrong_key
from spill.rescale.key_checks import rescale_of, routing_specs
from spill.rescale.ownership import Rescale
from spill.rescale.resolved_gates import as_gates
from spill.rescale.routing import ChannelStateFilteringHandler, Routing, check_subtask
from spill.scan.bundles import Channel, feed_bundle
from spill.sources.checkpoint.inputs import open_topology, resolve_input
from spill.sources.statement import Statement
from spill.store.channel import ChannelInfo
from spill.store.state import FetchedChannelState

log = logging.getLogger("spill")


class SequentialChannelStateReader:
    """One subtask's restore from a Flink checkpoint.

    Nothing is read until `read_input_data` is called. A rescale needs each gate's type and key, from `gates` or
    from `edges`. Where an error asks for `job=`, give `edges`.

    Args:
        checkpoint: A `chk-N` directory, its `_metadata`, a job directory, or a URL of one. It is only read.
        subtask: The subtask to restore, counted from 0 at the new parallelism.
        parallelism: The operator's new parallelism. By default it stays as it was.
        operator: The receiving operator's uid, name or id. It is needed if several have input in flight.
        gates: One `Gate` for all the operator's gates, or a list or dict of them by gate number.
        edges: The job's edges, as `spill.operations.load_job` returns them. They win over `gates`.
        path_map: For files that have moved: by the start of a path in the checkpoint, where that is now.
        storage_options: Options for the fsspec file system of each URL, such as credentials.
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
    ) -> None:
        self._location = checkpoint
        self._subtask = subtask
        self._parallelism = parallelism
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
        with Storage(self._storage_options) as storage:
            topology = open_topology(storage, self._location, self._statement)
            require_outside(os.fspath(directory), topology.checkpoint.own_folders)
            if (operator := topology.sole_receiver()) is None:
                return None
            operator_input = resolve_input(topology, operator, self._statement)
            rescale = rescale_of(operator_input.receiver, self._parallelism)
            subtask = check_subtask("subtask", self._subtask, rescale.new)
            for gate in operator_input.gates.values():
                if gate.doubt:
                    log.warning("%s", gate.doubt.text)
            restore = _Restore(operator_input.channels, routing_specs(operator_input, rescale), rescale, subtask)
            if not restore.has_data():
                return None
            with advice_on_wrong_key(operator_input):
                state = restore.write(directory, options)
        if state.files:
            return state
        state.discard()
        return None


class _Restore(NamedTuple):
    channels: CheckpointTable
    specs: Mapping[int, GateSpec]
    rescale: Rescale
    subtask: int

    def has_data(self) -> bool:
        own = inherited_channels(self.specs, self.rescale, range(self.subtask, self.subtask + 1))
        return bool(self.channels.select(own))

    def write(self, directory: StrPath, options: Options) -> FetchedChannelState:
        senders = [spec.senders for spec in self.specs.values() if spec.senders]
        if self.rescale.old != self.rescale.new or any(old != new for old, new in senders):
            return self._write_filtered(directory, options)
        return self._write_verbatim(directory, options)

    def _write_filtered(self, directory: StrPath, options: Options) -> FetchedChannelState:
        with SpillingWithFilteringHandler(
            directory,
            ChannelStateFilteringHandler(as_gates(self.specs), self.rescale, self.subtask),
            checkpoint_id=self.channels.checkpoint.metadata.checkpoint_id,
            operator=self.channels.operator.id,
            **options,
        ) as handler:
            feed(handler, self.channels)
            return handler.finish()

    def _write_verbatim(self, directory: StrPath, options: Options) -> FetchedChannelState:
        """The types and keys are checked all the same."""
        routing = Routing(dict(self.specs), self.rescale)

        def open_checker(channel: Channel) -> ElementStream:
            return routing.lane(ChannelInfo(*channel), self.subtask)

        with SpillingNoFilteringHandler(
            directory,
            gates=as_gates(self.specs),
            subtask=self.subtask,
            parallelism=self.rescale.new,
            max_parallelism=self.rescale.max_parallelism,
            checkpoint_id=self.channels.checkpoint.metadata.checkpoint_id,
            operator=self.channels.operator.id,
            **options,
        ) as handler:
            for bundle in self.channels.bundles(lambda old_subtask, _: old_subtask == self.subtask):
                for _ in feed_bundle(bundle, open_checker, copy_to=handler.recover):
                    pass
            return handler.finish()
