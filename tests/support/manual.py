"""Finds and runs the examples in the README and the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n *)?```(\w+)\n(.*?)```", re.DOTALL)


def examples(page, language, mark=""):
    """A comment before a block marks one that needs more than the package: `live: NAME`, or `not run`."""
    return [code for marked, kind, code in _BLOCK.findall(page.read_text()) if (marked, kind) == (mark, language)]


def run_examples(code, language, directory, **environment):
    """Run in a directory that has the project's test data where a checkout has it, and return the output."""
    if not (directory / "tests").exists():
        (directory / "tests").symlink_to(ROOT / "tests")
    command = [sys.executable, "-c", code] if language == "python" else ["bash", "-eo", "pipefail", "-c", code]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {**os.environ, "PATH": path, "COLUMNS": "80", "PYTHONIOENCODING": "utf-8", **environment}
    done = subprocess.run(command, cwd=directory, env=settings, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout
