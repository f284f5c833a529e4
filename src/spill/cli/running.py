"""Turns errors and signals into messages and exit statuses: 0 done, 1 bad data or a failure, 2 wrong usage."""

import io
import logging
import os
import signal
import sys
from typing import NoReturn

import click

from spill.cli.advice import advise_salvage
from spill.cli.commands import spill
from spill.cli.flags import with_flags
from spill.cli.terminal import describe, say
from spill.errors import CorruptionError, SpillError, UsageError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# As in a shell, the signal's number is added to this.
_SIGNAL_STATUS = 128


class _Stopped(BaseException):
    """Unwinds the stack, so that unfinished output is removed."""


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {with_flags(record.getMessage())}")


def _stop(number: int, frame: object) -> NoReturn:
    for each in _STOP_SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(each, signal.SIG_IGN)
    raise _Stopped(number)


def main() -> NoReturn:
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("spill").addHandler(Warnings(logging.WARNING))
    try:
        status = run(sys.argv[1:])
    except _Stopped as stopped:
        say("spill: stopped")
        status = _SIGNAL_STATUS + stopped.args[0]
    try:
        sys.stdout.flush()
    except OSError:
        # The interpreter would try again at exit, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def run(arguments: list[str]) -> int:
    try:
        with spill.make_context("spill", arguments) as context:
            spill.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        say(shown.getvalue().rstrip())
        return error.exit_code
    except BrokenPipeError:
        return 0  # the reader has what it wanted, as with `| head`
    except (SpillError, OSError, MemoryError) as error:
        say(f"spill: {describe(error)}")
        for note in getattr(error, "__notes__", ()):
            say(with_flags(note))
        if isinstance(error, CorruptionError):
            advise_salvage([str(error)])
        return 2 if isinstance(error, UsageError) else 1
    return 0
