"""The state of Flink's file sinks, and their unfinished S3 uploads."""

__all__: list[str] = []
