"""Finds the user's Java and Flink, as Flink's own scripts do."""

import glob
import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from spill.errors import UsageError
from spill.flink.graph.jar.jar import Jar

_OLDEST_JAVA = 11
_JAVA_PATIENCE = 30


class Installation(NamedTuple):
    flink_home: str
    classpath: list[str]
    jvm_library: str
    java_version: int

    def environment(self) -> dict[str, str]:
        folders = {f"FLINK_{name.upper()}_DIR": f"{self.flink_home}/{name}" for name in ("lib", "opt", "plugins")}
        return {"FLINK_CONF_DIR": f"{self.flink_home}/conf", **os.environ, **folders, "FLINK_HOME": self.flink_home}


def find_installation(jar: Jar) -> Installation:
    if not find_spec("jpype"):
        raise UsageError("`jar=` needs the extra jvm: in a clone of spill, run pip install '.[jvm]'")
    given = jar.flink_home or os.environ.get("FLINK_HOME")
    if not given:
        raise UsageError("`jar=` needs the Flink that ran the job: give `flink_home=`, or set FLINK_HOME")
    home = os.path.abspath(os.path.expanduser(given))
    return Installation(home, _classpath(home), *_java())


def _classpath(home: str) -> list[str]:
    jars = sorted(Path(home, "lib").rglob("*.jar"))
    own = [jar for jar in jars if jar.name.startswith("flink-dist")]
    if len(own) != 1:
        raise UsageError(f"{home} is no Flink installation: its folder lib has {len(own)} flink-dist jars, not one")
    entries = [str(jar) for jar in [*(jar for jar in jars if jar not in own), *own]]
    for entry in filter(None, os.environ.get("HADOOP_CLASSPATH", "").split(os.pathsep)):
        entries += sorted(glob.glob(f"{entry}.jar")) if entry.endswith("*") else [entry]
    return entries


def _java() -> tuple[str, int]:
    """Its library and its version. Java itself is asked, since the command may be a version manager's script."""
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None)
    if not java:
        lack = f"JAVA_HOME is {java_home}, which has no bin/java" if java_home else "there is no java on the PATH"
        raise UsageError(f"`jar=` needs Java {_OLDEST_JAVA} or later, but {lack}. Set JAVA_HOME to the job's Java")
    command = [java, "-XshowSettings:properties", "-version"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_JAVA_PATIENCE)
    except subprocess.TimeoutExpired:
        raise UsageError(f"{java} did not say its version in {_JAVA_PATIENCE} seconds") from None
    said = os.fsdecode(done.stderr)
    home = re.search(r"^ +java\.home = (.*)$", said, re.MULTILINE)
    version = re.search(r"^ +java\.specification\.version = (?:1\.)?([0-9]+)", said, re.MULTILINE)
    if not (home and version):
        raise UsageError(f"{java} is no working Java: it says {said.strip()!r:.300}")
    if int(version[1]) < _OLDEST_JAVA:
        raise UsageError(f"`jar=` needs Java {_OLDEST_JAVA} or later, but {java} is Java {version[1]}: set JAVA_HOME")
    for library in Path(home[1], "lib", "server").glob("libjvm.*"):
        if library.suffix in (".so", ".dylib"):
            return str(library), int(version[1])
    raise UsageError(f"the Java in {home[1]} has no lib/server/libjvm: set JAVA_HOME to another")
