"""Make a case for tests/data/corpus: checkpoint a job on real Flink, restore it, and record who got what."""

import argparse
import gzip
import json
import shutil
from pathlib import Path

from flink import Flink, expected_lines
from jobs import EDGES, job_toml


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="of Flink, such as 2.3.0")
    parser.add_argument("job", help="a name from the harness, or several with commas between them")
    parser.add_argument("out", type=Path)
    parser.add_argument("--upstream", type=int, default=2)
    parser.add_argument("--parallelism", type=int, default=3)
    parser.add_argument("--restore", type=int, nargs="*", default=[2, 5])
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="Flink options for the capture")
    parser.add_argument("--storage", type=Path, default=Path("/checkpoints"), help="stored in the checkpoint")
    args = parser.parse_args()

    flink = Flink(args.version)
    settings = "state.checkpoints.num-retained=1", *args.set
    checkpoint = flink.capture(args.job, args.upstream, args.parallelism, args.storage / args.out.name, *settings)
    try:
        widths = [(args.upstream, parallelism) for parallelism in sorted({args.parallelism, *args.restore})]
        restores = {width[1]: lines for width, lines in flink.restore_each(args.job, widths, checkpoint).items()}
        lines = expected_lines(restores[args.parallelism], restores)
        shutil.copytree(checkpoint.parent, args.out / "job")
    finally:
        shutil.rmtree(checkpoint.parent)

    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    # A lone surrogate has no UTF-8, and Python's escape for it is JSON's too.
    (args.out / "expected.jsonl.gz").write_bytes(gzip.compress(text.encode(errors="backslashreplace"), mtime=0))
    print(f"{args.out.name}: {checkpoint.name}, {len(lines)} records in flight")
    names = args.job.split(",")
    if set(names) <= EDGES.keys():
        (args.out / "job.toml").write_text(job_toml(names), encoding="utf-8")
    else:
        print(f"Describe its edges in {args.out / 'job.toml'}")


if __name__ == "__main__":
    main()
