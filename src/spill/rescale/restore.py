import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from spill.files.disk import StrPath
from spill.files.locations import require_outside
from spill.files.storage import Storage
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.edges import Edge
from spill.flink.paths import PathMap
from spill.records.gate import Gate, Gates
from spill.rescale.feeding import feed, inherited_channels
from spill.rescale.handlers import Options, SpillingNoFilteringHandler, SpillingWithFilteringHandler
from spill.rescale.key_checks import check_input, explaining, rescale_of
from spill.rescale.ownership import Rescale
from spill.rescale.resolved_gates import as_gates
from spill.rescale.routing import ChannelStateFilteringHandler, Routing, check_subtask
from spill.scan.bundles import feed_bundle
from spill.scan.inputs import Input
from spill.sources.topology import Topology
from spill.store.channel import ChannelInfo
from spill.store.state import FetchedChannelState

log = logging.getLogger("spill")


class SequentialChannelStateReader:
    """One subtask's restore from a Flink checkpoint.

    `parallelism` is the operator's new one, by default unchanged. A rescale needs each gate's type and key, from
    `gates` (one for all gates, or a list) or from `edges`.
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
        self._described = operator, edges, gates
        self._path_map = path_map
        self._storage_options = storage_options

    def read_input_data(self, directory: StrPath, **options: Unpack[Options]) -> FetchedChannelState | None:
        """Spill what the subtask must replay. None means that nothing was in flight for it."""
        with Checkpoint(self._location, self._path_map, Storage(self._storage_options)) as checkpoint:
            require_outside(os.fspath(directory), checkpoint.own_folders)
            topology = Topology(checkpoint, *self._described)
            if (operator := topology.sole_receiver()) is None:
                return None
            source = topology.input_of(operator)
            rescale = rescale_of(source, self._parallelism)
            subtask = check_subtask("subtask", self._subtask, rescale.new)
            for doubt in source.doubts.values():
                log.warning("%s", doubt.text)
            check_input(source, rescale)
            if not source.channels(inherited_channels(source.gates, rescale, range(subtask, subtask + 1))):
                return None
            rescaled = rescale.old != rescale.new or any(
                g.senders and len(set(g.senders)) > 1 for g in source.gates.values()
            )
            with explaining(source):
                state = (_filtered if rescaled else _verbatim)(source, rescale, subtask, directory, options)
        if state.files:
            return state
        state.discard()
        return None


def _filtered(
    source: Input, rescale: Rescale, subtask: int, directory: StrPath, options: Options
) -> FetchedChannelState:
    keep = ChannelStateFilteringHandler(as_gates(source.gates), rescale, subtask)
    with SpillingWithFilteringHandler(
        directory, keep, checkpoint_id=source.checkpoint_id, operator=source.id, **options
    ) as handler:
        feed(handler, source)
        return handler.finish()


def _verbatim(
    source: Input, rescale: Rescale, subtask: int, directory: StrPath, options: Options
) -> FetchedChannelState:
    checking = Routing(source.gates, rescale)
    with SpillingNoFilteringHandler(
        directory,
        gates=as_gates(source.gates),
        subtask=subtask,
        parallelism=rescale.new,
        max_parallelism=rescale.max_parallelism,
        checkpoint_id=source.checkpoint_id,
        operator=source.id,
        **options,
    ) as handler:
        for part in source.bundles(lambda holder, _: holder == subtask):
            for _ in feed_bundle(
                part, lambda channel: checking.lane(ChannelInfo(*channel), subtask), copy_to=handler.recover
            ):
                pass
        return handler.finish()
