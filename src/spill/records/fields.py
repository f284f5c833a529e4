"""How the encoder gets a struct's fields out of the objects that people hold records in."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from spill.records.names import quoted

Getter = Callable[[Any], tuple[Any, ...]]

# Some programs make a new class of named tuple for each query.
_MOST_CLASSES = 64


class FieldGetters(dict[type, Getter]):
    """By a value's class, the function that gives its fields as a tuple. The kernel needs none for a plain tuple.

    The struct has `count` fields, and `names` if the type names them. With `picks`, only the fields at those indexes
    are looked at. `by_name_only` is for a POJO, whose order of fields is not the user's.
    """

    def __init__(
        self, count: int, names: tuple[str, ...], picks: tuple[int, ...] | None = None, *, by_name_only: bool = False
    ) -> None:
        self.count = count
        self.names = names
        self.picks = picks
        self.by_name_only = by_name_only

    def __missing__(self, kind: type) -> Getter:
        if len(self) >= _MOST_CLASSES:
            self.clear()
        getter = self[kind] = self._getter_for(kind)
        return getter

    def _getter_for(self, kind: type) -> Getter:
        if issubclass(kind, Mapping) and self.names:
            return self._of_mapping
        if issubclass(kind, tuple | list):
            own_names = getattr(kind, "_fields", ())
            if self.names and sorted(own_names) == sorted(self.names):
                return self._getter(itemgetter, list(map(own_names.index, self.names)))
            places = {name: place for place, name in enumerate(self.names)}
            if moved := [name for place, name in enumerate(own_names) if places.get(name, place) != place]:
                return partial(self._refuse_moved, moved[0])
            if not self.by_name_only:
                return partial(self._of_sequence, self._getter(itemgetter, range(self.count)))
        elif dataclasses.is_dataclass(kind):
            own_names = [field.name for field in dataclasses.fields(kind)]
            if len(own_names) == self.count and set(self.names) <= set(own_names):
                return self._getter(attrgetter, self.names or own_names)
        return self._refuse

    def _picked(self, places: Sequence[Any]) -> Sequence[Any]:
        return places if self.picks is None else [places[index] for index in self.picks]

    def _getter(self, make: Callable[..., Any], places: Sequence[Any]) -> Getter:
        places = self._picked(places)
        get: Getter = make(*places)
        return get if len(places) > 1 else lambda value: (get(value),)

    def _of_sequence(self, get: Getter, value: Sequence[Any]) -> tuple[Any, ...]:
        return get(value) if len(value) == self.count else self._refuse(value)

    def _of_mapping(self, value: Mapping[str, Any]) -> tuple[Any, ...]:
        names = self._picked(self.names)
        if missing := [name for name in names if name not in value]:
            raise ValueError(f"it lacks the field {quoted(missing[0]):.80}")
        if self.picks is None and len(value) != self.count:
            raise ValueError(f"the type has no field {next(key for key in value if key not in names)!r:.80}")
        return tuple(value[name] for name in names)

    def _refuse_moved(self, name: str, value: object) -> tuple[Any, ...]:
        raise ValueError(f"it has {name:.80} in another place than the type, and not all of the type's names")

    def _refuse(self, value: object) -> tuple[Any, ...]:
        by_place = "" if self.by_name_only else f"tuple of {self.count} fields"
        by_name = f"dict or dataclass of exactly {', '.join(map(quoted, self.names)):.200}" if self.names else ""
        raise TypeError(f"{value!r:.40} is no {', and no '.join(filter(None, (by_place, by_name)))}")
