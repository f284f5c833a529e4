"""Runs `spill repair`, and reads what it wrote."""

import json
from itertools import pairwise

from spill.flink.channels import CheckpointTable
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.topology import Topology
from support.checkpoints import Operator, write_checkpoint
from support.command import spill


def repaired(checkpoint, out, *options):
    """Return the lines of `dropped.jsonl`."""
    done = spill("repair", checkpoint, "--out", out, *options)
    assert done.status == 0, done.err
    return [json.loads(line) for line in (out / "dropped.jsonl").read_bytes().splitlines()]


def refused(status, checkpoint, out, *options):
    """Return the message of a repair that fails and leaves nothing."""
    done = spill("repair", checkpoint, "--out", out, *options)
    assert (done.status, done.out) == (status, ""), done.err
    assert not [path for path in out.parent.iterdir() if path.name.removeprefix(".").split(".")[0] == out.name]
    return done.err


def one_channel(job, elements, **options):
    """A checkpoint whose only channel is cut in the middle, between its receiver and its sender."""
    data = b"".join(elements)
    sender = Operator("orders", output={(0, 0, 0): data[len(data) // 2 :]})
    return write_checkpoint(job, [sender, Operator("totals", input={(0, 0, 0): data[: len(data) // 2]})], **options)


def channels_of(checkpoint):
    """The joined bytes, by (operator, subtask, gate, channel). Flink may store a channel of one empty chunk."""
    with Checkpoint(checkpoint) as opened:
        topology = Topology(opened)
        topology.require_paired(None)
        return {
            (operator.label, bundle.subtask, *bundle.channel): joined
            for operator in topology.receivers()
            for bundle in CheckpointTable(opened, operator, topology.partitions_feeding(operator)).select()
            if (joined := b"".join(data for _, data in bundle.pieces()))
        }


def sides_of(checkpoint, uid):
    """An operator's input and output, in the form that `checkpoints.Operator` takes."""
    with Checkpoint(checkpoint) as opened:
        operator = opened.operator(uid)
        return [
            {
                (place[side], index, place[1 - side]): b"".join(piece.data for piece in opened.pieces(handle))
                for index, handles in by_index.items()
                for place, handle in handles.items()
            }
            for side, by_index in enumerate((operator.inputs, operator.outputs))
        ]


def outside_the_channel_lists(checkpoint):
    with Checkpoint(checkpoint) as opened:
        data = opened.metadata.data
        ends = sorted(end for operator in opened.operators for span in operator.channel_spans.values() for end in span)
    return [data[start:end] for start, end in list(pairwise([0, *ends, len(data)]))[::2]]


def place_of(line):
    return line["operator"], line["subtask"], line["gate"], line["channel"]


def offset_of(line):
    return int(line["at"].split(".")[4])


def with_dropped_put_back(channels, lines):
    """The original channels, from the repaired ones and `dropped.jsonl` alone."""
    channels = dict(channels)
    for line in sorted(lines, key=lambda line: offset_of(line) if "at" in line else line["offset"]):
        if "at" in line:
            element = bytes.fromhex(line["element"])
            offset, data = offset_of(line), len(element).to_bytes(4) + element
        else:
            offset, data = line["offset"], bytes.fromhex(line["bytes"])
        kept = channels.get(place_of(line), b"")
        assert offset <= len(kept)
        channels[place_of(line)] = kept[:offset] + data + kept[offset:]
    return channels
