from array import array
from collections.abc import Callable
from typing import final

from spill.records.encoding._supplies import Supply

def encode_all(supply: Supply) -> bytes: ...

@final
class Partition:
    def __new__(
        cls,
        supply: Supply,
        parallelism: int,
        groups: int,
        owners: array[int] | None,
        key_group: Callable[[bytes], int] | None,
    ) -> Partition: ...
    def buffers(self) -> list[bytes]: ...
