"""Reads one bucket's changelog, and accounts for every offset.

A batch of writes that changes nothing, such as the delete of a missing row, takes one offset and leaves no record.
pyfluss passes over such a gap without a sign. Before a record it shows in that record's offset, but at the end of a
changelog it looks like a server that has not answered yet. The two are told apart by order: a server takes one
connection's requests in turn, so once it has refused a later fetch, it has answered the earlier ones.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

from spill.errors import StoreError
from spill.recovery.fluss.client import Client
from spill.recovery.stores import Bucket, Change

if TYPE_CHECKING:
    import fluss

_KINDS = {"+I": "insert", "-U": "update_before", "+U": "update_after", "-D": "delete"}
_PAST_ANY_END = 2**62
_PROBES_AT_ONCE = 32
# Seconds of silence before a gap is looked for, and for pyfluss's threads to send a fetch or hand over its answer.
_QUIET, _GRACE = 0.2, 0.05


class Changelog:
    """`offset` is the next one that `poll` gives."""

    def __init__(self, client: Client, table: fluss.FlussTable, bucket: Bucket, offset: int) -> None:
        self._client, self._table = client, table
        self.bucket, self.offset = bucket, offset
        first = client.first_offsets(bucket.partition, [bucket.number])[bucket.number]
        if offset < first:
            raise StoreError(f"{client.name}: {bucket} no longer holds offset {offset}: it starts at {first}")
        self._partition_id = None if bucket.partition is None else client.partition_ids().get(bucket.partition)
        if bucket.partition is not None and self._partition_id is None:
            raise StoreError(f"{client.name}: {bucket} has been dropped")
        self._renew_scanner()

    def poll(self, timeout: float) -> list[Change]:
        quiet = min(_QUIET, timeout)
        if changes := self._fetch(quiet):
            return changes
        end = self._client.end_offsets(self.bucket.partition, [self.bucket.number])[self.bucket.number]
        if self.offset < end and self._only_gaps_before(end):
            return self._fetch(_GRACE) or self._gaps_before(end)
        changes = self._fetch(timeout - quiet)
        if not changes and self._scanner_start < self.offset < end:
            # Now and then pyfluss stalls for good among segments in remote storage.
            self._renew_scanner()
            return self._fetch(timeout)
        return changes

    def _renew_scanner(self) -> None:
        self._scanner, self._scanner_start = self._scan_from(self.offset), self.offset

    def _fetch(self, timeout: float) -> list[Change]:
        changes = []
        # Where the offset has expired meanwhile, pyfluss raises. So what it passes over is a gap.
        for record in self._records([self._scanner], timeout):
            if record.offset >= self.offset:
                changes += self._gaps_before(record.offset)
                changes.append(Change(record.offset, _KINDS[record.change_type.short_string()], record.row))
                self.offset += 1
        return changes

    def _gaps_before(self, end: int) -> list[Change]:
        start, self.offset = self.offset, end
        return [Change(offset, "gap", {}) for offset in range(start, end)]

    def _only_gaps_before(self, end: int) -> bool:
        # Each offset gets a fetch of its own, as a fetch is sure to return only its first batch. The last go first:
        # the server holds them itself, while older ones may be a slow download from remote storage.
        for stop in range(end, self.offset, -_PROBES_AT_ONCE):
            scanners = [self._scan_from(offset) for offset in range(max(self.offset, stop - _PROBES_AT_ONCE), stop)]
            # Twice, since pyfluss silently repeats a fetch that met a broken connection or a new leader.
            for _ in range(2):
                if self._records(scanners, _GRACE) or not self._refuses_a_fetch():
                    return False
            if self._records(scanners, _GRACE):
                return False
        return True

    def _refuses_a_fetch(self) -> bool:
        scanner = self._scan_from(_PAST_ANY_END)
        try:
            self._records([scanner], self._client.timeout)
        except StoreError as error:
            if f"offset {_PAST_ANY_END} is out of range" in str(error):
                return True
            raise
        return False

    def _scan_from(self, offset: int) -> fluss.LogScanner:
        client, partition, number = self._client, self._partition_id, self.bucket.number
        what = f"read {self.bucket}"
        # A fixed schema gives rows from before an added column that column too, as null.
        scanner = client.call(what, self._table.new_scan().with_fixed_schema(True).create_log_scanner)
        if partition is None:
            client.call_sync(what, lambda: scanner.subscribe(number, offset))
        else:
            client.call_sync(what, lambda: scanner.subscribe_partition(partition, number, offset))
        return scanner

    def _records(self, scanners: Iterable[fluss.LogScanner], timeout: float) -> list[fluss.ScanRecord]:
        async def poll() -> list[fluss.ScanRecord]:
            polled = await asyncio.gather(*(scanner.poll(round(timeout * 1000)) for scanner in scanners))
            return [record for records in polled for record in records]

        return self._client.call(f"read {self.bucket}", poll, longer=timeout)
