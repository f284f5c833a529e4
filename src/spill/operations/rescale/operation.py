"""`spill rescale`: one durable spill for each new subtask."""

import logging
from collections.abc import Iterable, Sized
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Unpack

from spill.arguments import argument
from spill.errors import MismatchError, SpillError, UsageError
from spill.files import disk
from spill.files.locations import Location, is_url
from spill.files.outputs import Output, open_output
from spill.files.storage import Storage
from spill.operations.rescale.scheduling import Workers, run_units
from spill.operations.rescale.units import UnitPlan, UnitWriter, share_of, split
from spill.records.keys import MAX_PARALLELISM, check_parallelism
from spill.records.owners import RANGES, NewOwners
from spill.records.spec import GateSpec
from spill.rescale.handlers import SpillingFanOutHandler
from spill.rescale.key_advice import advice_on_wrong_key
from spill.rescale.key_checks import checked_table, rescale_of, routing_specs
from spill.rescale.ownership import Rescale
from spill.scan.progress import Progress
from spill.scan.table import ChannelTable
from spill.sources.claims import FactOrigin
from spill.sources.description import Description
from spill.sources.opening import open_source
from spill.sources.source import Source, warn_of_doubts
from spill.sources.spills.directories import is_spill_file
from spill.store.directory import SUBTASK_NAME, subtask_name
from spill.store.summary import SUMMARY, Rescaled, Share, encode_summary
from spill.store.writer import WriteOptions

log = logging.getLogger("spill")


