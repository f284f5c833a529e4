"""A checkpoint that an engine wrote with `spill.checkpoints`, as a source."""

__all__: list[str] = []
