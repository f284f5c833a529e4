"""Tells a caller how far an operation has come."""

from collections.abc import Callable

from spill.runtime.callbacks import require_started, require_sync

# Gets the bytes read so far, and their total.
Progress = Callable[[int, int], None]


class Meter:
    """Adds up sizes for a `Progress`. The total is worked out only if someone is watching."""

    def __init__(self, progress: Progress | None, total: Callable[[], int]) -> None:
        if progress is not None:
            require_sync("progress", progress)
        self._progress = progress
        self._total = total() if progress else 0
        self.done = 0

    def __call__(self, size: int) -> None:
        self.done += size
        if self._progress:
            require_started("progress", self._progress(min(self.done, self._total), self._total))

    def finish(self) -> None:
        if self._progress:
            require_started("progress", self._progress(self._total, self._total))
