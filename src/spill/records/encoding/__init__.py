"""The one encoder: Python objects or Arrow data, as the bytes that Flink's serializers write."""

__all__: list[str] = []
