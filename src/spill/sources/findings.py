"""What a check finds. It goes on after a problem, so that one run names them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from spill.errors import SpillError, UsageError
from spill.scan.tally import Problem


@dataclass(slots=True)
class Findings:
    """A problem is damage, a doubt is what could not be checked, and a warning does not change the verdict."""

    bytes_read: int = 0
    problems: list[Problem] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def collect_problem(problems: list[Problem]) -> Iterator[None]:
    """An error ends only this block, unless it is the caller's own mistake."""
    try:
        yield
    except UsageError:
        raise
    except (SpillError, OSError) as problem:
        problems.append(problem)
