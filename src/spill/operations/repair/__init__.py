"""`spill repair`: a new checkpoint without the chosen records, or new spills without their damage."""

__all__: list[str] = []
