"""A unit of a rescale: a range of new subtasks, written from the old subtasks that feed it.

Its bytes depend on nothing but the input, so a unit may be retried, or run twice at once. It builds in a directory
of its own. On a disk the first rename wins; in an object store the second upload is the same bytes.
"""

import errno
import math
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from spill.errors import SpillError
from spill.files import disk
from spill.files.locations import is_url
from spill.files.outputs import upload_tree
from spill.files.storage import Storage
from spill.records.gate import as_gates
from spill.records.spec import GateSpec
from spill.rescale.feeding import feed
from spill.rescale.handlers import WIDEST_PASS, SpillingFanOutHandler
from spill.rescale.ownership import Rescale
from spill.scan.table import ChannelTable
from spill.sources.source import Bookmark
from spill.sources.spills.channels import SpillBundle
from spill.store.directory import subtask_name
from spill.store.manifest import MANIFEST
from spill.store.state import FetchedChannelState, files_of
from spill.store.summary import Share


def split(parallelism: int, count: int) -> list[range]:
    """At least `count` even ranges if there are that many subtasks, none wider than one pass can write."""
    passes_needed = math.ceil(parallelism / WIDEST_PASS)
    count = min(parallelism, max(count, passes_needed))
    return [range(n * parallelism // count, (n + 1) * parallelism // count) for n in range(count)]


class UnitPlan(NamedTuple):
    """All that decides the bytes of the spills, beside the records."""

    specs: dict[int, GateSpec]
    rescale: Rescale
    checkpoint_id: int | None
    operator: str | None
    compression: str | None


class UnitResult(NamedTuple):
    """`uploaded` names each object, as `subtask-N/FILE`."""

    shares: list[Share]
    uploaded: list[str]


@dataclass(frozen=True, slots=True)
class UnitWriter:
    """`target` gets the `subtask-N` directories.

    Units build in `work_directory`, which is on the target's disk unless that is a URL. With None, each builds in
    its own machine's temporary directory.
    """

    plan: UnitPlan
    target: str
    work_directory: Path | None

    def write(
        self, channels: ChannelTable, storage: Storage, subtasks: range, advance: Callable[[int], None] | None = None
    ) -> UnitResult:
        uploaded = []
        with self._unit_directory() as directory:
            with SpillingFanOutHandler(
                directory,
                as_gates(self.plan.specs),
                self.plan.rescale,
                subtasks=subtasks,
                checkpoint_id=self.plan.checkpoint_id,
                operator=self.plan.operator,
                durable=True,
                compression=self.plan.compression,
            ) as handler:
                records = feed(handler, channels, advance)
                states = handler.finish()
            if is_url(self.target):
                upload_tree(storage, directory, self.target, last=MANIFEST)
                uploaded = sorted(str(path.relative_to(directory)) for path in directory.glob("*/*"))
            else:
                for subtask in subtasks:
                    _put_in_place(directory / subtask_name(subtask), Path(self.target, subtask_name(subtask)))
        shares = [share_of(subtask, count, states[subtask]) for subtask, count in zip(subtasks, records, strict=True)]
        return UnitResult(shares, uploaded)

    @contextmanager
    def _unit_directory(self) -> Iterator[Path]:
        parent = self.work_directory or Path(tempfile.gettempdir())
        directory = parent / f"spill-unit-{secrets.token_hex(6)}"
        try:
            os.mkdir(directory, 0o777 if self.work_directory else 0o700)
        except FileNotFoundError:
            raise SpillError(
                f"a worker cannot see {parent}: the rescale has ended, or the output's disk is not shared"
            ) from None
        try:
            yield directory
        finally:
            try:
                os.rmdir(directory)
            except OSError:  # it failed, was uploaded, or came second
                shutil.rmtree(directory, ignore_errors=True)


@dataclass(frozen=True, slots=True)
class WorkerTask:
    """It is pickled to other processes, which open the source for themselves."""

    writer: UnitWriter
    bookmark: Bookmark
    # These have the credentials, and an executor may log its tasks.
    storage_options: Mapping[str, Any] | None = field(repr=False)

    def run(self, subtasks: range) -> UnitResult:
        with Storage(self.storage_options) as storage, self.bookmark.reopen(storage) as channels:
            return self.writer.write(channels, storage, subtasks)


def _put_in_place(built: Path, target: Path) -> None:
    try:
        disk.rename(built, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        if (built / MANIFEST).read_bytes() != (target / MANIFEST).read_bytes():
            raise SpillError(f"two runs of one unit gave different spills for {target.name}") from None


def share_of(subtask: int, records: int, state: FetchedChannelState) -> Share:
    with state:
        return Share(subtask, records, SpillBundle(state).size, files_of(state).manifest.identity)
