from abc import ABC, abstractmethod
from typing import Self

from spill.errors import SpillError


class Closing(ABC):
    """A context manager whose `close` is safe to repeat."""

    @abstractmethod
    def close(self) -> None:
        """Release what this holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except (OSError, SpillError) as failure:
            if error is None:
                raise
            error.add_note(f"Cleaning up failed too: {failure}")
