"""Plans the SQL jobs of `plans/jobs.sql` on real Flink, and runs none: make_plans.py VERSION OUT.json.gz."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from flink import JVM_OPTIONS, _install

SOURCES = Path(__file__).resolve().parent / "plans"


def make_plans(jars):
    """By the job's name: its plans `rest`, `compiled` and `compiled_later`, and its real `tasks`."""
    with tempfile.TemporaryDirectory(prefix="plans-") as scratch:
        classpath = f"{jars / '*'}{os.pathsep}{scratch}"
        compile_it = ["javac", "-nowarn", "-proc:none", "-cp", classpath, "-d", scratch, SOURCES / "SqlPlans.java"]
        subprocess.run(compile_it, check=True)
        arguments = ["SqlPlans", SOURCES / "tables.sql", SOURCES / "jobs.sql", scratch]
        subprocess.run(["java", *JVM_OPTIONS, "-cp", classpath, *arguments], check=True)
        return {file.stem: json.loads(file.read_bytes()) for file in sorted(Path(scratch).glob("*.json"))}


if __name__ == "__main__":
    version, out = sys.argv[1:]
    Path(out).write_bytes(gzip.compress(json.dumps(make_plans(_install(version))).encode(), mtime=0))
