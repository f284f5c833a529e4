"""Larger Flink jobs: more operators, edges, plan nodes, state files, checkpoints and uploads."""

import json
from pathlib import Path

from calls import ORDER, checkpoint_commands, command, flags_of, only, orders
from measuring import Sweep
from support import handles, upload_states
from support.checkpoints import Operator, operator_id, write_checkpoint

from spill import Gate
from spill.flink import UploadState

sweep = Sweep()
FEW = ORDER.encode_batch(orders(3), timestamps=[6, 7, 8])
WHOLE_JOB = ("inspect", "verify", "cat", "export", "repair", "describe")


def job_commands(operators, *flags):
    checkpoint = write_checkpoint(Path.cwd(), operators)
    last = "--operator", operators[-1].uid
    return only(checkpoint_commands(checkpoint, *flags), *WHOLE_JOB) | {
        "rescale": command("rescale", checkpoint, *(flags or flags_of(ORDER)), *last, "-p", 3, "--out", "out")
    }


def pipeline(count, data):
    """Each edge has a record that is cut between its two sides, at a place of its own if there are enough."""
    cuts = [1 + number % (len(data) - 1) for number in range(count)]
    operators = [Operator(f"op-{number}") for number in range(count + 1)]
    for cut, sender, receiver in zip(cuts, operators, operators[1:], strict=False):
        receiver.input[0, 0, 0], sender.output[0, 0, 0] = data[:cut], data[cut:]
    return operators


@sweep("operators with input", 100)
def operators_with_input(count):
    return job_commands([Operator(f"op-{number}", input={(0, 0, 0): FEW}) for number in range(count)])


@sweep("operators without data", 500)
def idle_operators(count):
    return job_commands([*(Operator(f"op-{n}") for n in range(count)), Operator("sink", input={(0, 0, 0): FEW})])


@sweep("operators and channels", 100)
def operators_and_channels(count):
    sink = Operator("sink", input={(0, 0, sender): FEW for sender in range(10 * count)})
    return job_commands([*(Operator(f"op-{number}") for number in range(count)), sink])


@sweep("unpaired operators", 20)
def unpaired_operators(count):
    operators = [Operator(f"op-{n}", input={(0, 0, 0): FEW}, output={(0, 0, 0): FEW}) for n in range(count)]
    return only(job_commands(operators), "inspect", "verify", "cat", "export", "describe")


@sweep("edges in job.toml", 100)
def stated_edges(count):
    edge = '[[edge]]\nfrom = "op-{}"\nto = "op-{}"\ntype = "' + ORDER.type + '"\nkey = "user"\n'
    (job := Path("job.toml").absolute()).write_text("".join(edge.format(n, n + 1) for n in range(count)))
    return job_commands(pipeline(count, FEW), "--job", job)


@sweep("plan nodes", 60, variants={"REST": ["rest"], "both plans": ["rest", "compiled"]})
def plan_nodes(kinds, count):
    """A source, and then aggregates with an exchange before each."""
    data = Gate("sql<bigint>").encode_batch([(1,), (2,)], timestamps=[7, 8])
    operators, tasks, nodes, edges = pipeline(count, data), [], [], []
    for number, operator in enumerate(operators):
        word, kind = ("GroupAggregate", "group-aggregate") if number else ("Values", "values")
        node = {"id": 2 * number + 1, "outputType": "ROW<`a` BIGINT>", "description": f"{word}(n=[{number}])"}
        operator.name = f"{word}[{node['id']}]"
        inputs = [{"id": tasks[-1]["id"], "num": 0, "ship_strategy": "HASH"}] if number else []
        description = f"[{node['id']}]:{node['description']}<br/>"
        tasks.append(
            {"id": operator_id(operator.uid).hex(), "parallelism": 1, "description": description, "inputs": inputs}
        )
        if number:
            spread = [{"requiredDistribution": {"type": "HASH", "keys": [0]}}]
            nodes.append({**node, "id": 2 * number, "type": "stream-exec-exchange_1", "inputProperties": spread})
            edges += [{"source": each - 1, "target": each} for each in (2 * number, 2 * number + 1)]
        nodes.append({**node, "type": f"stream-exec-{kind}_1"})
    plans = {
        "rest": {"plan": {"nodes": tasks[::-1]}},
        "compiled": {"flinkVersion": "2.3", "nodes": nodes, "edges": edges},
    }
    flags = []
    for kind in kinds:
        Path(kind).write_text(json.dumps(plans[kind]))
        flags += ["--plan", Path(kind).absolute()]
    calls = job_commands(operators, *flags)
    return calls if "compiled" in kinds else only(calls, *WHOLE_JOB)


@sweep("state files", 500)
def state_files(count):
    names = [f"state-{number}" for number in range(count)]
    keyed = handles.incremental(
        handles.inline("meta", b"m"), private=[handles.relative_file(name, 1) for name in names]
    )
    checkpoint = write_checkpoint(Path.cwd(), [Operator("sink", input={(0, 0, 0): FEW}, managed_keyed=keyed)])
    for name in names:
        (checkpoint / name).write_bytes(b"s")
    return only(checkpoint_commands(checkpoint, *flags_of(ORDER)), "inspect", "verify", "repair")


@sweep("checkpoints of a Flink job", 200)
def flink_checkpoints(count):
    for number in range(1, count + 1):
        write_checkpoint(Path.cwd(), [Operator("sink", input={(0, 0, 0): FEW})], checkpoint_id=number)
    return {"inspect": command("inspect", Path.cwd())}


def _uploads_of(states):
    items = [upload_states.bucket(upload_states.in_progress(upload_states.legacy(state))) for state in states]
    checkpoint = upload_states.sink_checkpoint(Path.cwd(), *items)
    return {
        "uploads": command("uploads", checkpoint, "--offline"),
        "uploads --json": command("uploads", checkpoint, "--offline", "--json"),
    }


@sweep("uploads", 500)
def uploads(count):
    return _uploads_of(UploadState(f"out/part-{number}", f"id-{number}", ((1, "e"),), 9) for number in range(count))


@sweep("parts of an upload", 1000)
def upload_parts(count):
    parts = tuple((number + 1, "e") for number in range(count))
    return _uploads_of(UploadState(f"out/part-{number}", f"id-{number}", parts, 9) for number in range(10))
