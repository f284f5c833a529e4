"""The `Source` that an engine's checkpoint is."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from spill.checkpoint_files.documents import VERSION
from spill.checkpoint_files.reader import OperatorChannels, StoredCheckpoint
from spill.errors import UsageError
from spill.files.storage import Storage
from spill.flink.metadata.sizes import StateSizes
from spill.runtime.caching import cached_property
from spill.sources.engine.checks import check_files
from spill.sources.engine.inputs import channels_of, receiver_of, resolve_input
from spill.sources.findings import Findings
from spill.sources.inputs import AnyInput
from spill.sources.narrowing import narrowed_bookmark, warn_of_idle_gate, warn_of_partial_rescale
from spill.sources.operators import Receiver
from spill.sources.source import Bookmark, Unpaired, source_changed
from spill.sources.statement import Statement

log = logging.getLogger("spill")


class EngineSource:
    """It can be read until `storage` is closed."""

    has_all_subtasks = True
    has_all_operators = True
    metadata_version = VERSION
    lone_outputs = ()

    def __init__(self, storage: Storage, checkpoint: StoredCheckpoint, statement: Statement) -> None:
        if statement.path_map:
            log.warning("`path_map=` has no effect here: an engine's checkpoint names no files outside its directory")
        self.storage = storage
        self.path = checkpoint.path
        self.own_folders = [checkpoint.path]
        self.checkpoint_id = checkpoint.manifest.checkpoint_id
        self._checkpoint = checkpoint
        self._statement = statement
        for name in statement.operator_names():
            if name not in checkpoint.numbers:
                raise UsageError(f"{self.path} has no operator {name!r:.80}, only {', '.join(checkpoint.numbers):.200}")
        if statement.operator:
            self._receivers = [checkpoint.numbers[statement.operator]]
        else:
            self._receivers = [number for number, content in enumerate(checkpoint.manifest.contents) if content.bytes]
        in_flight = {number: channels_of(checkpoint, number).gates_in_flight() for number in self._receivers}
        warn_of_idle_gate(self.path, statement.gate, {gate for gates in in_flight.values() for gate in gates})
        if statement.gate is not None and not statement.operator:
            self._receivers = [number for number, gates in in_flight.items() if statement.gate in gates]

    @cached_property
    def inputs(self) -> Sequence[AnyInput]:
        return tuple(resolve_input(self._checkpoint, operator, self._statement) for operator in self._receivers)

    def doubts(self) -> list[str]:
        return []

    def require_readable(self) -> None:
        """The checkpoint names the sender of each gate."""

    def warn_of_unpaired(self) -> None:
        """Nothing is unpaired."""

    def warn_of_gaps(self, gate: int) -> None:
        """Each gate is whole."""

    def require_one_receiver(self) -> None:
        if len(self._receivers) > 1:
            names = ", ".join(self._checkpoint.manifest.operators[operator].name for operator in self._receivers)
            raise UsageError(f"several operators have input in flight; choose one with `operator=`: {names}")

    def unpaired(self) -> Unpaired:
        return Unpaired()

    def idle_operators(self) -> list[Receiver]:
        if self._statement.operator:
            return []
        operators = enumerate(self._checkpoint.manifest.operators)
        return [receiver_of(operator) for number, operator in operators if number not in self._receivers]

    def state_sizes(self) -> dict[str, StateSizes]:
        return {}

    def task_names(self) -> dict[str, str]:
        return {}

    def short_id(self, receiver: Receiver) -> None:
        """Addresses are for a repair, which takes no engine's checkpoint."""

    def check_files(self, *, damage_found: bool) -> Findings:
        is_read = not damage_found and self._statement.gate is None
        return check_files(self._checkpoint, read_before=self._receivers if is_read else [])

    def input_to_rescale(self) -> AnyInput | None:
        self.require_one_receiver()
        for operator, operator_input in zip(self._receivers, self.inputs, strict=True):
            in_flight = channels_of(self._checkpoint, operator).gates_in_flight()
            warn_of_partial_rescale(operator_input.receiver, self._statement.gate, in_flight)
        return next(iter(self.inputs), None)

    def bookmark(self) -> Bookmark:
        (operator,) = self._receivers
        return narrowed_bookmark(EngineBookmark(self.path, self._checkpoint.identity, operator), self._statement.gate)


class EngineBookmark(NamedTuple):
    path: str
    identity: str
    operator: int

    @contextmanager
    def reopen(self, storage: Storage) -> Iterator[OperatorChannels]:
        checkpoint = StoredCheckpoint(storage, self.path)
        if checkpoint.identity != self.identity:
            raise source_changed(self.path)
        yield channels_of(checkpoint, self.operator)
