"""What is said of a gate, and by whom. `resolve_gates` weighs the claims against each other."""

from enum import IntEnum, auto
from typing import NamedTuple

from spill.records.spec import GateSpec
from spill.sources.operators import Sender


class FactOrigin(IntEnum):
    """Where a fact comes from. Of two claims to one fact, that of the earlier origin wins."""

    JOB = auto()  # an edge of `job=`
    ARGUMENT = auto()  # `gates=` or `senders=`
    JAR = auto()
    PLAN = auto()
    MANIFEST = auto()
    CHECKPOINT = auto()
    DATA = auto()
    NOWHERE = auto()


class Claim(NamedTuple):
    """What one origin says of one gate, or of every gate if `gate` is None. It is silent on what it leaves None."""

    origin: FactOrigin
    gate: int | None
    # The type, the key and the partitioner. They are taken together, since a key means nothing under another type.
    spec: GateSpec | None = None
    # In the place of a `spec` that this release cannot read: the error to raise, unless a better claim replaces it.
    unsupported: str | None = None
    sender: Sender | None = None
    # The sender's parallelism in the stored data, and after the rescale.
    old_senders: int | None = None
    new_senders: int | None = None
    # What shows that the edge is partitioned by a key, whether or not the key is known.
    why_keyed: str | None = None
    # How the stored records were spread, which no later statement changes: by which hash, and by which partitioner.
    stored_hash: str | None = None
    stored_partitioner: str | None = None
