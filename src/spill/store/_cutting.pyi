from typing import final

from typing_extensions import Buffer

from spill.store.channel import ChannelInfo
from spill.store.cursor import Body
from spill.store.position import SpillOffset

@final
class PlacedBuffer:
    def __init__(self, buffer: tuple[ChannelInfo, bytes], end: SpillOffset) -> None: ...
    @property
    def buffer(self) -> tuple[ChannelInfo, bytes]: ...
    @property
    def end(self) -> SpillOffset: ...

def cut_buffers(block: Buffer, body: Body, file_size: int, size: int, most: int) -> list[PlacedBuffer]: ...
