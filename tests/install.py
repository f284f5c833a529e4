"""Installs spill outside the checkout and runs the main job: `install.py wheel sdist git`, or some of those.

The wheel is built from the sdist. The git URL installs what is committed.
"""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CASE = ROOT / "tests" / "data" / "corpus" / "orders"


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def requirement(way, dist):
    if way == "git":
        return f"git+{ROOT.as_uri()}"
    if not dist.exists():
        run(sys.executable, "-m", "build", "--outdir", dist, ROOT)
    (found,) = dist.glob({"wheel": "*.whl", "sdist": "*.tar.gz"}[way])
    return found


def check(home, installable):
    run(sys.executable, "-m", "venv", home)
    run(home / "bin" / "pip", "install", "--quiet", installable, cwd=home)
    package = Path(run(home / "bin" / "python", "-c", "import spill; print(spill.__path__[0])", cwd=home).strip())
    assert package.is_relative_to(home), package
    stubs = [stub.relative_to(ROOT / "src" / "spill") for stub in ROOT.glob("src/spill/**/*.pyi")]
    assert len(stubs) == len(list(ROOT.glob("src/**/*.pyx")))
    for name in ("py.typed", *stubs):
        assert (package / name).exists(), name

    spill, job = home / "bin" / "spill", shutil.copytree(CASE / "job", home / "job")
    run(spill, "rescale", job, "--type", "tuple<long,string,double>", "--key", 1, "-p", 5, "-o", "out", cwd=home)
    expected = [json.loads(line) for line in gzip.decompress((CASE / "expected.jsonl.gz").read_bytes()).splitlines()]
    got = [json.loads(line) for line in run(spill, "cat", "--raw", "out", cwd=home).splitlines()]
    assert sorted((line["subtask"], line["element"]) for line in got) == sorted(
        (line["owner"]["5"], line["element"]) for line in expected
    )
    return len(got)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for way in sys.argv[1:]:
            count = check(Path(scratch, way).resolve(), requirement(way, Path(scratch, "dist")))
            print(f"{way}: installed, and routed {count} records as Flink did", flush=True)
