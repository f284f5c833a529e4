"""Flink 2.3's own rescale filter, in a JVM that runs one round whenever it is asked to."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from flink import Flink
from results import Timing

SOURCES = Path(__file__).resolve().with_name("peer")
_MAIN = "org.apache.flink.runtime.checkpoint.channel.FilterPeer"


class Kept(NamedTuple):
    """The bytes that a filter keeps for one subtask."""

    size: int
    crc32: int


class FlinkFilter:
    """`kept` has an entry for each subtask. It comes from a round that is not timed, which also warms the JVM up."""

    def __init__(self, process):
        self._process = process
        self.kept = [Kept(*each) for each in self._answer()]

    def round(self):
        """One pass for each subtask. The CPU time is that of the filtering thread alone."""
        print(file=self._process.stdin, flush=True)
        wall_ns, cpu_ns = self._answer()
        return Timing(wall_ns / 1e9, cpu_ns / 1e9)

    def _answer(self):
        # The JVM prints its own warnings to the same stream.
        for line in self._process.stdout:
            if line.lstrip("[")[:1].isdigit() and line.endswith("]\n"):
                return json.loads(line)
        raise subprocess.CalledProcessError(self._process.wait(), self._process.args)


def compile_peer(classes):
    """Returns the class path."""
    classpath = os.pathsep.join(map(str, (classes, SOURCES, Flink("2.3.0").classpath)))
    sources = sorted(SOURCES.glob("*.java"))
    subprocess.run(["javac", "-nowarn", "-proc:none", "-cp", classpath, "-d", classes, *sources], check=True)
    return classpath


@contextmanager
def running(classpath, file, shape, parallelism, subtasks):
    """`peer/Edge.java` has the shapes. The JVM ends when its input is closed."""
    command = ["java", "-cp", classpath, _MAIN, *map(str, (file, shape, parallelism, *subtasks))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield FlinkFilter(process)
