"""A stand-in for a job's own serializer, whose bytes are JSON with a tag on each value that JSON lacks."""

import base64
import json
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from spill.operations.repair import operation, writing
from spill.records.job_code import MapPairs, Thrown
from spill.records.spec import UNTYPED
from spill.sources import resolve
from support import twin
from support.checkpoints import Operator, write_checkpoint

POISON = b"\xff\x01poison pill\x00"
CAUSE = "com.esotericsoftware.kryo.KryoException: Buffer underflow."
# By its class: how a value is printed, and how it is read from that.
_TAGGED = {
    Decimal: (str, Decimal),
    datetime: (lambda value: value.isoformat().replace("+00:00", "Z"), datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda value: f"PT{value.total_seconds()}S", lambda text: timedelta(seconds=float(text[2:-1]))),
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    tuple: (list, tuple),
    MapPairs: (list, MapPairs),
}
_READERS = {kind.__name__: read for kind, (_, read) in _TAGGED.items()}


def _as_json(value, *, tags):
    if type(value) in _TAGGED:
        printed = _as_json(_TAGGED[type(value)][0](value), tags=tags)
        return {"$": type(value).__name__, "is": printed} if tags else printed
    if isinstance(value, dict):
        return {name: _as_json(each, tags=tags) for name, each in value.items()}
    return [_as_json(each, tags=tags) for each in value] if isinstance(value, list) else value


def _read(data):
    if data == POISON:
        return Thrown(CAUSE)
    return json.loads(data, object_hook=lambda found: _READERS[found["$"]](found["is"]) if "$" in found else found)


class JsonCode:
    """`calls` has the count of values in each call."""

    def __init__(self):
        self.calls = []

    def objects(self, values):
        self.calls.append(len(values))
        return list(map(_read, values))

    def check(self, values):
        return [each if isinstance(each, Thrown) else 0 for each in self.objects(values)]

    def texts(self, values, *, named=False):
        return [
            each if isinstance(each, Thrown) else json.dumps(_as_json(each, tags=False)).encode()
            for each in self.objects(values)
        ]


def job_record(value, timestamp=None):
    return twin.record("rest", value if value is POISON else json.dumps(_as_json(value, tags=True)).encode(), timestamp)


def checkpoint_of(folder, *gates):
    """One subtask, with a list of values for each gate. A record's timestamp is its index."""
    held = {(0, gate, 0): b"".join(map(job_record, values, range(len(values)))) for gate, values in enumerate(gates)}
    return write_checkpoint(folder, [Operator("sink", input=held)])


def use_job_code(monkeypatch):
    """From now on, one `JsonCode` reads each gate that has no type."""
    code, described = JsonCode(), resolve._described_gate

    def with_code(*arguments, **options):
        gate = described(*arguments, **options)
        return gate if gate.typed_spec else replace(gate, spec=replace(UNTYPED, job_code=code))

    def verify_without_code(*arguments, **options):
        """A repair reads what it wrote without the jar."""
        with monkeypatch.context() as unpatched:
            unpatched.setattr(resolve, "_described_gate", described)
            writing.verify_written(*arguments, **options)

    monkeypatch.setattr(resolve, "_described_gate", with_code)
    monkeypatch.setattr(operation, "verify_written", verify_without_code)
    return code
