"""Reads from a key selector's bytecode which fields are the key.

Records cannot prove that: `name.trim()` is `name` in all but one of them. So the selector is run on symbols, and only
code without a branch that reads fields, calls getters, boxes and makes a tuple gives an answer.
"""

import re
from typing import NamedTuple

from jpype import JException

from spill.flink.graph.jar.child.bytecode import Method, UnreadableError, asm_class, class_named, method_of
from spill.flink.graph.jar.child.reflection import Java, call_private, class_name, instance_fields, private, text_of
from spill.flink.graph.jar.child.shapes import AVRO_TEXT, Shape
from spill.flink.graph.jar.messages import KeyForm
from spill.records.names import quoted, unquoted

# The JVM's opcodes.
_ICONST_0, _ICONST_5, _BIPUSH, _SIPUSH, _LDC = 3, 8, 16, 17, 18
_LOADS, _STORES, _RETURNS = range(21, 26), range(54, 59), range(172, 177)
_DUP, _GETFIELD, _NEW, _CHECKCAST = 89, 180, 187, 192
_INVOKEVIRTUAL, _INVOKESPECIAL, _INVOKESTATIC, _INVOKEINTERFACE, _INVOKEDYNAMIC = range(182, 187)
_AASTORE, _IADD, _IMUL, _LUSHR, _LXOR, _L2I = 83, 96, 104, 125, 131, 136
_IFEQ, _IFNE, _GOTO, _ANEWARRAY, _IFNULL, _IFNONNULL = 153, 154, 167, 189, 198, 199
# Of a method handle: the kinds that are called on the class of their receiver.
_DISPATCHED_HANDLES = (5, 9)

_GET_KEY = "getKey", "(Ljava/lang/Object;)Ljava/lang/Object;"
_DEEPEST_CALL = 8
_TUPLE = re.compile(r"org/apache/flink/api/java/tuple/Tuple[0-9]+")
_BOXING = re.compile(r"java/lang/(Boolean|Byte|Short|Integer|Long|Float|Double|Character)\.valueOf\([ZBSIJFDC]\).*")
_UNBOXING = re.compile(
    r"java/lang/(Boolean\.boolean|Byte\.byte|Short\.short|Integer\.int|Long\.long|Float\.float|Double\.double"
    r"|Character\.char)Value\(\)."
)
_TO_TEXT = re.compile(r".*\.toString\(\)Ljava/lang/String;")
# What takes a field's name or place.
_FIELD_GETTER = re.compile(
    r"org/apache/flink/(types/Row\.getField(As)?|api/java/tuple/Tuple[0-9]*\.getField)\(.*"
    r"|org/apache/avro/generic/(GenericRecord|IndexedRecord|GenericData\$Record)\.get\(.*"
    r"|org/apache/flink/table/data/RowData\.get(Boolean|Byte|Short|Int|Long|Float|Double|String)\(I\).*"
)
# All that a `hashCode` of the usual forms calls, beside its own getters.
_HASHING = re.compile(
    r".*\.hashCode\(.?\)I|java/util/Objects\.hash(Code)?\(.*|java/lang/(Double|Float)\.\w+Bits\(.*|" + _BOXING.pattern
)
# Any other number may stand for a null, or for some other case that a sample lacks.
_HASH_CONSTANTS = (31, 32, 43, 59, 79, 97, 1231, 1237)
_HASH_OPCODES = {
    *(*range(_ICONST_0, _ICONST_5 + 1), *_LOADS, *_STORES, *_RETURNS, _DUP, _ANEWARRAY, _AASTORE),
    *(_IADD, _IMUL, _LXOR, _IFEQ, _IFNE, _IFNULL, _IFNONNULL, _GOTO),
}


class _Field(NamedTuple):
    path: tuple[str, ...]
    shape: Shape

    @property
    def text(self) -> str:
        return ".".join(self.path) or "*"


# On the stack: a field, a constant, a tuple of fields as a list, or None for what is not followed.
_Symbol = _Field | int | str | list[_Field] | None


