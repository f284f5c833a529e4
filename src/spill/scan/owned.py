"""The key groups of one subtask, in the form in which records and keys are checked against them."""

from spill.records.owners import Ownership

_MOST_SHOWN = 8

# A range under Flink's ownership, and a set under a table.
Groups = range | frozenset[int]


def owned_groups(ownership: Ownership, subtask: int) -> Groups:
    groups = ownership.groups_of(subtask)
    return groups if isinstance(groups, range) and ownership.table is None else frozenset(groups)


def describe_groups(groups: Groups) -> str:
    """For a message, after the word "owns"."""
    if not groups:
        return "no key group"
    if isinstance(groups, range):
        return f"{groups.start} to {groups.stop - 1}"
    shown = ", ".join(map(str, sorted(groups)[:_MOST_SHOWN]))
    return shown if len(groups) <= _MOST_SHOWN else f"{shown} and {len(groups) - _MOST_SHOWN} more"
