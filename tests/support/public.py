"""Finds what is public: the names in each `__all__`, and their members, fields and parameters."""

import ast
import asyncio
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import typing

from numpy.typing import NDArray

import spill

PACKAGES = ["spill", *(found.name for found in pkgutil.walk_packages(spill.__path__, "spill.") if found.ispkg)]
EXPORTED_BY = {name: package for package in map(importlib.import_module, PACKAGES) for name in package.__all__}
PUBLIC = {name: getattr(package, name) for name, package in EXPORTED_BY.items()}
# What annotations name, but modules import only for the type checker.
UNIMPORTED = {"Buffer": bytes, "NDArray": NDArray, "Queue": asyncio.Queue}
# The library makes these, so their constructors are not public.
ONLY_HANDED_OUT = {
    "ArrowBatch",
    "ArrowReader",
    "FetchedChannelStateReader",
    "FetchedChannelStateSnapshot",
    "Part",
    "Remainder",
    "Segment",
    "Subtask",
}


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "spill"


def hints_of(thing):
    return typing.get_type_hints(thing, localns=UNIMPORTED) if hasattr(thing, "__annotations__") else {}


@functools.cache
def assigned_in(cls):
    """The names after `self.` that the methods of a class assign to."""
    attributes = [node for node in ast.walk(ast.parse(inspect.getsource(cls))) if isinstance(node, ast.Attribute)]
    return [node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"]


def fields_of(cls):
    declared = [*inspect.get_annotations(cls), *vars(cls).get("__slots__", []), *assigned_in(cls)]
    if dataclasses.is_dataclass(cls):
        declared += [field.name for field in dataclasses.fields(cls)]
    return [name for name in dict.fromkeys(declared) if not name.startswith("_")]


def members_of(cls):
    """The public methods and properties that the project defines on a class or on its bases."""
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base) if not name.startswith("_")}
    members = {name: getattr(cls, name) for name in sorted(names - set(fields_of(cls)))}
    return {name: each for name, each in members.items() if inspect.isroutine(each) or inspect.isdatadescriptor(each)}


def has_public_constructor(cls):
    is_written = inspect.isfunction(cls.__init__) and is_ours(cls.__init__)
    return is_written and cls.__name__ not in ONLY_HANDED_OUT


def unpacked_keys(function):
    """The keys that `**options: Unpack[...]` takes."""
    unpacked = [hint for hint in hints_of(function).values() if typing.get_origin(hint) is typing.Unpack]
    return [key for hint in unpacked for key in typing.get_args(hint)[0].__annotations__]
