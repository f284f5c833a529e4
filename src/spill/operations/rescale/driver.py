"""`spill rescale`: one durable spill for each new subtask."""

from collections.abc import Iterator
from concurrent.futures import Executor, as_completed
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Unpack

from spill.errors import SpillError, UsageError
from spill.files import disk
from spill.files.locations import Location, absolute, is_url
from spill.files.outputs import open_output
from spill.files.storage import Storage
from spill.operations.rescale.units import Work, Written, share_of, split
from spill.records.keys import MAX_PARALLELISM, check_parallelism
from spill.rescale.feeding import inherited_channels
from spill.rescale.handlers import SpillingNoFilteringHandler
from spill.rescale.key_checks import check_input, explaining, rescale_of
from spill.rescale.ownership import Rescale
from spill.scan.inputs import Input
from spill.scan.progress import Meter, Progress
from spill.sources.description import Description
from spill.sources.source import Source, open_source
from spill.sources.spills.source import SpillSet, is_spill_file
from spill.store.directory import SUBTASK_NAME, subtask_name
from spill.store.summary import SUMMARY, Rescaled, encode_summary
from spill.store.writer import WriteOptions

# For an executor of unknown size. More units than old subtasks would only read those again.
_MOST_UNITS = 64


def rescale(
    source: Location,
    out: Location,
    parallelism: int,
    *,
    compression: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **description: Unpack[Description],
) -> Rescaled:
    """Route a checkpoint, or a directory of `subtask-N` spills, to `out/subtask-0` and on.

    `out` appears whole or not at all on a disk; at a URL, `rescale.json` comes last. The work is split into
    `workers` units, which run on `executor`, on the Dask cluster of `scheduler`, or else in as many local processes.
    The bytes are the same in each case. `progress` gets the bytes read so far, and their total.
    """
    check_parallelism("the parallelism", parallelism)
    WriteOptions(compression=compression)
    if workers is not None:
        check_parallelism("workers", workers)
    if executor is not None and scheduler is not None:
        raise UsageError("give an executor or a scheduler, not both")
    with open_source(source, description) as opened:
        stored = opened.sole_input()
        if opened.spills and opened.spills.bare:
            raise UsageError(f"{opened.path} has no manifest, so nothing says whose records it holds")
        change = stored and rescale_of(stored, parallelism)
        if isinstance(stored, SpillSet) and not stored.whole and stored.parallelism != 1:
            raise UsageError(f"{opened.path} is one subtask's spill: give the directory that holds all of them")
        if stored and change:
            opened.warn_of_doubts([stored])
            check_input(stored, change)
        with open_output(opened.storage, out, *opened.own_folders, last=SUMMARY) as output:
            if stored and change:
                elsewhere = executor is not None or scheduler is not None
                alone = not elsewhere and workers in (None, 1)
                # The executor is left first, so that its workers have stopped before anything is cleared away.
                with (
                    explaining(stored),
                    output.work_directory(single_thread=alone, distributed=elsewhere) as scratch,
                    _executor(executor, scheduler, workers, change) as (chosen, units),
                ):
                    if chosen:
                        output.claim_worker_files(partial(_is_spill_file_of, parallelism))
                    settled = _settled(opened, stored, description)
                    target = output.location if is_url(output.location) else str(output.stage)
                    work = Work(
                        opened.exact_path,
                        opened.fingerprint,
                        settled,
                        stored.gates,
                        change,
                        compression,
                        target,
                        scratch,
                    )
                    shares, uploaded = _route(work, opened, stored, chosen, units, progress)
                if uploaded:
                    _require_present(opened.storage, target, uploaded)
                done = Rescaled(
                    stored.checkpoint_id, stored.id, change.old, parallelism, change.max_parallelism, shares
                )
            else:
                assert opened.topology
                done = _nothing(
                    opened.topology.checkpoint.metadata.checkpoint_id, parallelism, output.stage, compression
                )
            disk.append(output.stage / SUMMARY, encode_summary(done, stored.name if stored else None), create=True)
            disk.sync(output.stage / SUMMARY)
    return done


def _is_spill_file_of(parallelism: int, name: str) -> bool:
    folder, _, file = name.partition("/")
    subtask = SUBTASK_NAME.fullmatch(folder)
    return subtask is not None and int(subtask[1]) < parallelism and is_spill_file(file)


def _settled(opened: Source, stored: Input, description: Description) -> Description:
    """What a worker needs to find the same channels. A worker may have another working directory."""
    settled = Description(storage_options=opened.storage.options)
    if opened.topology:
        settled["path_map"] = {old: absolute(new) for old, new in (description.get("path_map") or {}).items()}
        settled["operator"], settled["job"] = stored.id, opened.topology.settled_edges()
    return settled


@contextmanager
def _executor(
    executor: Executor | None, scheduler: str | None, workers: int | None, change: Rescale
) -> Iterator[tuple[Executor | None, list[range]]]:
    count = workers or (min(_MOST_UNITS, max(2, change.old)) if executor or scheduler else 1)
    with ExitStack() as stack:
        if scheduler is not None:
            from spill.operations.rescale.workers import dask_cluster

            executor, threads = stack.enter_context(dask_cluster(scheduler))
            count = workers or threads or count
        elif executor is None and min(count, change.new) > 1:
            from spill.operations.rescale.workers import local_processes

            executor = stack.enter_context(local_processes(min(count, change.new)))
        yield executor, split(change.new, count)


def _route(
    work: Work, opened: Source, stored: Input, executor: Executor | None, units: list[range], progress: Progress | None
) -> Written:
    sizes = {
        unit: sum(p.size for p in stored.bundles(inherited_channels(stored.gates, work.change, unit)))
        for unit in units
        if progress
    }
    meter = Meter(progress, lambda: sum(sizes.values()))
    results = []
    if executor is None:
        results = [work.write(stored, opened.storage, unit, meter) for unit in units]
    else:
        futures = {}
        try:
            for unit in units:
                futures[executor.submit(work.run, unit)] = unit
            for future in as_completed(futures):
                results.append(future.result())
                meter(sizes.get(futures[future], 0))
        except (SpillError, OSError):
            raise
        except Exception as error:  # each executor has its own errors for a worker that died
            raise SpillError(f"a worker failed: {type(error).__name__}: {error}") from error
        finally:
            for future in futures:
                future.cancel()
    meter.finish()
    shares = sorted((share for result in results for share in result.shares), key=lambda share: share.subtask)
    return Written(shares, [name for result in results for name in result.uploaded])


def _require_present(storage: Storage, url: str, uploaded: list[str]) -> None:
    """A prefix has no lock, and another run that fails there removes objects of the same names."""
    present = {"/".join(found.split("/")[-2:]) for found in storage.remote(url).objects_under(url)}
    if missing := set(uploaded) - present:
        raise SpillError(
            f"{url}/{min(missing)} was uploaded and is gone: "
            "another run is using that prefix, or the workers see another store"
        )


def _nothing(checkpoint_id: int, parallelism: int, stage: Path, compression: str | None) -> Rescaled:
    """Empty spills, for a checkpoint with nothing in flight in which no operator was named."""
    shares = []
    for subtask in range(parallelism):
        with SpillingNoFilteringHandler(
            stage / "empty",
            subtask=subtask,
            parallelism=parallelism,
            max_parallelism=MAX_PARALLELISM,
            checkpoint_id=checkpoint_id,
            durable=True,
            compression=compression,
        ) as handler:
            shares.append(share_of(subtask, 0, handler.finish()))
        disk.rename(stage / "empty", stage / subtask_name(subtask))
    return Rescaled(checkpoint_id, None, None, parallelism, None, shares)
