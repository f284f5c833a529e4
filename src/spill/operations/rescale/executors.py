"""Executors for `rescale`: local processes, or a Dask cluster. Scheduling and retries are theirs."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from spill.errors import SpillError, UnsupportedError

log = logging.getLogger("spill")

_CONNECT_SECONDS = 15


class _Pool(ProcessPoolExecutor):
    """Starts its processes from a thread of its own, where no signal handler can leave one half started.

    They inherit that thread's mask, so Ctrl-C does not reach them while they import.
    """

    def __init__(self, count: int) -> None:
        # Spawned, because a fork would copy the threads' locks and the object store's event loop.
        super().__init__(count, multiprocessing.get_context("spawn"), _follow_parent)
        self.starter = ThreadPoolExecutor(1, "spill-starter")
        self.starter.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGINT]).result()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        submit = super().submit
        return self.starter.submit(lambda: submit(function, *arguments, **options)).result()


@contextmanager
def local_processes(count: int) -> Iterator[Executor]:
    pool = _Pool(count)
    try:
        with pool.starter:
            yield pool
    except BaseException:
        # A pool has no public way to stop work that has begun before Python 3.14.
        for process in list((pool._processes or {}).values()):  # noqa: SLF001
            process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def dask_cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """The cluster as an executor, and how many tasks it runs at once."""
    try:
        from distributed import Client
    except ImportError:
        raise UnsupportedError("a scheduler needs the extra channel-spill[dask]: install it with pip") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise SpillError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        threads = sum(client.nthreads().values())
        if not threads:
            log.warning("the scheduler at %s has no workers yet; waiting for one", address)
        yield client.get_executor(pure=False), threads
