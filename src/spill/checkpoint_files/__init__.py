"""An engine's checkpoints as they lie on disk, and reading them. `docs/checkpoints.md` describes the format."""

__all__: list[str] = []
