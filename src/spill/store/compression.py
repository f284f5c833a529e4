"""Full blocks become zstd frames on two threads, once a spill is large enough for that to pay.

Compressing takes several times as long as filling a block, so the caller's thread compresses too while it waits.
"""

import _thread
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from spill.store.manifest import BLOCK_SIZE

Compress = Callable[[memoryview], bytes]
# Takes a block's plain bytes and its frame.
Store = Callable[[memoryview, bytes], None]


class _Job:
    """Whichever thread comes first runs it."""

    def __init__(self, block: bytearray, size: int) -> None:
        self.block = block
        self.plain = memoryview(block)[:size]
        self.outcome: SimpleQueue[bytes | Exception] = SimpleQueue()
        self._taken = _thread.allocate_lock()

    def run_unless_taken(self, compress: Compress) -> None:
        if self._taken.acquire(blocking=False):
            try:
                self.outcome.put(compress(self.plain))
            except Exception as error:
                self.outcome.put(error)


class CompressionQueue:
    """Stores the frames in order, on the caller's thread: in a later call, `drain` at the latest.

    The second thread is a bare one, since an interrupt can wedge the start of a `threading.Thread`. While the
    interpreter shuts down it no longer runs, so then nothing waits for it.
    """

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._new_compressor = _compressors()
        self._compress = self._new_compressor()
        self._total = 0
        self._pending: deque[tuple[_Job, Store]] = deque()
        self._offered: SimpleQueue[_Job | None] = SimpleQueue()
        self._ended: SimpleQueue[None] = SimpleQueue()
        self._has_thread = False

    def append(self, block: bytearray, size: int, store: Store) -> bytearray:
        """Take `block` over, and return one like it to fill next."""
        job = _Job(block, size)
        self._pending.append((job, store))
        self._total += size
        if self._total <= BLOCK_SIZE or sys.is_finalizing():
            return self._store_oldest()
        if not self._has_thread:
            with suppress(RuntimeError):  # without it, the caller does all the work
                _thread.start_new_thread(_work, (self._offered, self._new_compressor(), self._ended))
                self._has_thread = True
        if self._has_thread:
            self._offered.put(job)
        return self._store_oldest() if len(self._pending) > self._depth else bytearray(len(block))

    def _store_oldest(self) -> bytearray:
        oldest, store = self._pending[0]
        for job, _ in self._pending:
            if not oldest.outcome.empty():
                break
            job.run_unless_taken(self._compress)
        frame = self._compress(oldest.plain) if oldest.outcome.empty() and sys.is_finalizing() else oldest.outcome.get()
        if isinstance(frame, Exception):
            raise frame
        self._pending.popleft()
        store(oldest.plain, frame)
        return oldest.block

    def drain(self) -> None:
        while self._pending:
            self._store_oldest()
        self.stop()
        if self._has_thread and not sys.is_finalizing():
            self._ended.get()

    def stop(self) -> None:
        """The thread touches no file, so it is left to end by itself."""
        self._offered.put(None)


def _work(offered: "SimpleQueue[_Job | None]", compress: Compress, ended: "SimpleQueue[None]") -> None:
    try:
        while job := offered.get():
            job.run_unless_taken(compress)
    finally:
        ended.put(None)


def _compressors() -> Callable[[], Compress]:
    """What makes one. Each thread needs its own."""
    import zstandard

    return lambda: zstandard.ZstdCompressor(level=1).compress
