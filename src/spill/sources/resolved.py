"""A gate once all that is said of it has been weighed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from spill.arguments import argument
from spill.records.spec import GateSpec
from spill.sources.claims import FactOrigin
from spill.sources.operators import Sender


class Doubt(NamedTuple):
    """Why a gate's values may be misread. It is `refuted` if the records speak against the type as it stands.

    A doubt `past_key` concerns only later fields, and so nothing that needs just the key.
    """

    text: str
    refuted: bool
    past_key: bool = False


class FactOrigins(NamedTuple):
    """The `layout` comes from the data where the records chose another than the one that was stated."""

    type: FactOrigin = FactOrigin.NOWHERE
    key: FactOrigin = FactOrigin.NOWHERE
    partitioner: FactOrigin = FactOrigin.NOWHERE
    layout: FactOrigin = FactOrigin.NOWHERE
    sender: FactOrigin = FactOrigin.NOWHERE
    old_senders: FactOrigin = FactOrigin.NOWHERE
    new_senders: FactOrigin = FactOrigin.NOWHERE


@dataclass(frozen=True, slots=True)
class ResolvedGate:
    number: int
    # The gate and its operator, as a message names them.
    title: str
    in_flight: bool
    # None if nothing describes the gate.
    spec: GateSpec | None
    sender: Sender | None
    # What shows that the edge is partitioned by a key, if anything does.
    why_keyed: str | None
    origins: FactOrigins
    doubt: Doubt | None = None
    # A message, if the key was stated as a POJO and the records do not show its hash. The spec then has no key.
    unproved_key: str | None = None
    # As the claims of these names have them.
    stored_hash: str | None = None
    stored_partitioner: str | None = None

    @property
    def typed_spec(self) -> GateSpec | None:
        """The spec, if that says anything of the records' bytes."""
        return None if self.origins.type is FactOrigin.NOWHERE else self.spec

    @property
    def has_values(self) -> bool:
        """Whether a type or the job's code reads its records."""
        return bool(self.typed_spec or (self.spec and self.spec.job_code))

    @property
    def is_keyed(self) -> bool:
        """Whether its key is known."""
        return self.origins.key is not FactOrigin.NOWHERE

    @property
    def partitioner(self) -> str:
        return self.spec.partitioner if self.spec else "hash"

    @property
    def hash(self) -> str:
        """The hash of the stated key, or else that by which the records were stored."""
        return self.spec.hash if self.spec and self.is_keyed else self.stored_hash or "flink"

    @property
    def misstatement(self) -> str | None:
        """A message, if what is stated would route the records wrongly, and the records might not show it."""
        if self.stored_partitioner == "broadcast" != self.partitioner:
            return (
                f"{self.title} is said to be a {self.partitioner} edge, but its manifest says broadcast: "
                "each subtask holds its own copy of the records. Leave out the gate's key and partitioner"
            )
        if self.stored_partitioner == "forward" and self.partitioner in ("broadcast", "global"):
            return (
                f"{self.title} is said to be a {self.partitioner} edge, but its manifest says forward: "
                "its records can move only by a key that they lie by, or as a rebalance edge"
            )
        # Flink's hash is the default, so it may be there only because none was given.
        is_by_flink = self.spec and self.is_keyed and self.hash == "flink" and not self.spec.group_function
        if is_by_flink and self.stored_hash not in (None, "flink"):
            stored = str(self.stored_hash)
            fix = f'hash = "{stored}" to its edge' if self.origins.key is FactOrigin.JOB else argument("hash", stored)
            return f"{self.title} is keyed by Flink's hash, but its manifest has the hash {stored}: add {fix}"
        return None

    @property
    def key_contradiction(self) -> str | None:
        """A message, if the gate is said to have no key and is known to have one."""
        if self.partitioner == "hash" or not self.why_keyed:
            return None
        return f"gate {self.number} is said to be a {self.partitioner} edge, but {self.why_keyed}"

    def unreadable_warning(self, count: int) -> str:
        """For records that are sound, but of a kind that the type does not describe."""
        assert self.spec
        return (
            f"{self.title}: {count:,} of the records hold what {self.spec.type:.200} does not describe, "
            "such as a POJO's subclass, unless that type is wrong. Their values and keys were not read"
        )


def specs_of(gates: Mapping[int, ResolvedGate]) -> dict[int, GateSpec]:
    return {number: gate.spec for number, gate in gates.items() if gate.spec}
