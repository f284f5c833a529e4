"""Makes, writes and reads Fluss tables straight through pyfluss, as a job would."""

import asyncio
import itertools
import time
from contextlib import ExitStack

import fluss
import pyarrow as pa
from fluss_server import ServerError

from spill.recovery.fluss import FlussActionStore, FlussTableStore

_ATTEMPTS = 4
_numbers = itertools.count()


class Cluster(ExitStack):
    """One test's tables, which are dropped at its end."""

    def __init__(self, server, create_aggregation=None):
        super().__init__()
        self.server = server
        self.config = {"bootstrap.servers": server.address}
        self._create_aggregation = create_aggregation
        self._runner = self.enter_context(asyncio.Runner())
        settings = fluss.Config(self.config | {"writer.batch-timeout-ms": "1"})
        self.connection = self.run(fluss.FlussConnection.create, settings)
        self.callback(self.run, self.connection.close)
        self.admin = self.connection.get_admin()

    def run(self, function, *arguments):
        async def call():
            return await asyncio.wait_for(function(*arguments), 60)

        return self._runner.run(call())

    def drop(self, name):
        self.run(self.admin.drop_table, path_of(name), True)

    def create(self, columns, key=None, generated=None, **options):
        descriptor = fluss.TableDescriptor(fluss.Schema(pa.schema(columns), key, generated), **options)
        return self._new_table(lambda name: self.run(self.admin.create_table, path_of(name), descriptor))

    def create_action_log(self, buckets):
        return self._new_table(lambda name: FlussActionStore(self.config, name, buckets=buckets).close())

    def create_day(self, name, day):
        for _ in range(_ATTEMPTS):
            if self._new_day_is_led(name, day):
                return
            self.run(self.admin.drop_partition, path_of(name), {"day": day})
        raise ServerError(f"partition {day} of {name} got no leaders")

    def make_anew(self, name, columns, key):
        descriptor = fluss.TableDescriptor(fluss.Schema(pa.schema(columns), key))
        self._replace(name, lambda: self.run(self.admin.create_table, path_of(name), descriptor))

    def make_action_log_anew(self, name, buckets):
        self._replace(name, lambda: FlussActionStore(self.config, name, buckets=buckets).close())

    def _replace(self, name, create):
        for _ in range(_ATTEMPTS):
            self.drop(name)
            create()
            if self._is_led(name, self.admin.list_offsets):
                return
        raise ServerError(f"{name} got no leaders")

    def append(self, name, row):
        writer = self.run(self.connection.get_table, path_of(name)).new_append().create_writer()
        self.run(writer.append(row).wait)

    def table(self, columns, **options):
        return Table(self, self.create(columns, ["id"], **options))

    def aggregation(self, buckets, *columns):
        return Table(
            self, self._new_table(lambda name: self._create_aggregation(name.split(".")[1], buckets, *columns))
        )

    def totals(self, partitioned=False):
        """The table of the undo contract."""
        columns = "id:bigint:key", "total:bigint:sum", "high:bigint:max", "note:string:last_value_ignore_nulls"
        return self.aggregation(4, *["day:string:partition"] * partitioned, *columns)

    def plain_totals(self, partitioned=False):
        """The same without a merge engine."""
        day = {"day": pa.string()} if partitioned else {}
        columns = day | {"id": pa.int64(), "total": pa.int64(), "high": pa.int64(), "note": pa.string()}
        return SummedByItsWriter(self, self.create(columns, [*day, "id"], bucket_count=4, partition_keys=list(day)))

    def _new_table(self, create):
        """Fluss 0.9.1's coordinator overlooks some new tables, which then never get leaders.

        A partition of such a table breaks the coordinator for all later tables, so none may be made to find out.
        """
        for _ in range(_ATTEMPTS):
            name = f"fluss.table_{next(_numbers)}"
            self.callback(self.drop, name)
            create(name)
            if not self.run(self.admin.get_table_info, path_of(name)).is_partitioned():
                if self._is_led(name, self.admin.list_offsets):
                    return name
            elif self.server.notices(name, 5):
                return name
        raise ServerError(f"{_ATTEMPTS} new tables in a row got no leaders")

    def _new_day_is_led(self, name, day):
        self.run(self.admin.create_partition, path_of(name), {"day": day})
        return self._is_led(name, lambda path, *rest: self.admin.list_partition_offsets(path, day, *rest))

    def _is_led(self, name, list_offsets):
        buckets = list(range(self.run(self.admin.get_table_info, path_of(name)).num_buckets))
        try:
            return patiently(lambda: self.run(list_offsets, path_of(name), buckets, fluss.OffsetSpec.latest()), 5)
        except fluss.FlussError:
            return False


class Table:
    def __init__(self, cluster, name):
        self.name = name
        self.store = cluster.enter_context(FlussTableStore(cluster.config, name))
        self._cluster = cluster
        self._table = cluster.run(cluster.connection.get_table, path_of(name))
        self._days = set()

    def write(self, *rows):
        """All rows have the same columns."""
        for day in {row["day"] for row in rows if "day" in row} - self._days:
            self._cluster.create_day(self.name, day)
            self._days.add(day)
        upsert = self._table.new_upsert()
        if len(rows[0]) < self._table.get_table_info().get_column_count():
            upsert = upsert.partial_update_by_name(list(rows[0]))
        writer = upsert.create_writer()
        for written in [writer.upsert(row) for row in rows]:
            self._cluster.run(written.wait)

    def drop_day(self, day):
        self._cluster.run(self._cluster.admin.drop_partition, path_of(self.name), {"day": day})
        self._days.remove(day)

    def rows(self):
        # A scan fails while a new leader is still opening its bucket.
        return patiently(self._scan, 30)

    def _scan(self):
        info, cluster = self._table.get_table_info(), self._cluster
        numbers = range(info.num_buckets)
        if info.is_partitioned():
            partitions = [p.partition_id for p in cluster.run(cluster.admin.list_partition_infos, info.table_path)]
            buckets = [fluss.TableBucket.with_partition(info.table_id, p, n) for p in partitions for n in numbers]
        else:
            buckets = [fluss.TableBucket(info.table_id, n) for n in numbers]
        scanners = map(self._table.new_scan().limit(100_000).create_bucket_batch_scanner, buckets)
        return [row for scanner in scanners for row in cluster.run(scanner.to_arrow).to_pylist()]


class SummedByItsWriter(Table):
    def write(self, row):
        old = next((old for old in self.rows() if all(old[key] == row[key] for key in self.store.key_columns)), {})
        merges = {"total": sum, "high": max}
        merged = {name: f((old[name], row[name])) for name, f in merges.items() if name in row and old.get(name)}
        super().write(row | merged)


def patiently(function, seconds):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return function()
        except fluss.FlussError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def path_of(name):
    return fluss.TablePath(*name.split("."))


class Stalling:
    """A table, its scans and their scanners. Each scanner falls silent for good once it has given `polls` answers."""

    def __init__(self, real, polls):
        self._real, self._polls = real, polls

    def __getattr__(self, name):
        return getattr(self._real, name)

    def new_scan(self):
        return Stalling(self._real.new_scan(), self._polls)

    def with_fixed_schema(self, fixed):
        return Stalling(self._real.with_fixed_schema(fixed), self._polls)

    async def create_log_scanner(self):
        return Stalling(await self._real.create_log_scanner(), self._polls)

    async def poll(self, milliseconds):
        if not self._polls:
            self._real.unsubscribe(0)
        records = await self._real.poll(milliseconds)
        self._polls -= not records.is_empty()
        return records


TWO_AT_A_TIME = {"scanner.log.max-poll-records": "2"}
