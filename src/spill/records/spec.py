"""A gate as the rooms hand it to each other. `Gate` is its public face."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from spill.arguments import as_integer
from spill.errors import UsageError
from spill.records._plan import Plan
from spill.records.elements import value_bytes
from spill.records.encoding._encoder import encode_record, key_group_of
from spill.records.forms._objects import decode
from spill.records.job_code import JobCode
from spill.records.keys import FieldPath, field_at, is_sql_column, path_text
from spill.records.plan import compile_key_plan, compile_plan
from spill.records.types.base import LogicalType
from spill.records.types.java import Opaque, Rest
from spill.records.types.parser import parse_type
from spill.records.types.structs import StructType
from spill.runtime.caching import cached_property

# Earlier releases stored key_as "row" beside an SQL key, and ignored it. They refuse this word, and so cannot misroute.
JAVA_ROW = "java_row"


@dataclass(frozen=True)
class GateSpec:
    """Checked, and immutable: `dataclasses.replace` gives a changed copy.

    The key is in the fields at `key_paths`, or is what `key_function` returns, hashed as `key_spec` hashes it. Or
    `group_function` gives the key group itself, from a value of `key_spec` if there is one. With `lacks_key`, the
    records are known to lie by a key that this does not name. With `job_code`, the type is `rest`, and only that code
    can read the values.

    `open_key` is a POJO or a record that is the key, while it is not known how its class hashes. Such a gate has no
    `key_paths`, and cannot hash until `with_key` settles that.
    """

    value_type: LogicalType
    key_paths: tuple[FieldPath, ...] = ()
    key_as: str | None = None
    partitioner: str = "hash"
    senders: tuple[int, int] | None = None
    key_function: Callable[[Any], Any] | None = None
    key_spec: "GateSpec | None" = None
    group_function: Callable[[Any], int] | None = None
    lacks_key: bool = False
    hash: str = "flink"
    job_code: JobCode | None = None
    open_key: FieldPath | None = None

    @cached_property
    def plan(self) -> Plan:
        return compile_plan(self.value_type, self.key_paths, self.key_as if self.key_paths else None, self.hash)

    @cached_property
    def keyless_plan(self) -> Plan:
        """For reading values, which need not pay for the key's hash."""
        return compile_plan(self.value_type) if self.key_paths else self.plan

    @cached_property
    def _key_plan(self) -> Plan:
        return compile_key_plan(self.value_type, self.key_paths, self.key_as, self.hash)

    @property
    def type(self) -> str:
        return str(self.value_type)

    @property
    def key(self) -> str | None:
        paths = self.key_paths if self.open_key is None else (self.open_key,)
        return ",".join(path_text(self.value_type, path) for path in paths) or None

    @property
    def stored_key_as(self) -> str | None:
        """`key_as` for a manifest. `stated_key_as` reads it back."""
        if self.key_as == "row" and any(is_sql_column(self.value_type, path) for path in self.key_paths):
            return JAVA_ROW
        return self.key_as if self.key else None

    @property
    def is_keyed(self) -> bool:
        return bool(self.key_paths or self.key_function or self.group_function) or self.open_key is not None

    @property
    def is_untyped(self) -> bool:
        """Whether the type says nothing of the records' bytes."""
        return isinstance(self.value_type, Rest)

    @cached_property
    def has_unread_bytes(self) -> bool:
        return any(isinstance(field, Opaque) for field in self.value_type.walk())

    @property
    def has_row_kind(self) -> bool:
        return isinstance(self.value_type, StructType) and self.value_type.has_row_kind

    def with_type(self, value_type: LogicalType) -> "GateSpec":
        """For another layout of the same fields."""
        return replace(self, value_type=value_type)

    def with_key(self, key_paths: tuple[FieldPath, ...], key_as: str | None) -> "GateSpec":
        return replace(self, key_paths=key_paths, key_as=key_as, open_key=None)

    def require_settled_key(self) -> None:
        if self.open_key is None:
            return
        owner = field_at(self.value_type, self.open_key)
        fields = ",".join(path_text(self.value_type, (*self.open_key, index)) for index in range(len(owner.fields)))
        raise UsageError(
            f"the key {self.key} hashes by its class's own hashCode, and no stored records have shown how. "
            f'Name the fields that it hashes in their order, as in key = "{fields:.200}", '
            'with key_as = "record", "objects" or "lombok"'
        )

    def encode_value(self, value: object) -> bytes:
        return value_bytes(encode_record(self.plan, value, None, "insert"))

    def key_group(self, value: Any, max_parallelism: int) -> int:
        if self.key_function and self.key_spec:
            return self.key_spec.key_group(self.key_function(value), max_parallelism)
        if self.group_function and self.key_spec:
            return self.key_spec.key_group(self.encode_value(value), max_parallelism)
        if self.group_function:
            given = self.group_function(value)
            group = as_integer(given, allow_bool=True)
            if group is None or not 0 <= group < max_parallelism:
                raise UsageError(f"the key_group function gave {given!r:.40}, not one of 0 to {max_parallelism - 1}")
            return group
        self.require_settled_key()
        return key_group_of(self._key_plan, value, max_parallelism)

    def group_of_bytes(self, max_parallelism: int) -> Callable[[bytes], int] | None:
        """What the filter calls for each record, where the key cannot be found natively."""
        if self.key_paths:
            return None
        self.require_settled_key()
        if self.group_function and self.key_spec:
            return self.key_spec.group_of_bytes(max_parallelism)
        return lambda value: self.key_group(decode(self.plan, value), max_parallelism)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the compiled plan, which holds pointers."""
        return GateSpec, tuple(getattr(self, field.name) for field in fields(self))


# Stands in for a gate that has no description, where its senders must be said.
UNTYPED = GateSpec(parse_type("rest"))
