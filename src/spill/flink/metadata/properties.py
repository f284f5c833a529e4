"""Walks the one Java-serialised object at the end of `_metadata`, to see that it is whole. Nothing is built from it.

It knows the part of Java's grammar that checkpoint properties use: plain objects, strings and enums. The constants
have the names of `java.io.ObjectStreamConstants`.
"""

from spill.flink.cursor import I32, I64, U8, U16, Cursor
from spill.flink.metadata.model import Metadata
from spill.flink.metadata.tags import JAVA_STREAM_HEADER, PROPERTIES_VERSION

_TC_NULL = 0x70
_TC_REFERENCE = 0x71
_TC_CLASSDESC = 0x72
_TC_OBJECT = 0x73
_TC_STRING = 0x74
_TC_ENDBLOCKDATA = 0x78
_TC_ENUM = 0x7E
_BASE_WIRE_HANDLE = 0x7E0000

# By a field's type code. Any other field holds a value with a tag of its own.
_PRIMITIVE_WIDTHS = {"B": 1, "Z": 1, "C": 2, "S": 2, "I": 4, "F": 4, "J": 8, "D": 8}
_LEAST_FIELD = U8.size + U16.size  # type code, name
_MAX_DEPTH = 32


def check_properties(metadata: Metadata, file: str) -> int:
    """Return how many bytes follow all that Flink reads."""
    if metadata.version < PROPERTIES_VERSION:
        return len(metadata.data) - metadata.properties_at
    walker = _Walker(metadata.data, file, metadata.properties_at + len(JAVA_STREAM_HEADER))
    walker.value(0)
    return walker.end - walker.at


class _Walker(Cursor):
    __slots__ = ("_by_wire_handle",)

    def __init__(self, data: bytes, file: str, at: int) -> None:
        super().__init__(data, file, at)
        # What `value` returned for each thing that a later reference may name.
        self._by_wire_handle: list[str] = []

    def value(self, depth: int) -> str:
        """Return the type codes of a class's fields, those of its ancestors first, and nothing for any other value."""
        tag = self.number(U8, "the properties")
        if tag == _TC_NULL:
            return ""
        if tag == _TC_REFERENCE:
            index = self.number(I32, "the properties") - _BASE_WIRE_HANDLE
            if 0 <= index < len(self._by_wire_handle):
                return self._by_wire_handle[index]
        if depth > _MAX_DEPTH or tag not in (_TC_CLASSDESC, _TC_OBJECT, _TC_STRING, _TC_ENUM):
            raise self.damage("the checkpoint's properties are no sound Java object", self.at - 1)
        if tag == _TC_CLASSDESC:
            return self._class_description(depth)
        if tag == _TC_STRING:
            self._by_wire_handle.append("")
            self.utf("a text in the properties")
            return ""
        type_codes = self.value(depth + 1)  # of its class
        self._by_wire_handle.append("")
        if tag == _TC_ENUM:
            self.value(depth + 1)  # the constant's name
        else:
            self._fields(type_codes, depth)
        return ""

    def _fields(self, type_codes: str, depth: int) -> None:
        for code in type_codes:
            if code in _PRIMITIVE_WIDTHS:
                self.skip(_PRIMITIVE_WIDTHS[code], "a field of the properties")
            else:
                self.value(depth + 1)

    def _class_description(self, depth: int) -> str:
        self.utf("a class name in the properties")
        self.skip(I64.size + U8.size, "a class in the properties")  # serial version, flags
        handle = len(self._by_wire_handle)
        self._by_wire_handle.append("")
        type_codes = ""
        for _ in range(self.count(_LEAST_FIELD, "fields", U16)):
            code = chr(self.number(U8, "a field's type"))
            self.utf("a field's name")
            if code not in _PRIMITIVE_WIDTHS:
                self.value(depth + 1)  # the name of the field's class
            type_codes += code
        if self.number(U8, "the end of a class") != _TC_ENDBLOCKDATA:
            raise self.damage("a class in the checkpoint's properties does not end", self.at - 1)
        inherited = self.value(depth + 1)
        self._by_wire_handle[handle] = inherited + type_codes
        return self._by_wire_handle[handle]
