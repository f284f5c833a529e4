"""The child's life: it builds one graph, answers until its pipe is closed, and then ends at once."""

import mmap
import os
import select
import shutil
import signal
import sys
import threading
import traceback
from functools import cache, partial
from typing import IO, NoReturn

import msgspec
from jpype import JClass, JException

from spill.flink.graph.jar.child.building import BuildError, build, is_users_frame
from spill.flink.graph.jar.child.edges import EdgeCode
from spill.flink.graph.jar.child.jvm import describe_flink, intercept_exits, load_configuration, start_jvm
from spill.flink.graph.jar.child.reflection import Java, causes, summary
from spill.flink.graph.jar.messages import LENGTH, PROGRESS, Answers, Ask, Describe, Failure, Launch, Request, send

_REQUESTS = msgspec.msgpack.Decoder(Request)


def _receive(requests: IO[bytes]) -> Request:
    (size,) = LENGTH.unpack(requests.read(LENGTH.size))
    request: Request = _REQUESTS.decode(requests.read(size))
    return request


def _end_with_parent(requests: IO[bytes], directory: str) -> None:
    """Even while the job's code hangs. A parent that was killed has left its cleaning up to this process."""
    poll = select.poll()
    poll.register(requests, select.POLLHUP)
    poll.poll()
    shutil.rmtree(directory, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _report_stuck(replies: IO[bytes], thread: Java, patience: float) -> None:
    place = next((f", and is at {frame}" for frame in thread.getStackTrace() if is_users_frame(frame)), "")
    text = f"its main has built no job in {patience:g} seconds{place}. Flink's option client.timeout sets that limit"
    send(replies, Failure("stuck", text))


def _serve(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    launch = _receive(requests)
    assert isinstance(launch, Launch)
    try:
        start_jvm(launch)
        configuration = load_configuration(launch)
        intercept_exits(launch)
        started = describe_flink(configuration)
    except Exception as error:
        raise BuildError(Failure("java", f"Flink cannot be started for it: {_text(error)}")) from None
    send(replies, started)
    thread = JClass("java.lang.Thread").currentThread()
    watch = threading.Timer(started.patience, _report_stuck, (replies, thread, started.patience))
    watch.start()
    try:
        graph, parts = build(launch, configuration)
    finally:
        watch.cancel()
        watch.join()
    send(replies, graph)

    edge = cache(lambda connection: EdgeCode(parts[connection]))
    with open(os.path.join(launch.directory, "progress"), "r+b") as file:
        at_value = partial(PROGRESS.pack_into, mmap.mmap(file.fileno(), PROGRESS.size), 0)
    while True:
        request = _receive(requests)
        if isinstance(request, Describe):
            send(replies, edge(request.connection).describe())
        else:
            assert isinstance(request, Ask)
            answers = edge(request.connection).answer(request, at_value)
            at_value(-1)
            send(replies, Answers(answers))


def _text(error: Exception) -> str:
    return summary(causes(error)) if isinstance(error, JException) else f"{type(error).__name__}: {error}"


def main() -> NoReturn:
    requests, replies = open(int(sys.argv[1]), "rb"), open(int(sys.argv[2]), "wb")  # noqa: SIM115
    threading.Thread(target=_end_with_parent, args=(requests, sys.argv[3]), daemon=True).start()
    try:
        _serve(requests, replies)
    except BuildError as error:
        send(replies, error.failure)
    except Exception as error:
        traceback.print_exc()
        send(replies, Failure("internal", f"this release cannot read its job: {_text(error)}"))
    finally:
        os._exit(1)  # the JVM would wait for the threads that `main` has left


if __name__ == "__main__":
    main()