def key_forms(selector: Java, shape: Shape) -> list[KeyForm]:
    """The ways in which the key may be stated. They name the same fields, and differ only in their hash."""
    if class_name(selector).endswith(".BinaryRowDataKeySelector"):
        code = str(private(selector, "generatedProjection").getCode())
        columns = re.findall(r"\bin1\.isNullAt\(([0-9]+)\)", code)
        return [KeyForm([_part(_Field((), shape), int(each)).text for each in columns], None)] if columns else []
    try:
        key = _select(selector, _Field((), shape))
        if not all(map(_hashes_as_stored, key if isinstance(key, list) else [key])):
            return []
        if isinstance(key, list):
            return [KeyForm([field.text for field in key], "tuple")]
        assert isinstance(key, _Field)
        if key.shape.kind == "pojo":
            fields = [_part(key, name).text for name in _hashed_fields(key.shape)]
            return [KeyForm(fields, form) for form in ("record", "objects", "lombok")]
        return [KeyForm([key.text], "field" if shape.kind == "sql" else None)]
    except (UnreadableError, JException):
        return []


def _hashes_as_stored(key: _Symbol) -> bool:
    return isinstance(key, _Field) and key.shape.text is not None and key.shape.kind not in (AVRO_TEXT, "avro")


def _as_string(field: _Field) -> _Field:
    return field._replace(shape=Shape("string")) if field.shape.kind == AVRO_TEXT else field


def _select(selector: Java, record: _Field) -> _Symbol:
    kind = selector.getClass()
    if not kind.isSynthetic():
        return _run(method_of(kind, *_GET_KEY), [kind, record], 0)
    target = call_private(selector, "writeReplace")
    captured = [_constant(target.getCapturedArg(index)) for index in range(target.getCapturedArgCount())]
    opcode = _INVOKEVIRTUAL if target.getImplMethodKind() in _DISPATCHED_HANDLES else _INVOKESTATIC
    name, descriptor = str(target.getImplMethodName()), str(target.getImplMethodSignature())
    return _call(opcode, str(target.getImplClass()), name, descriptor, [*captured, record], 0)


def _constant(value: Java) -> int | str:
    """What a lambda has captured, if that can be a field's place or name."""
    kind = None if value is None else class_name(value)
    if kind not in ("java.lang.Integer", "java.lang.String"):
        raise UnreadableError
    return int(value) if kind == "java.lang.Integer" else text_of(value)


def _run(method: Method, arguments: list[Java], depth: int) -> _Symbol:
    """In the place of the selector's own `this` stands its class."""
    stack: list[Java] = []
    variables = dict(enumerate(arguments))
    for step in method.instructions:
        opcode = int(step.getOpcode())
        if opcode in _LOADS:
            stack.append(variables.get(step.var))
        elif opcode in _STORES:
            variables[step.var] = stack.pop()
        elif _ICONST_0 <= opcode <= _ICONST_5:
            stack.append(opcode - _ICONST_0)
        elif opcode in (_BIPUSH, _SIPUSH):
            stack.append(int(step.operand))
        elif opcode == _LDC and class_name(step.cst) == "java.lang.String":
            stack.append(text_of(step.cst))
        elif opcode == _GETFIELD:
            field = _part(stack.pop(), text_of(step.name))
            stack.append(_as_string(field) if step.desc == "Ljava/lang/String;" else field)
        elif opcode == _NEW and _TUPLE.fullmatch(str(step.desc)):
            stack.append([])
        elif opcode == _DUP:
            stack.append(stack[-1])
        elif _INVOKEVIRTUAL <= opcode <= _INVOKEINTERFACE:
            count = len(asm_class("Type").getArgumentTypes(step.desc)) + (opcode != _INVOKESTATIC)
            given = [stack.pop() for _ in range(count)][::-1]
            result = _call(opcode, str(step.owner), str(step.name), str(step.desc), given, depth + 1)
            stack += [] if str(step.desc).endswith("V") else [result]
        elif opcode in _RETURNS:
            symbol: _Symbol = stack.pop()
            return symbol
        elif opcode != _CHECKCAST:
            break
    raise UnreadableError


