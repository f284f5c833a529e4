"""The type language, in its canonical form: lower case, without spaces."""

import re
from functools import lru_cache
from typing import NamedTuple


class Type(NamedTuple):
    name: str
    children: tuple = ()  # a POJO's are in the order of the wire, not of the text
    names: tuple = ()  # a POJO's field names
    numbers: tuple = ()  # precision and scale

    def __str__(self):
        if self.numbers:
            return f"{self.name}({','.join(map(str, self.numbers))})"
        if self.names:
            return f"pojo<{','.join(f'{name}:{child}' for name, child in zip(self.names, self.children, strict=True))}>"
        if self.children:
            return f"{self.name}<{','.join(map(str, self.children))}>"
        return self.name


@lru_cache(maxsize=1024)
def parse(text):
    """Return the `Type` that `text` spells. A `Type` is returned as it is."""
    if isinstance(text, Type):
        return text
    tokens = [*re.findall(r"[<>(),:]|[^<>(),:]+", text), ""]
    type_ = _type(tokens)
    if tokens != [""]:
        raise ValueError(f"text after the type in {text!r}")
    return type_


def _type(tokens):
    name = tokens.pop(0)
    if tokens[0] == "(":
        return Type(name, numbers=_items(tokens, lambda tokens: int(tokens.pop(0)), ")"))
    if tokens[0] != "<":
        return Type(name)
    if name != "pojo":
        return Type(name, _items(tokens, _type, ">"))
    fields = sorted(_items(tokens, _field, ">"), key=lambda field: field[0].encode("utf-16-be"))
    names, children = zip(*fields, strict=True)
    return Type(name, children, names)


def _field(tokens):
    name = tokens.pop(0)
    if tokens.pop(0) != ":":
        raise ValueError(f"no colon after the field {name!r}")
    return name, _type(tokens)


def _items(tokens, read, closer):
    items = []
    while (token := tokens.pop(0)) != closer:
        if items and token != ",":
            raise ValueError(f"expected ',' or {closer!r}, found {token!r}")
        items.append(read(tokens))
    return tuple(items)
