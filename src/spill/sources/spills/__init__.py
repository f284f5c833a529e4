"""One spill, or all the `subtask-N` spills of one operator, as a source."""

__all__: list[str] = []
