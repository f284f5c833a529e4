from typing import Any

from typing_extensions import disjoint_base

from spill.records._elements import ElementStream
from spill.records._plan import Plan
from spill.records.forms._form import Form

ROW_KINDS: tuple[str, ...]

@disjoint_base
class ObjectForm(Form): ...

def decode(plan: Plan, value: bytes) -> Any: ...

@disjoint_base
class ControlMaker:
    def __new__(
        cls, gate: int, channel: int, watermark: type[tuple[Any, ...]], status: type[tuple[Any, ...]]
    ) -> ControlMaker: ...

@disjoint_base
class ValueStream(ElementStream):
    def __init__(
        self,
        plan: Plan,
        found: list[Any],
        gate: int,
        channel: int,
        record: type[tuple[Any, ...]],
        controls: ControlMaker | None,
    ) -> None: ...
