"""Each target takes any bytes and a scratch directory, and may raise only `SpillError` or `OSError`."""

import base64
import json
import logging
import re
import shutil
import struct
from contextlib import suppress
from functools import cache

import xxhash
import zstandard
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import CORPUS, DATA, ORDER_TYPE, expected_of
from support.engines import Engine
from support.spills import by_channel, forge_index, write

from spill import (
    ChannelInfo,
    Decoder,
    Drainer,
    FetchedChannelState,
    Gate,
    Replay,
    Rescale,
    SpillError,
    UsageError,
    operations,
    read_batches,
    read_records,
)
from spill._segment import SegmentEncoder
from spill.errors import ElementError
from spill.flink.graph.edges import spec_of_edge
from spill.flink.graph.job_file import parse_job
from spill.flink.metadata.parser import parse_metadata
from spill.flink.metadata.properties import check_properties
from spill.records._runs import codes_by_column
from spill.records.forms._columns import ColumnStream
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.forms.numpy import batch_builder
from spill.records.gate import spec_of
from spill.rescale.routing import Routing
from spill.scan._key_counts import GroupLoads, KeyCounts
from spill.scan._tally import Tally
from spill.store._indexer import PAGE_ENTRIES
from spill.store.index import ENTRY, ROW
from spill.store.manifest import checksum_of

logging.disable()

