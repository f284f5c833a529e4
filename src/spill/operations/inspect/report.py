"""What `inspect` returns. Bytes count elements with their length fields; timestamps are milliseconds."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from operator import attrgetter
from typing import Any

from spill.flink.metadata.sizes import StateSizes
from spill.sources.source import UnpairedOutput


@dataclass(frozen=True, slots=True)
class ChannelReport:
    """What is in flight on one channel.

    Attributes:
        subtask: The receiving subtask.
        gate: The gate's number.
        channel: The sending subtask.
        bytes: The size of all its elements, with their length fields.
        unsent_bytes: The share of `bytes` that the sender still held.
        records: How many records it holds, or None if its bytes are no elements.
        watermarks: How many watermarks it holds, or None if its bytes are no elements.
        oldest: The earliest timestamp of a record in milliseconds, or None if no record has one.
        newest: The latest such timestamp.
    """

    subtask: int
    gate: int
    channel: int
    bytes: int
    unsent_bytes: int
    records: int | None
    watermarks: int | None
    oldest: int | None
    newest: int | None


@dataclass(frozen=True, slots=True)
class HotKey:
    """A key that many records have. As a `str`, it is the key in JSON as `cat` prints it.

    Attributes:
        key: The key's value.
        records: How many records have it. The count is exact up to 100,000 different keys.
        undercount: By how many `records` may be too low, where there are more keys than that.
    """

    key: Any
    records: int
    undercount: int
    # Printing takes the key's type: a float and a double with one value differ.
    _printed: str = field(default="null", compare=False, repr=False)

    def __str__(self) -> str:
        return self._printed


@dataclass(frozen=True, slots=True)
class GateReport:
    """One input of an operator. Whatever is not known is None.

    Attributes:
        gate: The gate's number.
        sender: The sending operator's uid, or its id if the uid is not known.
        partition: Which of the sender's outgoing edges feeds this gate.
        type: The records' type.
        key: The key's fields, as text.
        hottest_keys: The ten keys with the most records, the hottest first. It is empty if the key is not known.
        hash: How a key gives its key group: "flink", "kafka" or "identity". It is None if no hash is known.
        partitioner: How the senders spread the records.
    """

    gate: int
    sender: str | None
    partition: int | None
    type: str | None
    key: str | None
    hottest_keys: list[HotKey]
    hash: str | None = None
    partitioner: str | None = None


@dataclass(frozen=True, slots=True)
class Load:
    """What one subtask would get in a rescale, without control elements.

    Attributes:
        subtask: The new subtask.
        records: How many records it would get.
        bytes: Their size.
    """

    subtask: int
    records: int
    bytes: int


@dataclass(frozen=True, slots=True)
class OperatorReport:
    """What is in flight to one operator. Whatever the source does not say is None.

    Attributes:
        operator: Its uid, or its id if the uid is not known.
        id: Its id.
        name: Its name, which a checkpoint holds from Flink 2 on.
        parallelism: How many subtasks it had.
        max_parallelism: How many key groups it has.
        bytes: The size of all its channels.
        records: How many records they hold.
        watermarks: How many watermarks they hold.
        oldest: The earliest timestamp of a record, in milliseconds.
        newest: The latest such timestamp.
        gates: Each gate that has data.
        channels: Each channel that has data, by subtask.
        after_rescale: The load of each new subtask, if `inspect` was given a parallelism or owners.
        owners: The subtask of each key group, or None if they own Flink's ranges. One subtask's spill knows only its
            own key groups, and has None for the others.
        sizes: What its share of the checkpoint is made of. Only Flink's checkpoints say so.
        task: The name of its task as Flink's UI shows it, if a plan or the jar tells.
    """

    operator: str | None
    id: str | None
    name: str | None
    parallelism: int | None
    max_parallelism: int | None
    bytes: int = 0
    records: int = 0
    watermarks: int = 0
    oldest: int | None = None
    newest: int | None = None
    gates: list[GateReport] = field(default_factory=list)
    channels: list[ChannelReport] = field(default_factory=list)
    after_rescale: list[Load] | None = None
    owners: list[int | None] | None = None
    sizes: StateSizes | None = None
    task: str | None = None


@dataclass(frozen=True, slots=True)
class Inspection:
    """What `inspect` found.

    Attributes:
        path: The directory that was read.
        checkpoint_id: The checkpoint's number, or None for a spill that does not say it.
        metadata_version: The version of Flink's `_metadata` or of an engine's `checkpoint.json`, or None for spills.
        operators: The operator that was asked for, or else all that have input in flight.
        other_operators: Those that have none, unless one operator was asked for.
        unpaired: The outputs for which the checkpoint does not show the receiver.
        job_template: A `job.toml` to fill in, which settles `unpaired`. It is None if there are none.
        problems: A message for each damaged place or file that could not be read.
    """

    path: str
    checkpoint_id: int | None
    metadata_version: int | None
    operators: list[OperatorReport]
    other_operators: list[OperatorReport]
    unpaired: list[UnpairedOutput]
    job_template: str | None
    problems: list[str]

    def to_json(self) -> str:
        """The whole report as one line of JSON, as `spill inspect --json` prints it."""
        return "".join(json_pieces(self))


_CHANNEL_FIELDS = [item.name for item in fields(ChannelReport)]
_CHANNEL_JSON = "{" + ", ".join(f'"{name}": %s' for name in _CHANNEL_FIELDS) + "}"
_channel_values = attrgetter(*_CHANNEL_FIELDS)
_CHANNELS_PER_PIECE = 1000


def json_pieces(part: object) -> Iterator[str]:
    """The JSON of a report or a part of one. That of a million channels would take more memory than they do."""
    if isinstance(part, Inspection | OperatorReport):
        for number, item in enumerate(fields(part)):
            yield f'{", " if number else "{"}"{item.name}": '
            yield from json_pieces(getattr(part, item.name))
        yield "}"
    elif isinstance(part, list) and part and isinstance(part[0], OperatorReport):
        for number, operator in enumerate(part):
            yield ", " if number else "["
            yield from json_pieces(operator)
        yield "]"
    elif isinstance(part, list) and part and isinstance(part[0], ChannelReport):
        for first in range(0, len(part), _CHANNELS_PER_PIECE):
            channels = map(_channel_values, part[first : first + _CHANNELS_PER_PIECE])
            yield ", " if first else "["
            yield ", ".join(_CHANNEL_JSON % numbers for numbers in channels).replace("None", "null")
        yield "]"
    else:
        yield json.dumps(part, default=_as_dict, allow_nan=False)


def _as_dict(report: object) -> dict[str, Any]:
    if isinstance(report, HotKey):
        return {"key": json.loads(str(report)), "records": report.records, "undercount": report.undercount}
    if not is_dataclass(report):
        raise TypeError(f"{report!r} has no JSON form")
    return {item.name: getattr(report, item.name) for item in fields(report)}
