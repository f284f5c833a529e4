"""A unit of a rescale: a range of new subtasks, written from the old subtasks that feed it.

Its bytes depend on nothing but the input, so a unit may be retried, or run twice at once. It builds in a directory
of its own. On a disk the first rename wins; in an object store the second upload is the same bytes.
"""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spill.errors import SpillError
from spill.files import disk
from spill.files.locations import is_url
from spill.files.outputs import upload_tree
from spill.files.storage import Storage
from spill.records.spec import GateSpec
from spill.rescale.feeding import feed
from spill.rescale.handlers import WIDEST_PASS, SpillingFanOutHandler
from spill.rescale.ownership import Rescale
from spill.rescale.resolved_gates import as_gates
from spill.scan.inputs import Input
from spill.sources.description import Description
from spill.sources.source import open_source
from spill.sources.spills.channels import SpillBundle
from spill.store.directory import subtask_name
from spill.store.manifest import MANIFEST
from spill.store.state import FetchedChannelState, files_of
from spill.store.summary import Share


def split(parallelism: int, count: int) -> list[range]:
    """At least `count` even ranges if there are that many subtasks, none wider than one pass can write."""
    count = min(parallelism, max(count, -(-parallelism // WIDEST_PASS)))
    return [range(n * parallelism // count, (n + 1) * parallelism // count) for n in range(count)]


class Written(NamedTuple):
    """`uploaded` names each object, as `subtask-N/FILE`."""

    shares: list[Share]
    uploaded: list[str]


@dataclass(frozen=True, slots=True)
class Work:
    """What all units share. It is pickled to other processes, and leaves nothing for them to infer.

    `target` gets the `subtask-N` directories. Units build in `scratch`, which is on its disk unless it is a URL.
    With None, each builds in its own machine's temporary directory.
    """

    source: str
    fingerprint: str
    description: Description = field(repr=False)  # it has the credentials, and an executor may log its tasks
    gates: dict[int, GateSpec]
    change: Rescale
    compression: str | None
    target: str
    scratch: Path | None

    def run(self, subtasks: range) -> Written:
        """In a worker, which opens the source for itself."""
        with open_source(self.source, self.description) as opened:
            if opened.fingerprint != self.fingerprint or (stored := opened.sole_input()) is None:
                raise SpillError(f"{self.source} changed during the rescale, or a worker sees another file there")
            stored.gates = self.gates
            return self.write(stored, opened.storage, subtasks)

    def write(
        self, stored: Input, storage: Storage, subtasks: range, advance: Callable[[int], None] | None = None
    ) -> Written:
        uploaded = []
        with self._private() as private:
            with SpillingFanOutHandler(
                private,
                as_gates(stored.gates),
                self.change,
                subtasks=subtasks,
                checkpoint_id=stored.checkpoint_id,
                operator=stored.id,
                durable=True,
                compression=self.compression,
            ) as handler:
                records = feed(handler, stored, advance)
                states = handler.finish()
            if is_url(self.target):
                upload_tree(storage, private, self.target, last=MANIFEST)
                uploaded = sorted(str(path.relative_to(private)) for path in private.glob("*/*"))
            else:
                for subtask in subtasks:
                    _put_in_place(private / subtask_name(subtask), Path(self.target, subtask_name(subtask)))
        shares = [share_of(subtask, count, states[subtask]) for subtask, count in zip(subtasks, records, strict=True)]
        return Written(shares, uploaded)

    @contextmanager
    def _private(self) -> Iterator[Path]:
        private = (self.scratch or Path(tempfile.gettempdir())) / f"spill-unit-{secrets.token_hex(6)}"
        try:
            os.mkdir(private, 0o777 if self.scratch else 0o700)
        except FileNotFoundError:
            raise SpillError(
                f"a worker cannot see {private.parent}: the rescale has ended, or the output's disk is not shared"
            ) from None
        try:
            yield private
        finally:
            try:
                os.rmdir(private)
            except OSError:  # it failed, was uploaded, or came second
                shutil.rmtree(private, ignore_errors=True)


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
