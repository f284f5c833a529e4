from collections.abc import Iterable

from typing_extensions import disjoint_base

from spill.records._plan import Plan
from spill.records.forms.arrow._importing import Chunks
from spill.records.forms.arrow.binding import Binding, TableBinding

@disjoint_base
class Times: ...

@disjoint_base
class ListedTimes(Times):
    def __new__(cls, items: Iterable[int | None]) -> ListedTimes: ...

@disjoint_base
class ArrowTimes(Times):
    def __new__(cls, chunks: Chunks, binding: Binding) -> ArrowTimes: ...

@disjoint_base
class Rows:
    def __new__(cls, chunks: Chunks, binding: Binding) -> Rows: ...

@disjoint_base
class Supply:
    def __init__(self, plan: Plan, times: Times | None, row_kind: str) -> None: ...

@disjoint_base
class ObjectSupply(Supply):
    def __init__(self, plan: Plan, times: Times | None, row_kind: str, values: Iterable[object]) -> None: ...

@disjoint_base
class ArrowSupply(Supply):
    def __init__(self, plan: Plan, times: Times | None, row_kind: str, chunks: Chunks, table: TableBinding) -> None: ...
