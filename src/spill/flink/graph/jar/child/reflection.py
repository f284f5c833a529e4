"""Looking into Java's objects. Flink has no getter for most of what is needed."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from jpype import JClass, JException

# A Java object. JPype's classes have no types.
Java = Any

_STATIC = 0x8
_MOST_CAUSES = 8
_LONGEST_MESSAGE = 1000


def flink_class(name: str) -> Java:
    return JClass(f"org.apache.flink.{name}")


def class_name(value: Java) -> str:
    return str(value.getClass().getName())


def lineage(kind: Java) -> Iterator[Java]:
    """The class, and then its superclasses."""
    while kind is not None:
        yield kind
        kind = kind.getSuperclass()


@cache
def supertype_names(kind: Java) -> frozenset[str]:
    """By name, since a library's classes may be in the job's own loader, or nowhere."""
    parents = [each for each in (kind.getSuperclass(), *kind.getInterfaces()) if each is not None]
    return frozenset([str(kind.getName())]).union(*map(supertype_names, parents))


def instance_fields(kind: Java) -> list[Java]:
    """In the order of their declaration, with a superclass's first."""
    fields = [field for each in reversed(list(lineage(kind))) for field in each.getDeclaredFields()]
    return [field for field in fields if not (field.getModifiers() & _STATIC or field.isSynthetic())]


def private(owner: Java, name: str, kind: Java = None) -> Java:
    """A field's value. A static one needs `kind` in the place of an `owner`."""
    for each in lineage(kind or owner.getClass()):
        for field in each.getDeclaredFields():
            if field.getName() == name:
                field.setAccessible(True)
                return field.get(owner)
    raise AttributeError(f"{(kind or owner.getClass()).getName()} has no field {name}")


def call_private(owner: Java, name: str) -> Java:
    method = owner.getClass().getDeclaredMethod(name)
    method.setAccessible(True)
    return method.invoke(owner)


def text_of(value: Java) -> str:
    """A Java string may hold half a surrogate pair, which JPype's own conversion refuses."""
    try:
        return str(value)
    except UnicodeError:
        return bytes(memoryview(value.toString().toCharArray())).decode("utf-16-le", "surrogatepass")


def causes(thrown: Java) -> list[Java]:
    """From the outermost to the first."""
    chain = [thrown]
    while len(chain) < _MOST_CAUSES and (cause := chain[-1].getCause()) is not None:
        chain.append(cause)
    return chain


def summary(chain: list[Java]) -> str:
    """One line for some exceptions, in which a wrapper that only repeats its cause is left out."""
    texts = [" ".join(text_of(each.toString()).split()) for each in chain]
    own = [text for text, inner in zip(texts, [*texts[1:], None], strict=True) if not (inner and text.endswith(inner))]
    line = "; caused by ".join(text[:_LONGEST_MESSAGE] for text in own)
    return line.encode(errors="backslashreplace").decode()


def job_loader() -> Java:
    """The class loader of the job's jar, once its graph is built."""
    return JClass("java.lang.Thread").currentThread().getContextClassLoader()


def fresh_serializer(serializer: Java) -> Java:
    try:
        return serializer.duplicate()
    except JException:  # that of a sink's committables looks for the job's classes in Flink's own class loader
        return flink_class("util.InstantiationUtil").clone(serializer, job_loader())
