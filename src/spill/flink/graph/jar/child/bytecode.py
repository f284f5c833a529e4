"""The instructions of the job's methods, through the ASM that Flink bundles."""

from functools import cache
from typing import NamedTuple

from jpype import JClass

from spill.flink.graph.jar.child.reflection import Java, flink_class, job_loader, lineage


class UnreadableError(Exception):
    """The code does more than is followed here, so it proves nothing."""


class Method(NamedTuple):
    owner: Java
    # ASM's nodes, without its labels, lines and frames.
    instructions: list[Java]


def asm_class(name: str) -> Java:
    try:
        return flink_class(f"shaded.asm9.org.objectweb.asm.{name}")
    except TypeError:
        raise UnreadableError from None


def class_named(internal_name: Java) -> Java:
    loader = job_loader()
    return JClass("java.lang.Class").forName(str(internal_name).replace("/", "."), False, loader)


def method_of(kind: Java, name: str, descriptor: str) -> Method:
    """The one that a call on an object of exactly this class runs."""
    for owner in lineage(kind):
        if instructions := _methods(owner).get((name, descriptor)):
            return Method(owner, instructions)
    raise UnreadableError


@cache
def _methods(kind: Java) -> dict[tuple[str, str], list[Java]]:
    loader = kind.getClassLoader()
    stream = None if loader is None else loader.getResourceAsStream(f"{str(kind.getName()).replace('.', '/')}.class")
    if stream is None:
        raise UnreadableError
    node = asm_class("tree.ClassNode")()
    asm_class("ClassReader")(stream.readAllBytes()).accept(node, 0)
    return {
        (str(method.name), str(method.desc)): [each for each in method.instructions.toArray() if each.getOpcode() >= 0]
        for method in node.methods
        if not method.tryCatchBlocks.size()
    }
