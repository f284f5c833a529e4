"""The action log on a Fluss log table.

The table has the columns `state_key` and `state_payload`, and a bucket is a partition of the log. A table that
Apache Flink Agents made fits too: there `state_key` is a string, and a third column, `agent_key`, picks the bucket.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from spill.arguments import plain_integer
from spill.errors import StoreError, UnsupportedError, UsageError
from spill.recovery.fluss.client import Client
from spill.recovery.store_thread import wait_for_jobs_of

_KEY, _VALUE, _AGENT = "state_key", "state_payload", "agent_key"
_OWN_COLUMNS = {_KEY: "bytes", _VALUE: "bytes"}
_AGENTS_COLUMNS = {_KEY: "string", _VALUE: "bytes", _AGENT: "string"}


class FlussActionStore:
    """An `ActionStore` on a Fluss log table. Each bucket is a partition of the log.

    Args:
        config: pyfluss's settings, with at least "bootstrap.servers".
        table: The table's name, as "database.table".
        buckets: If it is given, a table that is missing is made with this many buckets.
        timeout: The most seconds that a request may take.
    """

    def __init__(
        self, config: Mapping[str, str], table: str, *, buckets: int | None = None, timeout: float = 30.0
    ) -> None:
        if buckets is not None and buckets < 1:
            raise UsageError(f"buckets must be at least 1, not {buckets}")
        self._client = client = Client(config, table, timeout)
        try:
            if buckets is not None:
                client.create_log_table([_KEY, _VALUE], plain_integer(buckets))
            self._table = client.open_table()
            info = self._table.get_table_info()
            columns = {name: kind.removesuffix(" NOT NULL") for name, kind in info.get_schema().get_columns()}
            if info.has_primary_key() or info.is_partitioned() or columns not in (_OWN_COLUMNS, _AGENTS_COLUMNS):
                raise UnsupportedError(
                    f"{client.name} is no action log: that is a log table without partitions, "
                    f"with the columns {_KEY} BYTES and {_VALUE} BYTES"
                )
            self._text_keys = columns == _AGENTS_COLUMNS
            self._buckets = range(info.num_buckets)
            self._writer = client.call_sync("open it", self._table.new_append().create_writer)
        except BaseException:
            client.close()
            raise

    def append(self, key: bytes, value: bytes) -> tuple[int, int]:
        """Add an entry durably, and return its partition and offset. See `ActionStore.append`."""
        return self._append([(key, value)])[0]

    def append_many(self, entries: Sequence[tuple[bytes, bytes]]) -> list[tuple[int, int]]:
        """Add entries durably, and return the partition and offset of each. If this raises, some may be stored.

        Args:
            entries: The key and value of each.
        """
        return self._append(entries)

    def identity(self) -> str:
        """Return the table's id and the time of its creation, which differ for a table that is made anew."""
        return self._client.check_table(self._table.get_table_info())

    def offsets(self) -> Mapping[int, tuple[int, int]]:
        """Return each partition's first offset, and the one past its last."""
        firsts = self._client.first_offsets(None, self._buckets)
        ends = self._ends()
        return {bucket: (firsts[bucket], ends[bucket]) for bucket in self._buckets}

    def read(self, partition: int, start: int, end: int) -> Iterator[tuple[int, bytes, bytes | None]]:
        """Yield the entries in a range of offsets. See `ActionStore.read`."""
        partition, start = plain_integer(partition), plain_integer(start)
        # Now and then pyfluss stalls for good among segments in remote storage, so a new scanner takes over.
        while start < end:
            start = yield from self._scan(partition, start, end)

    def _scan(self, partition: int, start: int, end: int) -> Generator[tuple[int, bytes, bytes | None], None, int]:
        """Returns the offset at which its scanner ended or fell silent, which is past `start`."""
        client = self._client
        what = f"read bucket {partition} from offset {start}"
        if start < 0:  # to Fluss, -2 means wherever the log starts now
            raise StoreError(f"{client.name}: could not {what}: an offset is never negative")
        scanner = client.call(what, self._table.new_scan().create_log_scanner)
        client.call_sync(what, lambda: scanner.subscribe(partition, start))
        expected = start
        while True:
            records = client.call(what, lambda: scanner.poll(round(client.timeout * 1000)), longer=client.timeout)
            if records.is_empty():
                if expected > start:
                    return expected
                raise StoreError(f"{client.name}: could not {what}: silent for {client.timeout:g} s at {expected}")
            for record in records:
                # Unlike a changelog, a log table has no gaps.
                if record.offset != expected:
                    raise StoreError(f"{client.name}: could not {what}: the log no longer holds offset {expected}")
                row: dict[str, Any] = record.row
                key = row[_KEY] or b""
                yield expected, key.encode() if isinstance(key, str) else key, row[_VALUE]
                expected += 1
                if expected == end:
                    return end

    def trim(self, partition: int, offset: int) -> None:
        """Do nothing: Fluss drops entries only by age, after `table.log.ttl`. See `ActionStore.trim`."""

    def close(self) -> None:
        """Disconnect. Safe to repeat."""
        wait_for_jobs_of(self)
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _append(self, entries: Sequence[tuple[bytes, bytes]]) -> list[tuple[int, int]]:
        rows = [self._row(key, value) for key, value in entries]
        before = self._ends()
        writes = []
        try:
            for row in rows:
                writes.append(self._client.call_sync("write", partial(self._writer.append, row)))
        except StoreError:
            self._client.wait_for(writes)  # so that no entry lands after the error
            raise
        self._client.wait_for(writes)
        return self._find(entries, before)

    def _find(self, entries: Sequence[tuple[bytes, bytes]], before: Mapping[int, int]) -> list[tuple[int, int]]:
        """pyfluss does not say where an entry went, so look among those that came in since the ends were `before`."""
        sought: dict[tuple[bytes, bytes | None], list[int]] = {}
        for number, (key, value) in enumerate(entries):
            sought.setdefault((bytes(key), value if value is None else bytes(value)), []).append(number)
        places: dict[int, tuple[int, int]] = {}
        arrived = (
            (bucket, *stored)
            for bucket, end in self._ends().items()
            for stored in self.read(bucket, before[bucket], end)
        )
        while len(places) < len(entries):
            if (found := next(arrived, None)) is None:
                raise StoreError(f"{self._client.name}: an entry was acknowledged, but is not in the log")
            if numbers := sought.get(found[2:]):
                places[numbers.pop(0)] = found[:2]
        return [places[number] for number in range(len(entries))]

    def _row(self, key: bytes, value: bytes) -> dict[str, Any]:
        if not self._text_keys:
            return {_KEY: key, _VALUE: value}
        try:
            text = key.decode()
        except UnicodeDecodeError:
            raise UnsupportedError(f"{self._client.name} has keys of text, and this key is not UTF-8") from None
        return {_KEY: text, _VALUE: value, _AGENT: text}

    def _ends(self) -> dict[int, int]:
        return self._client.end_offsets(None, self._buckets)
