"""A real Fluss cluster on loopback: ZooKeeper, a coordinator and one tablet server, each in a JVM of its own."""

import asyncio
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import fluss
from maven import classpath

VERSION = "0.9.1-incubating"

_HOST = "127.0.0.1"
_PATIENCE = 120
_JVM = (
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
)
# The server's jar carries the ZooKeeper that Fluss's own scripts start.
_ZOOKEEPER = "org.apache.fluss.shaded.zookeeper3.org.apache.zookeeper.server.ZooKeeperServerMain"


class ServerError(Exception):
    """Fluss did not start, or did not set up a table."""


class Server(NamedTuple):
    address: str
    home: Path

    def notices(self, table, seconds):
        """Whether the coordinator takes up a new table within that time. Only its log shows that."""
        deadline = time.monotonic() + seconds
        while f"New table: {table} with id".encode() not in (self.home / "coordinator.log").read_bytes():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True


@contextmanager
def running(home):
    """Yields a `Server`. All its files are under `home`."""
    jars = classpath("fluss", f"org.apache.fluss:fluss-server:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
    zookeeper, coordinator, tablets = _free_ports(3)
    (home / "zoo.cfg").write_text(
        f"dataDir={home / 'zookeeper'}\nclientPortAddress={_HOST}\nclientPort={zookeeper}\n"
        "admin.enableServer=false\nforceSync=no\n"
    )
    settings = {
        "zookeeper.address": f"{_HOST}:{zookeeper}",
        "data.dir": home / "data",
        "remote.data.dir": home / "remote",
        "tablet-server.id": 0,
        "server.buffer.memory-size": "32mb",
        # With these, a table that asks for it loses the start of its log within seconds.
        "log.segment.file-size": "256kb",
        "remote.log.task-interval-duration": "1s",
        "kv.snapshot.interval": "2s",
    }
    (home / "server.yaml").write_text("".join(f"{name}: {value}\n" for name, value in settings.items()))
    address = f"{_HOST}:{coordinator}"

    with ExitStack() as stack:
        processes = []

        def start(name, *words):
            with open(home / f"{name}.log", "wb") as log:
                command = "java", *_JVM, f"-Djava.io.tmpdir={home}", "-cp", jars / "*", *words
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=home)
            # The data is thrown away, so nothing is gained by a clean shutdown.
            stack.callback(process.wait)
            stack.callback(process.kill)
            processes.append(process)

        def start_server(name, main, port):
            start(name, f"org.apache.fluss.server.{main}", "-c", home, f"-Dbind.listeners=FLUSS://{_HOST}:{port}")

        def wait_until(ready):
            deadline = time.monotonic() + _PATIENCE
            while not ready():
                if time.monotonic() > deadline or any(process.poll() is not None for process in processes):
                    logs = (f"{log.name}:\n{log.read_text(errors='replace')[-4000:]}" for log in home.glob("*.log"))
                    raise ServerError("Fluss did not start.\n" + "\n".join(logs))
                time.sleep(0.1)

        start("zookeeper", "-Dzookeeper.jmx.log4j.disable=true", _ZOOKEEPER, home / "zoo.cfg")
        wait_until(lambda: _listens(zookeeper))
        start_server("coordinator", "coordinator.CoordinatorServer", coordinator)
        start_server("tablets", "tablet.TabletServer", tablets)
        wait_until(lambda: _listens(coordinator) and _listens(tablets) and asyncio.run(_has_tablet_server(address)))
        yield Server(address, home)


@contextmanager
def aggregation_tables(address):
    """Yields `create(table, buckets, *columns)`. `FlussAggregationTable.java` says how to write a column."""
    jars = classpath("fluss-client", f"org.apache.fluss:fluss-client:{VERSION}")
    command = "java", *_JVM, "-cp", jars / "*", Path(__file__).with_name("FlussAggregationTable.java"), address
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def create(*words):
            print(*words, file=process.stdin, flush=True)
            if process.stdout.readline() != "created\n":
                raise ServerError(f"Fluss did not create the table {words[0]}: see the captured stderr")

        try:
            yield create
        finally:
            process.kill()


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


async def _has_tablet_server(address):
    try:
        async with await fluss.FlussConnection.create(fluss.Config({"bootstrap.servers": address})) as connection:
            admin = connection.get_admin()
            nodes = await admin.get_server_nodes()
            return any(node.server_type == "TabletServer" for node in nodes) and await admin.database_exists("fluss")
    except fluss.FlussError:
        return False
