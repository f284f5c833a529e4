"""A value's bytes from the JSON that `spill cat` prints for it."""

__all__: list[str] = []
