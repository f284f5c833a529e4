"""`spill repair`: a new checkpoint without the chosen records, and with all else as it was."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Unpack

from spill.errors import CorruptionError, PairingError, SpillError, UsageError
from spill.files.locations import Location
from spill.files.outputs import Output, open_output
from spill.flink.channels import OperatorInput, payload_size
from spill.flink.graph.pairing import outputs_of
from spill.flink.metadata.model import Handle
from spill.flink.metadata.splicing import NewChannelState
from spill.flink.paths import METADATA
from spill.operations.repair.removals import Cuts, Salvaged
from spill.operations.repair.restore_command import restore_command, restore_note
from spill.operations.repair.selection import Selection
from spill.operations.repair.state_files import Belongings, gather
from spill.operations.verify import Verification, verify_in_flight
from spill.records.decoder import Record
from spill.runtime.callbacks import require_started, require_sync
from spill.scan.progress import Meter, Progress
from spill.sources.description import Description
from spill.sources.source import open_source
from spill.sources.topology import Topology

log = logging.getLogger("spill")
DROPPED = "dropped.jsonl"


@dataclass(frozen=True, slots=True)
class Repaired:
    """`must_survive` has the folders outside the new checkpoint that it needs. A dry run has no `restore_command`."""

    dropped_records: int
    dropped_bytes: int
    salvaged: list[Salvaged]
    must_survive: list[str]
    restore_command: str | None


def repair(
    checkpoint: Location,
    out: Location | None,
    predicate: Callable[[Record], bool] | None = None,
    *,
    drop: Sequence[str] = (),
    drop_at: Sequence[str] = (),
    salvage: bool = False,
    self_contained: bool = False,
    dry_run: bool = False,
    on_dropped: Callable[[bytes], object] | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Repaired:
    """Write a checkpoint to `out` without the records for which `predicate` is true, or that match a request.

    `drop` has FIELD=VALUE texts and `drop_at` addresses. A request that matches nothing is an error. `on_dropped`
    gets each line of `dropped.jsonl`, also in a dry run, which writes nothing and needs no `out`.
    """
    if not (predicate or drop or drop_at or salvage or self_contained):
        raise UsageError("say what to repair: --drop, --drop-at, --salvage or --self-contained")
    if out is None and not dry_run:
        raise UsageError("a repair needs --out, or --dry-run")
    for name, callback in (("the predicate", predicate), ("on_dropped", on_dropped)):
        if callback is not None:
            require_sync(name, callback)
    with ExitStack() as stack:
        source = stack.enter_context(open_source(checkpoint, description, keyed=False))
        if (topology := source.topology) is None:
            raise UsageError(f"{source.path} is a spill, and only a Flink checkpoint can be repaired")
        selection = Selection(topology, predicate, drop, drop_at)
        inputs = [topology.input_of(operator) for operator in topology.receivers()]
        if len(inputs) > 1 and description.get("gates") is not None:
            topology.sole_receiver()  # raises: one type does not describe several operators
        source.warn_of_doubts(inputs, values=True)
        selection.prepare(inputs)
        belongings = gather(topology.checkpoint, self_contained=self_contained)

        writers = [on_dropped] if on_dropped else []
        output = None
        if out is not None and not dry_run:
            output = stack.enter_context(open_output(source.storage, out, *source.own_folders, last=METADATA))
            writers.append(stack.enter_context(output.create(belongings.free_name(DROPPED))).write)
        cuts = Cuts(topology, partial(_write_to_each, writers))
        searches = bool(predicate or drop) + salvage + (output is not None)
        meter = Meter(progress, lambda: searches * sum(stored.size() for stored in inputs))
        try:
            _find(topology, inputs, selection, cuts, meter, salvage=salvage)
            if output:
                _write(topology, cuts, belongings, output, meter)
                _verify_output(topology, cuts, output, salvage=salvage)
        except CorruptionError as error:
            if not salvage:
                error.add_note(
                    "If this is a copy, check it against the original first. --salvage keeps a damaged channel's "
                    "whole records up to the damage, and gives up the rest."
                )
            raise
        meter.finish()
    command = None
    if output:
        metadata, shares_files = topology.checkpoint.metadata, bool(belongings.must_survive)
        command = restore_command(output.given_location, metadata, shares_files=shares_files)
        if note := restore_note(metadata, shares_files=shares_files):
            log.warning("%s", note)
    return Repaired(cuts.records, cuts.record_bytes, cuts.salvaged, sorted(belongings.must_survive), command)


def _write_to_each(writers: list[Callable[[bytes], object]], line: bytes) -> None:
    for write in writers:
        require_started("on_dropped", write(line))


def _require_sound_where_unpaired(topology: Topology, *, salvage: bool) -> None:
    """An output that is not paired is only copied, and no walk of a channel would find damage in it."""
    try:
        if topology.pairing.unsound:
            topology.require_paired(None)
        for partition in topology.open_for(None) if salvage else ():
            for handle in outputs_of(partition).values():
                try:
                    deque(topology.checkpoint.pieces(handle), maxlen=0)
                except CorruptionError:
                    topology.require_paired(None)
    except PairingError as error:
        error.add_note("Some of these bytes are damaged. --salvage needs their edges stated.")
        raise


def _find(
    topology: Topology, inputs: list[OperatorInput], selection: Selection, cuts: Cuts, meter: Meter, *, salvage: bool
) -> None:
    _require_sound_where_unpaired(topology, salvage=salvage)
    for stored in inputs:
        if salvage:
            cuts.salvage(stored, meter)
        for part in stored.channels():
            if judge := selection.judge_for(stored, part):
                topology.checkpoint.expect(part.handles)
                cuts.drop(stored, part, judge, meter)
    selection.require_all_matched()
    cuts.updates.warn()
    if salvage and not (cuts.salvaged or cuts.kept_misfits):
        log.warning("--salvage found no damage")


def _write(topology: Topology, cuts: Cuts, belongings: Belongings, output: Output, meter: Meter) -> None:
    checkpoint = topology.checkpoint
    name = belongings.free_name("channel-state")

    def chunks_of(handle: Handle) -> Iterator[bytes]:
        for chunk in cuts.remaining(handle):
            meter(len(chunk))
            yield chunk

    checkpoint.expect(checkpoint.handles())
    with output.create(name) as file:
        state = NewChannelState(checkpoint.metadata, file, chunks_of)
    if not state:
        (output.stage / name).unlink()
    for folder in sorted(belongings.folders):
        output.make_folder(folder)
    for target, (source, link) in belongings.files.items():
        output.copy_in(checkpoint.storage, source, target, link=link)
    moved = {at: f"{output.uri}/{target}" for at, target in belongings.moved.items()}
    with output.create(METADATA) as file:
        file.writelines(state.metadata(name, moved))


def _verify_output(topology: Topology, cuts: Cuts, output: Output, *, salvage: bool) -> None:
    """Read the result as a stranger would, but with the same pairs: a dropped record may have been the evidence."""
    result = Verification()
    with open_source(output.stage, {"job": topology.settled_edges()}) as written:
        verify_in_flight(written, None, result)
    for problem in result.problems:
        if not isinstance(problem, PairingError):  # channels that were only copied need no pairing
            cause = str(problem).replace(str(output.stage), output.location)
            advice = "; try --salvage" if not salvage else "; leave out --operator" if topology.chosen else ""
            raise SpillError(f"the repaired checkpoint would not restore, so nothing was written{advice}: {cause}")
    expected = sum(map(payload_size, topology.checkpoint.handles())) - cuts.record_bytes - cuts.given_up_bytes
    if result.bytes != expected:
        raise SpillError(
            f"the repaired checkpoint has {result.bytes} bytes in flight, not {expected}; nothing was written"
        )