ORDER = (7, "zoë", 2.5)
SQL_TIMES = "sql<date,time,timestamp(3),timestamp(9),timestamp_ltz(6),decimal(10,2),decimal(38,10)>"
COUNTS = "row<date32,time64(3),timestamp64(9),duration64,decimal128(38,10),instant>"
JAVA_TIMES = "tuple<local_date,local_time,local_datetime,sql_timestamp,date,biginteger,bigdecimal>"
PARCEL = "pojo<id:long,to:string,@Gift<fee:int,note:either<int,string>>,@Bulk(0)<fee:int,size:enum<S,L>>>"
GIFT = {"@class": "Gift", "id": 1, "to": "a", "fee": 2, "note": {"left": 3}}
SQL_ARRAYS = "sql<array<smallint>,map<string,array<decimal(20,2)>>,array<row<timestamp(9),raw>>,multiset<boolean>>"
# Avro's fields, each with a value.
AVRO_FIELDS = [
    (["null", "string"], "zoë"),
    (["int", "null", {"type": "map", "values": ["double", "null"]}], {"k": 0.5}),
    ({"type": "array", "items": {"type": "array", "items": "null"}}, [[None]]),
    ({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, "-1.25"),
    ({"type": "fixed", "name": "F", "size": 20, "logicalType": "decimal", "precision": 38}, "7"),
    ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B"),
]
AVRO = {"type": "record", "name": "R", "fields": [{"name": f"f{n}", "type": f[0]} for n, f in enumerate(AVRO_FIELDS)]}
MOMENT = "2024-02-29T12:30:00.123"
# A type, its key, `key_as`, and a value to start from.
SAMPLES = [
    (ORDER_TYPE, "1", None, ORDER),
    (ORDER_TYPE, "2,1", "row", ORDER),
    ("tuple<long,long>", "0", None, (1, 2)),
    ("string", "*", None, "a\n\U0001f600" * 20),
    ("bytes", "*", None, b"\x80\x04\x8c\x03abc\x94."),
    ("tuple<boolean,byte,short,char,int,float,enum>", "0,1,2,3,4,5", None, (True, 1, 2, "c", 3, 0.1, 4)),
    ("tuple<long,bytes,string>", "2", None, (1, b"ab", "c")),
    ("tuple<string,rest>", "0", None, ("a", b"bc")),
    ("row<long,string,int,double>", "1", None, (1, "a", None, 1e-7)),
    ("row<bytes,bytes>", "0", "row", (b"a", b"b")),
    ("row<string,tuple<long,string,double>>", "1.1", None, ("a", ORDER)),
    ("row<row<int,string>,row<long>>", "0", None, ((1, "a"), (2,))),
    ("pojo<id:long,url:string,user:int,score:double,bot:boolean>", "user", None, None),
    ("pojo<a:pojo<b:string>,c:nullable_list<int>>", "a.b", None, {"a": {"b": "x"}, "c": [1, None]}),
    ("tuple<list<string>,map<string,long>,int>", "2", None, (["a", "b"], {"k": 1}, 3)),
    ("tuple<int,array<tuple<int,string>>,nullable_map<int,bytes>>", "0", None, (1, [(1, "a"), None], {1: b"x"})),
    ("tuple<list<list<list<long>>>,string>", "1", "tuple", ([[[1], []]], "a")),
    ("sql<string,bigint,double>", "0", None, ("longer than seven", 1, 2.5)),
    ("sql<boolean,tinyint,smallint,int,float,bytes,string>", "*", None, (True, 1, 2, 3, 0.5, b"123456789", "a")),
    ("sql<row<string,row<int,string>>,any,int>", "2", None, (("abcdefghij", (1, "b")), None, 1)),
    ("sql<row<string,int>,int>", "0", None, (("abcdefghij", 1), 1)),
    (COUNTS, "0", None, ("2024-02-29", "12:30:00", "2024-02-29T12:30:00", "PT1S", "1.25", "1970-01-01T00:00:00Z")),
    (SQL_TIMES, "*", None, ("2024-02-29", "12:30:00", *["2024-02-29T12:30:00.123"] * 3, "1.25", "-12345.5")),
    (SQL_TIMES, "*", "row", ("2024-02-29", "12:30:00", *[MOMENT] * 3, "1.25", "-12345.5")),
    ("sql<row<string,boolean>,bytes,interval_millis>", "0,1,2", "lombok", (("zoë and more", True), b"a", "-5")),
    (JAVA_TIMES, "*", None, ("2024-02-29", "12:30:00", *[MOMENT] * 3, -(2**70), "1.25")),
    (PARCEL, "to,id", "objects", GIFT),
    (
        f"tuple<int,java_set<{PARCEL}>>",
        "0",
        None,
        (1, [GIFT, {"@class": "Bulk", "id": 1, "to": "", "fee": 0, "size": "L"}]),
    ),
    (SQL_ARRAYS, "*", None, ([1, None], {"k": ["1.25", None]}, [(MOMENT, b"raw")], {True: 2})),
    (f"avro<{json.dumps(AVRO)}>", "f0,f5", None, {f"f{n}": value for n, (_, value) in enumerate(AVRO_FIELDS)}),
]


@cache
def gates():
    return [Gate(type_, key, key_as=key_as, senders=(2, 1)) for type_, key, key_as, _ in SAMPLES]


def both_walks_agree(plan, data):
    """The bytes are repeated until there are enough of them to be checked column by column."""
    data *= 13 + 128 // len(data)
    at = 0
    for code in codes_by_column(plan, data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        assert code is None or code == plan.hash_code(data[at + (5 if data[at + 4] else 13) : end])
        at = end


def through_kernels(gate, data, cut):
    # Each piece is its own allocation, so that reading past it is seen.
    pieces = [data[:cut], data[cut:]]
    spec = spec_of(gate)
    plan, groups = spec.plan, 16
    for stream in (
        Tally(),
        Tally(plan, groups, range(groups), None, KeyCounts(GroupLoads(groups))) if gate.key else Tally(plan),
        LineStream(Text(), plan, b"{", b"at", True, True, ()),
        LineStream(Text(), plan, b"{", None, False, False, (b"a",), named=True),
        LineStream(Text(), None, b"{", None, False, True, ()),
        ColumnStream(batch_builder(0, spec.value_type, plan, 3, len), 0),
    ):
        with suppress(ElementError):
            for piece in pieces:
                stream.feed(piece)
            stream.end()
    with suppress(SpillError):
        decoder = Decoder([gate], watermarks=True)
        for piece in pieces:
            decoder.feed((0, 0), piece)
        decoder.finish()
    with suppress(SpillError):
        decoder = Decoder([gate], arrow=True, include=["channel", "timestamp", "row_kind"])
        for piece in pieces:
            for batch in decoder.feed((0, 0), piece):
                gate.partition(batch, 2) if gate.key else gate.encode_batch(batch)
    if gate.key and data:
        both_walks_agree(plan, data)
    encoders = [SegmentEncoder(lambda block, *_: block, 64, 200) for _ in range(2)]
    routing = Routing({0: spec}, Rescale(1, 2, groups), range(2), encoders, 1 << 40)
    lanes = [routing.lane(ChannelInfo(0, channel), 0) for channel in range(2)]
    with suppress(ElementError):
        for piece in pieces:
            for lane in lanes:
                lane.feed(piece)


def elements(data, scratch):
    """A type's number, a place to cut, and then a channel's bytes or, with the top bit set, one record's value."""
    if len(data) >= 2:
        body = struct.pack(">iB", len(data) - 1, 1) + data[2:] if data[0] & 128 else data[2:]
        through_kernels(gates()[(data[0] & 127) % len(SAMPLES)], body, data[1])


def element_seeds():
    control = twin.watermark(5) + twin.watermark_status(True) + twin.latency_marker(1)
    control += twin.record_attributes(True) + twin.internal_watermark(3)
    for number, (gate, (*_, value)) in enumerate(zip(gates(), SAMPLES, strict=True)):
        if value is not None:
            yield bytes([number, 3]) + gate.encode(value, 1) + control + gate.encode(value)
            yield bytes([number + 128, 0]) + gate.encode(value)[5:]
    for job in CORPUS.glob("*/job.toml"):
        spelt = {Gate(text).type for text in re.findall(r'type = "(.*)"', job.read_text())}
        lines = expected_of(job.parent.name)[:2]
        for number in (number for number, gate in enumerate(gates()) if gate.type in spelt):
            for element in (bytes.fromhex(line["element"]) for line in lines if len(line["element"]) < 1000):
                yield bytes([number, 0]) + len(element).to_bytes(4) + element


def operate(source, scratch, **description):
    for operation in (operations.verify, operations.inspect, lambda *a, **k: list(operations.cat(*a, **k))):
        with suppress(SpillError, OSError):
            operation(source, **description)
    operations.rescale(source, scratch / "out", 3, **description)


def checkpoint(data, scratch):
    """The size of `_metadata`, that file, and then the state file that it names."""
    directory = scratch / "chk-1"
    directory.mkdir()
    end = 2 + int.from_bytes(data[:2])
    (directory / "_metadata").write_bytes(data[2:end])
    (directory / "channel-state").write_bytes(data[end:])
    # Whatever the code under test does with a URL, a fuzzer must not reach a server.
    if b"://" not in data[2:end]:
        operate(directory, scratch, gates=Gate(*SAMPLES[0][:2]))


def checkpoint_seeds(scratch):
    gate = gates()[0]
    values = [(number, f"user-{number}", 0.5) for number in range(6)]
    owned = [b"".join(gate.encode(value) for value in values if gate.owner(value, 2) == n) for n in range(2)]
    for version in (3, 5, 6):
        for storage in ("relative", "inline"):
            sender = Operator("a", 1, output={(0, 0, n): owned[n][9:] for n in range(2)})
            receiver = Operator("b", 2, input={(n, 0, 0): owned[n] + owned[n][:9] for n in range(2)})
            job = scratch / f"{version}-{storage}"
            directory = write_checkpoint(job, [sender, receiver], version=version, storage=storage, chunk_size=50)
            head, *rest = (path.read_bytes() for path in sorted(directory.iterdir()))
            yield len(head).to_bytes(2) + head + b"".join(rest)


def metadata(data, scratch):
    check_properties(parse_metadata(data, "_metadata"), "_metadata")


def manifest(data, scratch):
    """A manifest, a newline and a file. The manifest is tried as it is, and then with its checksums made valid."""
    text, _, content = data.partition(b"\n")
    directory = scratch / "spill"
    directory.mkdir()
    for name in ("spill-segment-0.bin", "spill-segment-0.bin.zst"):
        (directory / name).write_bytes(content)
    (directory / "manifest.json").write_bytes(text)
    with suppress(SpillError):
        by_channel(FetchedChannelState.open(directory))
    try:
        document = dict(json.loads(text.replace(b"#", xxhash.xxh3_64_hexdigest(content).encode())))
        document.pop("checksum", None)
        (directory / "manifest.json").write_text(json.dumps({**document, "checksum": checksum_of(document)}))
    except (ValueError, TypeError, RecursionError):
        return
    with FetchedChannelState.open(directory) as state:
        for read in (read_records, read_batches):
            with suppress(SpillError):
                list(read(state))
    operate(directory, scratch)


def manifest_seeds(scratch):
    gate = gates()[0]
    owner = {"gates": [gate], "subtask": 0, "parallelism": 1, "max_parallelism": 8, "checkpoint_id": 3}
    for compression in (None, "zstd"):
        buffers = [(0, 0, gate.encode(ORDER)), (0, 1, gate.encode_watermark(1))]
        with write(scratch / str(compression), buffers, compression=compression, **owner) as state:
            text, content = (state.directory / "manifest.json").read_bytes(), state.files[0].read_bytes()
            yield text.replace(xxhash.xxh3_64_hexdigest(content).encode(), b"#") + content
    for path in (*DATA.glob("format-1/*/manifest.json"), *DATA.glob("format-2/*/subtask-0/manifest.json")):
        yield path.read_bytes() + min(path.parent.glob("spill-*")).read_bytes()


def indexed_spill(directory, compression):
    buffers = [(0, n % 3, gates()[0].encode(ORDER) * (2000 if n == 4 else 1)) for n in range(7)]
    return write(directory, buffers, compression=compression, max_file_size=100)


def index(data, scratch):
    """Whether to compress, a byte to damage before the salvage, and the entries of an index with true checksums."""
    page = data[2:][: PAGE_ENTRIES * ENTRY.size]
    if len(page) < ENTRY.size:
        return
    with indexed_spill(scratch / "original", "zstd" if data[0] & 1 else None) as original:
        directory = shutil.copytree(original.directory, scratch / "spill")
    forge_index(directory, lambda _: page[: len(page) - len(page) % ENTRY.size])
    with FetchedChannelState.open(directory) as state:
        for channels in (state.channels[:1], state.channels[1:]):
            with suppress(SpillError), Replay(state, channels=channels) as replay:
                list(replay)
        with Drainer(state, Engine(capacity=1000)) as drainer:
            with suppress(SpillError):
                drainer.wait()
            with suppress(SpillError), drainer.checkpoint(list) as rest:
                list(rest)
        content = bytearray(state.files[0].read_bytes())
        content[data[1] % len(content)] ^= 1
        state.files[0].write_bytes(content)
    operations.repair(directory, None, salvage=True, dry_run=True)


def index_seeds(scratch):
    with indexed_spill(scratch / "seed", None) as state:
        content = json.loads((state.directory / "manifest.json").read_bytes())["index"]["content"]
    yield from (bytes([flag, 40]) + base64.b64decode(content)[: -ROW.size] for flag in range(2))


def segments(data, scratch):
    """A bare file: the reader and the twin must agree on it."""
    (scratch / "bare").write_bytes(data)
    try:
        expected = twin.parse_segments(data)
    except ValueError:
        expected = None
    try:
        with FetchedChannelState.from_files([scratch / "bare"]) as state, state.reader() as reader:
            found = [(*segment.channel, segment.read()) for segment in reader]
    except SpillError:
        assert expected is None or any(min(segment[:2]) < 0 for segment in expected)
    else:
        assert found == expected


def segment_seeds():
    yield from (path.read_bytes() for path in DATA.glob("format-1/plain/*.bin"))
    yield from (zstandard.decompress(path.read_bytes()) for path in DATA.glob("format-1/zstd/*.zst"))


def types(data, scratch):
    """Lines for a type, its key and `key_as`, and then a value's bytes. A type's own spelling means the same."""
    *lines, value = [*data.split(b"\n", 3), b"", b"", b""][:4]
    type_, key, key_as = (line.decode(errors="surrogateescape") for line in lines)
    gate = Gate(type_, key or None, key_as=key_as or None)
    try:
        assert Gate(gate.type, gate.key, key_as=gate.key_as).type == gate.type
    except UsageError as error:
        raise AssertionError(f"a manifest with {gate!r} could not be read back") from error
    through_kernels(gate, struct.pack(">iB", len(value) + 1, 1) + value, 0)


def type_seeds():
    for gate, (type_, key, key_as, value) in zip(gates(), SAMPLES, strict=True):
        yield f"{type_}\n{key}\n{key_as or ''}\n".encode() + (b"" if value is None else gate.encode(value)[5:])
    yield b"org.apache.Tuple2<Integer[], byte[]>\n\n\n"
    yield b"SQL<`a` VARCHAR(10) NOT NULL, b TIMESTAMP(3) WITH LOCAL TIME ZONE, c DOUBLE PRECISION>\n(a, c)\n\n"


def job(data, scratch):
    for edge in parse_job(data):
        spec_of_edge(edge)


# Each target, and a function from a scratch directory to its seeds.
TARGETS = {
    "elements": (elements, lambda _: element_seeds()),
    "checkpoint": (checkpoint, checkpoint_seeds),
    "metadata": (metadata, lambda _: (path.read_bytes() for path in CORPUS.rglob("_metadata"))),
    "manifest": (manifest, manifest_seeds),
    "index": (index, index_seeds),
    "segments": (segments, lambda _: segment_seeds()),
    "types": (types, lambda _: type_seeds()),
    "job": (job, lambda _: (path.read_bytes() for path in CORPUS.glob("*/job.toml"))),
}