def rescale(
    source: Location,
    out: Location,
    parallelism: int,
    *,
    owners: NewOwners | None = None,
    compression: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Rescaled:
    """Route one operator's records in flight to their new subtasks, and write a spill for each.

    On a disk, `out` appears whole or not at all. At a URL, its `rescale.json` comes last. The bytes are the same
    however the work is split, and wherever it runs.

    Args:
        source: A checkpoint or a directory of `subtask-N` spills, as a path or a URL.
        out: The directory or URL for `subtask-0` and on. It must be new or empty.
        parallelism: The operator's new parallelism.
        owners: The new subtask of each key group, as a list or a dict, or "ranges" for Flink's ranges. Those are the
            default, except for spills that have a table: they keep it at the same parallelism, and need `owners`
            for any other but 1.
        compression: "zstd", to compress the spills.
        workers: Into how many units the work is split. With no `executor` or `scheduler`, each gets a local process.
        executor: Runs the units. It stays the caller's, and is not shut down.
        scheduler: The address of a Dask scheduler, whose cluster runs the units.
        progress: Called now and then with the bytes read so far, and their total.
        **description: `operator`, `gate`, `gates`, `job`, `plan`, `jar`, `senders`, `path_map` and `storage_options`:
            see `inspect`.

    Returns:
        What each new subtask got.

    Raises:
        OutputExistsError: `out` already holds something.
        PairingError: The checkpoint does not show which sender feeds a gate, and `job` does not say.
        MismatchError: A type or key does not fit the records.
    """
    parallelism = check_parallelism("the parallelism", parallelism)
    WriteOptions(compression=compression)  # refuses an unknown one
    count = None if workers is None else check_parallelism("workers", workers)
    if executor is not None and scheduler is not None:
        raise UsageError("give an executor or a scheduler, not both")

    run = partial(_rescale, out, parallelism, owners, compression, Workers(count, executor, scheduler), progress)
    # A rescale checks every record, so the jar's types get a pass of their own only once one has not fitted.
    with suppress(_SampleMisledError), open_source(source, description, trusts_sample=True) as opened:
        return run(opened, can_start_again=True)
    with open_source(source, description) as opened:
        return run(opened, can_start_again=False)


class _SampleMisledError(Exception):
    pass


def _rescale(
    out: Location,
    parallelism: int,
    owners: NewOwners | None,
    compression: str | None,
    pool: Workers,
    progress: Progress | None,
    opened: Source,
    *,
    can_start_again: bool,
) -> Rescaled:
    operator_input = opened.input_to_rescale()
    if operator_input is None:
        return _write_empty_spills(opened, out, parallelism, owners, compression)
    receiver = operator_input.receiver
    change = rescale_of(receiver, parallelism, owners)
    warn_of_doubts(opened, [operator_input])
    specs = routing_specs(operator_input, change)
    if owners is None:
        _warn_of_assumed_ranges(specs.values(), change)
    plan = UnitPlan(dict(specs), change, opened.checkpoint_id, receiver.id, compression)
    with open_output(opened.storage, out, *opened.own_folders, last=SUMMARY) as output:
        try:
            with advice_on_wrong_key(operator_input):
                shares = _write_spills(opened, operator_input.channels, plan, output, pool, progress)
        except MismatchError:
            if can_start_again and any(gate.origins.type is FactOrigin.JAR for gate in operator_input.gates_in_flight):
                raise _SampleMisledError from None
            raise
        counts = change.old, change.new, change.max_parallelism
        table = None if change.new_owners is None else list(change.new_owners)
        result = Rescaled(opened.checkpoint_id, receiver.id, *counts, shares, table)
        _write_summary(output, result, receiver.summary_name)
    return result


def _warn_of_assumed_ranges(specs: Iterable[GateSpec], change: Rescale) -> None:
    """A table that happens to be Flink's ranges is not stored, so its engine may well need another one now."""
    if change.new not in (1, change.old) and any(spec.hash == "kafka" for spec in specs):
        log.warning(
            "the new subtasks get Flink's ranges of the partitions, and a consumer group may assign them otherwise: "
            "give its table with `owners=`, or confirm with %s",
            argument("owners", RANGES),
        )


def _write_spills(
    source: Source, channels: ChannelTable, plan: UnitPlan, output: Output, workers: Workers, progress: Progress | None
) -> list[Share]:
    target = output.location if is_url(output.location) else str(output.stage)
    # The executor is left first, so that its workers have stopped before anything is cleared away.
    with (
        output.work_directory(single_thread=workers.single_thread, distributed=workers.distributed) as work_directory,
        workers.start(plan.rescale, channels) as (executor, units),
    ):
        if executor is not None:
            output.claim_worker_files(partial(_is_spill_file_of, plan.rescale.new))
        writer = UnitWriter(plan, target, work_directory)
        shares, uploaded = run_units(writer, source, channels, executor, units, progress)
    if uploaded:
        _require_present(source.storage, target, uploaded)
    return shares


def _is_spill_file_of(parallelism: int, name: str) -> bool:
    folder, _, file = name.partition("/")
    subtask = SUBTASK_NAME.fullmatch(folder)
    return subtask is not None and int(subtask[1]) < parallelism and is_spill_file(file)


def _require_present(storage: Storage, url: str, uploaded: list[str]) -> None:
    """A prefix has no lock, and another run that fails there removes objects of the same names."""
    present = {"/".join(found.split("/")[-2:]) for found in storage.remote(url).objects_under(url)}
    if missing := set(uploaded) - present:
        raise SpillError(
            f"{url}/{min(missing)} was uploaded and is gone: "
            "another run is using that prefix, or the workers see another store"
        )


def _write_empty_spills(
    source: Source, out: Location, parallelism: int, owners: NewOwners | None, compression: str | None
) -> Rescaled:
    """For a checkpoint with nothing in flight, in which no operator was named. Only a table tells its key groups."""
    groups = len(owners) if isinstance(owners, Sized) and not isinstance(owners, str) else MAX_PARALLELISM
    table = checked_table(parallelism, groups, owners)
    change = Rescale(1, parallelism, groups, new_owners=table)
    with open_output(source.storage, out, *source.own_folders, last=SUMMARY) as output:
        shares = []
        for subtasks in split(parallelism, 1):
            with SpillingFanOutHandler(
                output.stage / "empty",
                [],
                change,
                subtasks=subtasks,
                checkpoint_id=source.checkpoint_id,
                durable=True,
                compression=compression,
            ) as handler:
                shares += [share_of(subtask, 0, state) for subtask, state in handler.finish().items()]
            for name in map(subtask_name, subtasks):
                disk.rename(output.stage / "empty" / name, output.stage / name)
        disk.remove_if_empty(output.stage / "empty")
        result = Rescaled(source.checkpoint_id, None, None, parallelism, None, shares, list(table) if table else None)
        _write_summary(output, result, None)
    return result


def _write_summary(output: Output, result: Rescaled, operator_name: str | None) -> None:
    disk.append(output.stage / SUMMARY, encode_summary(result, operator_name), create=True)
    disk.sync(output.stage / SUMMARY)
