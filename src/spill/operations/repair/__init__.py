"""`spill repair`: a new checkpoint without the chosen records."""

__all__: list[str] = []
