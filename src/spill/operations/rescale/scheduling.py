"""Splits a rescale into units, and runs them on this thread or on an executor."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass

from spill.errors import SpillError
from spill.operations.rescale.units import UnitPlan, UnitResult, UnitWriter, WorkerTask, split
from spill.rescale.feeding import inherited_channels
from spill.rescale.handover import Handover
from spill.rescale.ownership import Rescale
from spill.scan.progress import Meter, Progress
from spill.scan.table import ChannelTable, PackingTable
from spill.sources.source import Source

# For an executor of unknown size. More units than old subtasks would only read those again.
_MOST_UNITS = 64
# A unit holds the lists of all its spills' channels, so a lone worker takes about so many channels at a time.
_CHANNELS_PER_UNIT = 250_000


@dataclass(frozen=True, slots=True)
class Workers:
    """Who is to run the units, as the caller asked."""

    count: int | None
    executor: Executor | None
    scheduler: str | None

    @property
    def distributed(self) -> bool:
        """Whether units may run on other machines."""
        return self.executor is not None or self.scheduler is not None

    @property
    def single_thread(self) -> bool:
        return not self.distributed and self.count in (None, 1)

    @contextmanager
    def start(self, rescale: Rescale, channels: ChannelTable) -> Iterator[tuple[Executor | None, list[range]]]:
        """The executor, or None for this thread, and the units."""
        default_count = min(_MOST_UNITS, max(2, rescale.old))
        if self.executor is not None:
            yield self.executor, split(rescale.new, self.count or default_count)
        elif self.scheduler is not None:
            from spill.operations.rescale.executors import dask_cluster

            with dask_cluster(self.scheduler) as (executor, threads):
                yield executor, split(rescale.new, self.count or threads or default_count)
        elif (processes := min(self.count or 1, rescale.new)) > 1:
            from spill.operations.rescale.executors import local_processes

            with local_processes(processes) as executor:
                yield executor, split(rescale.new, processes)
        else:
            count = channels.channel_count() if isinstance(channels, PackingTable) else 1
            yield None, split(rescale.new, max(1, min(math.ceil(count / _CHANNELS_PER_UNIT), rescale.old)))


def run_units(
    writer: UnitWriter,
    source: Source,
    channels: ChannelTable,
    executor: Executor | None,
    units: list[range],
    progress: Progress | None,
) -> UnitResult:
    """Return the results of all units as one."""
    handover = Handover(writer.plan.rescale)
    sizes = {unit: _bytes_to_read(channels, writer.plan, handover, unit) if progress else 0 for unit in units}
    meter = Meter(progress, lambda: sum(sizes.values()))
    if executor is None:
        results = [writer.write(channels, source.storage, unit, meter) for unit in units]
    else:
        task = WorkerTask(writer, source.bookmark(), source.storage.options)
        results = _run_on(executor, task, sizes, meter)
    meter.finish()
    shares = [share for result in results for share in result.shares]
    uploaded = [name for result in results for name in result.uploaded]
    return UnitResult(sorted(shares, key=lambda share: share.subtask), uploaded)


def _bytes_to_read(channels: ChannelTable, plan: UnitPlan, handover: Handover, unit: range) -> int:
    return sum(bundle.size for bundle in channels.bundles(inherited_channels(plan.specs, handover, unit)))


def _run_on(executor: Executor, task: WorkerTask, sizes: dict[range, int], meter: Meter) -> list[UnitResult]:
    results, futures = [], {}
    try:
        for unit in sizes:
            futures[executor.submit(task.run, unit)] = unit
        for future in as_completed(futures):
            results.append(future.result())
            meter(sizes[futures[future]])
    except (SpillError, OSError):
        raise
    except Exception as error:  # each executor has its own errors for a worker that died
        raise SpillError(f"a worker failed: {type(error).__name__}: {error}") from error
    finally:
        for future in futures:
            future.cancel()
    return results
