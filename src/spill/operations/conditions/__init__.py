"""Conditions such as `user=zoë` and `cents>100`, which choose records for `cat`, `export` and `repair`."""

__all__: list[str] = []
