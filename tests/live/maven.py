"""Jars for the real servers, which Maven resolves once into `.cache/maven`."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

from locks import locked

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "maven"

# Each release of Maven has its own default for this plugin.
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_PATIENCE = 900
_PROJECT = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>spill</groupId><artifactId>live</artifactId><version>0</version><packaging>pom</packaging>
  <dependencies>{}</dependencies>
</project>
"""
_COORDINATES = ("groupId", "artifactId", "version", "type", "classifier")


class MavenError(Exception):
    """Maven is missing, or could not resolve an artifact. The message ends with its output."""


def _dependency(artifact):
    parts = zip(_COORDINATES, escape(artifact).split(":"), strict=False)
    return f"<dependency>{''.join(f'<{name}>{part}</{name}>' for name, part in parts)}</dependency>"


def classpath(name, *artifacts):
    """The directory with each `group:artifact:version[:type:classifier]` and all that it needs to run."""
    home = CACHE / name
    project = _PROJECT.format("".join(map(_dependency, artifacts)))
    if not _is_resolved(home, project):
        # One lock for all, since two Mavens at once can damage their local repository.
        with locked(CACHE):
            if not _is_resolved(home, project):
                _resolve(home, project, artifacts)
    return home


def _is_resolved(home, project):
    resolved = home / "pom.xml"
    return resolved.exists() and resolved.read_text() == project


def _resolve(home, project, artifacts):
    name = home.name
    if not shutil.which("mvn"):
        raise MavenError(f"the jars of {name} are resolved by Maven, but there is no mvn on the PATH")

    # The directory appears whole or not at all, so an interrupted download is never taken for a finished one.
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=CACHE) as scratch:
        staged = Path(scratch, name)
        staged.mkdir()
        (staged / "pom.xml").write_text(project)
        options = f"-DoutputDirectory={staged}", "-DincludeScope=runtime", "-Dmdep.prependGroupId=true"
        command = "mvn", "--batch-mode", "--quiet", _COPY, *options
        done = subprocess.run(command, cwd=staged, capture_output=True, text=True, timeout=_PATIENCE)
        if done.returncode:
            raise MavenError(f"Maven could not resolve {', '.join(artifacts)}:\n{(done.stdout + done.stderr)[-4000:]}")
        shutil.rmtree(home, ignore_errors=True)
        staged.rename(home)
