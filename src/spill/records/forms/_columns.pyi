from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

from spill.records._plan import Plan
from spill.records._run_stream import RunStream
from spill.records.forms._objects import ObjectForm

@final
class Columns(ObjectForm):
    def __new__(
        cls,
        plan: Plan,
        has_fields: bool,
        widths: bytes,
        most_rows: int,
        most_bytes: int,
        emit: Callable[[int, bytearray, bytearray, bytearray, list[Any], list[bytearray]], None],
    ) -> Columns: ...
    @property
    def held(self) -> int: ...
    def flush(self) -> None: ...

@disjoint_base
class ColumnStream(RunStream):
    def __init__(self, columns: Columns, channel: int) -> None: ...
