"""`Gate`, and the checks of what users say about one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from spill.arguments import as_integer
from spill.errors import UsageError
from spill.records import elements
from spill.records.encoding import batches
from spill.records.encoding._batches import encode_all
from spill.records.encoding._encoder import encode_record
from spill.records.forms.arrow.inference import type_for
from spill.records.keys import (
    WHOLE_VALUE,
    KeyFields,
    check_parallelism,
    is_sql_column,
    open_key_in,
    owner_of,
    parse_hash,
    parse_key,
)
from spill.records.owners import Owners, Ownership
from spill.records.plan import KEY_FORMS
from spill.records.spec import JAVA_ROW, GateSpec
from spill.records.types.parser import parse_type, suggestion
from spill.runtime.callbacks import require_sync

PARTITIONERS = ("hash", "rebalance", "global", "forward", "broadcast")
_PARTITIONER_ALIASES = {"keyby": "hash", "key_by": "hash", "shuffle": "rebalance"}


class Gate:
    """One input of an operator: the type of its records, and how they are spread over subtasks.

    A gate is immutable. Threads may share it, and it can be pickled if its functions can.

    Args:
        type: The records' type, such as `"tuple<long,string>"`. `docs/types.md` has the language.
        key: A field's index or name, several of them, or a function from a value to its key. Only routing needs it.
            `partition` and a rescale give a function the value as a `Decoder` gives it, so give `owner` the same.
        key_as: What the key's fields are wrapped in for hashing: `"row"`, `"tuple"`, nothing (`"field"`), or a class
            whose `hashCode` has the form `"record"`, `"objects"` or `"lombok"`. With any, SQL's columns hash as Java
            objects.
        key_type: The type of what a key function returns, which decides its hash.
        key_group: For an engine that hashes in its own way: a function from a value to its key group, given
            instead of a key.
        partitioner: How the senders choose a subtask: `"hash"`, `"rebalance"`, `"global"`, `"forward"` or
            `"broadcast"`.
        senders: The sending operator's parallelism, as (old, new), if that changes too.
        hash: How a key becomes its key group. `"flink"` hashes it as Flink does. With `"kafka"`, the key group is the
            partition that Kafka's default partitioner chooses, of `max_parallelism`. With `"identity"`, the key is
            an integer that is itself the key group.
    """

    def __init__(
        self,
        type: str,
        key: KeyFields | Callable[[Any], Any] | None = None,
        *,
        key_as: str | None = None,
        key_type: str | None = None,
        key_group: Callable[[Any], int] | None = None,
        partitioner: str = "hash",
        senders: tuple[int, int] | None = None,
        hash: str = "flink",
    ) -> None:
        value_type = parse_type(type)
        partitioner = parse_partitioner(partitioner)
        key_as, hash = parse_key_as(key_as), parse_hash(hash)
        senders = None if senders is None else _parse_senders(senders)
        if callable(key) != (key_type is not None):
            raise UsageError("a key function and key_type go together: the hash depends on the key's type")
        if key_group is not None and (key is not None or not callable(key_group)):
            raise UsageError("key_group is a function from a value to its key group, given instead of a key")
        if partitioner != "hash" and (key is not None or key_group is not None):
            raise UsageError(f"a {partitioner} edge has no key: leave out the key or the partitioner")
        if key_as is not None and key is None:
            raise UsageError("key_as needs a key")
        if hash != "flink" and key is None:
            raise UsageError(f"the hash {hash} needs a key")

        for name, function in (("key", key), ("key_group", key_group)):
            if callable(function):
                require_sync(name, function)

        key_paths = () if key is None or callable(key) else parse_key(value_type, key, key_as)
        open_key = open_key_in(value_type, key_paths, key_as)
        if open_key is not None and hash != "flink":
            raise UsageError(f"the hash {hash} takes a key of one field that has no fields of its own")
        self._spec = GateSpec(
            value_type,
            key_paths if open_key is None else (),
            key_as,
            partitioner,
            senders,
            key_function=key if callable(key) else None,
            key_spec=None if key_type is None else spec_of(Gate(key_type, WHOLE_VALUE, key_as=key_as, hash=hash)),
            group_function=key_group,
            hash=hash,
            open_key=open_key,
        )
        if self._spec.key_spec:
            self._spec.key_spec.require_settled_key()  # no records could settle what a function returns
        self._spec.plan  # noqa: B018 (compiling refuses a key that cannot be hashed)

    @classmethod
    def from_arrow(cls, schema: Any, key: KeyFields | Callable[[Any], Any] | None = None, **arguments: Any) -> Self:
        """The gate whose type is a `row` of a schema's columns. `docs/arrow.md` says which type each column gets.

        Args:
            schema: An Arrow schema, or Arrow data such as a DataFrame.
            key: A column's name, or any other key that `Gate` takes.
            **arguments: The other arguments of `Gate`.
        """
        return cls(type_for(schema), key, **arguments)

    @property
    def type(self) -> str:
        """The type in its standard spelling."""
        return self._spec.type

    @property
    def key(self) -> str | None:
        """The key's fields as text, or None if there is no key or it is a function."""
        return self._spec.key

    @property
    def key_as(self) -> str | None:
        """The wrapper that the key is hashed as, if one was stated."""
        return self._spec.key_as

    @property
    def hash(self) -> str:
        """How a key becomes its key group: `"flink"`, `"kafka"` or `"identity"`."""
        return self._spec.hash

    @property
    def partitioner(self) -> str:
        """The partitioner in its standard spelling."""
        return self._spec.partitioner

    @property
    def senders(self) -> tuple[int, int] | None:
        """The sending operator's (old, new) parallelism, if that was stated."""
        return self._spec.senders

    def encode(self, value: Any, timestamp: int | None = None, *, row_kind: str = "insert") -> bytes:
        """One record with its length field, ready to be put in a buffer.

        Args:
            value: A value of the gate's type. One that does not fit raises `UsageError`. Only a `float` or a
                `double` is rounded, to the nearest.
            timestamp: The record's time in milliseconds, if it has one. As in Flink, -2**63 is read back as none.
            row_kind: For a row or an SQL row: `"insert"`, `"update_before"`, `"update_after"` or `"delete"`.
        """
        return encode_record(self._spec.plan, value, timestamp, row_kind)

    def encode_batch(self, records: Any, *, timestamps: Any = None, row_kind: str = "insert") -> bytes:
        """Many records as one buffer, in their order.

        Args:
            records: An iterable of values, or Arrow data: any object with `__arrow_c_array__` or
                `__arrow_c_stream__`. Columns match the type's fields by name, or by place if it has no names.
            timestamps: For each record its time in milliseconds or None, as an iterable or an Arrow column. For Arrow
                records it may be the name of one of their columns, and is by default their `_timestamp`, if any.
            row_kind: That of all the records: see `Gate.encode`. Arrow records may have a column `_row_kind` instead.

        Raises:
            UsageError: A value does not fit. The message names its row and field, and no record is returned.
        """
        return encode_all(batches.supply_of(self._spec, records, timestamps, row_kind))

    def partition(
        self,
        records: Any,
        parallelism: int,
        max_parallelism: int = 128,
        *,
        owners: Owners | None = None,
        timestamps: Any = None,
        row_kind: str = "insert",
    ) -> list[bytes]:
        """Many records as one buffer for each subtask, in their order.

        For the other arguments, see `Gate.encode_batch`. Without a key, the partitioner decides: `"rebalance"` deals
        the records out from subtask 0 on, `"global"` gives them all to subtask 0, and `"broadcast"` to each subtask.

        Args:
            parallelism: The receiving operator's count of subtasks.
            max_parallelism: Its count of key groups.
            owners: The subtask of each key group, as a list or a dict. The default is Flink's ranges.
        """
        spec = spec_of(self)
        supply = batches.supply_of(spec, records, timestamps, row_kind)
        return batches.partition(spec, supply, parallelism, max_parallelism, owners)

    def encode_watermark(self, timestamp: int) -> bytes:
        """A watermark with its length field.

        Args:
            timestamp: The watermark's time in milliseconds.
        """
        return elements.watermark(timestamp)

    def encode_status(self, *, idle: bool) -> bytes:
        """A watermark status with its length field.

        Args:
            idle: Whether it marks the channel as idle, or as active again.
        """
        return elements.watermark_status(idle=idle)

    def key_group(self, value: Any, max_parallelism: int = 128) -> int:
        """The key group of a record.

        Args:
            value: The record's whole value, not only its key.
            max_parallelism: The operator's count of key groups.
        """
        max_parallelism = check_parallelism("max_parallelism", max_parallelism)
        if not self._spec.is_keyed:
            raise UsageError(f"{self!r} has no key")
        return self._spec.key_group(value, max_parallelism)

    def owner(self, value: Any, parallelism: int, max_parallelism: int = 128, *, owners: Owners | None = None) -> int:
        """The subtask that a record belongs to.

        Args:
            value: The record's whole value, not only its key.
            parallelism: The operator's count of subtasks.
            max_parallelism: The operator's count of key groups.
            owners: The subtask of each key group, as a list or a dict. The default is Flink's ranges.
        """
        if type(parallelism) is type(max_parallelism) is int and 0 < parallelism <= max_parallelism:
            # This is called for each record, so of a table it checks only the entry that it needs.
            if owners is None:
                return owner_of(self.key_group(value, max_parallelism), parallelism, max_parallelism)
            if type(owners) in (list, tuple) and len(owners) == max_parallelism:
                owner = owners[self.key_group(value, max_parallelism)]
                if type(owner) is int and 0 <= owner < parallelism:
                    return owner
        ownership = Ownership.of(parallelism, max_parallelism, owners)
        return ownership.owner_of(self.key_group(value, ownership.max_parallelism))

    def _arguments(self) -> dict[str, Any]:
        spec = self._spec
        return {
            "type": spec.type,
            "key": spec.key_function or spec.key,
            "key_as": spec.key_as,
            "key_type": spec.key_spec and spec.key_spec.type,
            "key_group": spec.group_function,
            "partitioner": spec.partitioner,
            "senders": spec.senders,
            "hash": spec.hash,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Gate, **self._arguments()), ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gate) and self._arguments() == other._arguments()

    def __hash__(self) -> int:
        return hash((self._spec.value_type, self._spec.key_paths))

    def __repr__(self) -> str:
        defaults = {"partitioner": "hash", "hash": "flink"}
        given = [f"{name}={value!r}" for name, value in self._arguments().items() if value != defaults.get(name)]
        return f"Gate({', '.join(given)})"


