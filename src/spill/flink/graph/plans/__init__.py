"""A job's graph from its plans: the one that Flink's REST API gives, and the compiled plan of an SQL job."""

__all__: list[str] = []
