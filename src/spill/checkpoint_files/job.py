"""A job's operators, as a run and each of its checkpoints store them. An operator's number is its place in the list."""

from collections.abc import Sequence
from dataclasses import dataclass

from spill.records.keys import MAX_PARALLELISM


@dataclass(frozen=True, slots=True)
class StoredGate:
    """`sender` is an operator's name. With `unnamed_key`, the key is a function."""

    sender: str
    type: str
    key: str | None
    key_as: str | None
    unnamed_key: bool
    hash: str
    partitioner: str


@dataclass(frozen=True, slots=True)
class StoredOperator:
    """`owners` has the subtask of each key group, and is None for Flink's ranges."""

    name: str
    parallelism: int
    max_parallelism: int
    owners: tuple[int, ...] | None
    gates: tuple[StoredGate, ...]


def numbers_by_name(operators: Sequence[StoredOperator]) -> dict[str, int]:
    return {operator.name: number for number, operator in enumerate(operators)}


def check_job(operators: Sequence[StoredOperator]) -> None:
    names = numbers_by_name(operators)
    if not operators or len(names) < len(operators):
        raise ValueError("it has no operator, or two of one name")
    for operator in operators:
        groups, owners = operator.max_parallelism, operator.owners
        most = groups if owners is None else MAX_PARALLELISM
        if not (1 <= groups <= MAX_PARALLELISM and 1 <= operator.parallelism <= most):
            raise ValueError(
                f"{operator.name!r:.80} cannot have {operator.parallelism} subtasks and {groups} key groups"
            )
        if owners is not None and (len(owners) != groups or not 0 <= min(owners) <= max(owners) < operator.parallelism):
            raise ValueError(f"the owners of {operator.name!r:.80} do not give each key group to a subtask")
        if any(gate.sender not in names for gate in operator.gates):
            raise ValueError(f"{operator.name!r:.80} has a sender that is no operator")
