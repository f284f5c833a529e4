"""Real Flink on a mini cluster: installs it, compiles the harness against it, and runs the harness's jobs."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import maven
from locks import locked

HARNESS = Path(__file__).resolve().parent / "harness"
CACHE = HARNESS.parents[2] / ".cache" / "flink"
VERSIONS = ("2.3.0", "1.20.5")
# Where flink-avro is taken from another patch release.
_AVRO_VERSIONS = {"1.20.5": "1.20.3"}

JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.time=ALL-UNNAMED",
)
_PATIENCE = 280
# Flink 2.3 adds a checkpoint of its own after the start, which on a busy machine may come last.
_KEEP_SEVERAL = "state.checkpoints.num-retained=5"
# After this many seconds, a restore that has not ended is said to hang.
_HANG = 40


class FlinkError(Exception):
    """Flink could not be installed or started, or its job failed. The message ends with its output."""


class Restored(NamedTuple):
    """`state` needs the setting probe.state=true, and `failure` is empty unless a record matched probe.poison=HEX."""

    records: list
    state: list
    failure: str


class Captured(NamedTuple):
    checkpoint: Path
    plan: Path


class Attempt(NamedTuple):
    """A restore that may fail."""

    job: str
    upstream: int
    parallelism: int
    checkpoint: Path
    allow_non_restored: bool = False


class Flink:
    """`job` is a name from the harness, or several with commas between them, which then run side by side.

    `upstream` is the parallelism of the sources and `parallelism` that of the other operators. Each of
    `settings` is a Flink option as `key=value`.
    """

    def __init__(self, version):
        self.version = version
        if not (shutil.which("javac") and shutil.which("java")):
            raise FlinkError("real Flink needs a JDK 17, with java and javac on the PATH")
        with locked(CACHE / version):
            self.jars = _install(version)
        avro = maven.classpath(
            f"flink-avro-{version}", f"org.apache.flink:flink-avro:{_AVRO_VERSIONS.get(version, version)}"
        )
        libraries = os.pathsep.join(str(folder / "*") for folder in (self.jars, avro))
        with locked(CACHE / version):
            classes = _compile(version, libraries)
        # The harness reads its schemas from beside its sources.
        self.classpath = os.pathsep.join(map(str, (libraries, classes, HARNESS)))

    def capture(self, job, upstream, parallelism, storage, *settings):
        """Checkpoint the job under back pressure. Returns its `chk-N` directory, somewhere under `storage`."""
        command = "capture", job, upstream, parallelism, Path(storage).resolve()
        with self._run([command], (_KEEP_SEVERAL, *settings)) as (output,):
            return Path(output.read_text(encoding="utf-8").removeprefix("file:"))

    def restore(self, job, upstream, parallelism, checkpoint, *settings):
        """The records that Flink delivers from a checkpoint, each subtask's in the order of their arrival.

        Each is a dict with the operator, subtask, gate and channel that it arrived at, and its timestamp, value,
        row_kind and element as `spill cat --raw` is to print them.
        """
        return self.restore_each(job, [(upstream, parallelism)], checkpoint, *settings)[upstream, parallelism]

    def restore_each(self, job, widths, checkpoint, *settings):
        """`restore` by (upstream, parallelism). They share a JVM, which saves most of the time."""
        restores = self.restore_all(job, [(*width, checkpoint) for width in widths], *settings)
        return {width: restored.records for width, restored in zip(widths, restores, strict=True)}

    def capture_and_restore(self, job, widths, storage, *settings):
        """`capture` at the first (upstream, parallelism), and `restore_each` from that, in one JVM."""
        commands = [("capture", job, *widths[0], Path(storage).resolve())]
        commands += [("restore", job, *width, "captured") for width in widths]
        with self._run(commands, (_KEEP_SEVERAL, *settings)) as (place, *logs):
            checkpoint = Path(place.read_text(encoding="utf-8").removeprefix("file:"))
            return checkpoint, dict(zip(widths, map(_lines, logs), strict=True))

    def restore_all(self, job, runs, *settings):
        """A `Restored` for each (upstream, parallelism, checkpoint), from one JVM."""
        commands = [("restore", job, *width, at.resolve() if isinstance(at, Path) else at) for *width, at in runs]
        with self._run(commands, settings) as outputs:
            return list(map(_restored, outputs))

    def capture_each(self, runs, storage, *settings):
        """A `Captured` for each (job, upstream, parallelism), from one JVM."""
        storage = Path(storage).resolve()
        storage.mkdir(parents=True, exist_ok=True)
        plans = [storage / f"plan-{number}.json" for number in range(len(runs))]
        commands = [("capture", *run, storage, f"probe.plan={plan}") for run, plan in zip(runs, plans, strict=True)]
        with self._run(commands, (_KEEP_SEVERAL, *settings)) as outputs:
            places = [Path(output.read_text(encoding="utf-8").removeprefix("file:")) for output in outputs]
        return list(map(Captured, places, plans))

    def attempt_each(self, attempts, *settings):
        """A `Restored` for each `Attempt`, from one JVM. Its `failure` is Flink's error, or "hangs", or empty."""
        commands = [
            ("restore", *job, Path(checkpoint).resolve(), f"execution.state-recovery.ignore-unclaimed-state={allow}")
            for *job, checkpoint, allow in attempts
        ]
        # A misread length can ask for any amount of memory, which is to fail only that job.
        survive = "-XX:-ExitOnOutOfMemoryError"
        with self._run(commands, ("probe.state=true", f"probe.patience={_HANG}", *settings), survive) as outputs:
            return list(map(_restored, outputs))

    @contextmanager
    def _run(self, commands, settings, *jvm_options):
        """Each command is five words, and then any settings of its own."""
        with tempfile.TemporaryDirectory(prefix="flink-") as scratch:
            outputs = [Path(scratch, f"output-{number}") for number in range(len(commands))]
            words = []
            for command, output in zip(commands, outputs, strict=True):
                words += ["then", *command[:5], output, *settings, *command[5:]]
            options = *JVM_OPTIONS, *jvm_options, f"-Djava.io.tmpdir={scratch}"
            _call("java", *options, "-cp", self.classpath, "Harness", *words[1:])
            yield outputs


