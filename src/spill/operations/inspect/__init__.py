"""`spill inspect`: what is in flight, and where."""

__all__: list[str] = []
