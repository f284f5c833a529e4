"""POJOs and Java records, with their subclasses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from spill.records.arrow_types import STRUCT, ArrowType
from spill.records.layouts import CLASS_LABEL, ClassTagged, Flagged, Struct, Subclass, class_columns
from spill.records.names import quoted
from spill.records.types.base import LogicalType, java_type
from spill.records.types.java import Opaque, Rest, has_rest
from spill.records.types.structs import ObjectType

# Flink writes a registered subclass's tag as one signed byte.
_LAST_TAG = 127
_LONGEST_CLASS_NAME = 1000


def _in_stored_order(by_name: Mapping[str, LogicalType]) -> dict[str, LogicalType]:
    """Flink stores the fields sorted by name, as Java compares strings."""
    return {name: by_name[name] for name in sorted(by_name, key=lambda name: name.encode("utf-16-be"))}


class PojoSubclass(NamedTuple):
    """`names` and `fields` are those that it adds. Only a registered class has a `tag`."""

    name: str
    tag: int | None
    names: tuple[str, ...]
    fields: tuple[LogicalType, ...]

    @classmethod
    def of(cls, name: str, tag: tuple[int, ...], by_name: Mapping[str, LogicalType]) -> Self:
        if len(tag) > 1 or max(tag, default=0) > _LAST_TAG:
            raise ValueError(f"a registered subclass has one tag, from 0 to {_LAST_TAG}")
        if not 0 < len(name) <= _LONGEST_CLASS_NAME:
            raise ValueError(f"a class's name has 1 to {_LONGEST_CLASS_NAME} characters")
        stored = _in_stored_order(by_name)
        return cls(name, tag[0] if tag else None, tuple(stored), tuple(stored.values()))

    def __str__(self) -> str:
        fields = ",".join(f"{quoted(name)}:{field}" for name, field in zip(self.names, self.fields, strict=True))
        return f"@{quoted(self.name)}{'' if self.tag is None else f'({self.tag})'}<{fields}>"


@java_type
@dataclass(frozen=True)
class Pojo(ObjectType):
    name = "pojo"
    why_unhashable = "a POJO hashes by the job's own hashCode: name the fields that it hashes, or use a key function"

    subclasses: tuple[PojoSubclass, ...] = ()

    @classmethod
    def of(cls, fields: tuple[LogicalType, ...], names: tuple[str, ...], ending: Opaque | None) -> Self:
        cls._require_names(fields, names)
        stored = _in_stored_order(dict(zip(names, fields, strict=True)))
        places = {name: place for place, name in enumerate(stored)}
        written = tuple(places[name] for name in names)
        return cls(tuple(stored.values()), names=tuple(stored), ending=ending, written=written)

    def with_subclasses(self, subclasses: tuple[PojoSubclass, ...]) -> Self:
        tags = [each.tag for each in subclasses if each.tag is not None]
        if len({each.name for each in subclasses}) < len(subclasses) or len(set(tags)) < len(tags):
            raise ValueError("each subclass needs a name of its own, and so does each tag")
        taken = {*self.names, CLASS_LABEL}
        if CLASS_LABEL in self.names:
            raise ValueError(f"with subclasses, no field can be named {CLASS_LABEL}")
        for each in subclasses:
            if again := next((name for name in each.names if name in taken), None):
                raise ValueError(f"{each.name:.200} has {quoted(again):.80} already: list only the fields that it adds")
        return replace(self, subclasses=subclasses)

    @property
    def parts(self) -> tuple[LogicalType, ...]:
        return (*self.fields, *(field for each in self.subclasses for field in each.fields))

    def count_fields(self) -> int:
        inherited = sum(1 + field.count_fields() for field in self.fields)
        added = sum(1 + field.count_fields() for each in self.subclasses for field in each.fields)
        return inherited * (1 + len(self.subclasses)) + added

    def classes(self) -> Iterator["Pojo"]:
        """The declared class and then each subclass, as a POJO of all the fields that are read from it."""
        yield replace(self, subclasses=())
        inherited = dict(zip(self.names, self.fields, strict=True))
        for each in self.subclasses:
            read, ended = {}, False
            for name, field in _in_stored_order(inherited | dict(zip(each.names, each.fields, strict=True))).items():
                if name in inherited or not ended:  # `rest` takes in the added fields that are stored after it
                    read[name] = field
                    ended = ended or has_rest(field)
            yield Pojo(tuple(read.values()), names=tuple(read))

    def _struct(self) -> Struct:
        # A collection with a null flag of its own thus has two.
        fields = tuple(each.layout() if isinstance(each, Rest) else Flagged(each.layout()) for each in self.fields)
        return Struct(fields, self.names, as_dict=True)

    def layout(self) -> ClassTagged:
        declared, *others = map(Pojo._struct, self.classes())
        pairs = zip(self.subclasses, others, strict=True)
        return ClassTagged(declared, tuple(Subclass(each.name, struct, each.tag) for each, struct in pairs))

    def arrow_type(self) -> ArrowType:
        if not self.subclasses:
            return super().arrow_type()
        classes, columns = list(self.classes()), [ArrowType("u", CLASS_LABEL)]
        for name, ((number, index), *_) in class_columns(self.layout()):
            columns.append(classes[number].fields[index].arrow_type().named(name))
        return ArrowType(STRUCT, children=tuple(columns))

    def with_null_flags(self, *, everywhere: bool) -> LogicalType:
        def flagged(fields: tuple[LogicalType, ...]) -> tuple[LogicalType, ...]:
            return tuple(field.with_null_flags(everywhere=True) for field in fields)

        subclasses = tuple(each._replace(fields=flagged(each.fields)) for each in self.subclasses)
        return replace(self, fields=flagged(self.fields), subclasses=subclasses)

    def from_json(self, given: Any) -> Any:
        if not (self.subclasses and isinstance(given, dict) and CLASS_LABEL in given):
            return super().from_json(given)
        own = {name: value for name, value in given.items() if name != CLASS_LABEL}
        for each, whole in zip(self.subclasses, list(self.classes())[1:], strict=True):
            if each.name == given[CLASS_LABEL]:
                return {CLASS_LABEL: each.name, **whole.from_json(own)}
        raise ValueError(f"the type has no subclass {given[CLASS_LABEL]!r:.80}")

    def __str__(self) -> str:
        return ",".join((super().__str__().removesuffix(">"), *map(str, self.subclasses))) + ">"
