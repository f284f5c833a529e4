"""Checks that a stored input can be routed, and explains a key that does not fit it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, permutations

from spill.errors import MismatchError, UsageError
from spill.records._hashes import key_group
from spill.records.forms._objects import decode
from spill.records.gate import Gate, spec_of
from spill.records.keys import KeyFields, hashable_fields, owner_of, path_text
from spill.records.spec import UNTYPED, GateSpec
from spill.rescale.ownership import Rescale
from spill.rescale.routing import routable
from spill.scan.inputs import Input, sample_records, value_bytes
from spill.sources.layouts import is_convincing

log = logging.getLogger("spill")
_MOST_COMBINATIONS = 2000
_MOST_RIVALS = 100
_MOST_SAMPLED = 4000
# So many records do not all lie with their key's owner by chance.
_CONVINCING = 30

# (old subtask, value bytes)
Sample = list[tuple[int, bytes]]


def rescale_of(source: Input, parallelism: int | None = None) -> Rescale:
    if source.parallelism is None or source.max_parallelism is None:
        raise UsageError("the spill's manifest lacks its parallelism or max parallelism, which its writer must give")
    return Rescale(
        source.parallelism, source.parallelism if parallelism is None else parallelism, source.max_parallelism
    )


def check_input(source: Input, rescale: Rescale) -> None:
    """Raise unless each gate with data can be routed, and warn where its key cannot be checked."""
    in_flight = source.gates_in_flight()
    if rescale.old != rescale.new:
        for number in in_flight:
            gate = source.gates.get(number)
            if gate is None or (gate.partitioner == "hash" and not gate.is_keyed):
                lacking = "a key" if source.type_of(number) else "a type and a key"
                raise UsageError(
                    f"gate {number} has data in flight, and routing it needs {lacking}: "
                    f"give --type and --key, or --job.{_unless_keyed(source, number)}"
                )
        # A gate with nothing in flight needs no key, and a handler would ask for one.
        source.gates = {
            n: g for n, g in source.gates.items() if n in in_flight or g.is_keyed or g.partitioner != "hash"
        }
    for number in in_flight:
        _require_key_where_keyed(source, number, rescale)
        gate = source.gates.get(number, UNTYPED)
        if not gate.is_keyed and source.why_keyed(number):
            # The spills must say so, or a later rescale of them could take the edge for one without a key.
            source.gates[number] = replace(gate, lacks_key=True)
    routable(source.gates, rescale)
    if rescale.old == 1 < rescale.new and any(source.gates[number].is_keyed for number in in_flight):
        log.warning("the old parallelism is 1, so the data cannot show whether the key is right: check it yourself")
    elif rescale.old > 1 and rescale.old != rescale.new:
        for number in in_flight:
            _warn_of_doubt(source, number, rescale)


def _unless_keyed(source: Input, number: int) -> str:
    if source.why_keyed(number):
        return ""
    return " Only if the job sends these records with no key and no partitioner of its own: --partitioner rebalance."


def _require_key_where_keyed(source: Input, number: int, rescale: Rescale) -> None:
    if not (claim := source.denied_key(number)):
        return
    if rescale.new not in (1, rescale.old):
        raise MismatchError(f"{claim}, so its records would miss their keys' owners: give --type and --key, or --job")
    if rescale.max_parallelism > 1:
        log.warning("%s. That does no harm at this parallelism", claim)


def _warn_of_doubt(source: Input, number: int, rescale: Rescale) -> None:
    """Two mistakes pass the check of each record: a key that fits by chance, and a hash edge said to be none."""
    gate = source.type_of(number)
    if gate is None or (gate.is_keyed and not gate.key) or not (records := _sample(source, number)):
        return
    with suppress(ValueError):  # a type that does not fit is for the real pass to report
        if gate.key and _fits(gate, records, rescale):
            rivals = _fitting(gate, _fields_of(gate)[:_MOST_RIVALS], records, rescale)
            owners = list(_owners(gate, records, rescale.new, rescale))
            rivals = [rival for rival in rivals if list(_owners(rival, records, rescale.new, rescale)) != owners]
            if rivals:
                doubt = "gate %d: the records fit %s as well as %s, and would go elsewhere: check the key yourself"
                log.warning(doubt, number, _spell(rivals[0]), _spell(gate))
        elif not gate.key and len({subtask for subtask, _ in records}) > 1 and len(records) >= _CONVINCING:
            decode(gate.plan, records[0][1])  # rather than find the same misfit under every key
            if rivals := _fitting(gate, _fields_of(gate)[:_MOST_RIVALS], records, rescale):
                doubt = "gate %d is said to be a %s edge, but its records lie as if hashed by %s"
                log.warning(doubt, number, gate.partitioner, _spell(rivals[0]))


@contextmanager
def explaining(source: Input) -> Iterator[None]:
    """Adds, to the error about a wrong key, the keys that would fit."""
    try:
        yield
    except MismatchError as error:
        raise explained(source, error) from None


def explained(source: Input, error: MismatchError) -> MismatchError:
    if error._wrong_key_of is None:
        return error
    number = error._wrong_key_of
    gate = source.gates[number]
    if number in source.doubts:
        return MismatchError(f"{error}. So {_spell(gate)} is wrong, or is misread: {source.doubts[number].text}")
    fitting = {key: sure for key, sure in _fitting_keys(source, number).items() if key != _spell(gate)}
    if sure := [key for key in fitting if fitting[key]]:
        advice = f"The records would fit {' or '.join(sure[:8])}."
    elif fitting:
        keys = " or ".join(list(fitting)[:8])
        advice = f"The records would fit {keys}, but so few different keys may fit by chance: check it in the job."
    else:
        advice = (
            "No other field fits either: the key may be computed, or the edge may have a custom partitioner."
            + _unless_keyed(source, number)
        )
    return MismatchError(f"{error}. So {_spell(gate)} is not what this edge was partitioned by. {advice}")


def _spell(gate: GateSpec) -> str:
    return f"key {gate.key or 'function'}{f' with key_as {gate.key_as}' if gate.key_as else ''}"


def _sample(source: Input, number: int) -> Sample:
    records = sample_records(source, number)
    return [(subtask, value_bytes(element)) for subtask, element in records[:: len(records) // _MOST_SAMPLED + 1]]


def _fields_of(gate: GateSpec) -> list[str]:
    return [path_text(gate.value_type, path) for path in hashable_fields(gate.value_type)]


def _owners(gate: GateSpec, records: Sample, parallelism: int, rescale: Rescale) -> Iterator[int]:
    groups = rescale.max_parallelism
    return (owner_of(key_group(gate.plan.hash_code(value), groups), parallelism, groups) for _, value in records)


def _fits(gate: GateSpec, records: Sample, rescale: Rescale) -> bool:
    owners = _owners(gate, records, rescale.old, rescale)
    return all(owner == subtask for owner, (subtask, _) in zip(owners, records, strict=True))


def _fitting(gate: GateSpec, keys: Iterable[KeyFields], records: Sample, rescale: Rescale) -> list[GateSpec]:
    """Each of the keys that fits, in the first form in which it does."""
    found = []
    for key in islice(keys, _MOST_COMBINATIONS):
        for key_as in (None, "row", "tuple"):
            with suppress(ValueError):
                if _fits(candidate := spec_of(Gate(gate.type, key, key_as=key_as)), records, rescale):
                    found.append(candidate)
                    break
    return found


def _fitting_keys(source: Input, number: int) -> dict[str, bool]:
    """The keys that fit, and for each whether it has too many different values to do so by chance."""
    gate, records, rescale = source.gates[number], _sample(source, number), rescale_of(source)
    fields = _fields_of(gate)
    columns = [name for name in fields if name != "*" and "." not in name]
    # Simple keys first: a wider search would also turn up combinations that fit by chance.
    for keys in (fields, permutations(columns, 2), permutations(columns, 3)):
        if found := _fitting(gate, keys, records, rescale):
            return {
                _spell(each): is_convincing(len({each.plan.hash_code(value) for _, value in records}), rescale.old)
                for each in found
            }
    return {}
