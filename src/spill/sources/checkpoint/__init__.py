"""A Flink checkpoint as a source."""

__all__: list[str] = []