Gates = Sequence[Gate | None] | Mapping[int, Gate]


class _GateOfSpec(Gate):
    """Nothing is parsed again, so it keeps what `Gate`'s arguments cannot say, such as a key that has no name."""

    def __init__(self, spec: GateSpec) -> None:
        self._spec = spec


def as_gates(specs: Mapping[int, GateSpec]) -> dict[int, Gate]:
    """For handing resolved gates to the public handlers."""
    return {number: _GateOfSpec(spec) for number, spec in specs.items()}


def spec_of(gate: Gate) -> GateSpec:
    """The one door by which other rooms get behind the public class."""
    spec = gate._spec  # noqa: SLF001
    if (gate.partitioner, gate.senders) == (spec.partitioner, spec.senders):
        return spec
    return replace(spec, partitioner=gate.partitioner, senders=gate.senders)  # as a subclass overrides them


def gates_by_number(gates: Gates | None) -> dict[int, GateSpec]:
    if gates is None:
        return {}
    if not isinstance(gates, Mapping | list | tuple):
        raise _no_gates(gates)
    numbered = {}
    for given, gate in gates.items() if isinstance(gates, Mapping) else enumerate(gates):
        if gate is None:
            continue
        number = as_integer(given)
        if number is None or number < 0 or not isinstance(gate, Gate):
            raise _no_gates(gates)
        numbered[number] = spec_of(gate)
    return numbered


