"""Starts the JVM with Flink's classes, and with no way to submit a job."""

import os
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
