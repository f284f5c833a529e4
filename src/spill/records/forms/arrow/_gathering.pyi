from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

from spill.records._plan import Plan
from spill.records._run_stream import RunStream
from spill.records.forms._form import Form
from spill.records.forms._objects import ControlMaker
from spill.records.forms.arrow._builders import Builder
from spill.records.forms.arrow._exporting import BuiltArray

@final
class CountForm(Form): ...

@final
class ArrowForm(Form):
    def __new__(cls, table: Builder) -> ArrowForm: ...

@final
class Gatherer:
    def __new__(
        cls,
        plan: Plan,
        has_fields: bool,
        table: Any,
        own: tuple[str, ...],
        most_rows: int,
        emit: Callable[[BuiltArray], None],
        misfits: set[str] | None,
    ) -> Gatherer: ...
    def flush(self) -> None: ...

@disjoint_base
class ArrowStream(RunStream):
    def __init__(
        self,
        gatherer: Gatherer,
        subtask: int,
        channel: int,
        controls: ControlMaker | None = None,
        found: list[Any] | None = None,
    ) -> None: ...
