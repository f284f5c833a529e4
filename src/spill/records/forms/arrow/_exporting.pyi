from typing import final

from spill.records.arrow_types import ArrowType

def schema_capsule(arrow_type: ArrowType) -> object: ...

@final
class BuiltArray:
    def __len__(self) -> int: ...
    def capsule(self) -> object: ...
