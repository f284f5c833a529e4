"""Writes the new records of one gate: by its type, or else with the job's own serializer."""

from contextlib import suppress
from typing import Any

from spill.errors import MismatchError, UsageError
from spill.operations.repair.replacements import NewRecord, OldRecord, Replacement, refusing
from spill.records._elements import MAX_ELEMENT_SIZE
from spill.records.editing.editor import Editor
from spill.records.editing.given import parse_json
from spill.records.editing.read_back import require_same
from spill.records.elements import LENGTH_SIZE, record_of, value_bytes
from spill.records.gate import Gate, spec_of
from spill.records.job_code import JobCode, Thrown
from spill.scan.sampling import sample_records
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.resolved import ResolvedGate

_MOST_SAMPLED = 50


class NewValues:
    """`jar` is the gate's serializer, if the jar is given. Each new record must pass that."""

    def __init__(self, operator_input: CheckpointInput, gate: ResolvedGate, jar: JobCode | None) -> None:
        if not (gate.spec and gate.has_values):
            raise UsageError(
                f"`replace=` needs the type of the records of {gate.title}: give `gates=`, `job=`, `plan=` or `jar=`"
            )
        if gate.doubt:
            raise MismatchError(f"{gate.doubt.text}. Until then `replace=` could write a wrong record")
        self._input = operator_input
        self._gate = gate
        self._jar = jar
        self._writer = gate.spec.job_code or Editor(gate.spec)

    def record_for(self, old: OldRecord) -> NewRecord:
        writer, replacement = self._writer, old.replacement
        with refusing(replacement.address):
            if isinstance(writer, Editor):
                value, text = writer.edited(value_bytes(old.element), replacement.given), None
                if self._jar and isinstance(thrown := self._jar.check([value])[0], Thrown):
                    raise ValueError(f"the job's serializer fails on it: {thrown.cause}")
            else:
                value, text = self._by_the_job(writer, old)
            element = record_of(value, old.element)
            if len(element) - LENGTH_SIZE > MAX_ELEMENT_SIZE:
                raise ValueError(f"its record would be over the limit of {MAX_ELEMENT_SIZE} bytes")
        return NewRecord(element, text)

    def _by_the_job(self, code: JobCode, old: OldRecord) -> tuple[bytes, bytes]:
        """The value, and what it prints as."""
        old_value = value_bytes(old.element)
        if editor := _own_editor(code):
            value = editor.edited(old_value, old.replacement.given)
        else:
            sample = self._sound_value(code) if isinstance(old.text, Thrown) else None
            if isinstance(written := code.edited(old_value, sample, old.replacement.text), Thrown):
                raise ValueError(f"{written.cause}. `drop_at=` can still drop the record")
            value = written
        return value, _read_back(code, value, old.replacement, is_exact=editor is not None)

    def _sound_value(self, code: JobCode) -> bytes | None:
        sample = sample_records(self._input.channels, self._gate.number)
        values = [value_bytes(record.held) for record in sample if record.held][:_MOST_SAMPLED]
        checked = zip(values, code.check(values), strict=True)
        return next((value for value, check in checked if not isinstance(check, Thrown)), None)


def _own_editor(code: JobCode) -> Editor | None:
    """One record that does not fit leaves a whole gate to the job's code, and that may be the one to replace."""
    with suppress(UsageError):
        if text := code.own_type():
            return Editor(spec_of(Gate(text)))
    return None


def _read_back(code: JobCode, value: bytes, replacement: Replacement, *, is_exact: bool) -> bytes:
    """Unless the value `is_exact` by the way that it was written, it must print as it was given, with names or not."""
    (text,), (named,) = code.texts([value]), code.texts([value], named=True)
    if isinstance(text, Thrown):
        raise ValueError(f"the job's serializer fails on it: {text.cause}")
    if not is_exact:
        assert not isinstance(named, Thrown)
        require_same(replacement.given, _printed_value(text), _printed_value(named))
    return text


def _printed_value(text: bytes) -> Any:
    """A row's kind may follow its value."""
    return parse_json(f'{{"value": {text.decode()}}}')["value"]
