from collections.abc import Callable, Generator, Iterable
from typing import TypeVar, TypeVarTuple

from typing_extensions import disjoint_base

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

@disjoint_base
class Mutex:
    def run(self, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result: ...
    def around(self, steps: Iterable[_Result]) -> Generator[_Result]: ...
    @property
    def held(self) -> bool: ...
    @property
    def held_here(self) -> bool: ...

@disjoint_base
class LateMutex:
    is_engaged: bool
    def run(self, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result: ...
    @property
    def unguarded(self) -> int: ...

@disjoint_base
class ResourceGuard:
    def __new__(cls, refusal: str) -> ResourceGuard: ...
    def run(self, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result: ...
