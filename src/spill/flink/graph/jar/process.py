"""One child process with a JVM, from this side: its start, its messages, and each way in which it can end."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from spill.flink.graph.jar.messages import LENGTH, PROGRESS, Reply, Request, send

_CHILD = "spill.flink.graph.jar.child"
_REPLIES = msgspec.msgpack.Decoder(Reply)
_POLL_SECONDS = 0.5
_SHOWN_BYTES = 2000
_SHOWN_LINES = 10


class ChildEndedError(Exception):
    """It will answer no more. The message says how, as a predicate."""


class Child:
    """What it prints goes to a file in `directory`, which ends with it."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.directory = tempfile.mkdtemp(prefix="spill-jar-")
        self._progress, self._output = Path(self.directory, "progress"), Path(self.directory, "output")
        self._progress.write_bytes(PROGRESS.pack(-1))
        request_end, requests = os.pipe()
        self._replies, reply_end = os.pipe()
        self._requests = open(requests, "wb")  # noqa: SIM115
        try:
            with self._output.open("wb") as output:
                # In a session of its own, it can be ended together with whatever `main` has started.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", _CHILD, str(request_end), str(reply_end), self.directory],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=(request_end, reply_end),
                    env=environment,
                    start_new_session=True,
                )
        finally:
            os.close(request_end)
            os.close(reply_end)
        self.close = weakref.finalize(
            self, _end, os.getpid(), self._process, self._requests, self._replies, self.directory
        )

    @property
    def progress(self) -> int:
        """The number of the value that it has come to in its batch, or -1 outside a batch."""
        return int(PROGRESS.unpack(self._progress.read_bytes())[0])

    def send(self, request: Request) -> None:
        with suppress(BrokenPipeError):  # `receive` tells why
            send(self._requests, request)

    def receive(self, patience: float) -> Reply:
        """It may take `patience` seconds for each step of its progress."""
        (size,) = LENGTH.unpack(self._read(LENGTH.size, patience))
        reply: Reply = _REPLIES.decode(self._read(size, patience))
        return reply

    def _read(self, size: int, patience: float) -> bytearray:
        data, progress, since = bytearray(), None, time.monotonic()
        poll = select.poll()
        poll.register(self._replies, select.POLLIN)
        while len(data) < size:
            if poll.poll(1000 * _POLL_SECONDS):
                if not (piece := os.read(self._replies, min(size - len(data), 1 << 20))):
                    raise self._ended()
                data += piece
            elif self._process.poll() is not None:  # a process that it started may hold the pipe open
                raise self._ended()
            elif (reached := self.progress) != progress:
                progress, since = reached, time.monotonic()
            elif time.monotonic() - since > patience:
                raise ChildEndedError(f"did not return in {patience:g} seconds")
        return data

    def _ended(self) -> ChildEndedError:
        status = self._process.wait()
        how = f"with the exit status {status}" if status >= 0 else f"by signal {-status}"
        return ChildEndedError(f"ended the JVM {how}")

    def last_output(self) -> str:
        """To end a message with."""
        with self._output.open("rb") as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            lines = [line for line in output.read(_SHOWN_BYTES).decode(errors="replace").splitlines() if line.strip()]
        return "".join(["\nIts last output:", *(f"\n  {line}" for line in lines[-_SHOWN_LINES:])]) if lines else ""


def _end(owner: int, process: "subprocess.Popen[bytes]", requests: IO[bytes], replies: int, directory: str) -> None:
    if os.getpid() != owner:  # a fork leaves its parent's child alone
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    with suppress(BrokenPipeError):
        requests.close()
    os.close(replies)
    shutil.rmtree(directory, ignore_errors=True)
