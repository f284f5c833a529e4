"""The type language, in its canonical form: lower case, without spaces."""

import re
from functools import lru_cache
from typing import NamedTuple

# Outside SQL, `date` has this name here.
JAVA_DATE = "java_date"


class Type(NamedTuple):
    name: str
    children: tuple = ()  # a POJO's are in the order of the wire, not of the text
    names: tuple = ()  # a POJO's field names, or an enum's
    numbers: tuple = ()  # precision and scale, or a subclass's tag
    subclasses: tuple = ()  # each is named after its class, and has the fields that it adds

    def __str__(self):
        if self.numbers:
            return f"{self.name}({','.join(map(str, self.numbers))})"
        if self.name == "enum" and self.names:
            return f"enum<{','.join(self.names)}>"
        if self.names:
            return f"pojo<{','.join([_fields_text(self), *map(_subclass_text, self.subclasses)])}>"
        if self.name == "multiset":
            return f"multiset<{self.children[0]}>"
        if self.name == JAVA_DATE:
            return "date"
        if self.children:
            return f"{self.name}<{','.join(map(str, self.children))}>"
        return self.name

    def of_class(self, name):
        """The POJO of all the fields of that subclass, or for None of the declared class."""
        added = [each for each in self.subclasses if each.name == name]
        return pojo([field for each in (self, *added) for field in zip(each.names, each.children, strict=True)])


def pojo(fields, subclasses=()):
    fields = sorted(fields, key=lambda field: field[0].encode("utf-16-be"))
    return Type("pojo", tuple(child for _, child in fields), tuple(name for name, _ in fields), (), tuple(subclasses))


def _fields_text(type_):
    return ",".join(f"{name}:{child}" for name, child in zip(type_.names, type_.children, strict=True))


def _subclass_text(type_):
    return f"@`{type_.name}`{''.join(f'({tag})' for tag in type_.numbers)}<{_fields_text(type_)}>"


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


def _type(tokens, in_sql=False):
    name = tokens.pop(0)
    if tokens[0] == "(":
        return Type(name, numbers=_numbers(tokens))
    if tokens[0] != "<":
        return Type(JAVA_DATE if name == "date" and not in_sql else name)
    if name == "enum":
        return Type(name, names=_items(tokens, lambda tokens: tokens.pop(0), ">"))
    if name != "pojo":
        children = _items(tokens, lambda tokens: _type(tokens, in_sql or name == "sql"), ">")
        return Type(name, (*children, Type("int")) if name == "multiset" else children)
    items = _items(tokens, _field, ">")
    return pojo([item for item in items if item[0]], [subclass for name, subclass in items if not name])


def _numbers(tokens):
    return _items(tokens, lambda tokens: int(tokens.pop(0)), ")")


def _field(tokens):
    """A subclass comes as a field without a name."""
    name = tokens.pop(0)
    if name.startswith("@"):
        tag = _numbers(tokens) if tokens[0] == "(" else ()
        if tokens[1] == ">":
            del tokens[:2]
            return None, Type(name.strip("@`"), numbers=tag)
        return None, pojo(_items(tokens, _field, ">"))._replace(name=name.strip("@`"), numbers=tag)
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
