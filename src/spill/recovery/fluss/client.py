"""One Fluss table through pyfluss, which is asynchronous and may wait for ever, as blocking calls with a deadline."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from spill.errors import StoreError, UnsupportedError, UsageError

_import_error = None
try:
    import fluss
except ImportError as error:
    _import_error = error

T = TypeVar("T")

_RETRY_PAUSE = 0.05
_DEFAULTS = {
    # Each write, or batch of them, is waited for, so lingering for more only adds delay.
    "writer.batch-timeout-ms": "1",
    # A scanner fetches ahead, and at the end of a log that fetch holds up the answers behind it.
    "scanner.log.fetch.wait-max-time-ms": "10",
}
_REQUIRED = {
    # Without these two a write could be lost after its acknowledgement, or be repeated or overtaken in a retry.
    "writer.acks": "all",
    "writer.enable-idempotence": "true",
    # The search for gaps needs a fetch to be answered at once if there is anything to give.
    "scanner.log.fetch.min-bytes": "1",
}


class _Loop(asyncio.SelectorEventLoop):
    """Closes only once no other thread is still waking it.

    A thread of pyfluss wakes it for each result, and aborts the process if it is still at that when Python exits.
    """

    def __init__(self) -> None:
        super().__init__()
        self._waking = threading.RLock()

    def call_soon_threadsafe(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        with self._waking:
            return super().call_soon_threadsafe(*arguments, **options)

    def close(self) -> None:
        with self._waking:
            super().close()


class Client:
    """Owns a connection and the thread of its event loop, so it also serves a caller that runs a loop of its own."""

    # pyfluss starts its threads once in a process, and a forked child has none of them.
    _process: int | None = None

    def __init__(self, config: Mapping[str, str], table: str, timeout: float) -> None:
        if _import_error:
            raise UnsupportedError("Fluss needs pyfluss: pip install 'channel-spill[fluss]'") from _import_error
        database, _, name = table.partition(".")
        if not (database and name):
            raise UsageError(f"a Fluss table is named 'database.table', not {table!r}")
        if not 0.1 <= timeout <= 3600:
            raise UsageError(f"timeout must be from 0.1 to 3600 seconds, not {timeout}")
        self.name = f"Fluss table {table}"
        Client._process = Client._process or os.getpid()
        self._check_process()
        self._path = fluss.TablePath(database, name)
        self.timeout = timeout
        self._password = config.get("security.sasl.password")
        settings = self._settings(config)

        self._connection: fluss.FlussConnection | None = None
        self._loop = _Loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="spill-fluss", daemon=True)
        self._thread.start()
        try:
            self._connection = connection = self.call("connect", lambda: fluss.FlussConnection.create(settings))
            self._admin = self.call_sync("connect", connection.get_admin)
        except BaseException:
            self.close()
            raise

    def open_table(self) -> fluss.FlussTable:
        connection = self._connection
        assert connection is not None
        return self._call_with_retries("open it", lambda: connection.get_table(self._path))

    def check_table(self, opened: fluss.TableInfo) -> str:
        """Return the identity of a table, if its name still stands for it. Offsets are asked for by name."""
        identity = _identity(self._call_with_retries("look it up", lambda: self._admin.get_table_info(self._path)))
        if identity != _identity(opened):
            raise StoreError(f"{self.name} was dropped and made anew while it was open")
        return identity

    def create_log_table(self, columns: Sequence[str], buckets: int) -> None:
        """If it is missing. The columns are of bytes, and the first picks the bucket."""
        import pyarrow  # type: ignore[import-untyped, unused-ignore]

        schema = fluss.Schema(pyarrow.schema([(name, pyarrow.binary()) for name in columns]))
        descriptor = fluss.TableDescriptor(schema, bucket_count=buckets, bucket_keys=[columns[0]])
        self._call_with_retries(
            "create it", lambda: self._admin.create_table(self._path, descriptor, ignore_if_exists=True)
        )

    def partition_ids(self) -> dict[str, int]:
        partitions = self._call_with_retries("list partitions", lambda: self._admin.list_partition_infos(self._path))
        return {partition.partition_name: partition.partition_id for partition in partitions}

    def first_offsets(self, partition: str | None, buckets: Sequence[int]) -> dict[int, int]:
        return self._offsets(partition, list(buckets), fluss.OffsetSpec.earliest())

    def end_offsets(self, partition: str | None, buckets: Sequence[int]) -> dict[int, int]:
        return self._offsets(partition, list(buckets), fluss.OffsetSpec.latest())

    def wait_for(self, writes: Sequence[fluss.WriteResultHandle]) -> None:
        """Wait for each write. pyfluss's own flush misses the error of one that has already failed."""

        async def wait() -> None:
            failure = None
            for write in writes:
                try:
                    await write.wait()
                except fluss.FlussError as error:
                    failure = failure or error  # wait on, so that no write lands after the error
            if failure:
                raise failure

        self.call("write", wait)

    def call_sync(self, what: str, function: Callable[[], T]) -> T:
        """Make one of pyfluss's synchronous calls. `what` completes "could not ..."."""
        self._check_process()
        if self._loop.is_closed():
            raise UsageError(f"the store of {self.name} is closed")
        try:
            return function()
        except fluss.FlussError as error:
            raise self.failure(what, error) from None

    def failure(self, what: str, error: fluss.FlussError) -> StoreError:
        return StoreError(f"{self.name}: could not {what}: {self._cause(error)}")

    def call(self, what: str, start: Callable[[], Awaitable[T]], *, longer: float = 0) -> T:
        """Make an asynchronous call. pyfluss wants it to be started inside the loop, hence `start`."""
        patience = self.timeout + longer

        async def bounded() -> T:
            async with asyncio.timeout(patience):
                return await start()

        def wait() -> T:
            # Not a concurrent future: an interrupt can leave its lock held, and the loop would stop at that for good.
            done: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
            self._loop.call_soon_threadsafe(lambda: self._loop.create_task(bounded()).add_done_callback(done.put))
            return done.get().result()

        try:
            return self.call_sync(what, wait)
        except TimeoutError:
            raise StoreError(f"{self.name}: could not {what}: no answer in {patience:g} s") from None

    def _call_with_retries(self, what: str, start: Callable[[], Awaitable[T]]) -> T:
        """A `call` that is safe to repeat. It outlasts the election of a leader, as for a table that is new."""

        async def persistently() -> T:
            last_try = self._loop.time() + self.timeout
            while True:
                try:
                    return await start()
                except fluss.FlussError as error:
                    # pyfluss gives a missing leader no error code.
                    if not (error.is_retriable or "No leader found" in error.message) or self._loop.time() > last_try:
                        raise
                await asyncio.sleep(_RETRY_PAUSE)

        # The extra time lets the last try report its own error, which says more than a timeout.
        return self.call(what, persistently, longer=10 * _RETRY_PAUSE)

    def close(self) -> None:
        # A child shares the loop's descriptors with its parent, which still needs them.
        if self._loop.is_closed() or Client._process != os.getpid():
            return
        try:
            if self._connection is not None:
                # No write that was reported as done depends on this.
                with suppress(StoreError):
                    self.call("close", self._connection.close)
        finally:
            self._connection = None
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _check_process(self) -> None:
        if Client._process != os.getpid():
            raise UsageError(f"{self.name}: pyfluss does not work in the fork of a process that has used it: spawn it")

    def _offsets(self, partition: str | None, buckets: list[int], spec: fluss.OffsetSpec) -> dict[int, int]:
        if partition is None:
            return self._call_with_retries("list offsets", lambda: self._admin.list_offsets(self._path, buckets, spec))
        return self._call_with_retries(
            f"list the offsets of partition {partition!r}",
            lambda: self._admin.list_partition_offsets(self._path, partition, buckets, spec),
        )

    def _settings(self, config: Mapping[str, str]) -> fluss.Config:
        if not config.get("bootstrap.servers"):
            raise UsageError(f"{self.name}: the config needs 'bootstrap.servers'")
        for option, value in config.items():
            if not isinstance(value, str):
                raise UsageError(f"{self.name}: the value of {option!r} must be a string")
            if _REQUIRED.get(option, value) != value:
                raise UsageError(f"{self.name}: {option!r} must be {_REQUIRED[option]!r}")
        # A write blocks while the client's buffer is full, by default without end.
        patience = {"writer.buffer.wait-timeout-ms": str(round(self.timeout * 1000))}
        try:
            return fluss.Config({**_DEFAULTS, **patience, **config, **_REQUIRED})
        except fluss.FlussError as error:
            raise UsageError(f"{self.name}: bad config: {self._cause(error)}") from None

    def _cause(self, error: fluss.FlussError) -> str:
        cause = error.message.partition("\n\tat ")[0]  # the rest is the server's stack trace
        return cause.replace(self._password, "***") if self._password else cause


def _identity(info: fluss.TableInfo) -> str:
    # Each cluster counts its ids from 0, so the id alone could be another cluster's.
    return f"{info.table_id}@{info.created_time}"
