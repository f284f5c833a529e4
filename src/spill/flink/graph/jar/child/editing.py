"""A record with the fields changed that differ from a user's JSON, written by the job's own serializer.

What prints as before stays the very object that it was. All else is copied, since two fields may share an object. The
caller reads the result back, and so notices a field that the serializer does not write.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from jpype import JArray, JByte, JClass, JException, JObject

from spill.flink.graph.jar.child.new_avro import edited_avro
from spill.flink.graph.jar.child.new_messages import edited_message
from spill.flink.graph.jar.child.new_scalars import maker_of
from spill.flink.graph.jar.child.reflection import (
    Java,
    causes,
    flink_class,
    fresh_serializer,
    instance_fields,
    job_loader,
    private,
    summary,
    supertype_names,
    text_of,
)
from spill.flink.graph.jar.child.scalars import as_text
from spill.flink.graph.jar.child.shapes import Shape
from spill.flink.graph.jar.child.values import TooLargeError, declared_as, fields_by_name, is_plain_object, plain
from spill.flink.graph.jar.messages import Edit
from spill.records.editing.given import Number, counterparts, in_field, list_of, object_with, parse_json, shown, text_in
from spill.records.layouts import CLASS_LABEL

_CYCLE = "@cycle"
_UNDECLARED = Shape(None)
# For a collection that is declared by an interface, or that cannot be changed. The first that suits is taken.
_COLLECTIONS = ("ArrayList", "HashSet", "HashMap", "TreeSet", "TreeMap", "LinkedList")
_ROW_KINDS = ("INSERT", "UPDATE_AFTER", "UPDATE_BEFORE", "DELETE")


class _Old(NamedTuple):
    java: Java
    printed: Any


_NOTHING = _Old(None, None)


def edited(serializer: Java, shape: Shape, request: bytes) -> bytes | str:
    """Takes an `Edit`. A text says why there are no bytes."""
    edit = msgspec.msgpack.decode(request, type=Edit)
    try:
        start = edit.old if edit.sample is None else edit.sample
        old = _read(serializer, shape, start)
        if edit.sample is not None and old.java is not None and _is_message(_class_of(old.java)):
            old = _Old(old.java.getDefaultInstanceForType(), None)  # or it would get the sample's unknown fields
        record = _Editor().value(parse_json(edit.text), old, shape)
        if shape.kind == "row" and record is not None and edit.old:  # the first two bits, even of an unreadable row
            record.setKind(flink_class("types.RowKind").valueOf(_ROW_KINDS[edit.old[0] >> 6]))
        out = flink_class("core.memory.DataOutputSerializer")(len(start) + 1)
        fresh_serializer(serializer).serialize(record, out)
        return bytes(out.getCopyOfBuffer())
    except JException as thrown:
        return f"the job's serializer cannot write it: {summary(causes(thrown))}"
    except (ValueError, ArithmeticError, TooLargeError) as error:
        return str(error).encode(errors="backslashreplace").decode()
    except RecursionError:
        return "it nests too deeply"


def _read(serializer: Java, shape: Shape, value: bytes) -> _Old:
    """Without a record that can be read, the declared classes must do."""
    with suppress(JException):
        view = flink_class("core.memory.DataInputDeserializer")(JByte[:](value))
        record = fresh_serializer(serializer).deserialize(view)
        return _Old(record, parse_json(as_text(plain(record, shape, len(value))).decode()))
    return _NOTHING


class _Editor:
    def __init__(self) -> None:
        # The new objects that the value lies in.
        self._ancestors: list[Java] = []

    def value(self, given: Any, old: _Old, declared: Shape) -> Java:
        if old.java is not None and given == old.printed and not _has_cycle(given):
            return old.java
        try:
            return self._changed(given, old, declared)
        except JException as thrown:
            raise ValueError(f"Java refuses {shown(given)}: {summary(causes(thrown))}") from None

    def _changed(self, given: Any, old: _Old, declared: Shape) -> Java:
        if isinstance(given, dict) and given.keys() == {_CYCLE}:
            return self._ancestor(given[_CYCLE])
        wanted = "" if declared.java_class is None else str(declared.java_class.getName())
        if wanted == "java.util.Optional":
            inner = _NOTHING if old.java is None else old._replace(java=old.java.orElse(None))
            return JClass(wanted).ofNullable(self.value(given, inner, _part(declared, 0)))
        if wanted == "scala.Option":
            inner = _NOTHING if old.java is None or old.java.isEmpty() else old._replace(java=old.java.get())
            return JClass(declared.java_class).apply(self.value(given, inner, _part(declared, 0)))
        if given is None:
            if declared.java_class is not None and declared.java_class.isPrimitive():
                raise ValueError("it cannot be null")
            return None
        if isinstance(old.printed, dict) and _CYCLE in old.printed:
            old = _NOTHING
        kind = _class_for(given, old, declared)
        if old.java is not None and _class_of(old.java) != kind and not is_plain_object(_class_of(old.java)):
            old = _NOTHING
        return self._of_class(kind, given, old, declared)

    def _of_class(self, kind: Java, given: Any, old: _Old, declared: Shape) -> Java:
        names = supertype_names(kind)
        if make := maker_of(kind):
            return make(given)
        if kind.isArray():
            return self._array(kind.getComponentType(), given, old, _part(declared, 0))
        if _is_message(kind):
            return edited_message(
                JClass(kind).newBuilder() if old.java is None else old.java.toBuilder(), given, old.printed
            )
        if "org.apache.flink.api.java.tuple.Tuple" in names:
            record = JClass(kind)() if old.java is None else old.java.copy()
            for index, field in enumerate(self._fields(given, record.getArity(), old, declared)):
                record.setField(field, index)
            return record
        if "org.apache.flink.types.Row" in names:
            return self._row(given, old, declared)
        if "org.apache.avro.generic.IndexedRecord" in names and old.java is not None:
            return edited_avro(old.java, given, old.printed, lambda new, *its: self.value(new, _Old(*its), _UNDECLARED))
        if "java.util.Map" in names:
            return self._map(kind, given, old, declared)
        if "java.util.Collection" in names:
            items = self._items(given, old, [] if old.java is None else list(old.java.toArray()), _part(declared, 0))
            collection = _emptied(old.java, kind, declared)
            for item in items:
                collection.add(JObject(item))
            return collection
        if is_plain_object(kind):
            return self._object(kind, given, old)
        if isinstance(old.printed, dict) and CLASS_LABEL in old.printed:
            raise ValueError(f'a {kind.getName()} needs its class under "{CLASS_LABEL}"')
        raise ValueError(f"a {kind.getName()} can be kept or made null, but not written from JSON")

    def _ancestor(self, name: Any) -> Java:
        for each in reversed(self._ancestors):
            if each is not None and text_of(each.getClass().getName()) == name:
                return each
        raise ValueError(f"it lies in no {shown(name)} that it could refer to")

    def _object(self, kind: Java, given: Any, old: _Old) -> Java:
        fields = fields_by_name(instance_fields(kind))
        if isinstance(given, dict):
            given = {name: value for name, value in given.items() if name != CLASS_LABEL}
        object_with(given, list(fields))
        # Only its constructor can set the fields of a Java record.
        is_record = "java.lang.Record" in supertype_names(kind)
        new = None if is_record else private(None, "theUnsafe", JClass("sun.misc.Unsafe").class_).allocateInstance(kind)
        self._ancestors.append(new)
        values = []
        for name, field in fields.items():
            field.setAccessible(True)
            has_old = old.java is not None and field.getDeclaringClass().isInstance(old.java) and name in old.printed
            before = _Old(field.get(old.java), old.printed[name]) if has_old else _NOTHING
            with in_field(name):
                values.append(self.value(given[name], before, declared_as(field.getGenericType())))
                if not is_record:
                    field.set(new, values[-1])
        self._ancestors.pop()
        if not is_record:
            return new
        constructor = kind.getDeclaredConstructor(*(field.getType() for field in fields.values()))
        constructor.setAccessible(True)
        return constructor.newInstance(JArray(JObject)(values))

    def _fields(self, given: Any, count: int, old: _Old, declared: Shape) -> list[Java]:
        """Of a tuple or a row."""
        fields = []
        for index, field in enumerate(list_of(given, count)):
            before = _NOTHING if old.java is None else _Old(old.java.getField(index), old.printed[index])
            with in_field(declared.names[index] if declared.names else index):
                fields.append(self.value(field, before, _part(declared, index)))
        return fields

    def _row(self, given: Any, old: _Old, declared: Shape) -> Java:
        if isinstance(given, dict) and declared.names:
            given = list(map(object_with(given, declared.names).__getitem__, declared.names))
        arity = len(declared.parts or list_of(given)) if old.java is None else old.java.getArity()
        row = flink_class("types.Row")(arity)
        if old.java is not None:
            row.setKind(old.java.getKind())
        for index, field in enumerate(self._fields(given, row.getArity(), old, declared)):
            row.setField(index, field)
        return row

    def _items(self, given: Any, old: _Old, old_items: Sequence[Java], item: Shape) -> list[Java]:
        printed = old.printed or []
        item = _as_shown_by(old_items, item)
        items = []
        for index, place in enumerate(counterparts(list_of(given), printed)):
            with in_field(index):
                before = _NOTHING if place is None else _Old(old_items[place], printed[place])
                items.append(self.value(given[index], before, item))
        return items

    def _array(self, component: Java, given: Any, old: _Old, item: Shape) -> Java:
        arrays = JClass("java.lang.reflect.Array")
        old_items = [] if old.java is None else [arrays.get(old.java, index) for index in range(len(old.java))]
        items = self._items(given, old, old_items, item._replace(java_class=component))
        array = arrays.newInstance(component, len(items))
        for index, each in enumerate(items):
            arrays.set(array, index, each)
        return array

    def _map(self, kind: Java, given: Any, old: _Old, declared: Shape) -> Java:
        entries = [] if old.java is None else [(each.getKey(), each.getValue()) for each in old.java.entrySet()]
        pairs, printed = [list_of(pair, 2) for pair in list_of(given)], old.printed or []
        shapes = [_as_shown_by([entry[half] for entry in entries], _part(declared, half)) for half in (0, 1)]
        new = []
        for index, place in enumerate(counterparts([key for key, _ in pairs], [key for key, _ in printed])):
            before = [_NOTHING] * 2 if place is None else list(map(_Old, entries[place], printed[place]))
            with in_field(index):
                new.append(list(map(self.value, pairs[index], before, shapes)))
        mapping = _emptied(old.java, kind, declared)
        for key, value in new:
            mapping.put(key, value)
        return mapping


def _part(declared: Shape, index: int) -> Shape:
    return declared.parts[index] if index < len(declared.parts) else _UNDECLARED


def _has_cycle(printed: Any) -> bool:
    if isinstance(printed, dict):
        return _CYCLE in printed or any(map(_has_cycle, printed.values()))
    return isinstance(printed, list) and any(map(_has_cycle, printed))


def _class_of(value: Java) -> Java:
    return type(value).class_


def _is_message(kind: Java) -> bool:
    return any(name.endswith(".protobuf.Message") for name in supertype_names(kind))


def _is_open(declared: Shape) -> bool:
    return declared.java_class is None or str(declared.java_class.getName()) == "java.lang.Object"


def _as_shown_by(items: Sequence[Java], declared: Shape) -> Shape:
    """Where nothing declares the class of a new item, it is the one that all the others have."""
    classes = {_class_of(item) for item in items if item is not None}
    return declared._replace(java_class=classes.pop()) if _is_open(declared) and len(classes) == 1 else declared


def _class_for(given: Any, old: _Old, declared: Shape) -> Java:
    if isinstance(given, dict) and CLASS_LABEL in given:
        with in_field(CLASS_LABEL):
            return _named_class(text_in(given[CLASS_LABEL]), declared)
    if old.java is not None and not (isinstance(old.printed, dict) and CLASS_LABEL in old.printed):
        return _class_of(old.java)
    if not _is_open(declared):
        return declared.java_class
    if isinstance(given, str | bool):
        return JClass("java.lang.String" if isinstance(given, str) else "java.lang.Boolean").class_
    remedy = "" if isinstance(given, Number | list) else f': name it under "{CLASS_LABEL}"'
    raise ValueError(f"nothing shows which class {shown(given)} is to have{remedy}")


def _named_class(name: str, declared: Shape) -> Java:
    try:
        kind = JClass("java.lang.Class").forName(name, False, job_loader())
    except JException:
        raise ValueError(f"the job has no class {shown(name)}") from None
    if not is_plain_object(kind) or not (_is_open(declared) or declared.java_class.isAssignableFrom(kind)):
        raise ValueError(f"the field cannot hold a {shown(name)}")
    return kind


def _emptied(old: Java, kind: Java, declared: Shape) -> Java:
    """A clone of the old collection keeps its class and its comparator."""
    if old is not None and "java.lang.Cloneable" in supertype_names(kind) and hasattr(old, "clone"):
        with suppress(JException):
            clone = old.clone()
            clone.clear()
            return clone
    with suppress(JException):
        return kind.getConstructor().newInstance()
    names = supertype_names(kind)
    family = next(f"java.util.{each}" for each in ("Map", "Set", "Collection") if f"java.util.{each}" in names)
    for candidate in (JClass(f"java.util.{name}") for name in _COLLECTIONS):
        is_allowed = _is_open(declared) or declared.java_class.isAssignableFrom(candidate.class_)
        if is_allowed and family in supertype_names(candidate.class_):
            return candidate()
    raise ValueError(f"a {kind.getName()} can be kept or made null, but not written from JSON")
