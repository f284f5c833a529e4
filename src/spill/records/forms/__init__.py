"""What a value can become, or come from: Python objects, JSON and NumPy columns."""

__all__: list[str] = []
