"""A protobuf message with the fields that a user's JSON gives it. Its unknown fields stay."""

from typing import Any

from jpype import JClass, JInt, JLong

from spill.flink.graph.jar.child.new_scalars import java_bytes, maker_of
from spill.flink.graph.jar.child.reflection import Java, text_of
from spill.records.choices import index_by_name
from spill.records.editing.given import counterparts, in_field, list_of, object_with, text_in, whole_number

_UNSIGNED = {"UINT32": 32, "FIXED32": 32, "UINT64": 64, "FIXED64": 64}
_CLASSES = {"INT": "Integer", "LONG": "Long", "FLOAT": "Float", "DOUBLE": "Double", "BOOLEAN": "Boolean"}


def edited_message(builder: Java, given: Any, printed: Any) -> Java:
    """`printed` is what `cat` prints for the builder's message, or None for a new one."""
    fields = {text_of(field.getName()): field for field in builder.getDescriptorForType().getFields()}
    object_with(given, list(fields))
    for name, field in fields.items():
        if printed is None or given[name] != printed[name]:
            with in_field(name):
                _set(builder, field, given[name], printed and printed[name])
    return builder.build()


def _set(builder: Java, field: Java, given: Any, printed: Any) -> None:
    old = builder.getField(field)
    if not field.isRepeated():
        if given is None:
            builder.clearField(field)
        else:
            builder.setField(field, _value(builder, field, given, old, printed))
        return
    old_items = list(old) if printed else []
    builder.clearField(field)
    for index, place in enumerate(counterparts(list_of(given), printed or [])):
        with in_field(index):
            item, before = (None, None) if place is None else (old_items[place], printed[place])
            if item is None or before != given[index]:
                item = _value(builder, field, _item(field, given[index]), item, before and _item(field, before))
            builder.addRepeatedField(field, item)


def _item(field: Java, given: Any) -> Any:
    """A map's entry is a message."""
    return dict(zip(("key", "value"), list_of(given, 2), strict=True)) if field.isMapField() else given


def _value(builder: Java, field: Java, given: Any, old: Java, printed: Any) -> Java:
    kind = str(field.getJavaType().name())
    if kind == "MESSAGE":
        return edited_message(builder.newBuilderForField(field) if printed is None else old.toBuilder(), given, printed)
    if kind == "ENUM":
        constants = list(field.getEnumType().getValues())
        return constants[index_by_name([text_of(each.getName()) for each in constants], "constants")(text_in(given))]
    if kind == "BYTE_STRING":  # the library may have been moved to another package
        own = field.getClass()
        return JClass(f"{own.getPackageName()}.ByteString", loader=own.getClassLoader()).copyFrom(java_bytes(given))
    boxed = JClass(f"java.lang.{_CLASSES.get(kind, 'String')}")
    if bits := _UNSIGNED.get(str(field.getType().name())):
        number = int.from_bytes(whole_number(given, 0, (1 << bits) - 1).to_bytes(bits // 8), signed=True)
        return boxed(JInt(number) if bits == 32 else JLong(number))
    make = maker_of(boxed.class_)
    assert make
    return make(given)
