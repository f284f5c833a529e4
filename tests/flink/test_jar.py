"""What is wrong with a jar's setting before any Java runs. The rest is in tests/live."""

import pytest
from support.command import ORDERS, spill

from spill import Jar, UsageError, operations
from spill.flink.graph.jar import installation


@pytest.fixture
def jar(tmp_path, monkeypatch):
    """A jar, and an installation in $FLINK_HOME, on a machine without Java."""
    (tmp_path / "flink" / "lib").mkdir(parents=True)
    (tmp_path / "flink" / "lib" / "flink-dist-2.3.0.jar").touch()
    (tmp_path / "job.jar").touch()
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("FLINK_HOME", str(tmp_path / "flink"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    return tmp_path / "job.jar"


def refusal(*options):
    done = spill("cat", ORDERS, *options)
    assert (done.status, done.out) == (2, "")
    return done.err


def test_without_java_the_error_says_where_it_was_looked_for(jar, tmp_path, monkeypatch):
    assert "--jar needs Java 11 or later, but there is no java on the PATH" in refusal("--jar", jar)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert f"JAVA_HOME is {tmp_path}, which has no bin/java" in refusal("--jar", jar)


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ("  java.home = /none\n  java.specification.version = 1.8", "is Java 8"),
        ("  java.home = /none\n  java.specification.version = 21", "the Java in /none has no lib/server/libjvm"),
        ("No version is set", "is no working Java: it says 'No version is set'"),
    ],
)
def test_a_java_that_will_not_do_is_refused(jar, tmp_path, said, message):
    java = tmp_path / "bin" / "java"
    java.write_text(f"#!/bin/sh\necho '{said}' >&2\n")
    java.chmod(0o755)
    assert message in refusal("--jar", jar)


def test_without_flink_the_error_says_how_to_give_it(jar, tmp_path, monkeypatch):
    assert f"{tmp_path} is no Flink installation" in refusal("--jar", jar, "--flink-home", tmp_path)
    monkeypatch.delenv("FLINK_HOME")
    assert "give --flink-home, or set FLINK_HOME" in refusal("--jar", jar)


def test_without_the_extra_the_error_names_it(jar, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    assert "--jar needs the extra jvm" in refusal("--jar", jar)


def test_a_jar_that_is_no_file_is_refused(jar):
    assert f"{jar.parent} is no file" in refusal("--jar", jar.parent)


@pytest.mark.parametrize("option", [("--jar-class", "App"), ("--jar-arg", "x"), ("-D", "a=b"), ("--flink-home", ".")])
def test_a_jars_options_need_the_jar(option):
    assert "go with --jar" in refusal(*option)


def test_a_setting_needs_a_value(jar):
    assert "-D takes KEY=VALUE" in refusal("--jar", jar, "-D", "parallelism.default")


def test_arguments_are_words_and_are_not_shown():
    with pytest.raises(UsageError, match="one for each word"):
        Jar("job.jar", arguments="--password hunter2")
    assert "hunter2" not in repr(Jar("job.jar", arguments=["hunter2"], settings={"s3.secret-key": "hunter2"}))


def test_the_library_takes_a_path_for_a_jar(jar):
    with pytest.raises(UsageError, match="`jar=` needs Java"):
        operations.verify(ORDERS, jar=jar)
