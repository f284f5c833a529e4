"""What `inspect` returns. Bytes count elements with their length fields; timestamps are milliseconds."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class ChannelReport:
    """`unsent_bytes` is the share of `bytes` that the sender still held. Counts are None for bytes of no records."""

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
    """`records` is exact up to 100,000 different keys, and beyond that too low by at most `undercount`."""

    key: Any
    records: int
    undercount: int
    # The key as `cat` prints it, which takes its type: a float and a double with one value differ.
    _printed: str = field(default="null", compare=False, repr=False)

    def __str__(self) -> str:
        return self._printed


@dataclass(frozen=True, slots=True)
class GateReport:
    gate: int
    sender: str | None
    partition: int | None
    type: str | None
    key: str | None
    hottest_keys: list[HotKey]


@dataclass(frozen=True, slots=True)
class Load:
    """The records that a subtask would get, without control elements."""

    subtask: int
    records: int
    bytes: int


@dataclass(frozen=True, slots=True)
class OperatorReport:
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


@dataclass(frozen=True, slots=True)
class UnpairedOutput:
    """A sender's output whose receiver the checkpoint leaves open. `channels` has (sender, receiver, bytes)."""

    sender: str
    partition: int
    bytes: int
    channels: list[tuple[int, int, int]]
    why: str


@dataclass(frozen=True, slots=True)
class Inspection:
    """`operators` have input in flight, and `other_operators` have none. `metadata_version` is None for spills."""

    path: str
    checkpoint_id: int | None
    metadata_version: int | None
    operators: list[OperatorReport]
    other_operators: list[OperatorReport]
    unpaired: list[UnpairedOutput]
    job_template: str | None
    problems: list[str]

    def to_json(self) -> str:
        return json.dumps(self, default=_plain, allow_nan=False)


def _plain(report: object) -> dict[str, Any]:
    if not is_dataclass(report):
        raise TypeError(f"{report!r} has no JSON form")
    plain = {item.name: getattr(report, item.name) for item in fields(report)}
    if isinstance(report, HotKey):
        plain["key"] = json.loads(plain.pop("_printed"))
    return plain
