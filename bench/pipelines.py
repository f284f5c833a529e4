"""An engine's path from end to end, by `spill` and by its peers: partition, store, rescale, read, and decode.

Each takes the records and an empty directory. It returns each new subtask's count of records, and the sum of a field.
A spill's files go with its state, so the peers remove theirs too.
"""

import shutil
import zlib
from contextlib import ExitStack
from functools import wraps

import duckdb
import msgpack
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spill import Decoder, Gate, Replay, Rescale, SpillingFanOutHandler, SpillingNoFilteringHandler, read_arrow

OLD, NEW, GROUPS = 4, 5, 128
CHANNEL = (0, 0)
PAIRS = Gate("tuple<string,bytes>", key=0)

pa.set_cpu_count(1)


def _removing(pipeline):
    @wraps(pipeline)
    def run(records, directory):
        result = pipeline(records, directory)
        shutil.rmtree(directory)
        return result

    return run


def _spill_and_rescale(gate, batches, directory):
    with ExitStack() as stack:
        handlers = [stack.enter_context(SpillingNoFilteringHandler(directory / f"old-{n}")) for n in range(OLD)]
        for batch in batches:
            for handler, buffer in zip(handlers, gate.partition(batch, OLD, GROUPS), strict=True):
                handler.recover(CHANNEL, buffer)
        states = [handler.finish() for handler in handlers]
    buffer = memoryview(bytearray(1 << 17))
    with SpillingFanOutHandler(directory / "new", [gate], Rescale(OLD, NEW, GROUPS)) as handler:
        for subtask, state in enumerate(states):
            with state.reader() as reader:
                for segment in reader:
                    while size := segment.readinto(buffer):
                        handler.recover(CHANNEL, buffer[:size], subtask)
        return handler.finish().values()


def _totals(subtasks):
    counts, total = [], 0
    for batches in subtasks:
        counts.append(0)
        for batch in batches:
            counts[-1] += len(batch)
            total += pc.sum(batch["cents"]).as_py() or 0
    return counts, total


def spill_batches(batches, directory, gate):
    states = _spill_and_rescale(gate, batches, directory)
    return _totals(pa.RecordBatchReader.from_stream(read_arrow(state)) for state in states)


def _owners(parallelism):
    return (pl.col("user").hash() % GROUPS * parallelism // GROUPS).cast(pl.UInt8).alias("owner")


def _by_take(batch, parallelism):
    owners = pl.from_arrow(batch.select(["user"])).select(_owners(parallelism)).to_series().to_numpy()
    for subtask in range(parallelism):
        if len(rows := np.flatnonzero(owners == subtask)):
            yield subtask, batch.take(rows)


def _by_partition_by(batch, parallelism):
    frame = pl.from_arrow(batch).with_columns(_owners(parallelism))
    for (subtask,), part in frame.partition_by("owner", include_key=False, as_dict=True).items():
        yield subtask, part.to_arrow(compat_level=pl.CompatLevel.oldest())


def _read_ipc(path):
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    return map(reader.get_batch, range(reader.num_record_batches))


def _write_ipc(batches, split, paths):
    writers = {}
    for batch in batches:
        for subtask, part in split(batch, len(paths)):
            if subtask not in writers:
                writers[subtask] = pa.ipc.new_file(str(paths[subtask]), part.schema)
            writers[subtask].write(part)
    for writer in writers.values():
        writer.close()
    return paths


def _through_ipc(split, batches, directory):
    old = _write_ipc(batches, split, [directory / f"old-{n}" for n in range(OLD)])
    stored = (batch for path in old for batch in _read_ipc(path))
    return _totals(map(_read_ipc, _write_ipc(stored, split, [directory / f"new-{n}" for n in range(NEW)])))


@_removing
def arrow_take(batches, directory):
    return _through_ipc(_by_take, batches, directory)


@_removing
def polars_partition_by(batches, directory):
    return _through_ipc(_by_partition_by, batches, directory)


@_removing
def duckdb_copy(batches, directory):
    def copy(source, parallelism, name):
        owner = f'hash("user") % {GROUPS} * {parallelism} // {GROUPS} AS owner'
        options = "FORMAT parquet, COMPRESSION uncompressed, PARTITION_BY (owner)"
        sql.execute(f"COPY (SELECT *, {owner} FROM {source}) TO ? ({options})", [str(directory / name)])

    def files(pattern):
        return sql.read_parquet(str(directory / pattern / "*.parquet"), hive_partitioning=False)

    with duckdb.connect(config={"threads": 1}) as sql:
        sql.register("given", pa.Table.from_batches(batches))
        copy("given", OLD, "old")
        sql.register("stored", files("old/*"))
        copy("stored", NEW, "new")
        return _totals(pa.RecordBatchReader.from_stream(files(f"new/owner={n}")) for n in range(NEW))


def spill_pairs(lists, directory):
    pack, unpack = msgpack.Packer().pack, msgpack.unpackb
    packed = ([(key, pack(event)) for key, event in events] for events in lists)
    counts, total = [], 0
    for state in _spill_and_rescale(PAIRS, packed, directory):
        decoder = Decoder([PAIRS])
        counts.append(0)
        with Replay(state) as replay:
            for channel, data in replay:
                records = decoder.feed(channel, data)
                counts[-1] += len(records)
                for record in records:
                    total += unpack(record.value[1])["cents"]
        decoder.finish()
    return counts, total


def _write_frames(lists, paths):
    """A frame is its length, its crc32, and a list of pairs in msgpack."""
    pack, crc32, parallelism = msgpack.Packer().pack, zlib.crc32, len(paths)
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for pairs in lists:
            shares = [[] for _ in paths]
            by_group = [shares[group * parallelism // GROUPS].append for group in range(GROUPS)]
            for pair in pairs:
                by_group[crc32(pair[0].encode()) % GROUPS](pair)
            for file, share in zip(files, shares, strict=True):
                if share:
                    frame = pack(share)
                    file.write(len(frame).to_bytes(4) + crc32(frame).to_bytes(4) + frame)
    return paths


def _read_frames(path):
    with path.open("rb") as file:
        while head := file.read(8):
            frame = file.read(int.from_bytes(head[:4]))
            if zlib.crc32(frame) != int.from_bytes(head[4:]):
                raise ValueError(f"{path} is damaged")
            yield msgpack.unpackb(frame, use_list=False)


@_removing
def msgpack_frames(lists, directory):
    pack, unpack = msgpack.Packer().pack, msgpack.unpackb
    packed = ([(key, pack(event)) for key, event in events] for events in lists)
    old = _write_frames(packed, [directory / f"old-{n}" for n in range(OLD)])
    stored = (pairs for path in old for pairs in _read_frames(path))
    counts, total = [], 0
    for path in _write_frames(stored, [directory / f"new-{n}" for n in range(NEW)]):
        counts.append(0)
        for pairs in _read_frames(path):
            counts[-1] += len(pairs)
            for _, payload in pairs:
                total += unpack(payload)["cents"]
    return counts, total
