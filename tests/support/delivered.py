"""Records as Flink delivered them, each a line with its `element` in hex."""

import gzip
import json

from spill import Decoder


def lines_of(path):
    return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))


def framed(lines):
    """The records as one buffer."""
    elements = (bytes.fromhex(line["element"]) for line in lines)
    return b"".join(len(element).to_bytes(4) + element for element in elements)


def decoded(gate, lines):
    return [record.value for record in Decoder([gate]).feed((0, 0), framed(lines))]
