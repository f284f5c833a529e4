"""Every call and command line that worked with a release still fits.

`data/released_interface.txt` lists them. At a release, write it anew with what this file prints when it is run.
"""

import inspect
from inspect import Parameter, Signature
from pathlib import Path

import click
import pytest
from support.public import EXPORTED_BY, PUBLIC, fields_of, has_public_constructor, is_ours, members_of, unpacked_keys

from spill.cli.commands import spill

LISTING = Path(__file__).parent / "data" / "released_interface.txt"
SPECIAL_METHODS = ["__aiter__", "__anext__", "__enter__", "__exit__", "__iter__", "__len__", "__next__"]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature_of(function):
    """As text, without annotations. A default that is not a plain value is written as `...`."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is Parameter.VAR_KEYWORD and unpacked_keys(function):
            parameters += [Parameter(key, Parameter.KEYWORD_ONLY, default=...) for key in unpacked_keys(function)]
        elif parameter.name != "self" and not parameter.name.startswith("_"):
            is_plain = parameter.default is Parameter.empty or isinstance(parameter.default, int | float | str | None)
            is_plain = is_plain or parameter.default == ()
            parameters.append(Parameter(parameter.name, parameter.kind, default=parameter.default if is_plain else ...))
    return str(Signature(parameters)).replace("=Ellipsis", "=...")


def class_lines(path, cls):
    if has_public_constructor(cls):
        yield path + signature_of(cls.__init__)
    else:
        yield path + (signature_of(cls) if issubclass(cls, tuple) else "")
    for base in cls.__mro__[1:]:
        if base in PUBLIC.values() or issubclass(base, Exception | tuple):
            yield f"{path} derives from {base.__name__}"
    special = [name for name in SPECIAL_METHODS if any(name in vars(base) for base in filter(is_ours, cls.__mro__))]
    yield from (f"{path}.{name}" for name in fields_of(cls) + special)
    for name, member in members_of(cls).items():
        yield f"{path}.{name}" + (signature_of(member) if hasattr(member, "__code__") else "")


def command_lines(path, command):
    arguments = ["ARGUMENT" for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    yield " ".join([path, *arguments, *sorted(option.opts[0] for option in options if option.required)])
    for option in options:
        values = [""] if option.is_flag else getattr(option.type, "choices", ["VALUE"])
        for flag in option.opts + option.secondary_opts:
            yield from (f"{path} {flag} {value}".strip() + ("..." if option.multiple else "") for value in values)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(f"{path} {name}", subcommand)


def present_lines():
    for name, thing in PUBLIC.items():
        path = f"{EXPORTED_BY[name].__name__}.{name}"
        yield from class_lines(path, thing) if inspect.isclass(thing) else [path + signature_of(thing)]
    yield from command_lines("$ spill", spill)


def parameters_in(line):
    return inspect.signature(eval(f"lambda {line.partition('(')[2].removesuffix(')')}: None")).parameters


def still_fits(released, present):
    """Whether each call that the released line allows means the same under the present one."""
    if "(" not in released or "(" not in present:
        return "(" not in released
    old, new = parameters_in(released), parameters_in(present)
    for place, (name, before) in enumerate(old.items()):
        now = new.get(name)
        if now is None or now.kind not in (before.kind, Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if before.kind in POSITIONAL and list(new).index(name) != place:
            return False
        if before.default is not Parameter.empty and now.default is Parameter.empty:
            return False
        if before.default not in (Parameter.empty, ..., now.default):
            return False
    return all(new[name].default is not Parameter.empty or new[name].kind in VARIADIC for name in new.keys() - old)


def by_name(lines):
    return {line.partition("(")[0]: line for line in lines}


def test_all_that_was_released_still_fits():
    present = by_name(present_lines())
    broken = [
        f"{line} is now {present.get(name, 'gone')}"
        for name, line in by_name(LISTING.read_text().splitlines()).items()
        if name not in present or not still_fits(line, present[name])
    ]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("present", ["f(a=0, b=1, *, c=2)", "f(a, b=1, c=2)", "f(a, b=1, d=3, *, e=4, c=2, **more)"])
def test_a_wider_signature_fits(present):
    assert still_fits("f(a, b=1, *, c=2)", present)


@pytest.mark.parametrize(
    "present",
    [
        "f",
        "f(a, b=1)",
        "f(x, b=1, *, c=2)",
        "f(a, b, *, c=2)",
        "f(a, b=0, *, c=2)",
        "f(a, *, b=1, c=2)",
        "f(a, /, b=1, *, c=2)",
        "f(a, c=2, b=1)",
        "f(a, b=1, *, c=2, d)",
    ],
)
def test_a_signature_that_breaks_a_call_does_not_fit(present):
    assert not still_fits("f(a, b=1, *, c=2)", present)


if __name__ == "__main__":
    print(*sorted(set(present_lines())), sep="\n")
