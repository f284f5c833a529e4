"""What an operation reads: a checkpoint or a set of spills, with its gates resolved."""

__all__: list[str] = []
