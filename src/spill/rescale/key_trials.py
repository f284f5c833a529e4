"""Tries many keys on a sample, of which it decodes each record once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spill.errors import UnsupportedError
from spill.records._plan import Plan
from spill.records.forms._objects import decode
from spill.records.gate import Gate, spec_of
from spill.records.keys import WHOLE_VALUE
from spill.records.spec import GateSpec
from spill.scan.sampling import Sample
from spill.sources.operators import Receiver
from spill.sources.picked_keys import Key, KeyPicker, PickedKey


class Fit(NamedTuple):
    """A key with whose owner each sampled record lies. `groups` has the key group of each."""

    spec: GateSpec
    groups: list[int]
    different_keys: int


@dataclass(slots=True)
class _Trial:
    key: Key
    spec: GateSpec
    picked: PickedKey
    groups: list[int] = field(default_factory=list)
    codes: set[int] = field(default_factory=set)


class KeyTrials:
    def __init__(self, spec: GateSpec, receiver: Receiver, sample: Sample) -> None:
        self._spec = spec
        self._root = spec.value_type
        self._receiver = receiver
        self._sample = sample
        self._picker = KeyPicker(self._root)

    def fitting(self, keys: Iterable[Key], hash: str, forms: Sequence[str | None]) -> list[Fit]:
        """Each of the keys that fits, in the first form in which it does."""
        first_forms: dict[Key, _Trial] = {}
        for trial in self._survivors([trial for key in keys for trial in self._trials_of(key, hash, forms)]):
            first_forms.setdefault(trial.key, trial)
        return [Fit(trial.spec, trial.groups, len(trial.codes)) for trial in first_forms.values()]

    def fit_of(self, spec: GateSpec) -> Fit | None:
        trial = _Trial(spec.key_paths, spec, PickedKey(spec.plan))
        fits = all(self._passes(trial, record.subtask, record.value(), None) for record in self._sample)
        return Fit(spec, trial.groups, len(trial.codes)) if fits else None

    def _survivors(self, trials: list[_Trial]) -> list[_Trial]:
        for record in self._sample:
            if not trials:
                break
            value = record.value()
            try:
                decoded = decode(self._spec.keyless_plan, value)
            except ValueError:
                return []
            trials = [trial for trial in trials if self._passes(trial, record.subtask, value, decoded)]
        return trials

    def _passes(self, trial: _Trial, subtask: int, value: bytes, decoded: Any) -> bool:
        try:
            key = trial.picked.bytes_in(value, decoded)
            trial.groups.append(trial.picked.plan.key_group(key, self._receiver.max_parallelism or 1))
        except ValueError:  # the value does not fit the type, or its key has no group
            return False
        trial.codes.add(trial.picked.plan.hash_code(key))
        return trial.groups[-1] in self._receiver.groups_of(subtask)

    def _trials_of(self, key: Key, hash: str, forms: Sequence[str | None]) -> list[_Trial]:
        """Of forms that hash alike, only the first."""
        trials: dict[Plan, _Trial] = {}
        for form in forms:
            if key == ((),):  # its object would lack the row kind
                with suppress(ValueError, UnsupportedError):
                    spec = spec_of(Gate(self._spec.type, WHOLE_VALUE, key_as=form, hash=hash))
                    trials[spec.plan] = _Trial(key, spec, PickedKey(spec.plan))
            elif (picked := self._picker.pick(key, form, hash)) and picked.plan not in trials:
                spec = GateSpec(self._root, key, form, hash=hash)
                trials[picked.plan] = _Trial(key, spec, picked)
        return list(trials.values())
