"""What a job's plans and its jar say of a source."""

__all__: list[str] = []
