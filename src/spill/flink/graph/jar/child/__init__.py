"""What runs in the child process, beside the JVM. Nothing outside this package imports it."""

__all__: list[str] = []
