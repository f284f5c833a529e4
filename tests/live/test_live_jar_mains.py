"""Each way in which a jar's `main` can go wrong gets its own error, and leaves nothing behind."""

import signal
import subprocess
import time
from pathlib import Path

import pytest
from flink import VERSIONS
from jars import harness_jar
from support.command import SPILL, spill_process
from support.graphs import JOBS


@pytest.fixture(params=VERSIONS)
def command(request):
    checkpoint = JOBS / ("no-uids" if request.param.startswith("1.") else "kryo") / "job"
    return lambda *arguments: ["cat", checkpoint, *harness_jar(request.param).options(*arguments)]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fails"], "its main failed: java.lang.IllegalStateException: no broker; caused by java.io.IOException: port"),
        (["exits", 0], "attempted to exit JVM, at JarMain.main(JarMain.java:"),
        (["halts"], "its main ended the JVM with the exit status 3, and gave no job"),
        (["reads-stdin"], "stdin gave -1"),
        (["links-badly"], "Check that it was built for Flink"),
        (["builds-nothing"], "its main returned without a job"),
    ],
)
def test_a_main_that_gives_no_job_is_a_clear_error(command, arguments, message, scratch):
    done = spill_process(*command(*arguments), input="meant for another program")
    assert (done.status, done.out) == (1, "")
    assert message in done.err and "main speaks on stdout" in done.err
    assert "\x1b" not in done.err and "Traceback" not in done.err
    assert not list(scratch.iterdir())


def test_a_class_that_the_jar_lacks_is_wrong_usage(command):
    done = spill_process(*command(), "--jar-class", "com.acme.Absent")
    assert (done.status, done.out) == (2, "")
    assert "Flink cannot load it" in done.err and "com.acme.Absent" in done.err


def test_a_main_with_its_own_environment_does_not_get_to_run_its_job(command, tmp_path):
    done = spill_process(*command("runs-locally", tmp_path / "witness"))
    assert done.status == 1 and "in which the job would really run. That was stopped" in done.err
    assert not (tmp_path / "witness").exists()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_main_that_hangs_is_ended_and_its_place_is_named(command, tmp_path):
    done = spill_process(*command("hangs", tmp_path / "pid"), "-D", "client.timeout=5s")
    assert done.status == 1 and "has built no job in 5 seconds, and is at JarMain.main(JarMain.java:" in done.err
    assert not is_running((tmp_path / "pid").read_text())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_child_ends_with_the_command(command, stop, tmp_path, scratch):
    pid = tmp_path / "pid"
    with subprocess.Popen([*SPILL, *map(str, command("hangs", pid))]) as process:
        while not (pid.exists() and pid.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(stop)
    while is_running(pid.read_text()):  # the test's timeout ends this if the child stays
        time.sleep(0.05)
    assert not list(scratch.iterdir())
