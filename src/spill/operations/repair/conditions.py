"""The conditions of a repair are those of `cat` and `export`."""

from spill.operations.conditions.condition import Condition
from spill.operations.conditions.syntax import Test

__all__ = ["Condition", "Test"]
