"""Starts the JVM with Flink's classes, and with no way to submit a job."""

import os
import sys
from pathlib import Path

import jpype

from spill.flink.graph.jar.child.reflection import Java, flink_class
from spill.flink.graph.jar.messages import Launch, Started

# Kryo reaches into these, so Flink's own start scripts open most of them too.
_OPENED = (
    *("java.lang", "java.lang.invoke", "java.lang.reflect", "java.io", "java.math", "java.net", "java.nio"),
    *("java.text", "java.time", "java.util", "java.util.concurrent", "java.util.concurrent.atomic"),
    *("java.util.concurrent.locks", "sun.nio.ch"),
)
# The job's code runs between calls from Python, where the slower compiler would gain nothing.
_OPTIONS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-OmitStackTraceInFastThrow", "-Djava.awt.headless=true")
# Earlier versions of Java allow one unasked, and later ones have none.
_ASK_FOR_SECURITY_MANAGER = range(18, 24)
_EXECUTORS = "META-INF/services/org.apache.flink.core.execution.PipelineExecutorFactory"
NO_EXECUTOR = "spill.NeverSubmitsAJob"


def start_jvm(launch: Launch) -> None:
    # A `main` that makes a local or remote environment of its own would run its job for real. Every way to do so
    # first lists the executors, which fails on a class that does not exist.
    guard = Path(launch.directory, "guard")
    (guard / _EXECUTORS).parent.mkdir(parents=True)
    (guard / _EXECUTORS).write_text(f"{NO_EXECUTOR}\n")
    jpype.startJVM(
        launch.jvm_library,
        *_OPTIONS,
        *(["-Djava.security.manager=allow"] if launch.java_version in _ASK_FOR_SECURITY_MANAGER else []),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
        f"-Djava.io.tmpdir={launch.directory}",
        f"-XX:ErrorFile={launch.directory}/crash",
        classpath=[str(guard), *launch.classpath],
        convertStrings=False,
        interrupt=False,
    )


def load_configuration(launch: Launch) -> Java:
    """The installation's, as `flink info` would have it, under the user's settings."""
    folder = os.environ["FLINK_CONF_DIR"]
    if any(Path(folder, name).exists() for name in ("config.yaml", "flink-conf.yaml")):
        configuration = flink_class("configuration.GlobalConfiguration").loadConfiguration(folder)
    else:
        configuration = flink_class("configuration.Configuration")()
    for name, value in (launch.settings | {"parallelism.default": str(launch.parallelism)}).items():
        configuration.setString(name, value)
    plugins = flink_class("core.plugin.PluginUtils").createPluginManagerFromRootFolder(configuration)
    flink_class("core.fs.FileSystem").initialize(configuration, plugins)
    return configuration


def intercept_exits(launch: Launch) -> None:
    """Flink stops `main` at `execute` by throwing an `Error`, and many a `main` answers any failure by exiting."""
    if launch.java_version < _ASK_FOR_SECURITY_MANAGER.stop:
        configuration = flink_class("configuration.Configuration")()
        configuration.setString("cluster.intercept-user-system-exit", "THROW")
        flink_class("core.security.FlinkSecurityManager").setFromConfiguration(configuration)
        # Java's warning about that would be shown as the last output of `main`.
        os.ftruncate(sys.stderr.fileno(), os.lseek(sys.stderr.fileno(), 0, os.SEEK_SET))


def describe_flink(configuration: Java) -> Started:
    serializers = flink_class("runtime.checkpoint.metadata.MetadataSerializers")
    newest = 1
    try:
        while serializers.getSerializer(newest + 1) is not None:
            newest += 1
    except jpype.JClass("java.lang.IllegalArgumentException"):
        pass
    timeout = configuration.get(flink_class("client.cli.ClientOptions").CLIENT_TIMEOUT)
    version = flink_class("runtime.util.EnvironmentInformation").getVersion()
    return Started(str(version), newest, int(timeout.toMillis()) / 1000)
