"""One gate's serializer, key selector and partitioner, which run in the child."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from spill.flink.graph.jar.built_job import BuiltJob
from spill.flink.graph.jar.messages import MARK, Edit
from spill.records.job_code import MapPairs, Thrown
from spill.records.types.iso8601 import moment_value


def _or_text(parse: Callable[[str], object]) -> Callable[[str], object]:
    def value(text: str) -> object:
        try:
            return parse(text)
        except ValueError:
            return text

    return value


def _clock(text: str) -> time | str:
    return time.fromisoformat(text) if len(text) <= len("00:00:00.000000") else text


_KINDS: dict[str, Callable[[Any], object]] = {
    "tuple": tuple,
    "map": lambda pairs: MapPairs(map(tuple, pairs)),
    "bytes": base64.b64decode,
    "real": float,
    "decimal": Decimal,
    "date": _or_text(date.fromisoformat),
    "time": _or_text(_clock),
    "instant": lambda nanoseconds: moment_value(nanoseconds, utc=True),
    "moment": lambda nanoseconds: moment_value(nanoseconds, utc=False),
    "span": lambda microseconds: timedelta(microseconds=microseconds),
}


def _unmarked(fields: dict[str, Any]) -> object:
    if MARK not in fields:
        return fields
    kind, content = fields[MARK]
    return _KINDS[kind](content)


_OBJECTS = json.JSONDecoder(object_hook=_unmarked)


@dataclass(frozen=True)
class GateCode:
    """A `JobCode` and a `JobRouting`."""

    job: BuiltJob
    connection: int

    def check(self, values: Sequence[bytes]) -> list[int | Thrown]:
        return self.job.ask(self.connection, "check", values)

    def texts(self, values: Sequence[bytes], *, named: bool = False) -> list[bytes | Thrown]:
        return self.job.ask(self.connection, "named text" if named else "text", values)

    def objects(self, values: Sequence[bytes]) -> list[object]:
        answers = self.job.ask(self.connection, "object", values)
        return [each if isinstance(each, Thrown) else _OBJECTS.decode(each.decode()) for each in answers]

    def edited(self, old: bytes, sample: bytes | None, text: str) -> bytes | Thrown:
        request = msgspec.msgpack.encode(Edit(old, sample, text))
        answer: bytes | Thrown = self.job.ask(self.connection, "edit", [request])[0]
        return answer

    def own_type(self) -> str | None:
        return self.job.describe(self.connection).type

    def key_groups(self, values: Sequence[bytes], max_parallelism: int) -> list[int | Thrown]:
        return self.job.ask(self.connection, "key group", values, max_parallelism)

    def key_texts(self, values: Sequence[bytes]) -> list[bytes | Thrown]:
        return self.job.ask(self.connection, "key", values)

    def subtasks(self, values: Sequence[bytes], parallelism: int) -> list[int | Thrown]:
        return self.job.ask(self.connection, "subtask", values, parallelism)
