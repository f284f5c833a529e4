"""`spill repair`: a new checkpoint without the chosen records, or new spills without their damage."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Unpack

from spill.errors import CorruptionError, UsageError
from spill.files.locations import Location, absolute
from spill.files.outputs import open_output
from spill.files.storage import Storage
from spill.flink.graph.ends import End
from spill.flink.paths import METADATA
from spill.operations.repair.dropped_log import DROPPED, DroppedLog
from spill.operations.repair.dropping import EveryRecord, drop_matches
from spill.operations.repair.removals import Removals
from spill.operations.repair.replacements import parse_replacements
from spill.operations.repair.replacing import Replacer
from spill.operations.repair.restore_command import restore_command, restore_note
from spill.operations.repair.rewriting import Rewrite
from spill.operations.repair.salvage import Salvaged, Salvager, require_sound_where_unpaired
from spill.operations.repair.selection import Selection
from spill.operations.repair.spills.salvaging import salvage_spills
from spill.operations.repair.state_files import plan_state_files
from spill.operations.repair.to_input import warn_of_costs, warn_of_twins
from spill.operations.repair.writing import verify_written, write_checkpoint
from spill.records.decoder import Record
from spill.records.gate import Gate
from spill.runtime.callbacks import require_sync
from spill.scan.progress import Meter, Progress
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.description import Description, open_statement
from spill.sources.engine.finding import find_engine_checkpoint
from spill.sources.source import warn_of_doubts
from spill.sources.spills.directories import holds_spills
from spill.sources.statement import Statement

log = logging.getLogger("spill")


@dataclass(frozen=True, slots=True)
class Repaired:
    """What `repair` did, or would do in a dry run.

    Attributes:
        dropped_records: How many records matched, and were left out.
        dropped_bytes: Their size.
        salvaged: Each damaged channel that was cut short.
        must_survive: The folders outside the new checkpoint that it needs.
        restore_command: The `flink run` line that restores the checkpoint, or None for spills and after a dry run.
        replaced_records: How many records were replaced. They do not count as dropped.
        moves: A sentence for each edge whose records `adapt` or `to_input` moved.
    """

    dropped_records: int
    dropped_bytes: int
    salvaged: list[Salvaged]
    must_survive: list[str]
    restore_command: str | None
    replaced_records: int = 0
    moves: list[str] = field(default_factory=list)


def repair(
    checkpoint: Location,
    out: Location | None,
    predicate: Callable[[Record], bool] | None = None,
    *,
    drop: Sequence[str] = (),
    drop_at: Sequence[str] = (),
    replace: Mapping[str, str] | None = None,
    salvage: bool = False,
    self_contained: bool = False,
    adapt: bool = False,
    to_input: bool = False,
    dry_run: bool = False,
    on_dropped: Callable[[bytes], object] | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Repaired:
    """Write a new Flink checkpoint without some of the records in flight, or salvage damaged spills.

    The original is only read. The new one is verified before it appears, and its `dropped.jsonl` has all that went.

    Args:
        checkpoint: A `chk-N` directory, its `_metadata`, a job directory, or a URL of one. With `salvage` alone, it
            may also be a spill, or a directory of `subtask-N` spills.
        out: The directory or URL for the result. It must be new or empty, and may be None in a dry run.
        predicate: Drop each `Record` for which this returns true. It needs the records' type.
        drop: Drop the records that match any of these conditions, such as "user=zoë" or "cents>100".
        drop_at: Drop the records at these addresses, which `cat` gives as "at".
        replace: By a record's address, its new value as JSON text, in the form that `cat` prints. It needs the
            records' type, and on a hash edge their key.
        salvage: Whether to keep a damaged channel's whole records up to the damage, and give up the rest.
        self_contained: Whether to also bring along the files of other state that absolute paths name.
        adapt: Whether to move the records to where a changed job expects them. `jar` is then that job, while `plan`
            and `job` describe the one that wrote the checkpoint.
        to_input: Whether to move the senders' bytes to their receivers, which lets Flink rescale twin edges.
        dry_run: Whether to only find what would go, and write nothing.
        on_dropped: Called with each line of `dropped.jsonl`, also in a dry run.
        progress: Called now and then with the bytes read so far, and their total.
        **description: `operator`, `gate`, `gates`, `job`, `plan`, `jar`, `senders`, `path_map` and `storage_options`:
            see `inspect`.

    Returns:
        What went, and how to restore the new checkpoint.

    Raises:
        NoMatchError: The predicate, a condition or an address matches no record.
        OutputExistsError: `out` already holds something.
        CorruptionError: A channel is damaged, and `salvage` is off; or a spill's manifest is damaged or missing.
    """
    if not (predicate or drop or drop_at or replace or salvage or self_contained or adapt or to_input):
        raise UsageError(
            "say what to repair: `drop=`, `drop_at=`, `replace=`, `salvage=True`, `adapt=True`, "
            "`to_input=True` or `self_contained=True`"
        )
    if out is None and not dry_run:
        raise UsageError("a repair needs `out=`, or `dry_run=True`")
    for name, callback in (("the predicate", predicate), ("on_dropped", on_dropped)):
        if callback is not None:
            require_sync(name, callback)

    replacements = parse_replacements(replace)

    path = absolute(checkpoint)
    with ExitStack() as stack:
        statement = stack.enter_context(open_statement(description))
        storage = stack.enter_context(Storage(description.get("storage_options")))
        if find_engine_checkpoint(storage, path):
            raise UsageError(f"{path} holds an engine's own checkpoint: only Flink's, and spills, can be repaired")
        if holds_spills(storage, path):
            given: dict[str, object] = {"a predicate": predicate, "`drop=`": drop, "`drop_at=`": drop_at}
            given |= {"`replace=`": replace, "`self_contained=`": self_contained, "`path_map=`": statement.path_map}
            given |= {"`adapt=`": adapt, "`to_input=`": to_input}
            _refuse_for_spills(path, given | {"`senders=`": statement.senders})
            statement = _for_all_gates(statement)
            salvaged = salvage_spills(storage, path, statement, None if dry_run else out, on_dropped, progress)
            return Repaired(0, 0, salvaged, [], None)

        reads_values = bool(predicate or drop or replace)
        rewrite = Rewrite(storage, path, statement, adapt=adapt, to_input=to_input, reads_values=reads_values)
        source = rewrite.source
        selection = Selection(source.topology, predicate, drop, drop_at, replacements)
        if description.get("gates") is not None:
            source.require_one_receiver()  # one type does not describe several operators
        inputs = [*source.inputs, *source.lone_outputs]
        warn_of_doubts(source, inputs, uses_values=True)
        if predicate or drop:
            source.warn_of_unpaired()
        selection.prepare(inputs)
        state_files = plan_state_files(source.checkpoint, self_contained=self_contained)

        writers = [on_dropped] if on_dropped else []
        output = None
        if out is not None and not dry_run:
            output = stack.enter_context(open_output(source.storage, out, *source.own_folders, last=METADATA))
            log_file = stack.enter_context(output.create(state_files.free_name(DROPPED)))
            writers.append(log_file.write)
        passes = sum([bool(predicate or drop), bool(salvage), output is not None])
        meter = Meter(progress, lambda: passes * sum(each.channels.size() for each in inputs))

        removals, dropped_log = Removals(source.checkpoint), DroppedLog(writers)
        replacer = Replacer(source, statement, removals, records_move=adapt)
        with _advice_on_damage(salvage=salvage):
            salvaged = _find_removals(
                rewrite, inputs, selection, removals, replacer, dropped_log, meter, salvage=salvage
            )
            replacer.replace(dropped_log)
            moves = rewrite.moves(removals)
            if output:
                size = write_checkpoint(rewrite, moves, removals, state_files, output, meter)
                verify_written(rewrite, size, output, salvage=salvage)
                replacer.verify_written(output)
        meter.finish()

    if (to_input and moves.report) or moves.reroutings:
        warn_of_costs(to_input=to_input)
    if not (to_input or adapt):
        warn_of_twins(source.topology)
    command = None
    if output:
        metadata, shares_files = source.checkpoint.metadata, bool(state_files.must_survive)
        command = restore_command(
            output.given_location, metadata, shares_files=shares_files, skips_state=rewrite.allows_unclaimed_state
        )
        if note := restore_note(metadata, shares_files=shares_files):
            log.warning("%s", note)
    must_survive = sorted(state_files.must_survive)
    return Repaired(
        removals.records, removals.record_bytes, salvaged, must_survive, command, len(replacements), moves.report
    )


def _refuse_for_spills(path: str, given: dict[str, object]) -> None:
    """`given` has the arguments that only a checkpoint has a use for, by what a message calls them."""
    for name, value in given.items():
        if value:
            raise UsageError(f"{path} is a spill, and {name} is only for a checkpoint: a spill takes `salvage=True`")


def _for_all_gates(statement: Statement) -> Statement:
    """A salvaged spill has all its channels, so there `gate=` says only which gate a type is for."""
    if statement.gate is not None and isinstance(statement.gates, Gate):
        return statement._replace(gates={statement.gate: statement.gates}, gate=None)
    return statement._replace(gate=None)


@contextmanager
def _advice_on_damage(*, salvage: bool) -> Iterator[None]:
    try:
        yield
    except CorruptionError as error:
        if not salvage:
            error.add_note(
                "If this is a copy, check it against the original first. `salvage=True` keeps a damaged channel's "
                "whole records up to the damage, and gives up the rest."
            )
        raise


def _find_removals(
    rewrite: Rewrite,
    inputs: Sequence[CheckpointInput],
    selection: Selection,
    removals: Removals,
    replacer: Replacer,
    dropped_log: DroppedLog,
    meter: Meter,
    *,
    salvage: bool,
) -> list[Salvaged]:
    source, dropped_sides = rewrite.source, rewrite.dropped_sides()
    require_sound_where_unpaired(source.topology)
    salvager = Salvager(source.topology, removals, dropped_log, selection.offsets_to_replace)
    for operator_input in inputs:
        if salvage:
            salvager.salvage(operator_input, meter)
        for bundle in operator_input.channels.select():
            gate = operator_input.gates[bundle.channel.gate]
            if (End(bundle.operator, gate.number), bundle.start is None) in dropped_sides:
                drop_matches(bundle, gate, EveryRecord(), removals, dropped_log, meter)
            elif matcher := selection.matcher_for(operator_input, bundle):
                replacer.add(operator_input, drop_matches(bundle, gate, matcher, removals, dropped_log, meter))
                if bundle.start is None:
                    continue
                partition = End(bundle.operator, gate.number)
                if bundle.start.head and removals.drops_first(bundle):
                    # That record's first bytes are at one of several gates, and must go with it.
                    source.topology.require_answer([partition])
                if matcher.first_found:
                    source.require_own_record(partition, matcher.first_found, is_typed=gate.has_values)
    selection.require_all_matched()
    dropped_log.updates.warn()
    if salvage and not salvager.found_damage:
        advice = ". A record on which the job's code throws needs `drop_at=`" if source.facts.jar else ""
        log.warning("`salvage=True` found no damage%s", advice)
    return salvager.salvaged
