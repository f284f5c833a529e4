"""What a checkpoint does not say, and the user does: which output feeds which gate, with what in it."""

from dataclasses import KW_ONLY, dataclass

from spill.errors import UsageError
from spill.records.gate import Gate, parse_partitioner, spec_of
from spill.records.keys import KeyFields, check_parallelism
from spill.records.spec import GateSpec


@dataclass(frozen=True, slots=True)
class Edge:
    """One `[[edge]]` of `job.toml`.

    `sender` is the last operator of the sending chain, and `receiver` the first of the receiving one, each by uid,
    name or id. Either may be left out where the checkpoint shows it. `senders` is the sender's new parallelism.
    """

    sender: str | None = None
    receiver: str | None = None
    _: KW_ONLY
    partition: int = 0
    gate: int = 0
    type: str | None = None
    key: KeyFields | None = None
    key_as: str | None = None
    partitioner: str = "hash"
    senders: int | None = None

    def __post_init__(self) -> None:
        for name, number in (("partition", self.partition), ("gate", self.gate)):
            if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number < 1 << 31:
                raise UsageError(f"{name} is a whole number from 0 on, not {number!r:.40}")
        if self.senders is not None:
            check_parallelism("senders", self.senders)
        self._described()

    def _described(self) -> GateSpec | None:
        if self.type is not None:
            return spec_of(Gate(self.type, self.key, key_as=self.key_as, partitioner=self.partitioner))
        if self.key is not None or self.key_as is not None:
            raise UsageError("a key needs a type, which says where it is in a record")
        # Without a key nothing has to be found in a record, so its bytes can stay unread.
        return (
            None
            if parse_partitioner(self.partitioner) == "hash"
            else spec_of(Gate("rest", partitioner=self.partitioner))
        )
