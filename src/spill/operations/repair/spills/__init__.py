"""`spill repair --salvage` for spills: each channel up to its first damage, in a new spill."""

__all__: list[str] = []
