"""Walks the one Java-serialised object at the end of `_metadata`, to see that it is whole. Nothing is built from it.

It knows the part of Java's grammar that checkpoint properties use: plain objects, strings and enums.
"""

from spill.flink.cursor import I32, U8, U16, Cursor
from spill.flink.metadata.model import Metadata

_NULL, _REFERENCE, _CLASS, _OBJECT, _STRING, _END, _ENUM = 0x70, 0x71, 0x72, 0x73, 0x74, 0x78, 0x7E
_FIRST_HANDLE = 0x7E0000
_WIDTHS = {"B": 1, "Z": 1, "C": 2, "S": 2, "I": 4, "F": 4, "J": 8, "D": 8}
_MAX_DEPTH = 32


def check_properties(metadata: Metadata, file: str) -> int:
    """Return how many bytes follow all that Flink reads."""
    if metadata.version > 3:
        walker = _Walker(metadata.data, file, metadata.properties_at + 4)
        walker.handles = []
        walker.value(0)
        return walker.end - walker.at
    return len(metadata.data) - metadata.properties_at


class _Walker(Cursor):
    __slots__ = ("handles",)
    handles: list[str]

    def value(self, depth: int) -> str:
        """Return a class's field codes, those of its ancestors first, and nothing for any other value."""
        tag = self.number(U8, "the properties")
        if tag == _NULL:
            return ""
        if tag == _REFERENCE and 0 <= (index := self.number(I32, "the properties") - _FIRST_HANDLE) < len(self.handles):
            return self.handles[index]
        if depth > _MAX_DEPTH or tag not in (_CLASS, _OBJECT, _STRING, _ENUM):
            raise self.damage("the checkpoint's properties are no sound Java object", self.at - 1)
        if tag == _CLASS:
            return self.class_fields(depth)
        codes = "" if tag == _STRING else self.value(depth + 1)
        self.handles.append("")
        if tag == _STRING:
            self.utf("a text in the properties")
        for code in "L" if tag == _ENUM else codes:
            if code in _WIDTHS:
                self.skip(_WIDTHS[code], "a field of the properties")
            else:
                self.value(depth + 1)
        return ""

    def class_fields(self, depth: int) -> str:
        self.utf("a class name in the properties")
        self.skip(9, "a class in the properties")
        handle = len(self.handles)
        self.handles.append("")
        codes = ""
        for _ in range(self.count(3, "fields", U16)):
            codes += chr(self.number(U8, "a field's type"))
            self.utf("a field's name")
            if codes[-1] not in _WIDTHS:
                self.value(depth + 1)
        if self.number(U8, "the end of a class") != _END:
            raise self.damage("a class in the checkpoint's properties does not end", self.at - 1)
        self.handles[handle] = self.value(depth + 1) + codes
        return self.handles[handle]
