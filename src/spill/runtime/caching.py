"""A cached property that takes no lock.

On Python 3.11, `functools.cached_property` has one for all instances. An interrupt can leave it held, and every other
thread then waits for good.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Two threads may both compute the value, and both get the one that is stored first."""

        def __init__(self, compute):
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
