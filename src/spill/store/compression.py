"""Full blocks become zstd frames on two threads, once a spill is large enough for that to pay.

Compressing takes several times as long as filling a block, so the caller's thread compresses too while it waits.
"""

import os
import threading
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
        self._taken = threading.Lock()

    def run_unless_taken(self, compress: Compress) -> None:
        if self._taken.acquire(blocking=False):
            try:
                self.outcome.put(compress(self.plain))
            except Exception as error:
                self.outcome.put(error)


class CompressionQueue:
    """Stores the frames in order, on the caller's thread: in a later call, `drain` at the latest."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._compress = _compressor()
        self._total = 0
        self._pending: deque[tuple[_Job, Store]] = deque()
        self._offered: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()

    def append(self, block: bytearray, size: int, store: Store) -> bytearray:
        """Take `block` over, and return one like it to fill next."""
        job = _Job(block, size)
        self._pending.append((job, store))
        self._total += size
        if self._total <= BLOCK_SIZE:
            return self._store_oldest()
        if self._has_thread():
            self._offered.put(job)
        return self._store_oldest() if len(self._pending) > self._depth else bytearray(len(block))

    def _has_thread(self) -> bool:
        if self._thread is None:
            arguments = self._offered, _compressor()
            self._thread = threading.Thread(target=_work, args=arguments, name="spill-compressor", daemon=True)
            with suppress(RuntimeError):  # no thread can start while the interpreter exits
                self._thread.start()
        return self._thread.ident is not None

    def _store_oldest(self) -> bytearray:
        oldest, store = self._pending[0]
        for job, _ in self._pending:
            if not oldest.outcome.empty():
                break
            job.run_unless_taken(self._compress)
        frame = oldest.outcome.get()
        if isinstance(frame, Exception):
            raise frame
        self._pending.popleft()
        store(oldest.plain, frame)
        return oldest.block

    def drain(self) -> None:
        while self._pending:
            self._store_oldest()
        self.stop()

    def stop(self, *, wait: bool = True) -> None:
        """The thread touches no file, so it is safe to leave it to end by itself."""
        self._offered.put(None)
        if wait and self._thread and self._thread.ident is not None and os.getpid() == self._pid:
            self._thread.join()


def _work(offered: "SimpleQueue[_Job | None]", compress: Compress) -> None:
    while job := offered.get():
        job.run_unless_taken(compress)


def _compressor() -> Compress:
    """Each thread needs its own."""
    import zstandard

    return zstandard.ZstdCompressor(level=1).compress
