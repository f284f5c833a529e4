from collections.abc import Callable

from typing_extensions import disjoint_base

from spill.errors import ElementError
from spill.records._elements import ElementStream
from spill.records._plan import Plan
from spill.scan._channel_counts import ChannelCounts
from spill.scan._key_counts import KeyCounts
from spill.scan._packs import Pack

@disjoint_base
class Tally(ElementStream):
    def __init__(
        self,
        plan: Plan | None = None,
        groups: int = 0,
        owned: range | frozenset[int] = ...,
        key_group: Callable[[bytes], int] | None = None,
        counts: KeyCounts | None = None,
    ) -> None: ...
    @property
    def records(self) -> int: ...
    @property
    def record_bytes(self) -> int: ...
    @property
    def watermarks(self) -> int: ...
    @property
    def unreadable(self) -> int: ...
    @property
    def reports(self) -> list[ElementError]: ...
    @property
    def times(self) -> tuple[int, int] | tuple[None, None]: ...
    def count_pack(self, pack: Pack, index: int, rows: ChannelCounts | None) -> tuple[int, int, bool]: ...
