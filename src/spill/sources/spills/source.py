"""The `Source` that one spill is, or a set of them."""

import logging
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from spill.errors import UsageError
from spill.files.storage import Storage
from spill.flink.metadata.sizes import StateSizes
from spill.sources.findings import Findings
from spill.sources.graphs.facts import facts_of_spills
from spill.sources.inputs import AnyInput, OperatorInput
from spill.sources.narrowing import narrowed_bookmark, narrowed_table, warn_of_idle_gate, warn_of_partial_rescale
from spill.sources.operators import Receiver
from spill.sources.source import Bookmark, Unpaired, source_changed
from spill.sources.spills.channels import SpillTable
from spill.sources.spills.checks import check_each_block, check_index
from spill.sources.spills.directories import SpillSet, open_spill_set
from spill.sources.spills.gates import resolve_set_gates
from spill.sources.spills.naming import own_edges
from spill.sources.statement import Statement
from spill.store.manifest import checksum_of
from spill.store.summary import summary_listing

log = logging.getLogger("spill")


class SpillSource:
    """It can be read while `spills` are open."""

    has_all_operators = False
    metadata_version = None
    lone_outputs = ()

    def __init__(self, storage: Storage, spills: SpillSet, statement: Statement) -> None:
        if statement.path_map:
            log.warning("`path_map=` has no effect here: spills name no files outside their directory")
        self.storage = storage
        self.path = spills.path
        self.own_folders = [spills.path]
        self.checkpoint_id = spills.channels.manifests()[0].origin.checkpoint_id
        self.has_all_subtasks = spills.has_all_subtasks
        self._channels = spills.channels
        receiver = _receiver_of(storage, spills, needs_name=bool(statement.operator or statement.edges))
        self._gate = statement.gate
        self.facts = facts_of_spills(statement, receiver)
        edges = own_edges(receiver, statement.edges, statement.operator, self.facts.graph)
        channels = narrowed_table(spills.channels, statement.gate)
        gates = resolve_set_gates(spills.channels, receiver, statement, edges, self.facts.claims(receiver, channels))
        warn_of_idle_gate(self.path, statement.gate, spills.channels.gates_in_flight())
        self.inputs = (OperatorInput(receiver, channels, gates, allows_any_bytes=not spills.channels.bare),)

    def doubts(self) -> list[str]:
        if not self._channels.bare:
            return []
        return [
            f"{self.path} has no manifest.json, so it is read as the files that Flink itself spills. They have no "
            "checksums, and nothing shows that their writer had finished"
        ]

    def require_readable(self) -> None:
        """A spill's channels are whole."""

    def warn_of_unpaired(self) -> None:
        """Nothing is unpaired."""

    def warn_of_gaps(self, gate: int) -> None:
        """Each gate is whole."""

    def require_one_receiver(self) -> None:
        """The spills of a set are all of one operator."""

    def unpaired(self) -> Unpaired:
        return Unpaired()

    def idle_operators(self) -> list[Receiver]:
        return []

    def state_sizes(self) -> dict[str, StateSizes]:
        return {}

    def task_names(self) -> dict[str, str]:
        return {}

    def short_id(self, receiver: Receiver) -> None:
        """Addresses are for a repair, which takes no spill."""

    def check_files(self, *, damage_found: bool) -> Findings:
        findings = Findings()
        if damage_found and not self._channels.bare:
            for state in self._channels.states.values():
                check_each_block(state, findings)
        for state in self._channels.states.values():
            check_index(state, findings, damage_found=damage_found)
        return findings

    def input_to_rescale(self) -> AnyInput:
        (operator_input,) = self.inputs
        if self._channels.bare:
            raise UsageError(f"{self.path} has no manifest, so nothing says whose records it holds")
        if not self.has_all_subtasks and (operator_input.receiver.parallelism or 1) > 1:
            raise UsageError(f"{self.path} is one subtask's spill: give the directory that holds all of them")
        warn_of_partial_rescale(operator_input.receiver, self._gate, self._channels.gates_in_flight())
        return operator_input

    def bookmark(self) -> Bookmark:
        return narrowed_bookmark(SpillBookmark(self.path, _fingerprint(self._channels)), self._gate)


class SpillBookmark(NamedTuple):
    path: str
    fingerprint: str

    @contextmanager
    def reopen(self, storage: Storage) -> Iterator[SpillTable]:
        with open_spill_set(storage, self.path) as spills:
            if _fingerprint(spills.channels) != self.fingerprint:
                raise source_changed(self.path)
            yield spills.channels


def _fingerprint(channels: SpillTable) -> str:
    return checksum_of([manifest.identity for manifest in channels.manifests()])


def _receiver_of(storage: Storage, spills: SpillSet, *, needs_name: bool) -> Receiver:
    first, summary = spills.channels.manifests()[0], spills.summary
    if needs_name and not spills.has_all_subtasks:
        summary = summary_listing(storage, posixpath.dirname(spills.path), first.identity)
    return Receiver(
        label=first.origin.operator,
        id=first.origin.operator,
        parallelism=first.origin.parallelism,
        max_parallelism=first.origin.max_parallelism,
        summary_name=summary.operator_name if summary else None,
        ownerless=not spills.has_all_subtasks and first.origin.subtask is None,
        key_groups=spills.channels.key_groups(),
    )
