from collections.abc import Callable
from typing import final

from typing_extensions import disjoint_base

from spill._segment import SegmentEncoder
from spill.records._elements import ElementStream
from spill.records._plan import Plan

@final
class Router:
    def __new__(
        cls, encoders: list[SegmentEncoder], outputs: list[int], max_bytes: int, holders: tuple[int, ...] | None = None
    ) -> Router: ...
    def records(self) -> list[int]: ...

@final
class WatermarkValve:
    def __new__(cls, count: int) -> WatermarkValve: ...

@disjoint_base
class Lane(ElementStream):
    def __init__(
        self,
        router: Router,
        plan: Plan | None,
        channel: tuple[int, int],
        output: int,
        find_valves: Callable[[], list[tuple[int, WatermarkValve, int]]] | None,
    ) -> None: ...

@disjoint_base
class KeyedLane(Lane):
    def __init__(
        self,
        router: Router,
        plan: Plan,
        channel: tuple[int, int],
        output: int,
        find_valves: Callable[[], list[tuple[int, WatermarkValve, int]]] | None,
        first: int,
        stop: int,
        holder: int,
        key_group: Callable[[bytes], int] | None,
    ) -> None: ...
