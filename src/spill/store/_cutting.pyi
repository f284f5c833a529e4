from typing_extensions import Buffer

from spill.store.cursor import Body, PlacedBuffer

def cut_buffers(block: Buffer, body: Body, file_size: int, size: int, most: int) -> list[PlacedBuffer]: ...
