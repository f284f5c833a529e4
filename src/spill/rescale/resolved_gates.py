"""Hands gates that are already resolved to the public handlers, which take only `Gate`s."""

from collections.abc import Mapping

from spill.records.gate import Gate
from spill.records.spec import GateSpec


class _ResolvedGate(Gate):
    """Nothing is parsed again, so it keeps what `Gate`'s arguments cannot say, such as a key that has no name."""

    def __init__(self, spec: GateSpec) -> None:
        self._spec = spec


def as_gates(specs: Mapping[int, GateSpec]) -> dict[int, Gate]:
    return {number: _ResolvedGate(spec) for number, spec in specs.items()}
