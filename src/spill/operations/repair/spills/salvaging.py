"""Salvages one spill, or all the `subtask-N` spills of one operator."""

import logging
import posixpath
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from spill.errors import CorruptionError, MismatchError
from spill.files.locations import Location
from spill.files.outputs import Output, open_output
from spill.files.storage import Storage
from spill.operations.repair.dropped_log import DROPPED, DroppedLog
from spill.operations.repair.salvage import Salvaged
from spill.operations.repair.spills.opening import open_damaged
from spill.operations.repair.spills.sorting import Sorter
from spill.operations.repair.spills.survey import Survey
from spill.operations.repair.spills.writing import write_spill, write_summary
from spill.scan.progress import Meter, Progress
from spill.sources.inputs import AnyInput
from spill.sources.source import warn_of_doubts
from spill.sources.spills.directories import SpillSet
from spill.sources.spills.source import SpillSource
from spill.sources.statement import Statement
from spill.store.directory import subtask_name
from spill.store.manifest import MANIFEST
from spill.store.remains import Remains
from spill.store.spill_files import SpillFiles
from spill.store.state import files_of
from spill.store.summary import SUMMARY, summary_listing

log = logging.getLogger("spill")


def salvage_spills(
    storage: Storage,
    path: str,
    statement: Statement,
    out: Location | None,
    on_dropped: Callable[[bytes], object] | None,
    progress: Progress | None,
) -> list[Salvaged]:
    """Without `out`, it is a dry run."""
    with ExitStack() as stack:
        spills = stack.enter_context(open_damaged(storage, path))
        source = SpillSource(storage, spills, statement)
        warn_of_doubts(source, source.inputs, uses_values=True)
        # What a rescale wrote is elements, whether or not a type is known.
        operator_input = replace(source.inputs[0], allows_any_bytes=spills.summary is None)

        writers = [on_dropped] if on_dropped else []
        output = None
        if out is not None:
            last = SUMMARY if spills.summary else MANIFEST
            output = stack.enter_context(open_output(storage, out, *source.own_folders, last=last))
            writers.append(stack.enter_context(output.create(DROPPED)).write)
        meter = Meter(progress, lambda: 2 * spills.channels.size())
        survey = _survey(storage, spills, operator_input, meter)
        _sort(storage, spills, operator_input, survey, DroppedLog(writers), output, meter)
        meter.finish()

    _warn_if_listed(storage, spills)
    label, salvaged = operator_input.receiver.label or "", []
    for subtask, cuts in survey.cuts.items():
        for channel, cut in cuts.items():
            salvaged.append(Salvaged(label, subtask, *channel, cut.kept, cut.lost, str(cut.error), cut.uncertain))
            if not cut.holds_elements:
                log.warning(
                    "subtask %d, %s holds no elements, so it ends at its last verified byte, which may be inside one "
                    "of its writer's own records",
                    subtask,
                    channel,
                )
    return salvaged


def _survey(storage: Storage, spills: SpillSet, operator_input: AnyInput, meter: Meter) -> Survey:
    survey = Survey(operator_input, names_subtasks=spills.has_all_subtasks)
    has_flaws = spills.has_all_subtasks and not spills.summary and storage.exists(f"{spills.path}/{SUMMARY}")
    try:
        for subtask, state in spills.channels.states.items():
            remains = Remains(files_of(state), storage.of(spills.path))
            survey.add(subtask, remains, meter)
            for flaw in [*map(str, remains.flaws), *_flaws_of_index(files_of(state))]:
                has_flaws = True
                log.warning("%s. The salvage mends that", flaw)
        survey.finish()
    except MismatchError as error:
        error.add_note("Unless a type is given, the manifest's is used. With the type `rest`, no value is checked.")
        raise
    if not (has_flaws or survey.kept_misfits or any(survey.cuts.values())):
        log.warning("`salvage=True` found no damage")
    return survey


def _flaws_of_index(spill: SpillFiles) -> list[str]:
    if index := spill.channel_index:
        try:
            index.check()
        except FileNotFoundError:
            return [f"{index.path} is missing"]
        except CorruptionError as error:
            return [str(error)]
    return []


def _sort(
    storage: Storage,
    spills: SpillSet,
    operator_input: AnyInput,
    survey: Survey,
    dropped_log: DroppedLog,
    output: Output | None,
    meter: Meter,
) -> None:
    shares = []
    for subtask, state in spills.channels.states.items():
        spill = files_of(state)
        sorter = Sorter(str(spill.location), operator_input, subtask, survey.cuts[subtask], dropped_log)
        parts = sorter.kept_parts(Remains(spill, storage.of(spills.path)), meter)
        if output:
            name = subtask_name(subtask) if spills.has_all_subtasks else None
            shares.append(write_spill(output.stage, name, spill.manifest, parts, operator_input.holds_elements))
        else:
            deque(parts, maxlen=0)
    if output and spills.summary:
        write_summary(storage, spills.path, output.stage, shares)
    dropped_log.updates.warn()


def _warn_if_listed(storage: Storage, spills: SpillSet) -> None:
    parent = posixpath.dirname(spills.path)
    if not spills.has_all_subtasks and summary_listing(storage, parent, spills.channels.manifests()[0].identity):
        log.warning(
            "%s/%s lists this spill, and accepts no other in its place: to keep the set whole, salvage %s",
            parent,
            SUMMARY,
            parent,
        )
