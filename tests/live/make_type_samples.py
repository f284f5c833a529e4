"""Make a file for tests/data/types: some records of each everyday type, as one version of Flink delivered them."""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

from everyday_edges import EDGES, WIDTHS, capture, edges_of
from flink import expected_lines

_RECORDS_PER_EDGE = 40
_KEPT = ("timestamp", "value", "element", "owner")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="of Flink, such as 2.3.0")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as storage:
        _, restores = capture(args.version, storage)
    lines = expected_lines(restores[WIDTHS[0]], {width[1]: delivered for width, delivered in restores.items()})
    text = ""
    for edge in edges_of(args.version):
        own = [{name: line[name] for name in _KEPT} for line in lines if line["operator"] == edge]
        records = own[:: max(len(own) // _RECORDS_PER_EDGE, 1)][:_RECORDS_PER_EDGE]
        text += json.dumps({"edge": edge, **EDGES[edge]._asdict(), "records": records}) + "\n"
    args.out.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
