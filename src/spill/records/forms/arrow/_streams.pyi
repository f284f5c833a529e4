from collections.abc import Iterator
from typing import final

from spill.records.arrow_types import ArrowType
from spill.records.forms.arrow._exporting import BuiltArray

def stream_capsule(arrow_type: ArrowType, arrays: Iterator[BuiltArray]) -> object: ...

@final
class Producer: ...
