"""The keys that one subtask's action log serves."""

from typing import Any

from spill.errors import UsageError
from spill.records.gate import Gate, spec_of
from spill.records.keys import WHOLE_VALUE, check_parallelism, key_groups_of
from spill.recovery.markers import check_owner


class OwnedKeys:
    def __init__(
        self, key_type: str, key_as: str | None, subtask: int | None, parallelism: int | None, max_parallelism: int
    ) -> None:
        self.gate = Gate(key_type, WHOLE_VALUE, key_as=key_as)
        # As each entry states it.
        self.type_text = f"{self.gate.type} as {self.gate.key_as}" if key_as else self.gate.type
        self.max_parallelism = check_parallelism("max_parallelism", max_parallelism)
        subtask, parallelism = check_owner(subtask, parallelism, self.max_parallelism)
        self.groups = key_groups_of(subtask, parallelism, self.max_parallelism)

    def identify(self, key: Any) -> tuple[int, bytes]:
        """The key's group and its bytes."""
        group = self.gate.key_group(key, self.max_parallelism)
        if group not in self.groups:
            owned = f"{self.groups.start} to {self.groups.stop - 1}"
            raise UsageError(f"the key {key!r:.80} is in key group {group}, and this subtask owns {owned}")
        return group, spec_of(self.gate).encode_value(key)
