"""More records, larger ones, and wider and deeper types."""

import json
import random
from functools import partial

import pyarrow
from calls import (
    ORDER,
    checkpoint_commands,
    checkpoint_of,
    command,
    engine_calls,
    flags_of,
    keyed_checkpoint,
    only,
    orders,
    spill_calls,
    spill_of,
)
from measuring import Sweep

from spill import Gate, read_arrow

sweep = Sweep()


def typed_calls(gate, values):
    """All that depends on a record's type."""
    data, checkpoint = gate.encode_batch(values), keyed_checkpoint(gate, values)
    buffers = [((0, 0), data[at : at + 32768]) for at in range(0, len(data), 32768)]
    directory = spill_of(buffers, [gate])
    batches = list(read_arrow(directory))
    return {
        "Gate": partial(Gate, gate.type, gate.key),
        "Gate.partition": partial(gate.partition, values, 3),
        "Gate.from_arrow": partial(Gate.from_arrow, batches[0]),
        "Gate.partition, arrow": lambda: [Gate.from_arrow(each, 0).partition(each, 3) for each in batches[:1]],
        **only(engine_calls(buffers, [gate]), "Decoder"),
        **only(spill_calls(directory), "read_batches", "read_arrow"),
        **checkpoint_commands(checkpoint, *flags_of(gate)),
    }


def wrong_key(gate, values, key):
    checkpoint = keyed_checkpoint(gate, values, 8, checkpoint_id=2)
    return {"verify, wrong key": command("verify", checkpoint, "--type", gate.type, "--key", key, status=1)}


@sweep("records", 40_000, streams=True)
def records(count):
    data = ORDER.encode(orders(1)[0], 7) + ORDER.encode_batch(orders(count))
    buffers = [((0, 0), data[at : at + 32768]) for at in range(0, len(data), 32768)]
    checkpoint = checkpoint_of({(0, 0, 0): data}, 1)
    return {
        **engine_calls(buffers, [ORDER]),
        **spill_calls(spill_of(buffers, [ORDER])),
        **checkpoint_commands(checkpoint, *flags_of(ORDER)),
        "cat, no type": command("cat", checkpoint),
        "cat --contains, no type": command("cat", checkpoint, "--contains", "user-1"),
        "export, no type": command("export", checkpoint, "--out", "out.parquet"),
    }


@sweep("records of 1 MB", 12, streams=True)
def large_records(count):
    """Each in a channel of its own, of a type whose layout a sample must prove."""
    gate, channels = Gate("row<long,list<long>,bytes>", key=0), {}
    for number in range(count):
        value = number, [1], bytes(1 << 20)
        channels[gate.owner(value, 8), 0, number] = gate.encode(value, 7)
    checkpoint = checkpoint_of(channels, 8, count)
    return checkpoint_commands(checkpoint, *flags_of(gate)) | {
        "verify, open type": command("verify", checkpoint, "--type", "row<long,rest>", "--key", 0),
        "verify, wrong key": command("verify", checkpoint, "--type", "row<int,int,rest(2)>", "--key", 0, status=1),
    }


