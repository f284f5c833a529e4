"""The `Source` that an engine's checkpoint is."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from spill.checkpoint_files.documents import VERSION
from spill.checkpoint_files.reader import OperatorChannels, StoredCheckpoint
from spill.errors import UsageError
from spill.files.storage import Storage
from spill.runtime.caching import cached_property
from spill.sources.engine.checks import check_files
from spill.sources.engine.inputs import channels_of, receiver_of, resolve_input
from spill.sources.findings import Findings
from spill.sources.inputs import OperatorInput
from spill.sources.operators import Receiver
from spill.sources.source import Unpaired, source_changed
from spill.sources.statement import Statement

log = logging.getLogger("spill")


class EngineSource:
    """It can be read until `storage` is closed."""

    has_all_subtasks = True
    has_all_operators = True
    metadata_version = VERSION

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

    @cached_property
    def inputs(self) -> Sequence[OperatorInput[OperatorChannels]]:
        return tuple(resolve_input(self._checkpoint, operator, self._statement) for operator in self._receivers)

    def doubts(self) -> list[str]:
        return []

    def require_paired(self) -> None:
        """The checkpoint names the sender of each gate."""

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

    def short_id(self, receiver: Receiver) -> None:
        """Addresses are for a repair, which takes no engine's checkpoint."""

    def check_files(self, *, damage_found: bool) -> Findings:
        return check_files(self._checkpoint, read_before=[] if damage_found else self._receivers)

    def input_to_rescale(self) -> OperatorInput[OperatorChannels] | None:
        self.require_one_receiver()
        return next(iter(self.inputs), None)

    def bookmark(self) -> "EngineBookmark":
        (operator,) = self._receivers
        return EngineBookmark(self.path, self._checkpoint.identity, operator)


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
