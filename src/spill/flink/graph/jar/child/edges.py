"""Answers for one edge's records, with the serializer and the partitioner that its sender had."""

from collections.abc import Callable
from functools import partial

from jpype import JByte, JException

from spill.flink.graph.jar.child.building import EdgeParts
from spill.flink.graph.jar.child.editing import edited
from spill.flink.graph.jar.child.key_selectors import key_forms
from spill.flink.graph.jar.child.reflection import (
    Java,
    causes,
    class_name,
    flink_class,
    fresh_serializer,
    private,
    summary,
)
from spill.flink.graph.jar.child.scalars import Marked, as_object, as_text
from spill.flink.graph.jar.child.shapes import Shape, shape_of
from spill.flink.graph.jar.child.values import TooLargeError, plain
from spill.flink.graph.jar.messages import Ask, Records

_KEYED = "org.apache.flink.streaming.runtime.partitioner.KeyGroupStreamPartitioner"

# Takes a record's object, and the size of its bytes.
_Answer = Callable[[Java, int], object]


class EdgeCode:
    def __init__(self, parts: EdgeParts) -> None:
        self._parts = parts
        self._serializer = parts.serializer
        self._shape = shape_of(parts.serializer, parts.type_information)
        is_keyed = class_name(parts.partitioner) == _KEYED
        self._selector: Java = private(parts.partitioner, "keySelector") if is_keyed else None

    def describe(self) -> Records:
        shape = shape_of(self._serializer, self._parts.type_information)
        return Records(
            shape.text, key_forms(self._selector, shape) if self._selector is not None and shape.text else []
        )

    def answer(self, ask: Ask, at_value: Callable[[int], None]) -> list[object]:
        if ask.question == "edit":
            return [edited(self._serializer, self._shape, value) for value in ask.values]
        answer = self._answer_to(ask)
        data, view = JByte[:](b"".join(ask.values)), flink_class("core.memory.DataInputDeserializer")()
        answers: list[object] = []
        start = 0
        for index, value in enumerate(ask.values):
            at_value(index)
            view.setBuffer(data, start, len(value))
            start += len(value)
            try:
                record = self._serializer.deserialize(view)
                left = view.available()
                answers.append(
                    f"the serializer left {left} of its bytes unread" if left else answer(record, len(value))
                )
            except JException as thrown:
                answers.append(summary(causes(thrown)))
                # Kryo keeps what it had read so far.
                self._serializer = fresh_serializer(self._serializer)
            except TooLargeError as error:
                answers.append(f"the record cannot be shown: {error}")
        return answers

    def _answer_to(self, ask: Ask) -> _Answer:
        match ask.question:
            case "check":
                return lambda record, size: 0
            case "text" | "named text":
                return partial(self._text, named=ask.question == "named text")
            case "object":
                return self._object
            case "key":
                return lambda record, size: as_text(plain(self._selector.getKey(record), Shape(None), size))
            case "key group":
                assign = flink_class("runtime.state.KeyGroupRangeAssignment").assignToKeyGroup
                return lambda record, size: int(assign(self._selector.getKey(record), ask.count))
            case "subtask":
                return self._partitioner(ask.count)
        raise AssertionError(ask.question)

    def _text(self, record: Java, size: int, *, named: bool) -> bytes:
        text, kind = as_text(plain(record, self._shape, size, named=named)), _row_kind(record)
        return text + (f', "row_kind": "{kind}"'.encode() if kind else b"")

    def _object(self, record: Java, size: int) -> bytes:
        value = plain(record, self._shape, size, named=True)
        if self._shape.kind == "row" and isinstance(value, Marked) and isinstance(value.shown, list):
            value = {f"f{index}": field for index, field in enumerate(value.shown)}
        if isinstance(value, dict) and (kind := _row_kind(record)):
            value["@row_kind"] = kind
        return as_object(value)

    def _partitioner(self, parallelism: int) -> _Answer:
        partitioner = self._parts.partitioner.copy()
        partitioner.setup(parallelism)
        carrier = flink_class("runtime.plugable.SerializationDelegate")(None)
        element = flink_class("streaming.runtime.streamrecord.StreamRecord")

        def subtask(record: Java, size: int) -> int | str:
            carrier.setInstance(element(record))
            chosen = int(partitioner.selectChannel(carrier))
            return chosen if 0 <= chosen < parallelism else f"the partitioner chose subtask {chosen} of {parallelism}"

        return subtask


def _row_kind(record: Java) -> str | None:
    """None for an insert, and for what is no row."""
    if type(record).__name__ != "org.apache.flink.types.Row" or (kind := str(record.getKind().name())) == "INSERT":
        return None
    return kind.lower()
