from typing import final

from spill.records.forms.arrow.binding import Binding

@final
class BoundColumn:
    def __new__(cls, binding: Binding) -> BoundColumn: ...
