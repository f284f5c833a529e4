"""Jobs as a team would hand them to `flink run`: a jar, and the Flink that it runs on."""

import os
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import maven
from flink import Flink

from spill.flink.metadata.model import id_of_uid

REALISTIC = Path(__file__).with_name("realistic")
CASES = Path(__file__).resolve().parents[1] / "data" / "jobs"
_PROTOBUF = "3.21.12"
# Removed when the process ends.
_SCRATCH = tempfile.TemporaryDirectory(prefix="jars-")


class JobJar(NamedTuple):
    path: Path
    flink_home: Path

    def options(self, *arguments, settings=()):
        words = ["--jar", self.path, "--flink-home", self.flink_home]
        words += [word for argument in arguments for word in ("--jar-arg", argument)]
        return words + [word for setting in settings for word in ("-D", setting)]


def named_by_uid(uids):
    """A function from an operator as it is printed to its uid, since Flink 1 stores only ids."""
    by_id = {id_of_uid(uid): uid for uid in uids}
    return lambda operator: by_id.get(operator, operator)


@cache
def harness_jar(version):
    """Of the harness's own jobs, whose arguments are JOB UPSTREAM PARALLELISM."""
    flink, directory = Flink(version), _new_directory()
    folders = [Path(entry) for entry in flink.classpath.split(os.pathsep) if not entry.endswith("*")]
    return _pack(flink, directory, "JarMain", folders, _avro_jars(flink))


@cache
def realistic_jar(version):
    """Of the jobs that wrote tests/data/jobs."""
    flink, directory = Flink(version), _new_directory()
    protobuf = maven.classpath(
        "protobuf",
        f"com.google.protobuf:protobuf-java:{_PROTOBUF}",
        f"com.google.protobuf:protoc:{_PROTOBUF}:exe:linux-x86_64",
        "com.twitter:chill-protobuf:0.7.6",
    )
    classes, resources = directory / "classes", directory / "resources"
    for folder in (classes, resources):
        folder.mkdir()
    for file in [*CASES.glob("*/*.avsc"), *CASES.glob("*/*.sql")]:
        (resources / file.name).write_bytes(file.read_bytes())
    (protoc,) = protobuf.glob("*protoc*.exe")
    protoc.chmod(0o755)
    subprocess.run([protoc, "-I", CASES / "protobuf", f"--java_out={directory}", "telemetry.proto"], check=True)
    libraries = [*_avro_jars(flink), *protobuf.glob("*protobuf-*.jar")]
    classpath = os.pathsep.join(map(str, [flink.jars / "*", *libraries]))
    sources = [*REALISTIC.glob("*.java"), *directory.rglob("*.java")]
    options = "-J-Xmx512m", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-nowarn", "-proc:none"
    subprocess.run(["javac", *options, "-cp", classpath, "-d", classes, *sources], check=True)
    return _pack(flink, directory, "com.acme.App", [classes, resources, REALISTIC / "resources"], libraries)


def _new_directory():
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def _avro_jars(flink):
    folders = (Path(entry).parent for entry in flink.classpath.split(os.pathsep) if entry.endswith("*"))
    return [
        jar for folder in folders if folder != flink.jars for jar in folder.glob("*.jar") if "slf4j" not in jar.name
    ]


def _pack(flink, directory, main_class, folders, libraries):
    entries = {}
    for library in libraries:
        with zipfile.ZipFile(library) as bundled:
            names = (name for name in bundled.namelist() if not name.startswith(("META-INF", "module-info")))
            entries |= {name: bundled.read(name) for name in names}
    for folder in folders:
        entries |= {
            file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()
        }
    with zipfile.ZipFile(directory / "job.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\nMain-Class: {main_class}\n")
        for name, data in entries.items():
            jar.writestr(name, data)
    home = directory / "flink"
    (home / "lib").mkdir(parents=True)
    for library in flink.jars.glob("*.jar"):
        (home / "lib" / library.name).symlink_to(library)
    return JobJar(directory / "job.jar", home)
