"""The API reference is whole: all that is public is described, and all that it hands out is public.

A parameter or field is described under `Args:` or `Attributes:`, and a constructor's may be in the class's docstring.
The keys of `**options: Unpack[...]` count as parameters. What is shared is described once: a docstring that says
"see `inspect`" or "See `ActionStore.append`", naming something public, takes over what is described there.
"""

import inspect
import pkgutil
import re
import typing
from operator import attrgetter

import pytest
from docstring_parser import DocstringStyle, parse
from support.public import (
    EXPORTED_BY,
    PUBLIC,
    fields_of,
    has_public_constructor,
    hints_of,
    is_ours,
    members_of,
    unpacked_keys,
)

each_public_name = pytest.mark.parametrize("name", PUBLIC)


def with_members(name):
    yield name, PUBLIC[name]
    if inspect.isclass(PUBLIC[name]):
        yield from ((f"{name}.{member}", each) for member, each in members_of(PUBLIC[name]).items())


def docstring_of(thing):
    if not inspect.isclass(thing):
        return inspect.getdoc(thing) or ""
    own = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass or named tuple without a docstring is given its signature as one.
    return "" if own.startswith(f"{thing.__name__}(") else own


def parameters_of(thing):
    if inspect.isclass(thing):
        arguments = parameters_of(thing.__init__) if has_public_constructor(thing) else []
        return list(dict.fromkeys(fields_of(thing) + arguments))
    # A property has no parameters, and a method written against the C API does not tell its own.
    if not hasattr(thing, "__code__"):
        return []
    names = [name for name in inspect.signature(thing).parameters if name != "self" and not name.startswith("_")]
    return names + unpacked_keys(thing)


def described_in(thing, follow=True):
    docstrings = [docstring_of(thing), *([thing.__init__.__doc__ or ""] if inspect.isclass(thing) else [])]
    names = set()
    for docstring in docstrings:
        entries = parse(docstring, DocstringStyle.GOOGLE).params
        names |= {entry.arg_name.lstrip("*") for entry in entries if entry.description}
        for reference in re.findall(r"\b[Ss]ee\s+`([\w.]+)`", docstring) if follow else []:
            names |= described_in(resolve(reference), follow=False)
    return names


def resolve(reference):
    """Find `Gate`, `Gate.encode` or `spill.Gate.encode`. Anything else, such as a page, describes nothing."""
    package = EXPORTED_BY.get(reference.partition(".")[0])
    if package:
        return attrgetter(reference)(package)
    return pkgutil.resolve_name(reference) if reference.startswith("spill.") else object


def classes_in(hint):
    origin = typing.get_origin(hint) or hint
    if inspect.isclass(origin) and is_ours(origin):
        yield origin
    for argument in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(argument)


def handed_out_by(thing):
    """The project's classes in what a function returns, or in a class's fields and in what its members return."""
    if not inspect.isclass(thing):
        function = getattr(thing, "fget", None) or getattr(thing, "func", thing)
        return set(classes_in(hints_of(function).get("return")))
    fields = [hint for name, hint in hints_of(thing).items() if not name.startswith("_")]
    return set(classes_in(fields)).union(*map(handed_out_by, members_of(thing).values()))


@each_public_name
def test_it_and_its_members_have_docstrings(name):
    missing = [label for label, thing in with_members(name) if not docstring_of(thing)]
    assert not missing, ", ".join(missing)


@each_public_name
def test_its_parameters_and_fields_are_described(name):
    missing = [
        f"{label}: {parameter}"
        for label, thing in with_members(name)
        for parameter in parameters_of(thing)
        if parameter not in described_in(thing)
    ]
    assert not missing, ", ".join(missing)


@each_public_name
def test_what_it_hands_out_is_exported(name):
    reached, waiting = set(), handed_out_by(PUBLIC[name])
    while waiting:
        reached |= waiting
        waiting = set().union(*map(handed_out_by, waiting)) - reached
    missing = [f"{cls.__module__}.{cls.__name__}" for cls in reached - set(PUBLIC.values())]
    assert not missing, ", ".join(missing)
