"""Arrow columns, in and out, through Arrow's C data interface and no library."""

__all__: list[str] = []
