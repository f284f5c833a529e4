"""What an operation may ask of the thing that it reads. Both kinds of checkpoint answer, and so do spills."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from spill.errors import SpillError
from spill.files.storage import Storage
from spill.flink.metadata.sizes import StateSizes
from spill.scan.table import ChannelTable
from spill.sources.findings import Findings
from spill.sources.inputs import AnyInput
from spill.sources.operators import Receiver

log = logging.getLogger("spill")


@dataclass(frozen=True, slots=True)
class UnpairedOutput:
    """A sender's output for which the checkpoint does not show the receiver.

    Attributes:
        sender: The sending operator's uid, or its id if the uid is not known.
        partition: Which of that operator's outgoing edges this is, counted from 0.
        bytes: The size of all its channels.
        channels: A (sending subtask, receiving subtask, bytes) for each channel.
        why: A sentence that names the gates that it may feed.
    """

    sender: str
    partition: int
    bytes: int
    channels: list[tuple[int, int, int]]
    why: str


class Unpaired(NamedTuple):
    outputs: Sequence[UnpairedOutput] = ()
    # A `job.toml` to fill in, which settles them.
    job_template: str | None = None
    # Why the data gave no evidence, if a file could not be read.
    obstacle: Exception | None = None


class Bookmark(Protocol):
    """Leads a worker to one operator's channels. It is pickled, and leaves nothing for the worker to infer."""

    def reopen(self, storage: Storage) -> AbstractContextManager[ChannelTable]:
        """Raises unless the source is still the same."""


class Source(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def storage(self) -> Storage: ...

    @property
    def own_folders(self) -> list[str]:
        """Where no output may go."""

    @property
    def checkpoint_id(self) -> int | None: ...

    @property
    def metadata_version(self) -> int | None: ...

    @property
    def has_all_subtasks(self) -> bool:
        """False for one subtask's spill."""

    @property
    def has_all_operators(self) -> bool:
        """False for spills, which are those of one operator."""

    @property
    def inputs(self) -> Sequence[AnyInput]:
        """That of the chosen operator, or else of each that has input in flight. They are resolved only once."""

    @property
    def lone_outputs(self) -> Sequence[AnyInput]:
        """The unpaired outputs that may belong to `inputs`, and that can be read alone."""

    def doubts(self) -> list[str]:
        """What is taken on trust of the source as a whole."""

    def require_readable(self) -> None:
        """Raise if an output that may belong to `inputs` can be neither paired nor read alone."""

    def warn_of_unpaired(self) -> None:
        """Say what a reading of `inputs` and `lone_outputs` may lack, and what it may have too much."""

    def warn_of_gaps(self, gate: int) -> None:
        """Say what a reading of only this gate of the only one of `inputs` may lack."""

    def require_one_receiver(self) -> None:
        """Raise, and ask for a choice, if there are several `inputs`."""

    def unpaired(self) -> Unpaired:
        """The outputs that may belong to `inputs`."""

    def idle_operators(self) -> list[Receiver]:
        """Those with no input in flight, unless an operator was chosen."""

    def state_sizes(self) -> Mapping[str, StateSizes]:
        """By operator id. Only Flink's checkpoint has any."""

    def task_names(self) -> Mapping[str, str]:
        """By operator id, where the job's graph shows the operator's task."""

    def short_id(self, receiver: Receiver) -> str | None:
        """What the addresses of the operator's records start with, or None if records have no addresses here."""

    def check_files(self, *, damage_found: bool) -> Findings:
        """Check all that a pass over the channels of `inputs`, which may have found damage, does not cover."""

    def input_to_rescale(self) -> AnyInput | None:
        """Raises unless there is one whole input. None means that nothing is in flight, and no operator is named."""

    def bookmark(self) -> Bookmark:
        """For the channels of the only one of `inputs`."""


def doubts_of(source: Source, inputs: Sequence[AnyInput], *, uses_values: bool = False) -> list[str]:
    doubts = source.doubts()
    for operator_input in inputs:
        doubts += operator_input.doubts(uses_values=uses_values)
    return doubts


def warn_of_doubts(source: Source, inputs: Sequence[AnyInput], *, uses_values: bool = False) -> None:
    """Say what the answer takes on trust. Each operation does so once."""
    for doubt in doubts_of(source, inputs, uses_values=uses_values):
        log.warning("%s", doubt)


def source_changed(path: str) -> SpillError:
    return SpillError(f"{path} changed while it was read, or a worker sees another file there")
