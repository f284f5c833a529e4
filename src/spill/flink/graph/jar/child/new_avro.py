"""An Avro record from JSON, by its schema. Only records that none of our own types can read come here."""

from collections.abc import Callable
from typing import Any

from jpype import JClass, JObject

from spill.flink.graph.jar.child.new_scalars import java_bytes, maker_of
from spill.flink.graph.jar.child.reflection import Java, text_of
from spill.records.choices import index_by_name
from spill.records.editing.given import Number, as_json, counterparts, in_field, list_of, object_with, shown, text_in

_CLASSES = {
    "boolean": "java.lang.Boolean",
    "int": "java.lang.Integer",
    "long": "java.lang.Long",
    "float": "java.lang.Float",
    "double": "java.lang.Double",
    "string": "java.lang.String",
    "bytes": "java.nio.ByteBuffer",
}

# Takes the JSON, the old value, and what that prints as.
ByClass = Callable[[Any, Java, Any], Java]


def edited_avro(record: Java, given: Any, printed: Any, by_class: ByClass) -> Java:
    """`by_class` makes a value like the old one, for a logical type, whose class the schema does not say."""
    if hasattr(record, "getSpecificData"):
        model = record.getSpecificData()
    else:
        model = JClass("org.apache.avro.generic.GenericData", loader=record.getClass().getClassLoader()).get()
    return _AvroEditor(model, by_class).value(record.getSchema(), given, record, printed)


def _kind(schema: Java) -> str:
    return str(schema.getType().getName())


def _label(branch: Java) -> str:
    return f"@{text_of(branch.getFullName())}"


class _AvroEditor:
    def __init__(self, model: Java, by_class: ByClass) -> None:
        self._model, self._by_class = model, by_class

    def value(self, schema: Java, given: Any, old: Java = None, printed: Any = None) -> Java:
        kind = _kind(schema)
        if old is not None and given == printed:
            return old
        if kind == "union":
            return self._branch(schema, given, old, printed)
        if given is None or kind == "null":
            if given is None and kind == "null":
                return None
            raise ValueError("it cannot be null" if given is None else "it can only be null")
        if schema.getLogicalType() is not None:
            if old is None:
                raise ValueError(f"a {schema.getLogicalType().getName()} of a recursive schema needs an old value")
            return self._by_class(given, old, printed)
        return self._of_kind(kind, schema, given, old, printed)

    def _of_kind(self, kind: str, schema: Java, given: Any, old: Java, printed: Any) -> Java:
        match kind:
            case "record":
                return self._record(schema, given, old, printed)
            case "array":
                return self._array(schema.getElementType(), given, old, printed)
            case "map":
                return self._map(schema.getValueType(), given, old, printed)
            case "enum":
                symbols = list(map(text_of, schema.getEnumSymbols()))
                return self._model.createEnum(symbols[index_by_name(symbols, "symbols")(text_in(given))], schema)
            case "fixed":
                if len(data := java_bytes(given)) != schema.getFixedSize():
                    raise ValueError(f"it has {len(data)} bytes, not {schema.getFixedSize()}")
                return self._model.createFixed(None, data, schema)
        make = maker_of(JClass(_CLASSES[kind]).class_)
        assert make
        return make(given)

    def _record(self, schema: Java, given: Any, old: Java, printed: Any) -> Java:
        fields = {text_of(field.name()): field for field in schema.getFields()}
        object_with(given, list(fields))
        record = self._model.newRecord(None, schema)
        for name, field in fields.items():
            before = () if old is None else (old.get(field.pos()), printed[name])
            with in_field(name):
                record.put(field.pos(), self.value(field.schema(), given[name], *before))
        return record

    def _array(self, item: Java, given: Any, old: Java, printed: Any) -> Java:
        items = JClass("java.util.ArrayList")()
        for index, place in enumerate(counterparts(list_of(given), printed or [])):
            before = () if place is None else (old.get(place), printed[place])
            with in_field(index):
                items.add(JObject(self.value(item, given[index], *before)))
        return items

    def _map(self, item: Java, given: Any, old: Java, printed: Any) -> Java:
        entries = zip(() if old is None else old.values(), printed or (), strict=True)
        before = {key: (value, text) for value, (key, text) in entries}
        mapping = JClass("java.util.LinkedHashMap")()
        for index, pair in enumerate(list_of(given)):
            with in_field(index):
                key, value = list_of(pair, 2)
                mapping.put(text_in(key), self.value(item, value, *before.get(key, ())))
        return mapping

    def _branch(self, union: Java, given: Any, old: Java, printed: Any) -> Java:
        """The old value's if that fits, or else the only one that does. {"@long": 7} names one."""
        branches = list(union.getTypes())
        for branch in branches:
            if isinstance(given, dict) and given.keys() == {label := _label(branch)}:
                return self.value(branch, given[label])
        own = None if old is None else branches[self._model.resolveUnion(union, old)]
        tried = [each for each in branches if (_kind(each) == "null") == (given is None)]
        fitting, errors = [], []
        for branch in sorted(tried, key=lambda each: each != own):
            try:
                if branch == own:
                    return self.value(branch, given, old, printed)
                fitting.append((branch, self.value(branch, given)))
            except (ValueError, ArithmeticError) as error:
                errors.append(error)
        if isinstance(given, Number) and given.is_whole:  # `cat` prints a real number with a point
            fitting = [each for each in fitting if _kind(each[0]) not in ("float", "double")] or fitting
        if len(fitting) == 1:
            return fitting[0][1]
        if len(tried) == 1:
            raise errors[0]
        if fitting:
            forms = ", ".join(f"{{{as_json(_label(branch))}: VALUE}}" for branch, _ in fitting)
            raise ValueError(f"{shown(given)} fits several branches of the union: write one of {forms}")
        raise ValueError(f"it fits no branch of the union: {'; '.join(map(str, errors)):.600}")
