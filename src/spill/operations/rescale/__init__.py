"""`spill rescale`: one durable spill for each new subtask."""

__all__: list[str] = []
