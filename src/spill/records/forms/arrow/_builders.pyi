from typing import Any, final

class NoArrowValue(ValueError): ...

@final
class Builder:
    def __new__(cls, plan: Any) -> Builder: ...
