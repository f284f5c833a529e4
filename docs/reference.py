"""Builds the API reference from the docstrings: `reference.py DIRECTORY`. A warning is an error.

There is a page for each package that exports names. pdoc's own command would also publish the inner modules that share
a name with a function, such as `spill.operations.cat`, and would leave out the methods of inner base classes.
"""

import builtins
import importlib
import pkgutil
import sys
import warnings
from pathlib import Path

from pdoc import doc, render
from typing_extensions import Buffer

import spill


def public_packages():
    inner = [found.name for found in pkgutil.walk_packages(spill.__path__, "spill.") if found.ispkg]
    return [name for name in ("spill", *inner) if importlib.import_module(name).__all__]


def flatten(cls, exported):
    """Show what a class inherits from the project as its own, and name only those bases that a reader can look up."""
    inner = {
        (base.__module__, base.__qualname__)
        for base in cls.obj.__mro__
        if base.__module__.startswith("spill.") and base not in exported
    }
    cls.bases = [base for base in cls.bases if base[:2] not in inner]
    for base in sorted(inner & cls.inherited_members.keys()):
        cls.own_members += cls.inherited_members.pop(base)


def build(directory):
    render.configure(docformat="google", include_undocumented=False, show_source=False)
    packages = {name: doc.Module.from_name(name) for name in public_packages()}
    classes = [member for package in packages.values() for member in package.own_members if member.kind == "class"]
    for cls in classes:
        flatten(cls, exported=[each.obj for each in classes])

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
