"""Full blocks go to their files on a second thread, once a spill is large enough for that to pay."""

from spill.files import disk
from spill.store._appender import Appender
from spill.store.manifest import BLOCK_SIZE

_MOST_BYTES_QUEUED = 12 * BLOCK_SIZE
_MOST_BLOCKS_QUEUED = 48


def queue_depth(block_size: int, spills: int) -> int:
    """Evenly spread keys fill the blocks of all spills at about the same moment."""
    return min(2 + spills, _MOST_BLOCKS_QUEUED, _MOST_BYTES_QUEUED // block_size)


class BlockQueue:
    """A failed write is raised by a later call, `drain` at the latest."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._appender: Appender | None = None
        self._total = 0

    def append(self, path: str, block: bytearray, size: int, *, create: bool) -> bytearray:
        """Take `block` over, and return one like it to fill next."""
        self._total += size
        if self._total <= BLOCK_SIZE:
            disk.append(path, memoryview(block)[:size], create=create)
            return block
        if self._appender is None:
            self._appender = Appender()
        self._appender.submit(path, block, size, create)
        if len(self._appender) > self._depth:
            return self._appender.take_back()
        return bytearray(len(block))

    def drain(self) -> None:
        while self._appender is not None and len(self._appender) > 0:
            self._appender.take_back()
        self.stop()

    def stop(self) -> None:
        """Nothing is written after this returns."""
        if self._appender is not None:
            self._appender.stop()
