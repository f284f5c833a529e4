"""More of what a user asks for: addresses, conditions, and subtasks and channels by number."""

import json
from pathlib import Path

from calls import ORDER, checkpoint_of, command, exhaust, flags_of, keyed_checkpoint, only, orders
from measuring import Sweep
from support.checkpoints import Operator, write_checkpoint

from spill import Gate, operations

sweep = Sweep()
FLAGS = flags_of(ORDER)


def repeated(flag, values):
    return [word for value in values for word in (flag, value)]


def addresses_in(checkpoint):
    return [json.loads(line)["at"] for lines in operations.cat(checkpoint) for line in lines.splitlines()]


def dropping_at(checkpoint, addresses):
    missing = [f"{address[:-6]}000000" for address in addresses]
    return {
        "repair(drop_at=)": lambda: operations.repair(checkpoint, "out", drop_at=addresses),
        "repair --drop-at": command("repair", checkpoint, *repeated("--drop-at", addresses), "--out", "out"),
        "repair --drop-at, no match": command(
            "repair", checkpoint, *repeated("--drop-at", missing), "--dry-run", status=1
        ),
    }


@sweep("addresses", 10_000)
def addresses(count):
    checkpoint = keyed_checkpoint(ORDER, orders(count))
    return only(dropping_at(checkpoint, addresses_in(checkpoint)), "repair(drop_at=)")


@sweep("addresses on a command line", 4000)
def typed_addresses(count):
    """Linux takes about 40,000 of them."""
    checkpoint = keyed_checkpoint(ORDER, orders(count))
    return dropping_at(checkpoint, addresses_in(checkpoint))


@sweep("addresses and operators", 1000)
def addresses_among_operators(count):
    sink = Operator("sink", input={(0, 0, 0): ORDER.encode_batch(orders(count))})
    checkpoint = write_checkpoint(Path.cwd(), [*(Operator(f"idle-{n}") for n in range(count // 10)), sink])
    return dropping_at(checkpoint, addresses_in(checkpoint))


@sweep("addresses of an unpaired output", 1000)
def addresses_of_an_output(count):
    """They are taken where the gate is not known, and used where it is."""
    source = Operator("source", output={(0, 0, 0): ORDER.encode_batch(orders(count))})
    checkpoint = write_checkpoint(Path.cwd(), [source, Operator("sink"), Operator("other")])
    found, job = addresses_in(checkpoint), Path("job.toml").absolute()
    assert ".p0." in found[0]
    job.write_text('[[edge]]\nfrom = "source"\nto = "sink"')
    return {"repair(drop_at=)": lambda: operations.repair(checkpoint, "out", drop_at=found, job=job)}


@sweep("conditions and records", 300)
def conditions(count):
    """As a list of the values to find, which is what `in` would say."""
    checkpoint = keyed_checkpoint(ORDER, orders(10 * count))
    users, pairs = [f"user=user-{n}" for n in range(count)], [f"id,amount={n},{n / 4}" for n in range(count)]
    wholes = [f'*=[{n},"user-{n}",{n / 4}]' for n in range(count)]
    return {
        "cat --where": command("cat", checkpoint, *FLAGS, *repeated("--where", users)),
        "cat --where, whole values": command("cat", checkpoint, *FLAGS, *repeated("--where", wholes)),
        "cat --where, two fields": command("cat", checkpoint, *FLAGS, *repeated("--where", pairs)),
        "export --where": command("export", checkpoint, *FLAGS, *repeated("--where", users), "--out", "out.parquet"),
        "repair --drop": command("repair", checkpoint, *FLAGS, *repeated("--drop", users), "--out", "out"),
    }


@sweep("conditions and gates", 50)
def conditions_among_gates(count):
    checkpoint = checkpoint_of({(0, gate, 0): ORDER.encode(order) for gate, order in enumerate(orders(count))}, 1, 1)
    flags, ids = ("--type", ORDER.type), [f"id={n}" for n in range(count)]
    return {
        "cat --where": command("cat", checkpoint, *flags, *repeated("--where", ids)),
        "repair --drop": command("repair", checkpoint, *flags, *repeated("--drop", ids), "--dry-run"),
    }


@sweep("items in a condition", 10_000)
def condition_items(count):
    gate, items = Gate("tuple<long,list<long>>", key=0), list(range(count))
    checkpoint = keyed_checkpoint(gate, [(1, items)])
    return {"cat --where": command("cat", checkpoint, *flags_of(gate), "--where", f"1={items}")}


@sweep("text to look for", 20_000)
def long_text(size):
    checkpoint = keyed_checkpoint(ORDER, [(number, "ab" * size, 0.0) for number in range(10)])
    return {"cat --contains": command("cat", checkpoint, "--contains", "ab" * (size // 2) + "c")}


@sweep("chosen channels", 1000)
def chosen_channels(count):
    data = ORDER.encode_batch(orders(1))
    checkpoint = checkpoint_of({(0, 0, sender): data for sender in range(count)}, 1, count)
    return {
        "cat(channels=)": lambda: exhaust(operations.cat(checkpoint, channels=list(range(count)))),
        "cat --channel": command("cat", checkpoint, *repeated("--channel", range(count))),
    }
