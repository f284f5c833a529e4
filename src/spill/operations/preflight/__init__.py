"""`spill preflight`, and the matching of a checkpoint's edges with a changed job's, which `repair` shares."""

__all__: list[str] = []