_PAYLOADS = {
    "bytes": ("bytes", bytes),
    "text": ("string", lambda size: "zoë " * (size // 5)),
    "list": ("list<long>", lambda size: list(range(size // 8))),
    "map": ("map<long,long>", lambda size: dict.fromkeys(range(size // 17), 1)),
}


@sweep("record size", 100_000, variants=_PAYLOADS)
def record_size(payload, size):
    type_, make = payload
    gate, values = Gate(f"tuple<long,{type_},long>", key=0), [(number, make(size), -number) for number in range(8)]
    return typed_calls(gate, values) | wrong_key(gate, values, 2)


def _letters(alphabet, size):
    return "".join(random.Random(1).choices(alphabet, k=size // 2))


_UNTYPED = {
    "ASCII": lambda size: b'{"k": "some text"}, ' * (size // 20),
    "UTF-8": lambda size: _letters("абвгдежзик ", size).encode(),
    "Flink's text": lambda size: Gate("string").encode(_letters("αβγδεζηθικ ", size)),
    "binary": random.Random(1).randbytes,
}


@sweep("untyped record size", 200_000, variants=_UNTYPED)
def untyped_size(make, size):
    checkpoint = checkpoint_of({(0, 0, 0): Gate("bytes").encode(make(size) + b"needle", 7)}, 1)
    calls = only(checkpoint_commands(checkpoint), "cat", "export", "repair")
    return calls | {"cat --contains": command("cat", checkpoint, "--contains", "needle")}


@sweep("digits of a number", 20_000)
def digits(count):
    return typed_calls(Gate("tuple<long,biginteger>", key=0), [(number, 7 * 10**count) for number in range(4)])


@sweep("key length", 1000)
def key_length(size):
    gate = Gate("tuple<string,long>", key=0)
    checkpoint = keyed_checkpoint(gate, [(str(number).ljust(size, "k"), number) for number in range(2000)])
    return only(checkpoint_commands(checkpoint, *flags_of(gate)), "inspect", "verify", "rescale")


def _avro(fields, name="R"):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": fields[each]} for each in fields]}


_STRUCTS = {
    "row": lambda names: f"row<{','.join(f'{name}:long' for name in names)}>",
    "SQL": lambda names: f"sql<{','.join(f'{name}:bigint' for name in names)}>",
    "POJO": lambda names: f"pojo<{','.join(f'{name}:long' for name in names)}>",
    "Avro": lambda names: f"avro<{json.dumps(_avro(dict.fromkeys(names, 'long')))}>",
}


@sweep("fields", 190, variants=_STRUCTS)
def fields(spell, count):
    names, chance = [f"c{number}" for number in range(count)], random.Random(1)
    values = [{name: chance.getrandbits(60) for name in names} for _ in range(100)]
    unfindable = Gate(spell(names), key=names[-4:])
    return typed_calls(Gate(spell(names), key="c0"), values) | wrong_key(unfindable, values, "c1")


@sweep("fields, in POJOs of 25", 7)
def nested_pojos(count):
    chance, names = random.Random(1), [f"c{number}" for number in range(25)]
    gate = Gate(f"row<{','.join([_STRUCTS['POJO'](names)] * count)}>", "0.c0,1.c0,2.c0")
    values = [[{name: chance.getrandbits(60) for name in names} for _ in range(count)] for _ in range(100)]
    return wrong_key(gate, values, "0.c1") | only(typed_calls(gate, values), "rescale")


@sweep("fields, of an open row", 190)
def open_row(count):
    """With too few keys to prove the layout, so that the wider ones are tried at both sizes."""
    gate = Gate(f"row<{','.join(['long'] * count)}>", key=0)
    checkpoint = keyed_checkpoint(gate, [list(range(number, number + count)) for number in range(8)])
    stated = f"row<{','.join(['long'] * (count - 1))},rest>"
    return only(checkpoint_commands(checkpoint, "--type", stated, "--key", 0), "verify", "rescale")


@sweep("fields of a key", 6)
def key_fields(count):
    gate = Gate(f"row<{','.join(['long'] * count)}>", key=list(range(count)))
    return typed_calls(gate, [[number] * count for number in range(1000)])


@sweep("nesting", 3, variants={"rows": "row<{},long>", "lists": "list<{}>", "POJOs": "pojo<a:{}>"})
def nesting(wrapper, depth):
    type_, value = "long", 1
    for _ in range(depth):
        type_, value = wrapper.format(type_), {"r": (value, 1), "l": [value], "p": {"a": value}}[wrapper[0]]
    return typed_calls(Gate(f"tuple<long,{type_}>", key=0), [(number, value) for number in range(2000)])


@sweep("members of an enum", 1000)
def enum_members(count):
    gate = Gate(f"tuple<long,enum<{','.join(f'M{number}' for number in range(count))}>>", key=0)
    return typed_calls(gate, [(number, f"M{number}") for number in range(count)])


@sweep("members of a union", 50)
def union_members(count):
    schema = _avro({"id": "long", "body": [_avro({f"f{number}": "long"}, f"B{number}") for number in range(count)]})
    values = [{"id": number, "body": {f"f{number % count}": 1}} for number in range(2000)]
    return typed_calls(Gate(f"avro<{json.dumps(schema)}>", key="id"), values)


@sweep("subclasses", 50)
def subclasses(count):
    gate = Gate(f"pojo<id:long,{','.join(f'@C{number}<f{number}:long>' for number in range(count))}>", key="id")
    values = [{"@class": f"C{number % count}", "id": number, f"f{number % count}": 1} for number in range(2000)]
    return only(typed_calls(gate, values), "Gate", "Gate.partition", "read_arrow", "verify", "cat", "export", "rescale")


@sweep("Arrow batches", 500)
def arrow_batches(count):
    table = pyarrow.Table.from_batches(
        [pyarrow.record_batch({"id": [number], "user": ["a"]}) for number in range(count)]
    )
    return {"Gate.partition": partial(Gate.from_arrow(table, "id").partition, table, 3)}


@sweep("records that Arrow cannot hold", 1000)
def unholdable(count):
    gate = Gate("tuple<long,string>", key=0)
    checkpoint = keyed_checkpoint(gate, [(number, "\ud800") for number in range(count)])
    return only(checkpoint_commands(checkpoint, *flags_of(gate)), "export")
