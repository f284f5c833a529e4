"""Opens what an operation is pointed at: Flink's or an engine's checkpoint, a spill, or a directory of spills."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from spill.errors import UsageError
from spill.files.locations import Location, absolute
from spill.files.storage import Storage
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.description import Description, open_statement
from spill.sources.engine.finding import find_engine_checkpoint
from spill.sources.engine.source import EngineSource
from spill.sources.source import Source
from spill.sources.spills.directories import holds_spills, open_spill_set, subtask_directories
from spill.sources.spills.source import SpillSource


@contextmanager
def open_source(
    location: Location, description: Description, *, uses_keys: bool = True, trusts_sample: bool = False
) -> Iterator[Source]:
    """Keys differ from one operator to the next, so an operation that `uses_keys` takes `gates` for only one."""
    path = absolute(location)
    with ExitStack() as stack:
        statement = stack.enter_context(open_statement(description))._replace(trusts_sample=trusts_sample)
        storage = stack.enter_context(Storage(description.get("storage_options")))
        source: Source
        if checkpoint := find_engine_checkpoint(storage, path):
            if statement.jar or statement.plans:
                raise UsageError(f"{path} is an engine's own checkpoint, and `jar=` and `plan=` describe Flink's jobs")
            source = EngineSource(storage, checkpoint, statement)
        elif holds_spills(storage, path):
            source = SpillSource(storage, stack.enter_context(open_spill_set(storage, path)), statement)
        else:
            source = CheckpointSource(storage, path, statement)
        if uses_keys and statement.gates_may_have_keys:
            source.require_one_receiver()
        if uses_keys and not isinstance(source, CheckpointSource):  # Flink does not store how records are spread
            _require_true_statement(source)
        yield source


def _require_true_statement(source: Source) -> None:
    for operator_input in source.inputs:
        for gate in operator_input.gates_in_flight:
            if gate.misstatement:
                raise UsageError(gate.misstatement)


def member_sources(path: str, description: Description) -> list[str]:
    """The sources inside one, which may open though the whole does not: the spills of a set."""
    with Storage(description.get("storage_options")) as storage:
        if not holds_spills(storage, path):
            return []
        return list((subtask_directories(storage, path) or {}).values())
