"""The `_metadata` file of a checkpoint: parsing it, and writing a changed copy."""

__all__: list[str] = []
