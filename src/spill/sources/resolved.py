"""A gate once all that is said of it has been weighed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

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

    @property
    def typed_spec(self) -> GateSpec | None:
        """The spec, if that says anything of the records' bytes."""
        return None if self.origins.type is FactOrigin.NOWHERE else self.spec

    @property
    def is_keyed(self) -> bool:
        """Whether its key is known."""
        return self.origins.key is not FactOrigin.NOWHERE

    @property
    def partitioner(self) -> str:
        return self.spec.partitioner if self.spec else "hash"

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
