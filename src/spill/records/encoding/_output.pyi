from typing import final

@final
class Output: ...
