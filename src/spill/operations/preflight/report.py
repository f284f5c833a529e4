"""What `preflight` returns."""

from dataclasses import dataclass
from typing import Literal

Cause = Literal[
    "operator-gone",
    "not-first",
    "not-last",
    "gate-number",
    "partition-number",
    "no-entry",
    "chained",
    "aligned",
    "crossed",
    "dropped",
    "unreadable",
    "key",
    "rescale",
    "max-parallelism",
    "unclaimed-state",
    "finished",
    "ignored",
    "missing-file",
    "damaged",
    "unknown",
]


@dataclass(frozen=True, slots=True)
class Risk:
    """One reason why a restore may not deliver every record in flight.

    Attributes:
        cause: A word for scripts, such as "not-first", "key" or "unknown". `docs/preflight.md` lists them.
        edge: The checkpoint's edge, as "sender -> receiver", or None if the whole restore is at stake.
        records: How many records are at risk.
        reason: What is wrong, and what Flink would do.
        remedy: What to do about it.
    """

    cause: Cause
    edge: str | None
    records: int
    reason: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Preflight:
    """Whether a job that restores a checkpoint will get every record in flight, at the right input.

    Attributes:
        passed: Whether that is established. It is so if there are no `risks`.
        records: How many records are in flight.
        records_at_risk: How many of them some risk concerns.
        parallelism: The default parallelism at which the job was built. The verdict holds for that one.
        flink_version: That of the installation.
        risks: Each cause, for each edge.
        not_checked: A sentence for each thing that the verdict does not cover.
        mapping: A `job.toml` to fill in, if some edge's place in the new job is not known.
    """

    passed: bool
    records: int
    records_at_risk: int
    parallelism: int
    flink_version: str
    risks: list[Risk]
    not_checked: list[str]
    mapping: str | None

    def __bool__(self) -> bool:
        """The same as `passed`, so that `if preflight(...)` lets no failed verdict through."""
        return self.passed