def _call(opcode: int, owner: str, name: str, descriptor: str, given: list[Java], depth: int) -> _Symbol:
    call, first = f"{owner}.{name}{descriptor}", given[0] if given else None
    if depth > _DEEPEST_CALL or not given:
        raise UnreadableError
    if _TUPLE.fullmatch(owner) and name in ("of", "<init>"):
        made, fields = (first, given[1:]) if name == "<init>" else ([], given)
        if not (isinstance(made, list) and fields and all(isinstance(field, _Field) for field in fields)):
            raise UnreadableError
        made += fields
        return made
    if isinstance(first, _Field):
        if _BOXING.fullmatch(call) or _UNBOXING.fullmatch(call):
            return first
        if _TO_TEXT.fullmatch(call) and re.match(r"string|(var)?char\(", str(first.shape.text), re.IGNORECASE):
            return _as_string(first)
        if _FIELD_GETTER.fullmatch(call) and isinstance(given[1], int | str):
            return _part(first, given[1])
    if re.match(r"\([^)]*[JD]", re.sub(r"L[^;]*;", "L", descriptor)):  # these take two variables each
        raise UnreadableError
    if opcode in (_INVOKESTATIC, _INVOKESPECIAL):
        return _run(method_of(class_named(owner), name, descriptor), given, depth)
    return _run(_dispatched(first, owner, name, descriptor), given, depth)


def _dispatched(receiver: Java, owner: str, name: str, descriptor: str) -> Method:
    """The method that runs for each record, which no subclass in flight may override."""
    if not isinstance(receiver, _Field):
        if not hasattr(receiver, "getSuperclass"):
            raise UnreadableError
        return method_of(receiver, name, descriptor)
    shape = receiver.shape
    if shape.kind not in ("pojo", "avro"):
        raise UnreadableError
    # Avro makes each record as its schema's own class.
    method = method_of(shape.java_class or class_named(owner), name, descriptor)
    if any(method_of(kind, name, descriptor).owner != method.owner for kind in shape.subclasses):
        raise UnreadableError
    return method


def _part(whole: Java, which: int | str) -> _Field:
    if not (isinstance(whole, _Field) and whole.shape.kind in ("tuple", "row", "pojo", "sql", "avro")):
        raise UnreadableError
    names = whole.shape.names
    places = list(names) or [f"f{index}" for index in range(len(whole.shape.parts))]
    index = which if isinstance(which, int) else places.index(which) if which in places else -1
    if not 0 <= index < len(places):
        raise UnreadableError
    return _Field((*whole.path, quoted(names[index]) if names else str(index)), whole.shape.parts[index])


def _is_usual_in_a_hash(step: Java, opcode_before: int | None, field_count: int) -> bool:
    """Other code may agree with a usual form on all but a few keys, as `(int) id` does up to 2^31."""
    opcode = int(step.getOpcode())
    if opcode in (_BIPUSH, _SIPUSH):  # `Objects.hash` needs the numbers up to the count of its arguments
        return step.operand in (*_HASH_CONSTANTS, *range(field_count + 1))
    if opcode in (_L2I, _LUSHR):  # only as in `(int) (id ^ id >>> 32)`
        return opcode_before == (_LXOR if opcode == _L2I else _BIPUSH)
    return opcode in _HASH_OPCODES


def _hashed_fields(pojo: Shape) -> list[str]:
    """In the order in which `hashCode` reads them. Which of the usual forms it has is for the records to show."""
    method, whole = _dispatched(_Field((), pojo), "", "hashCode", "()I"), _Field((), pojo)
    names: list[str] = []
    opcode = None
    for step in method.instructions:
        opcode_before, opcode = opcode, int(step.getOpcode())
        if opcode == _INVOKEDYNAMIC and step.bsm.getOwner() == "java/lang/runtime/ObjectMethods":
            return [text_of(field.getName()) for field in instance_fields(pojo.java_class)]
        if opcode == _GETFIELD:
            names.append(text_of(step.name))
        elif _INVOKEVIRTUAL <= opcode <= _INVOKEINTERFACE:
            owner, name, descriptor = str(step.owner), str(step.name), str(step.desc)
            if not _HASHING.fullmatch(f"{owner}.{name}{descriptor}"):
                field = _call(opcode, owner, name, descriptor, [whole], 1)
                if not (isinstance(field, _Field) and len(field.path) == 1):
                    raise UnreadableError
                names.append(unquoted(field.path[0]))
        elif not _is_usual_in_a_hash(step, opcode_before, len(pojo.parts)):
            raise UnreadableError
    return list(dict.fromkeys(names))
