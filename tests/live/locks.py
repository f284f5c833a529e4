"""Lets pytest's workers share `.cache`: one fills a part of it, and the others wait for that."""

import fcntl
from contextlib import contextmanager


@contextmanager
def locked(directory):
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / ".lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
