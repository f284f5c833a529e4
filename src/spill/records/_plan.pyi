from typing import Any

from typing_extensions import disjoint_base

from spill.records._nodes import Hashing

MAX_KEY_FIELDS: int

@disjoint_base
class Plan:
    def __new__(
        cls,
        name: str,
        nodes: list[Any],
        key: list[int],
        key_columns: list[int],
        hashing: Hashing,
        hash_start: int | None,
        shortcut: Any,
    ) -> Plan: ...
    @property
    def name(self) -> str: ...
    def hash_code(self, value: bytes) -> int: ...
    def key_group(self, value: bytes, groups: int) -> int: ...