def _no_gates(gates: object) -> UsageError:
    return UsageError(f"gates is a list of Gate, or a dict of them by gate number, not {gates!r:.200}")


def parse_partitioner(name: object) -> str:
    word = str(name).strip().lower()
    word = _PARTITIONER_ALIASES.get(word, word)
    if word == "rescale":
        raise UsageError("a rescale edge never has data in flight: leave it out")
    if word not in PARTITIONERS:
        raise UsageError(f"{name!r:.80} is no partitioner; {suggestion(word, PARTITIONERS)}")
    return word


def parse_key_as(name: object) -> str | None:
    if name is None:
        return None
    if (word := str(name).strip().lower()) not in KEY_FORMS:
        raise UsageError(
            f'key_as is "row" or "tuple", "field" for no wrapper, or "record", "objects" or "lombok" for a class, '
            f"not {name!r:.80}"
        )
    return word


def stated_key_as(type: str, key: str | None, stored: str | None) -> str | None:
    """The `key_as` of a `Gate` that routes as the one did that stored these."""
    if stored == JAVA_ROW:
        return "row"
    if stored == "row" and key:
        root = parse_type(type)
        return None if any(is_sql_column(root, path) for path in parse_key(root, key, None)) else stored
    return stored


def _parse_senders(senders: object) -> tuple[int, int]:
    if not isinstance(senders, tuple | list) or len(senders) != 2:
        raise UsageError(f"senders is the sender's (old, new) parallelism, not {senders!r:.80}")
    return check_parallelism("the old senders", senders[0]), check_parallelism("the new senders", senders[1])
