from typing import Any

from typing_extensions import disjoint_base

MAX_KEY_FIELDS: int

@disjoint_base
class Plan:
    def __new__(
        cls,
        name: str,
        nodes: list[Any],
        key: list[int],
        key_columns: list[int],
        hash_start: int,
        head: int,
        tail: int,
    ) -> Plan: ...
    @property
    def name(self) -> str: ...
    def hash_code(self, value: bytes) -> int: ...
