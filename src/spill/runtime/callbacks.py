"""Guards for the functions that callers hand in, where nothing is awaited, so that an async one would never run."""

import inspect
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TypeVar

from spill.errors import UsageError

Result = TypeVar("Result")


def require_sync(name: str, function: object, *, generator: bool = False) -> None:
    """Refuse a function whose body a plain call would not run. With `generator`, its result is iterated."""
    while isinstance(function, partial):
        function = function.func
    if not callable(function):
        raise UsageError(f"{name} must be a function, not {type(function).__name__}")
    for body in (function, type(function).__call__):
        if inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body):
            raise UsageError(f"{name} is a coroutine function, which would never be awaited: give a plain function")
        if inspect.isgeneratorfunction(body) and not generator:
            raise UsageError(f"{name} is a generator function, whose body would never run: give a plain function")


def is_future(result: object) -> bool:
    return hasattr(type(result), "add_done_callback")  # of the type, since a mock has every attribute


def sync_result(name: str, result: Result, *, generator: bool = False) -> Result:
    """A callback's result, unless its work is still to be done, as that of `lambda: commit()` may be.

    With `generator`, the result is iterated.
    """
    if isinstance(result, CoroutineType):
        result.close()
    if inspect.isawaitable(result):
        raise UsageError(f"{name} returned an awaitable, which would never be awaited: give a plain function")
    if is_future(result):
        raise UsageError(f"{name} returned a future, which nothing would wait for: return its result")
    if isinstance(result, AsyncGeneratorType) or (isinstance(result, GeneratorType) and not generator):
        raise UsageError(f"{name} returned a generator, whose body would never run: give a plain function")
    return result


def require_started(name: str, result: object) -> None:
    """For a callback whose result is not used. A task, a future or a remote call runs without being awaited."""
    if result is not None and not (is_future(result) or hasattr(result, "future")):
        sync_result(name, result)
