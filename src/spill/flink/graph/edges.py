"""What a checkpoint does not say, and the user does: which output feeds which gate, with what in it."""

from dataclasses import KW_ONLY, dataclass

from spill.arguments import as_integer, plain_integer
from spill.errors import UsageError
from spill.records.gate import Gate, parse_partitioner, spec_of
from spill.records.keys import KeyFields, check_parallelism, parse_hash
from spill.records.spec import GateSpec

_MOST_ENDS = 1 << 31


@dataclass(frozen=True, slots=True)
class Edge:
    """One edge of the job, as an `[[edge]]` of `job.toml` describes it.

    A task is named as Flink's UI shows it, or by one of its operators: a uid, a name, or an id or the start of that.

    Attributes:
        sender: The sending task. It may be left out where the checkpoint shows it.
        receiver: The receiving task. It may be left out if only one has input in flight.
        partition: Which of the sender's outgoing edges this is, counted from 0.
        gate: Which of the receiver's incoming edges this is, counted from 0.
        type: The records' type, such as "tuple<long,string>".
        key: The key's field by index or name, or several fields. It needs `type`.
        key_as: What the key's fields are wrapped in for hashing, as for a `Gate`.
        partitioner: How the sender spreads the records: "hash", "rebalance", "global", "forward" or "broadcast".
        senders: The sender's parallelism after the rescale, if that changes too.
        hash: How the key gives its key group: "flink", "kafka" or "identity".
        new_receiver: For a changed job, the task of the new job that is to get this edge's records.
        new_gate: Which of that task's incoming edges they go to. It may be left out if there is only one.
        drop: Whether `repair` with `adapt` gives this edge's records up, as when the new job has no such edge.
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
    hash: str = "flink"
    new_receiver: str | None = None
    new_gate: int | None = None
    drop: bool = False

    def __post_init__(self) -> None:
        # The class is frozen, so this is the only way to store the numbers as plain integers.
        object.__setattr__(self, "partition", _end_number("partition", self.partition))
        object.__setattr__(self, "gate", _end_number("gate", self.gate))
        if self.senders is not None:
            object.__setattr__(self, "senders", check_parallelism("senders", self.senders))
        if self.new_gate is not None:
            object.__setattr__(self, "new_gate", _end_number("new_gate", self.new_gate))
            if self.new_receiver is None:
                raise UsageError("new_gate needs new_to, which names the new job's task")
        if not isinstance(self.drop, bool):
            raise UsageError(f"drop is true or false, not {self.drop!r:.40}")
        if self.drop and self.new_receiver is not None:
            raise UsageError("an edge's records are either dropped or go to new_to: give only one of the two")
        object.__setattr__(self, "key", _plain_key(self.key))
        spec_of_edge(self)


def spec_of_edge(edge: Edge) -> GateSpec | None:
    """None if the edge says nothing of its records."""
    if edge.type is not None:
        return spec_of(Gate(edge.type, edge.key, key_as=edge.key_as, partitioner=edge.partitioner, hash=edge.hash))
    if edge.key is not None or edge.key_as is not None:
        raise UsageError("a key needs a type, which says where it is in a record")
    if parse_hash(edge.hash) != "flink":
        raise UsageError("a hash needs a type and a key")
    if parse_partitioner(edge.partitioner) == "hash":
        return None
    # Without a key nothing has to be found in a record, so its bytes can stay unread.
    return spec_of(Gate("rest", partitioner=edge.partitioner))


def _end_number(name: str, value: object) -> int:
    number = as_integer(value)
    if number is None or not 0 <= number < _MOST_ENDS:
        raise UsageError(f"{name} is a whole number from 0 on, not {value!r:.40}")
    return number


def _plain_key(key: object) -> object:
    """With a plain `int` for each index, since the key may be written back into a `job.toml`."""
    if isinstance(key, list):
        return list(map(plain_integer, key))
    return tuple(map(plain_integer, key)) if isinstance(key, tuple) else plain_integer(key)
