"""The buffers for which `accept` returned a future. They have left the disk, and may not be in a channel yet."""

import logging
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import CancelledError, Future

from spill.errors import UsageError

log = logging.getLogger("spill")


class PendingDeliveries:
    """Nothing here waits for a future: the caller may be the very thread that has to run it."""

    def __init__(self) -> None:
        self._buffers: dict[Future[object], bytes] = {}
        self.failure: BaseException | None = None

    def add(self, future: "Future[object]", data: bytes) -> None:
        self._buffers[future] = data
        future.add_done_callback(self._on_done)

    def _on_done(self, future: "Future[object]") -> None:
        error = CancelledError() if future.cancelled() else future.exception()
        if error and not self.failure:
            self.failure = error
            log.error("a buffer was not delivered, because the future that accept() returned failed: %r", error)
        self._buffers.pop(future, None)

    def buffers(self) -> list[bytes]:
        """The buffers whose futures are not done. Raises the error of one that has failed."""
        buffers = []
        for future, data in self._buffers.copy().items():
            if future.done():  # its callbacks may not have run yet
                self._on_done(future)
            else:
                buffers.append(data)
        if self.failure:
            raise self.failure
        return buffers


def require_queued(pending: list[bytes], queued: Iterable[object]) -> None:
    """By identity, since two buffers may hold the same bytes."""
    if missing := Counter(map(id, pending)) - Counter(map(id, queued)):
        raise UsageError(
            f"the checkpoint would lack {missing.total()} buffers: accept() returned futures for them that are not "
            "done, and queued() does not give them. Have accept() queue each buffer before it returns, or try again"
        )
