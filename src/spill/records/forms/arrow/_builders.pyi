from typing import Any, final

class NoArrowValue(ValueError):
    def __init__(self, path: str, cause: str) -> None: ...

@final
class Builder:
    def __new__(cls, plan: Any, misfits: set[str] | None = None) -> Builder: ...
