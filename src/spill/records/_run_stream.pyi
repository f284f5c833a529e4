from typing_extensions import disjoint_base

from spill.records._elements import ElementStream

@disjoint_base
class RunStream(ElementStream): ...
