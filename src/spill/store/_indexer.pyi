from collections.abc import Callable
from typing import final

from typing_extensions import Buffer

PIECE_BODY: int
PAGE_ENTRIES: int

@final
class Indexer:
    def __new__(cls, sink: Callable[[bytes, int, int], None], chunk_entries: int) -> Indexer: ...
    def add_block(self, block: Buffer) -> None: ...
    def add_piece(self, channel: tuple[int, int], start: int, piece: Buffer) -> None: ...
    def finish(self) -> list[tuple[int, int]]: ...
