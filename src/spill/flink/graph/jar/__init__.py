"""The job's jar as a source of facts and of code, through the user's own Flink in a child process."""

__all__: list[str] = []
