"""The job's graph: which sender feeds which gate, and with what."""

__all__: list[str] = []