def _restored(out):
    return Restored(_lines(out), _lines(out.with_suffix(".state")), out.with_suffix(".failure").read_text("utf-8"))


def _lines(log):
    return list(map(json.loads, log.read_text(encoding="utf-8").splitlines()))


def identity(line):
    """What tells one record from all others, wherever it is delivered."""
    return line["operator"], line["gate"], line["element"]


def expected_lines(unchanged, rescaled):
    """The lines of a case's `expected.jsonl.gz`.

    `unchanged` is a restore at the checkpoint's own widths, which shows where each record stood. `rescaled` has
    restores by their parallelism.
    """
    owners = {}
    for parallelism, delivered in sorted(rescaled.items()):
        owners[str(parallelism)] = {identity(line): line["subtask"] for line in delivered}
        if Counter(map(identity, delivered)) != dict.fromkeys(map(identity, unchanged), 1):
            raise FlinkError(f"at parallelism {parallelism}, Flink did not deliver each record once")
    return [
        {"old_subtask" if name == "subtask" else name: value for name, value in line.items() if name != "input"}
        | {"owner": {parallelism: owner[identity(line)] for parallelism, owner in owners.items()}}
        for line in sorted(unchanged, key=lambda line: [line[n] for n in ("operator", "gate", "channel", "subtask")])
    ]


def _install(version):
    home = CACHE / version / "jars"
    if not home.exists():
        with _staging(home) as staged:
            package = f"apache-flink-libraries=={version}"
            _call(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", staged, package)
            (staged / "pyflink" / "lib").rename(home)
    return home


def _compile(version, libraries):
    sources = sorted(HARNESS.glob("*.java"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    classes = CACHE / version / f"harness-{digest[:16]}"
    if not classes.exists():
        with _staging(classes) as staged:
            options = "-J-Xmx512m", "-encoding", "UTF-8", "-nowarn", "-proc:none"
            _call("javac", *options, "-cp", libraries, "-d", staged / "classes", *sources)
            (staged / "classes").rename(classes)
    return classes


@contextmanager
def _staging(target):
    """A directory beside `target`, so that an interrupted step leaves nothing that looks finished."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as staged:
        try:
            yield Path(staged)
        except OSError:
            if not target.exists():  # otherwise another process was first
                raise


def _call(*command):
    words = list(map(str, command))
    try:
        subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=_PATIENCE, check=True)
    except subprocess.SubprocessError as error:
        raise FlinkError(f"{error}\n{(error.output or b'').decode(errors='replace')[-20_000:]}") from None
