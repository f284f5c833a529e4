"""Real Apache Kafka: one node that is both broker and KRaft controller, on loopback."""

import itertools
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import maven
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

VERSION = "4.1.1"

_JVM = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+ExitOnOutOfMemoryError")
_PATIENCE = 120
_SETTINGS = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs={data}
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=65536
# A group notices a new or a dead member in moments.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.heartbeat.interval.ms=100
group.consumer.heartbeat.interval.ms=100
"""


class KafkaServerError(Exception):
    """Kafka did not start. The message ends with its output."""


class Kafka:
    """`config` is what a client needs to reach it."""

    def __init__(self, port, process):
        self.config = {"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0}
        self.process = process
        self.admin = AdminClient(self.config)
        self._numbers = itertools.count()

    def topic(self, partitions=1, settings=None):
        """The name of a new topic, once the broker lists it."""
        return self._create(f"topic-{next(self._numbers)}", partitions, settings)

    def make_anew(self, name):
        self.admin.delete_topics([name])[name].result(_PATIENCE)
        self._create(name, 1, None)

    def _create(self, name, partitions, settings):
        self.admin.create_topics([NewTopic(name, partitions, 1, config=settings or {})])[name].result(_PATIENCE)
        deadline = time.monotonic() + _PATIENCE
        while name not in self.admin.list_topics(timeout=_PATIENCE).topics:
            if time.monotonic() > deadline:
                raise KafkaServerError(f"{name} was created, but does not appear")
            time.sleep(0.02)
        return name


def jars():
    """The directory with the broker and the Java client."""
    return maven.classpath("kafka", f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")


@contextmanager
def running(directory):
    """A server that keeps its data and its output in `directory`."""
    if not shutil.which("java"):
        raise KafkaServerError("real Kafka needs Java 17, with java on the PATH")
    java = "java", *_JVM, f"-Djava.io.tmpdir={directory}", "-cp", jars() / "*"
    port, controller = _free_ports(2)
    settings, log = directory / "server.properties", directory / "server.log"
    settings.write_text(_SETTINGS.format(port=port, controller=controller, data=directory / "data"))

    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        formatting = *java, "kafka.tools.StorageTool", "format", "-t", "c3BpbGwtbGl2ZS10ZXN0cw", "-c", settings
        if subprocess.run(formatting, timeout=_PATIENCE, **streams).returncode:
            raise KafkaServerError(f"Kafka could not format its storage:\n{log.read_text()[-4000:]}")
        process = subprocess.Popen([*java, "kafka.Kafka", settings], **streams)
    try:
        server = Kafka(port, process)
        _wait_for(server, log)
        yield server
    finally:
        # Its data is thrown away, so an orderly shutdown would only take time.
        process.kill()
        process.wait()


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _wait_for(server, log):
    deadline = time.monotonic() + _PATIENCE
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            if server.admin.list_topics(timeout=1).brokers:
                return
        except KafkaException:
            pass
        time.sleep(0.1)
    raise KafkaServerError(f"Kafka did not start:\n{log.read_text()[-4000:]}")
