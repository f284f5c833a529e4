"""What `SequentialChannelStateReader` does: opens a checkpoint, and spills one subtask's share of it."""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from spill.files.disk import StrPath
from spill.files.locations import Location, require_outside
from spill.files.storage import Storage
from spill.flink.channels import CheckpointTable
from spill.records._elements import ElementStream
from spill.records.gate import as_gates
from spill.records.owners import Owners
from spill.records.spec import GateSpec
from spill.rescale.feeding import feed, inherited_channels
from spill.rescale.handlers import Options, SpillingNoFilteringHandler, SpillingWithFilteringHandler
from spill.rescale.handover import Handover
from spill.rescale.key_advice import advice_on_wrong_key
from spill.rescale.key_checks import rescale_of, routing_specs
from spill.rescale.ownership import Rescale
from spill.rescale.routing import ChannelStateFilteringHandler, Routing, check_subtask
from spill.scan.bundles import Channel, feed_bundle
from spill.sources.checkpoint.inputs import open_topology, resolve_input
from spill.sources.statement import Statement
from spill.store.state import FetchedChannelState

log = logging.getLogger("spill")


def restore_subtask(
    location: Location,
    storage_options: Mapping[str, Any] | None,
    statement: Statement,
    parallelism: int | None,
    owners: Owners | None,
    subtask: int,
    directory: StrPath,
    options: Options,
) -> FetchedChannelState | None:
    with Storage(storage_options) as storage:
        topology = open_topology(storage, location, statement)
        require_outside(os.fspath(directory), topology.checkpoint.own_folders)
        if (operator := topology.sole_receiver()) is None:
            return None
        operator_input = resolve_input(topology, operator, statement)
        rescale = rescale_of(operator_input.receiver, parallelism, owners)
        subtask = check_subtask("subtask", subtask, rescale.new)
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
        own = inherited_channels(self.specs, Handover(self.rescale), range(self.subtask, self.subtask + 1))
        return next(self.channels.select(own), None) is not None

    def write(self, directory: StrPath, options: Options) -> FetchedChannelState:
        senders = [spec.senders for spec in self.specs.values() if spec.senders]
        if Handover(self.rescale).moves_keys or any(old != new for old, new in senders):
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
            return routing.lane(channel, self.subtask)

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
