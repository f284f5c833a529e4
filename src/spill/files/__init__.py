"""Local and remote files: reading, fetching ahead, and outputs that appear whole."""

__all__: list[str] = []
