from collections.abc import Iterable

from typing_extensions import disjoint_base

from spill.records._elements import ElementStream
from spill.records._plan import Plan
from spill.records.forms._text import Text

CONTROL_KINDS: tuple[bytes, ...]
ROW_KINDS: tuple[str, ...]

def fingerprint(element: bytes) -> int: ...

@disjoint_base
class LineStream(ElementStream):
    def __init__(
        self,
        out: Text,
        plan: Plan | None,
        head: bytes,
        address: bytes | None,
        raw: bool,
        control: bool,
        needles: Iterable[bytes],
        named: bool = False,
    ) -> None: ...
