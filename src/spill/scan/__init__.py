"""One operator's channels as a table, and running them through a kernel."""

__all__: list[str] = []
