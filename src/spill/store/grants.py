"""The count that keeps a spill's files alive."""

import os
from collections.abc import Callable
from functools import partial

from spill.errors import UsageError
from spill.runtime._exclusion import Mutex
from spill.runtime._lifetime import Finalizer

# One lock for all counts: it is held for a few instructions, and a forked child has just one to replace.
_mutex = Mutex()


def _replace_mutex() -> None:
    global _mutex
    _mutex = Mutex()


os.register_at_fork(after_in_child=_replace_mutex)


class Grants:
    """Runs a clean-up once, when the last grant is released, and only in the process that asked for it."""

    def __init__(self, clean_up: Callable[[], None] | None = None) -> None:
        self._held: set[object] = set()
        self._began = False
        self._clean_up = clean_up
        self._had_clean_up = clean_up is not None
        self._pid = os.getpid()

    @property
    def _ended(self) -> bool:
        return self._began and not self._held

    def take(self) -> object:
        grant = object()
        self.add(grant)
        return grant

    def add(self, grant: object) -> None:
        _mutex.run(self._add, grant)

    def _add(self, grant: object) -> None:
        if self._ended:
            raise UsageError("the spill is closed: its last grant was released")
        self._held.add(grant)
        self._began = True

    def release(self, grant: object) -> bool:
        """Return whether the grant was still held."""
        was_held = _mutex.run(self._remove, grant)
        self._run_if_ended()
        return was_held

    def _remove(self, grant: object) -> bool:
        was_held = grant in self._held
        self._held.discard(grant)
        return was_held

    def when_ended(self, clean_up: Callable[[], None]) -> None:
        """Only the first clean-up counts: by the time of a second, the directory may hold another spill."""
        _mutex.run(self._set_clean_up, clean_up)
        self._run_if_ended()

    def _set_clean_up(self, clean_up: Callable[[], None]) -> None:
        if not self._had_clean_up:
            self._clean_up, self._had_clean_up = clean_up, True

    def _run_if_ended(self) -> None:
        clean_up = _mutex.run(self._claim_clean_up)
        if clean_up and os.getpid() == self._pid:
            clean_up()

    def _claim_clean_up(self) -> Callable[[], None] | None:
        if not self._ended:
            return None
        clean_up, self._clean_up = self._clean_up, None
        return clean_up


class Grant:
    """A grant that is also released when its holder drops it."""

    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._token = object()
        # Before it is taken, so that no interrupt can leave a grant that nothing releases.
        self._finalizer = Finalizer(partial(grants.release, self._token))
        grants.add(self._token)

    def release(self) -> None:
        self._grants.release(self._token)
        self._finalizer.cancel()
