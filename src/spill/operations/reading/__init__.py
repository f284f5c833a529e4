"""What `cat` and `export` share: which records they read, and how those are printed."""

__all__: list[str] = []
