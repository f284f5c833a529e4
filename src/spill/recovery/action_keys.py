"""The keys that one subtask's action log serves."""

from typing import Any

from spill.errors import UsageError
from spill.records.gate import Gate, parse_key_as, spec_of
from spill.records.keys import WHOLE_VALUE, check_parallelism, parse_hash
from spill.records.owners import Owners, Ownership
from spill.records.types.parser import parse_type
from spill.records.types.sql import SqlRow
from spill.records.types.structs import StructType
from spill.recovery.markers import check_owner
from spill.scan.owned import Groups, describe_groups, owned_groups


class OwnedKeys:
    """`ActionLog` describes the arguments."""

    def __init__(
        self,
        key_type: str,
        key_as: str | None,
        hash: str,
        subtask: int | None,
        parallelism: int | None,
        max_parallelism: int,
        owners: Owners | None,
    ) -> None:
        self.hash = parse_hash(hash)
        # Many keys share a group, so a key that states its group has other fields too.
        parsed, key_as = parse_type(key_type), parse_key_as(key_as)
        leads_with_group = self.hash == "identity" and isinstance(parsed, StructType)
        # A key that is itself a binary row hashes as one, as it did for the entries that logs already hold.
        wrapper = None if isinstance(parsed, SqlRow) and key_as == "row" else key_as
        if wrapper not in (None, "row", "tuple") or (wrapper and isinstance(parsed, SqlRow)):
            raise UsageError(f"a log's key of type {parsed!s:.200} cannot be wrapped as {key_as!r}")
        self.gate = Gate(key_type, 0 if leads_with_group else WHOLE_VALUE, key_as=wrapper, hash=self.hash)
        spec_of(self.gate).require_settled_key()
        # As each entry states it.
        self.type_text = f"{self.gate.type} as {key_as}" if key_as else self.gate.type
        self.max_parallelism = check_parallelism("max_parallelism", max_parallelism)
        subtask, parallelism = check_owner(subtask, parallelism, owners, self.max_parallelism)
        self.groups: Groups = owned_groups(Ownership.of(parallelism, self.max_parallelism, owners), subtask)

    def identify(self, key: Any) -> tuple[int, bytes]:
        """The key's group and its bytes."""
        group = self.gate.key_group(key, self.max_parallelism)
        if group not in self.groups:
            raise UsageError(
                f"the key {key!r:.80} is in key group {group}, and this subtask owns {describe_groups(self.groups)}. "
                "The log needs the same `hash=` and `owners=` as the records are routed by"
            )
        return group, spec_of(self.gate).encode_value(key)

    def require_hash(self, written_with: object) -> None:
        if written_with != self.hash:
            raise UsageError(f"the log was written with the hash {written_with!r:.40}, not {self.hash!r}")
