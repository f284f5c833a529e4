"""Builds the API reference from the docstrings: `reference.py DIRECTORY`. A warning is an error.

There is a page for each package that exports names. pdoc's own command would also publish the inner modules that share
a name with a function, such as `spill.operations.cat`, and would leave out the methods of inner base classes.
"""

import builtins
import importlib
import pkgutil
import sys
import warnings
from dataclasses import is_dataclass
from pathlib import Path
from typing import Unpack, get_origin

from pdoc import doc, render
from typing_extensions import Buffer

import spill


def public_packages():
    inner = [found.name for found in pkgutil.walk_packages(spill.__path__, "spill.") if found.ispkg]
    return [name for name in ("spill", *inner) if importlib.import_module(name).__all__]


def is_ours(module_name):
    return module_name.startswith("spill.")


def flatten(cls, exported):
    """Show what a class inherits from the project as its own, and name only those bases that a reader can look up."""
    for module_name, name in list(cls.inherited_members):
        if is_ours(module_name):
            cls.own_members += [member for member in cls.inherited_members.pop((module_name, name)) if member.docstring]
    nearest = [(base.__module__, base.__name__, base.__name__) for base in cls.obj.__mro__[1:] if base in exported][:1]
    cls.bases = nearest + [base for base in cls.bases if not is_ours(base[0])]


def tidy(cls):
    """Hide what Python writes into a named tuple, and each constructor that is not described: it is the library's."""
    constructor = cls.members.get("__init__")
    if issubclass(cls.obj, tuple):
        for name in ("__init__", *cls.obj._fields):
            cls.members[name].docstring = ""
    elif constructor and not is_dataclass(cls.obj) and "Args:" not in cls.docstring + constructor.docstring:
        cls.own_members = [member for member in cls.own_members if member is not constructor]


def drop_unpack(function):
    """`**options: Unpack[...]` names an inner class. The docstring has its keys."""
    parameters = [
        each.replace(annotation=each.empty) if get_origin(each.annotation) is Unpack else each
        for each in function.signature.parameters.values()
    ]
    function.signature = function.signature.replace(parameters=parameters)


def build(directory):
    render.configure(docformat="google", show_source=False)
    packages = {name: doc.Module.from_name(name) for name in public_packages()}
    members = [member for package in packages.values() for member in package.own_members]
    classes = [member for member in members if member.kind == "class"]
    for cls in classes:
        flatten(cls, exported=[each.obj for each in classes])
        tidy(cls)
        members += cls.own_members
    for member in members:
        if member.kind == "function":
            drop_unpack(member)

    files = {f"{name.replace('.', '/')}.html": render.html_module(each, packages) for name, each in packages.items()}
    files |= {"index.html": render.html_index(packages), "search.js": render.search_index(packages)}
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("error", UserWarning)
    # Type aliases quote this name, and pdoc looks for it in the module that uses the alias.
    builtins.Buffer = Buffer
    build(Path(sys.argv[1]))
